"""A plant about a steady motion instead of a rest: at its goal's speed, or backing away from what it follows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.plant import Plant


def in_steady_motion(
    declared: Declaration, goal: Array, drifting: NDArray[np.bool_], rng: np.random.Generator
) -> Iterator[Plant]:
    """With only the states drifting that do so at the goal, and then with all that may."""
    try:
        widest = Plant(declared, goal, rng, drifting)
        change = widest.step.step_many(widest.anchor, widest.nominal) - widest.anchor[: widest.n]
        moving = drifting & (np.abs(change) > 1e-9 * widest.scale[: widest.n])
        if moving.any() and (moving != drifting).any():
            yield Plant(declared, goal, rng, moving)
    except ProblemError:
        return
    if moving.any():
        yield widest


def in_retreat(resting: Plant, drifting: NDArray[np.bool_], rng: np.random.Generator) -> Plant | None:
    """About the motion that takes the drifting states away from their limits, and is itself furthest from the others.

    That needs no standstill, and no regulator that would have to follow all that the world may do.
    """
    declared, n, steered = resting.declared, resting.n, drifting & ~resting.world
    try:
        plant = Plant(declared, np.full(n, np.nan), rng, drifting)
    except ProblemError:
        return None
    z = np.vstack([plant.anchor, plant.equilibria])
    following = np.hstack([plant.step.step_many(z, plant.nominal), z[:, n:]])
    change = (following - z)[:, :n] * steered
    rates = [change[:, np.isfinite(plant.low[:n])], -change[:, np.isfinite(plant.high[:n])]]
    rates += [-change @ declared.constraint_rows.T]
    fenced = declared.fence_reads[:, np.flatnonzero(steered)].any(axis=1)
    rates += [(declared.sample_fences(z) - declared.sample_fences(following))[:, fenced]]
    away = np.hstack(rates)
    away = away[:, away.any(axis=0)]
    if not away.size:
        return None
    room = (np.minimum(z - plant.low, plant.high - z) / plant.scale)[
        :, np.r_[~plant.roaming, [True] * plant.m]
    ]
    scores = np.hstack([away / np.abs(away).max(axis=0), room]).min(axis=1)
    goal = np.where(plant.roaming, np.nan, z[scores.argmax(), :n])
    return Plant(declared, goal, rng, drifting) if scores.max() > 0 else None
