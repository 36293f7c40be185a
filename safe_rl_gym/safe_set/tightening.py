"""Shrinking a set derived from linearised plants until the nonlinear ones stay safe on it too."""

from dataclasses import replace

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import GENTLE, Polytope
from safe_rl_gym.safe_set.simulation import Runs, simulate
from safe_rl_gym.safe_set.travel import travel

FINAL_RUNS = 20_000
MAX_STEPS = 600
_SEARCH_RUNS = 2000
_CUT = 0.89  # a cut goes this far along the way to a failed start, so it also takes that start's neighbours
_FEW_FAILURES = 2  # once these are cut off, the final check is likely to pass
_WORTH_OF_JOURNEYS = 20  # how much shrinking the way to the goal counts, against shrinking the volume
_COUPLING_MARGIN = 1.3
_HARD = 0.15  # how far above GENTLE an effort must be to take the blame
_MAX_ROUNDS = 30
_SMALLEST_CUT = 0.02


def tighten(
    family: LinearFamily,
    gain: Array,
    safe_set: Polytope,
    centre: Array,
    starts: Array,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Polytope, Array] | None:
    """A subset from which FINAL_RUNS fresh runs all stayed safe, and the box (2, n) that they visited.

    Returns None if no useful subset passes.
    """
    final = False
    for _ in range(_MAX_ROUNDS):
        e, s = safe_set.boundary_points(FINAL_RUNS if final else _SEARCH_RUNS, centre, rng)
        if not final:  # failures from inside show at once how deep to cut
            e[::3] *= rng.random((len(e[::3]), 1))
        runs = simulate(family, gain, e, s, min(steps, MAX_STEPS), rng)
        if final and not runs.failed.any():
            return safe_set, runs.visited
        coupled = _couple(safe_set, e, s, runs)
        journeys = [
            each.reshape(-1, each.shape[2])
            for each in travel(family, gain, safe_set, centre, starts, steps)[:2]
        ]
        smaller = _cut(family, coupled, centre, e, s, runs, journeys)
        if smaller is None:
            break
        # How far a wall is overrun depends on how hard a manoeuvre may be, so settle that first.
        was_cut = len(smaller.b) > len(safe_set.b) or (smaller.h != safe_set.h).any()
        safe_set = (
            replace(smaller, coupling=0 * smaller.b)
            if was_cut and not final and not safe_set.coupling.any()
            else smaller
        )
        final = bool(runs.failed.mean() <= _FEW_FAILURES / _SEARCH_RUNS)
    return None


def _couple(safe_set: Polytope, e: Array, s: Array, runs: Runs) -> Polytope:
    """Where a hard manoeuvre overran a wall and then came to rest, keep hard manoeuvres further from that wall."""
    effort, coupling = safe_set.effort(e) - GENTLE, safe_set.coupling.copy()
    overran = (runs.excess > 0) & (runs.tame & (effort > _HARD))[:, None]
    for limit in np.flatnonzero(overran.any(axis=0)):
        rows, points = (
            (safe_set.limit == limit) & ~safe_set.unmoved & safe_set.h.any(axis=1),
            overran[:, limit],
        )
        if rows.any():
            wall = safe_set[rows]
            room = (wall.b - s[points] @ wall.g.T - e[points] @ wall.h.T).min(axis=1)
            coupling[rows] = (
                _COUPLING_MARGIN * ((room + runs.excess[points, limit] / 2) / effort[points]).max()
            )
    return replace(safe_set, coupling=np.maximum(coupling, safe_set.coupling))


def _cut(
    family: LinearFamily,
    safe_set: Polytope,
    centre: Array,
    e: Array,
    s: Array,
    runs: Runs,
    journeys: list[Array],
) -> Polytope | None:
    """Cut off every failed start that is still inside, each time in the way that loses the least of the set.

    The ways are: leave more room on one limit, bound one entry of e, or bound one entry of the set-point.
    """
    plant, n, m = family.plant, family.plant.n, family.plant.m
    failed, sound = np.flatnonzero(runs.failed)[:_SEARCH_RUNS], np.flatnonzero(~runs.failed)[:500]
    failed = failed[safe_set.usage(e[failed], s[failed]).max(axis=1) < 1 + 1e-6]
    e, s = (
        np.vstack([e[np.r_[failed, sound]], journeys[0]]),
        np.vstack([s[np.r_[failed, sound]], journeys[1]]),
    )
    worth = np.r_[
        np.full(len(failed) + len(sound), n / (len(failed) + len(sound))),
        np.full(len(journeys[0]), _WORTH_OF_JOURNEYS / len(journeys[0])),
    ]
    limits = np.unique(safe_set.limit)
    by_row = replace(safe_set, coupling=0 * safe_set.b).usage(e, s)
    # Along a symmetry one place is as good as any other, so bounding it would cure nothing.
    varies = ~np.r_[plant.symmetric, [False] * m]
    moved, entries = (
        family.directions[varies & (np.abs(family.directions).max(axis=1) > 1e-6)],
        np.eye(n)[varies[:n]],
    )
    h = np.vstack([entries, -entries, np.zeros((2 * len(moved), n))])
    g = np.vstack([np.zeros((2 * len(entries), m)), moved, -moved])
    sides = e @ h.T + (s - centre) @ g.T
    sides[:, : 2 * len(entries)] = np.abs(sides[:, : 2 * len(entries)])
    extents = np.maximum(sides.max(axis=0, initial=0), 1e-12)
    usage = np.column_stack([*(by_row[:, safe_set.limit == i].max(axis=1) for i in limits), sides / extents])
    usage[:, usage.max(axis=0, initial=0) < 0.5] = 0  # pruning left too little of that limit to describe it
    bounds_setpoint = np.r_[np.zeros(len(limits), bool), g.any(axis=1)]

    # A run that came to rest failed only by the limit that it broke, so no other is to blame.
    remaining = usage[: len(failed)].copy()
    broken = (runs.excess[failed].argmax(axis=1)[:, None] == np.r_[limits, np.full(len(h), -1)]) & (
        remaining > 0.5
    )
    remaining[(runs.tame[failed] & broken.any(axis=1))[:, None] & ~broken & ~bounds_setpoint] = 0

    allowed = np.ones(usage.shape[1])
    while len(remaining):
        cuts = np.maximum(_CUT * remaining[np.argmin(remaining.max(axis=1))], 1e-12)
        shrinkage = worth @ np.log(np.maximum(np.minimum(usage, allowed) / cuts, 1))
        loss = np.where(bounds_setpoint, 1.5 * np.log(allowed / cuts), shrinkage)
        way = np.argmin(np.where(cuts < _SMALLEST_CUT, np.inf, loss))
        if cuts[way] < _SMALLEST_CUT:
            return None
        allowed[way] = cuts[way]
        remaining = remaining[remaining[:, way] <= cuts[way]]

    on_limits, on_sides = np.split(allowed, [len(limits)])
    on_sides[: 2 * len(entries)] = np.tile(on_sides[: 2 * len(entries)].reshape(2, -1).min(axis=0), 2)
    scaled = replace(safe_set, h=safe_set.h / on_limits[np.searchsorted(limits, safe_set.limit), None])
    b, labels = on_sides * extents + g @ centre, len(family.room) + np.arange(len(h))
    return scaled + Polytope(h, g, b, 0 * b, labels, np.full(len(h), family.margin.min()))[on_sides < 1]
