"""Shrinking a set derived from linearised plants until the nonlinear ones stay safe on it too."""

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.cuts import back_off, cut, trim
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope
from safe_rl_gym.safe_set.simulation import try_out
from safe_rl_gym.safe_set.travel import travel

FINAL_RUNS = 20_000
MAX_STEPS = 600
_SEARCH_RUNS = 2000
_FEW_FAILURES = 1e-3  # once so few are cut off, the final check is likely to pass
_MAX_ROUNDS = 25
_FACETS_PER_DIMENSION = 50


def tighten(
    family: LinearFamily,
    gain: Array,
    full: Polytope,
    centre: Array,
    starts: Array,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Polytope, Array] | None:
    """A subset with few facets from which FINAL_RUNS fresh runs all stayed safe, and the box (2, n) that they visited.

    Returns None if no useful subset passes.
    """
    budget, final = _FACETS_PER_DIMENSION * len(family.anchor), False
    trimmed = False
    plain = full.pruned(budget, rng)
    coupling, margin = np.zeros((2, len(family.room)))
    for _ in range(_MAX_ROUNDS):
        safe_set = plain.backed_off(coupling, margin)
        found = safe_set.centre()
        if found is None:
            break
        centre = found
        runs = try_out(
            family, gain, safe_set, centre, FINAL_RUNS if final else _SEARCH_RUNS, min(steps, MAX_STEPS), rng
        )
        if final and not runs.failed.any():
            return safe_set, runs.visited
        more_coupling, more_margin = back_off(safe_set, runs)
        left = np.flatnonzero(runs.failed)[:_SEARCH_RUNS]
        usage = safe_set.backed_off(more_coupling, more_margin).usage(runs.e[left], runs.s[left])
        left = left[usage.max(axis=1) < 1 + 1e-6]
        # How far a wall is overrun depends on how hard a manoeuvre may be, so that is settled first.
        if final or coupling.any() or not len(left):
            coupling, margin = coupling + more_coupling, margin + more_margin
        if len(left):
            journeys = travel(family, gain, safe_set, centre, starts, steps)[:2]
            smaller = (
                cut(family, full, centre, runs, left, journeys) if trimmed else trim(family, full, journeys)
            )
            trimmed = True
            if smaller is None:
                break
            full, plain = smaller, smaller.pruned(budget, rng)
        final = bool(runs.failed.mean() <= _FEW_FAILURES)
    return None
