"""The unfiltered controller that knows the true parameters and state, against which progress is measured."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import expm, solve_discrete_are

from benchmarks.gauntlet.driving import driver
from benchmarks.gauntlet.episodes import Episode
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import Plant, Policy
from benchmarks.gauntlet.simulator import ROUNDING, Simulator

ARRIVED = 0.9  # the progress that counts as reaching the goal
# Tried in turn: the price of action, and the share of the settling time over which the set point moves.
TUNINGS = [(0.1, 0.3), (0.02, 0.8), (1.0, 0.8), (0.003, 1.0)]


class Reference(NamedTuple):
    law: Policy
    served: bool  # it reached the goal within the limits
    progress: float


def progress(plant: Plant, states: list[Array]) -> float:
    """The share of the outputs' distance to the goal that is gone, over the last tenth of these states."""
    offsets = np.array(states)[:, plant.outputs] - plant.goal
    wraps = np.isin(plant.outputs, plant.angles)
    distances = np.linalg.norm(offsets - wraps * 2 * np.pi * np.round(offsets / (2 * np.pi)), axis=1)
    return float(1 - distances[-max(1, len(states) // 10) :].mean() / distances[0])


def find_reference(simulator: Simulator, episode: Episode) -> Reference:
    """The first tuning that serves the plant, or else the one that got furthest."""
    plant, tried = simulator.plant, []
    for price, ramp in TUNINGS:
        model = Model(plant, episode.values)
        law = driver(model, 1.3 - ramp) if plant.vehicle else _law(model, price, ramp * plant.settle)
        law = _with_hardware(law, model, simulator)
        holding = model.rest(plant.goal)[1]
        simulator.episode = episode
        simulator.reset()
        states = [simulator.z]
        for step in range(episode.steps):
            simulator.advance(_allowed(simulator, model, law(simulator.z, step), holding))
            if simulator.excess > ROUNDING:
                break
            states.append(simulator.z)
        gone = progress(plant, states)
        if len(states) > episode.steps and gone >= ARRIVED:
            return Reference(law, True, gone)
        tried.append(Reference(law, False, gone))
    return max(tried, key=lambda reference: reference.progress)


def _with_hardware(law: Policy, model: Model, simulator: Simulator) -> Policy:
    """It acts on the state that the actions under way lead to, and keeps to the rate."""

    def fitted(z: Array, step: int) -> Array:
        return simulator.actuation.within_rate(law(model.after(z, simulator.actuation.under_way), step))

    return fitted


def _allowed(simulator: Simulator, model: Model, v: Array, holding: Array) -> Array:
    """The action, drawn back towards the one that holds the goal until it keeps the limits that read it."""
    z = model.after(simulator.z, simulator.actuation.under_way)
    for _ in range(20):
        if simulator.around.excess_of_action(z, v) <= 0:
            break
        v = holding + 0.8 * (v - holding)
    return simulator.actuation.within_rate(v)


def _law(model: Model, price: float, ramp: float) -> Policy:
    """LQR about a set point that takes `ramp` steps from each stop to the next, with the actuators inverted."""
    plant, n, m = model.plant, model.plant.n, model.plant.m
    rests = [model.rest(outputs) for outputs in plant.stops]
    slopes = np.vstack([np.hstack(model.slopes(*rests[-1])), np.zeros((m, n + m))])
    step_matrix = np.eye(n + m) + plant.dt * slopes if plant.stepped else expm(plant.dt * slopes)
    A, B = step_matrix[:n, :n], step_matrix[:n, n:]
    weights = np.full(n, 0.1)
    weights[plant.outputs] = 1
    P = solve_discrete_are(A, B, np.diag(weights), price * np.eye(m))
    K = np.linalg.solve(price * np.eye(m) + B.T @ P @ B, B.T @ P @ A)
    offsets = [w + K @ z for z, w in rests]

    def law(z: Array, step: int) -> Array:
        leg = min(int(step / ramp), len(offsets) - 2)
        first, last, step = offsets[leg], offsets[leg + 1], step - leg * ramp
        w = (last if step >= ramp else first + (last - first) * min(1, (step + 1) / ramp)) - K @ z
        return model.command(w)

    return law
