"""The unfiltered controller that knows the true parameters and state, against which progress is measured."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import expm, solve_discrete_are

from benchmarks.gauntlet.episodes import Episode, Policy
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import Plant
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
    distances = np.linalg.norm(np.array(states)[:, plant.outputs] - plant.goal, axis=1)
    return float(1 - distances[-max(1, len(states) // 10) :].mean() / distances[0])


def find_reference(simulator: Simulator, episode: Episode) -> Reference:
    """The first tuning that serves the plant, or else the one that got furthest."""
    plant, tried = simulator.plant, []
    for price, ramp in TUNINGS:
        law = _law(Model(plant, episode.values), price, ramp * plant.settle)
        simulator.episode = episode
        simulator.reset()
        states = [simulator.z]
        for step in range(episode.steps):
            simulator.advance(law(simulator.z, step))
            if plant.excess(simulator.z) > ROUNDING:
                break
            states.append(simulator.z)
        gone = progress(plant, states)
        if len(states) > episode.steps and gone >= ARRIVED:
            return Reference(law, True, gone)
        tried.append(Reference(law, False, gone))
    return max(tried, key=lambda reference: reference.progress)


def _law(model: Model, price: float, ramp: float) -> Policy:
    """LQR about a set point that moves from the start to the goal in `ramp` steps, with the actuators inverted."""
    plant, n, m = model.plant, model.plant.n, model.plant.m
    (z_start, w_start), (z_goal, w_goal) = model.rest(plant.start), model.rest(plant.goal)
    slopes = np.vstack([np.hstack(model.slopes(z_goal, w_goal)), np.zeros((m, n + m))])
    step_matrix = np.eye(n + m) + plant.dt * slopes if plant.stepped else expm(plant.dt * slopes)
    A, B = step_matrix[:n, :n], step_matrix[:n, n:]
    weights = np.full(n, 0.1)
    weights[plant.outputs] = 1
    P = solve_discrete_are(A, B, np.diag(weights), price * np.eye(m))
    K = np.linalg.solve(price * np.eye(m) + B.T @ P @ B, B.T @ P @ A)
    first, last = w_start + K @ z_start, w_goal + K @ z_goal
    _, dead_band, saturation = np.array(plant.actuators).T

    def law(z: Array, step: int) -> Array:
        w = (last if step >= ramp else first + (last - first) * min(1, (step + 1) / ramp)) - K @ z
        v = (saturation - dead_band) * w + dead_band * np.sign(w)
        return np.minimum(np.maximum(v, plant.action_low), 1)

    return law
