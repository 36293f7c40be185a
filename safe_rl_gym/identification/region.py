"""Choosing the faces of the region that a log covers; see `plant.coverage`."""

from itertools import combinations

import numpy as np

from safe_rl_gym.identification.log import TURN, Log, Mask
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.coverage import OVERHANG
from safe_rl_gym.plant.declaration import Declaration

_MOST_SLANTED = 24  # pairs of faces beside the box's own. Each makes a step slower
_WHOLE_TURN = 0.95  # of a turn
_OPEN_ARC = (
    3.1  # radians to each side, for an angle without limits that the log does not take all the way round
)


def turning(log: Log, kept: Mask, declared: Declaration) -> Mask:
    """(n,) the angles without limits that the log takes all the way round."""
    unlimited = declared.angles & np.isinf(declared.operating_high - declared.operating_low)
    return unlimited & (np.ptp(log.z[kept, : log.n_states], axis=0) > _WHOLE_TURN * TURN)


def choose_directions(z: Array, bounded: Mask) -> Array:
    """(faces, n + m) over the `bounded` entries: a box, and the slanted faces that cut the most off its corners."""
    widths = np.ptp(z, axis=0)[bounded]
    scaled, axes = z[:, bounded] / widths, np.eye(bounded.sum())
    slanted = [first + sign * second for first, second in combinations(axes, 2) for sign in (1, -1)]
    if len(axes) > 2:  # a log under feedback is thin in a direction that no pair shows
        principal = np.linalg.eigh(np.cov(scaled.T))[1].T[: len(axes) // 2]
        slanted += [each / each[np.abs(each).argmax()] for each in principal]
    slanted.sort(key=lambda each: round(np.ptp(scaled @ each) / np.abs(each).sum(), 6))
    chosen = np.array([*axes, *slanted[:_MOST_SLANTED]]).reshape(-1, len(axes))
    directions = np.zeros((len(chosen), len(bounded)))
    directions[:, bounded] = chosen / np.ptp(scaled @ chosen.T, axis=0)[:, None] / widths
    return np.vstack([directions, -directions])


def rim_of(z: Array, directions: Array) -> Mask:
    """The steps that lie as far beyond all the others as a plan may go beyond the log."""
    along = z @ directions.T
    return (along > along.max(axis=0) - OVERHANG).any(axis=1)


def furthest_range(states: Array, declared: Declaration, stops: Array, turns: Mask) -> Array:
    """(2, n) what the region may grow to: up to a limit or a stop, and otherwise by the log's own width."""
    low, high = states.min(axis=0), states.max(axis=0)
    grown = np.array([2 * low - high, 2 * high - low])
    arcs = (low + high) / 2 + np.array([[-_OPEN_ARC], [_OPEN_ARC]])
    grown = np.where(declared.angles, grown.clip(*arcs), grown)
    limits = np.array([declared.operating_low, declared.operating_high])
    ends = np.where(np.isfinite(stops), stops, np.where(np.isfinite(limits), limits, grown))
    return np.where(turns, limits, ends)
