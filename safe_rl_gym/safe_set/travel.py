"""Journeys to the goal that never leave a safe set. They show how useful the set is, and which parts of it."""

import numpy as np

from safe_rl_gym.numerics.arrays import Array, geometric_steps
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope

_FAR = 0.7  # of the way to a limit, or of a scale


def starting_points(family: LinearFamily, rng: np.random.Generator) -> Array:
    """Set-points all round the anchor, (journeys, m). They depend on the limits alone, not on any gain."""
    m = family.plant.m
    moves = np.vstack([np.eye(m), rng.normal(size=(2 * m - 2, m))])
    moves = np.vstack([moves, -moves]) / np.tile(np.linalg.norm(moves, axis=1), 2)[:, None]
    usage = moves @ (family.limits @ family.directions).T / family.room.clip(1e-3)
    return _FAR * moves / np.maximum(usage.max(axis=1, keepdims=True), 1)


def travel(
    family: LinearFamily, gain: Array, safe_set: Polytope, centre: Array, starts: Array, horizon: int
) -> tuple[Array, Array, Array]:
    """The nominal linear plant's e and s, (samples, journeys, size), and how many steps each sample stands for.

    At each step the set-point moves towards `centre` as far as the set allows: a reference governor.
    """
    closed, rest = family.a[0] + family.b[0] @ gain, family.directions[: family.plant.n]
    s = centre + (starts - centre) * np.minimum(safe_set.setpoint_reach(centre, starts - centre), 1)[:, None]
    e = (starts - s) @ rest.T
    rows, pull = np.hstack([safe_set.h, safe_set.g]).T, (safe_set.g - safe_set.h @ rest).T
    strides, samples = np.diff(geometric_steps(horizon)), []
    for stride in strides:
        room = np.maximum(safe_set.b - np.hstack([e, s]) @ rows, 1e-9)
        move = (centre - s) / np.maximum(((centre - s) @ pull / room).max(axis=1, keepdims=True), 1)
        e, s = e - move @ rest.T, s + move
        samples.append((e, s))
        e = e @ np.linalg.matrix_power(closed, stride).T
    return np.array([e for e, _ in samples]), np.array([s for _, s in samples]), strides
