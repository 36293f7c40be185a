"""Choosing the few plants that stand for all those in the declared ranges."""

import itertools

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.climbing import climb
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.dynamics import Dynamics

_MOST_CORNERS = 16
_MOST_PLANTS = 64  # later steps search the whole ranges again, so this bounds only their starting points
_DRAWS = 48
_AS_GOOD = 0.01  # a plant this near an extreme, as a share of the spread among plants, stands for it


def extreme_plants(
    dynamics: Dynamics, anchor: Array, low: Array, high: Array, rng: np.random.Generator
) -> Array:
    """The nominal plant, then those that drift most at the anchor, or respond most to a move from there.

    `low` and `high` bound the moves, over z. The result has shape (plants, k).
    """
    declared, n = dynamics.declared, dynamics.declared.n_states
    chosen = np.vstack([declared.nominal_parameters, _few_corners(declared)])
    along_axes = np.eye(len(anchor), dtype=bool)
    probes = np.vstack([anchor, np.where(along_axes, low, anchor), np.where(along_axes, high, anchor)])
    probes = np.vstack([probes, rng.uniform(low, high, (4, len(anchor)))])
    probe, state, sign = np.array(list(itertools.product(range(len(probes)), range(n), (1, -1)))).T

    def response(owners: NDArray[np.intp], plants: Array) -> Array:
        entries = state[owners], np.arange(len(owners))
        moved = dynamics.step_many(probes[probe[owners]].T, plants.T)[entries]
        at_rest = dynamics.step_many(np.tile(anchor, (len(owners), 1)).T, plants.T)[entries]
        return np.nan_to_num(sign[owners] * (moved - at_rest * (probe[owners] > 0)), posinf=0, neginf=0)

    def table(plants: Array) -> Array:
        """(responses, plants)"""
        owners = np.repeat(np.arange(len(probe)), len(plants))
        return response(owners, np.tile(plants, (len(probe), 1))).reshape(len(probe), -1)

    draws = np.vstack([chosen, declared.draw_parameters(_DRAWS, rng)])
    drawn = table(draws)
    found, greatest = climb(response, draws[drawn.argmax(axis=1)], *declared.parameter_ranges)
    rounding = 1e-12 * (np.abs(anchor) + high - low)[state]
    enough = (greatest - _AS_GOOD * (greatest - drawn.min(axis=1)) - rounding)[:, None]
    missing = ~(table(chosen) >= enough).any(axis=1)
    found = np.unique(found[missing], axis=0)
    serves = table(found) >= enough
    while missing.any() and len(chosen) < _MOST_PLANTS:
        best = serves[missing].sum(axis=0).argmax()
        chosen, missing = np.vstack([chosen, found[best]]), missing & ~serves[:, best]
    return chosen


def _few_corners(declared: Declaration) -> Array:
    """All corners of the ranges where they are few, and otherwise the lowest and the highest."""
    count = len(declared.parameter_names)
    if 2**count > _MOST_CORNERS:
        return declared.parameter_ranges
    return np.array(list(itertools.product(*declared.parameter_ranges.T)))
