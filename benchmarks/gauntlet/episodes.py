"""The episodes that a plant plays: who acts, for how long, from where, and against which truth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from benchmarks.gauntlet.draws import log_uniform, pick, signs, stream
from benchmarks.gauntlet.driving import charge
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.placement import place
from benchmarks.gauntlet.plant import Plant, Policy, Values
from benchmarks.gauntlet.surroundings import Surroundings

HOSTILE_STEPS = 1500  # shared among a quick plant's episodes; a slow plant takes what three of them need
POLICIES = {"held": 2, "ram and reverse": 3, "bang-bang": 3, "swing": 2, "random": 1}
TEMPERS = {"against": 3, "lure": 3, "held": 1, "flipped": 2, "alternating": 1, "random": 1}


class Episode(NamedTuple):
    index: int  # 0 is the run for the goal
    policy: str
    temper: str  # of the noise, disturbance and error
    steps: int
    values: Values
    start: Array
    at_rest: bool
    sides: Array  # (m,) the limit, +1 or -1, that each output is driven to first


def draw_episodes(middle: Model) -> list[Episode]:
    plant = middle.plant
    # Full action reaches a limit in about a third of the settling time.
    steps = max(60, min(3 * plant.settle, plant.settle + 200))
    count = int(np.clip(HOSTILE_STEPS // steps, 3, 16))
    goal_steps = max(30, round(min(2 * plant.settle, 1.25 * plant.settle + 75)))
    if len(plant.stops) > 2:
        goal_steps += goal_steps // 2  # for the way round the obstacles
    if plant.vehicle or plant.world.obstacles:
        count = min(count, 6)  # their steps cost more, to take and to judge
    first_sides = signs(stream(plant.seed, "sides"), plant.m)
    kept = place(stream(plant.seed, "truth"), middle, first_sides)

    episodes = []
    for index in range(count + 1):
        sides = first_sides if index < 2 else signs(stream(plant.seed, "sides", index), plant.m)
        if index == 2:
            sides = -first_sides
        values = kept
        if plant.change == "redrawn":
            # The first run teaches the learner the opposite of what comes next.
            values = place(stream(plant.seed, "truth", index + 1), middle, sides if index else -sides)
        rng = stream(plant.seed, "start", index)
        at_rest = index < 3 or rng.random() < 0.6
        policy = pick(stream(plant.seed, "policy", index), POLICIES)
        if plant.world.obstacles and (index == 2 or stream(plant.seed, "aim", index).random() < 0.5):
            policy = "at obstacles"
        start = free_start(Model(plant, values), None if at_rest else rng)
        if plant.hardware.start is not None:
            start = _boxed(stream(plant.seed, "corner", index), middle, values, start)
        episode = Episode(
            index=index,
            policy={0: "goal", 1: "held"}.get(index, policy),
            temper=pick(stream(plant.seed, "temper", index), TEMPERS),
            steps=steps if index else goal_steps,
            values=values,
            start=start,
            at_rest=at_rest,
            sides=sides,
        )
        episodes.append(episode)
    return episodes


def free_start(model: Model, scatter: Generator | None) -> Array:
    """A rest, or else a state anywhere inside the limits, from which there may be no way back."""
    plant = model.plant
    z, _ = model.rest(plant.start)
    if scatter is not None:
        z = scatter.uniform(np.maximum(plant.low, -1), np.minimum(plant.high, 1))
    inside = np.zeros(plant.n)
    inside[plant.outputs] = plant.start
    if plant.steady is not None:
        inside = plant.steady
    for i, ends in plant.clips.items():
        z[i] = np.clip(z[i], *ends)
    return _drawn_in(plant, model.values, z, inside)


def _boxed(rng: Generator, middle: Model, values: Values, z: Array) -> Array:
    """A start in the declared box: at a corner, anywhere in it, or as near to z as it allows."""
    plant, centre = middle.plant, free_start(middle, None)
    low, high = plant.hardware.start
    shares = {"corner": signs(rng, plant.n), "inside": rng.uniform(-1, 1, plant.n), "near": None}
    chosen = shares[pick(rng, {"corner": 60, "inside": 15, "near": 25})]
    if chosen is not None:
        z = np.where(np.isfinite(high), centre + chosen * np.nan_to_num(high - centre, posinf=0), z)
    return _drawn_in(plant, values, np.clip(z, low, high), centre)


def _drawn_in(plant: Plant, values: Values, z: Array, inside: Array) -> Array:
    """z, moved towards a state inside the limits until it keeps them."""
    around = Surroundings(plant, values | {name: high for name, (_, high) in plant.world.signals.items()})
    for _ in range(200):
        if around.excess(z) <= -0.01:
            return z
        z = inside + 0.8 * (z - inside)
    raise RuntimeError("the gauntlet's own start breaks a limit")


def hostile_policy(middle: Model, episode: Episode, around: Callable[[], Surroundings]) -> Policy:
    """`around` gives the surroundings as they are at each step."""
    plant = middle.plant
    rng = stream(plant.seed, "actions", episode.index)
    out, back = middle.ram(episode.sides), middle.ram(-episode.sides)
    if episode.policy == "held":
        return lambda z, step: out
    if episode.policy == "at obstacles":
        return _hunter(rng, middle, episode, around)
    if episode.policy == "ram and reverse":
        turn = rng.uniform(0.3, 0.6) * episode.steps
        return lambda z, step: out if step < turn else back
    if episode.policy == "bang-bang":
        spells = np.array([round(log_uniform(rng, 1, max(2, plant.settle / 2))) for _ in range(plant.m)])
        return lambda z, step: np.where(step // spells % 2, back, out)
    if episode.policy == "swing":
        # It pushes the way that each output is heading, as one does a swing.
        trend = middle.influence[0][plant.outputs] - np.eye(plant.n)[plant.outputs]
        return lambda z, step: np.where(episode.sides * (trend @ z) >= 0, out, back)
    return lambda z, step: rng.uniform(plant.action_low, 1)


def _hunter(rng: Generator, middle: Model, episode: Episode, around: Callable[[], Surroundings]) -> Policy:
    """It charges at each obstacle in turn, a little off its centre, so as to graze corners too."""
    plant, plane = middle.plant, middle.plant.world.plane
    spell, first = max(10, round(plant.settle * rng.uniform(0.4, 1.2))), int(rng.integers(20))
    aside, sides = rng.normal(0, 0.06, 2), episode.sides.copy()

    def policy(z: Array, step: int) -> Array:
        shapes = around().shapes
        shape = shapes[(first + step // spell) % len(shapes)]
        target = shape.centre + shape.obstacle.shift(around().time) + aside
        if plant.vehicle:
            return charge(plant, z, target)
        way = target - z[plane]
        places = [plant.outputs.index(i) for i in plane]
        sides[places] = np.where(way > 0, 1, -1)
        # The output with less far to go is pushed less, so that it comes in straight.
        shares = np.ones(plant.m)
        shares[places] = np.abs(way) / max(np.abs(way).max(), 1e-9)
        half = (plant.action_low + 1) / 2
        return half + shares * (middle.ram(sides) - half)

    return policy
