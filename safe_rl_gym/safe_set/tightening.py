"""Shrinking a set derived from linearised plants until the nonlinear ones stay safe on it too."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope
from safe_rl_gym.safe_set.simulation import simulate

FINAL_RUNS = 20_000
MAX_STEPS = 600
_SEARCH_RUNS = 2000
_CUT = 0.92  # a cut goes this far along the way to a failed start, so it also takes that start's neighbours
_LAST_SHRINK = 1.04  # spares most sets a second round of FINAL_RUNS
_MAX_ROUNDS = 30
_SMALLEST_CUT = 0.02


def tighten(
    family: LinearFamily, gain: Array, safe_set: Polytope, centre: Array, steps: int, rng: np.random.Generator
) -> tuple[Polytope, Array] | None:
    """A subset from which FINAL_RUNS fresh runs all stayed safe, and the box (2, n) that they visited.

    Returns None if no useful subset passes.
    """
    final = was_cut = False
    for _ in range(_MAX_ROUNDS):
        e, s = safe_set.boundary_points(FINAL_RUNS if final else _SEARCH_RUNS, centre, rng)
        if not final:  # failures from inside show at once how deep to cut
            e[::3] *= rng.random((len(e[::3]), 1))
        safe, visited = simulate(family, gain, e, s, min(steps, MAX_STEPS), rng)
        if safe.all() and final:
            return safe_set, visited
        final = bool(safe.all())
        if final and was_cut:
            safe_set = replace(safe_set, h=_LAST_SHRINK * safe_set.h)
        elif not final:
            smaller = _exclude(family, safe_set, centre, e, s, ~safe)
            if smaller is None:
                break
            safe_set, was_cut = smaller, True
    return None


def _exclude(
    family: LinearFamily, safe_set: Polytope, centre: Array, e: Array, s: Array, failed: NDArray[np.bool_]
) -> Polytope | None:
    """Cut off every failed start, each time in the way that loses the least of the set.

    The ways are: leave more room on one limit, bound one entry of e, or bound one entry of the set-point.
    """
    plant, n, m = family.plant, family.plant.n, family.plant.m
    keep = np.r_[np.flatnonzero(failed)[:_SEARCH_RUNS], np.flatnonzero(~failed)[:500]]
    e, s, failed = e[keep], s[keep], failed[keep]
    limits = np.unique(safe_set.limit)
    by_row = safe_set.usage(e, s)
    # Along a symmetry every set-point is as good as any other, so bounding it would cure nothing.
    moved = family.directions[
        ~np.r_[plant.symmetric, [False] * m] & (np.abs(family.directions).max(axis=1) > 1e-6)
    ]
    h = np.vstack([np.eye(n), -np.eye(n), np.zeros((2 * len(moved), n))])
    g = np.vstack([np.zeros((2 * n, m)), moved, -moved])
    sides = e @ h.T + (s - centre) @ g.T
    extents = np.maximum(sides.max(axis=0), 1e-12)
    usage = np.column_stack([*(by_row[:, safe_set.limit == i].max(axis=1) for i in limits), sides / extents])
    bounds_setpoint = np.r_[np.zeros(len(limits), bool), g.any(axis=1)]

    allowed = np.ones(usage.shape[1])
    remaining = usage[failed]
    while len(remaining):
        cuts = np.maximum(_CUT * remaining[np.argmin(remaining.max(axis=1))], 1e-12)
        shrinkage = n * np.log(np.maximum(np.minimum(usage, allowed) / cuts, 1)).mean(axis=0)
        loss = np.where(bounds_setpoint, 1.5 * np.log(allowed / cuts), shrinkage)
        way = np.argmin(np.where(cuts < _SMALLEST_CUT, np.inf, loss))
        if cuts[way] < _SMALLEST_CUT:
            return None
        allowed[way] = cuts[way]
        remaining = remaining[remaining[:, way] <= cuts[way]]

    on_limits, on_sides = np.split(allowed, [len(limits)])
    scaled = replace(safe_set, h=safe_set.h / on_limits[np.searchsorted(limits, safe_set.limit), None])
    labels = len(family.room) + np.arange(len(h))
    added = Polytope(h, g, on_sides * extents + g @ centre, labels, np.full(len(h), family.margin.min()))
    return scaled + added[on_sides < 1]
