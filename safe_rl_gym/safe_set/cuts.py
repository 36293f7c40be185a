"""The ways to take failed starts out of a safe set."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import GENTLE, Polytope
from safe_rl_gym.safe_set.simulation import Runs

_CUT = 0.94  # a cut goes this far along the way to a failed start, so it also takes that start's neighbours
_SMALLEST_CUT = 0.02
_BACK_OFF_MARGIN = 1.3
_HARD = 0.15  # how far above GENTLE an effort must be to take the blame
_MILD_COUPLING, _GRAZE = 0.5, 0.1  # in scales: more than this is no wall's fault, and calls for a cut
_BEYOND_JOURNEYS = 1.5
_BEYOND_REACH = 1.2
_SAMPLE = 300
# What a loss counts on the way to the goal, and in the range of set-points, against the same in one dimension of e.
_WORTH_OF_JOURNEYS, _WORTH_OF_SETPOINTS = 20, 1.5


def back_off(safe_set: Polytope, runs: Runs) -> tuple[Array, Array]:
    """For each limit, the (coupling, margin) to add so that runs which overran a wall, and came to rest, start outside.

    A hard manoeuvre is kept further from the wall. A gentle one can only have grazed it, and the wall moves in.
    """
    e, s = runs.e, runs.s
    effort = safe_set.effort(e) - GENTLE
    coupling, margin = np.zeros((2, runs.excess.shape[1]))
    for limit in np.flatnonzero((runs.excess[runs.resting] > 0).any(axis=0)):
        wall = safe_set[(safe_set.limit == limit) & safe_set.walls]
        points = runs.resting & (runs.excess[:, limit] > 0)
        if len(wall.b):
            room = (wall.b - s[points] @ wall.g.T - e[points] @ wall.h.T).min(axis=1)
            needed = _BACK_OFF_MARGIN * (room + runs.excess[points, limit] / 2)
            hard = effort[points] > _HARD
            slopes = needed[hard] / effort[points][hard]
            slopes = slopes[runs.tame[points][hard] | (slopes < _MILD_COUPLING)]
            coupling[limit] = max(0, slopes.max(initial=0) - wall.coupling.max())
            margin[limit] = needed[~hard & (needed < _GRAZE)].max(initial=0)
    return coupling, margin


def trim(family: LinearFamily, safe_set: Polytope, journeys: tuple[Array, Array]) -> Polytope:
    """Limit each state that no set-point moves, such as a speed or a tilt, to somewhat more than any journey needs.

    The linearisation errs most in the far corners, and losing them costs nothing.
    """
    plant, n = family.plant, family.plant.n
    needed = np.abs(journeys[0]).max(axis=(0, 1)) * _BEYOND_JOURNEYS
    allowed = np.abs(family.limits[:, :n]) @ np.maximum(needed, _BEYOND_REACH * plant.reach / plant.scale[:n])
    trimmed = np.tile(np.r_[~plant.settable, [False] * plant.m], 2)
    shrink = np.ones(safe_set.limit.max() + 1)
    shrink[: len(trimmed)] = np.where(
        trimmed, np.maximum(family.room / allowed.clip(1e-12), 1)[: len(trimmed)], 1
    )
    return replace(safe_set, h=safe_set.h * shrink[safe_set.limit, None])


def cut(
    family: LinearFamily,
    safe_set: Polytope,
    centre: Array,
    runs: Runs,
    failed: NDArray[np.intp],
    journeys: tuple[Array, Array],
) -> Polytope | None:
    """Cut off each failed start in the way that loses least, or return None if that leaves next to nothing.

    The ways are: leave more room on one limit, bound one entry of e, or bound one entry of the set-point.
    """
    failed = failed[:_SAMPLE]
    sample = np.r_[failed, np.flatnonzero(~runs.failed)[:_SAMPLE]]
    e, s = (
        np.vstack([points[sample], *journey])
        for points, journey in zip((runs.e, runs.s), journeys, strict=True)
    )
    worth = np.full(len(e), _WORTH_OF_JOURNEYS / (len(e) - len(sample)))
    worth[: len(sample)] = family.plant.n / len(sample)

    limits, sides = np.unique(safe_set.limit), _sides(family)
    on_sides = np.abs(e @ sides.h.T) + (s - centre) @ sides.g.T
    extents = np.maximum(on_sides.max(axis=0, initial=0), 1e-12)
    on_limits = [safe_set[safe_set.limit == limit].usage(e, s).max(axis=1) for limit in limits]
    usage = np.column_stack([*on_limits, on_sides / extents])
    bounds_setpoint = np.r_[np.zeros(len(limits), bool), sides.g.any(axis=1)]

    # A tame run failed only by the limit that it broke, so no other is to blame.
    blame = usage[: len(failed)].copy()
    broken = (runs.excess[failed].argmax(axis=1)[:, None] == np.r_[limits, sides.limit]) & (blame > 0.5)
    blame[(runs.tame[failed] & broken.any(axis=1))[:, None] & ~broken & ~bounds_setpoint] = 0
    allowed = _choose_cuts(usage, worth, blame, bounds_setpoint)
    if allowed is None:
        return None

    on_limits_allowed, on_sides_allowed = np.split(allowed, [len(limits)])
    scaled = replace(
        safe_set, h=safe_set.h / on_limits_allowed[np.searchsorted(limits, safe_set.limit), None]
    )
    room = on_sides_allowed * extents
    added = replace(sides, b=room + sides.g @ centre, margin=room / 100)[on_sides_allowed < 1]
    mirrored = added[np.flatnonzero(added.h.any(axis=1))]
    return scaled + added + replace(mirrored, h=-mirrored.h)


def _sides(family: LinearFamily) -> Polytope:
    """Rows without bounds yet: one for each entry of e, and two for each entry of the set-point."""
    plant, n, m = family.plant, family.plant.n, family.plant.m
    # Along a symmetry one place is as good as any other, so bounding it would cure nothing.
    varies = plant.varies
    entries = np.eye(n)[varies[:n]]
    moved = family.directions[varies & (np.abs(family.directions).max(axis=1) > 1e-6)]
    h = np.vstack([entries, np.zeros((2 * len(moved), n))])
    g = np.vstack([np.zeros((len(entries), m)), moved, -moved])
    unset = np.zeros(len(h))
    return Polytope(h, g, unset, unset, len(family.room) + np.arange(len(h)), unset)


def _choose_cuts(
    usage: Array, worth: Array, blame: Array, bounds_setpoint: NDArray[np.bool_]
) -> Array | None:
    """The usage to allow in each way, so that every row of `blame` exceeds one. Each cut loses least per row."""
    allowed = np.ones(usage.shape[1])
    while len(blame):
        covered = np.unique(np.linspace(1, len(blame), 5).round().astype(int))
        cuts = np.maximum(_CUT * -np.sort(-blame, axis=0)[covered - 1], 1e-12)
        shrinkage = worth @ np.log(np.maximum(np.minimum(usage, allowed) / cuts[:, None], 1))
        loss = (
            np.where(bounds_setpoint, _WORTH_OF_SETPOINTS * np.log(allowed / cuts), shrinkage)
            / covered[:, None]
        )
        depth, way = np.unravel_index(np.argmin(np.where(cuts < _SMALLEST_CUT, np.inf, loss)), cuts.shape)
        if cuts[depth, way] < _SMALLEST_CUT:
            return None
        allowed[way] = cuts[depth, way]
        blame = blame[blame[:, way] <= allowed[way]]
    return allowed
