"""Shrinking a set derived from linearised plants until the nonlinear ones stay safe on it too."""

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.cuts import back_off, cut
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope
from safe_rl_gym.safe_set.simulation import simulate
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
    plain = full.pruned(budget, rng)
    coupling, margin = np.zeros((2, len(family.room)))
    for _ in range(_MAX_ROUNDS):
        safe_set = plain.backed_off(coupling, margin)
        found = safe_set.centre()
        if found is None:
            break
        centre = found
        e, s = safe_set.boundary_points(FINAL_RUNS if final else _SEARCH_RUNS, centre, rng)
        if not final:  # failures from inside show at once how deep to cut
            e[::3] *= rng.random((len(e[::3]), 1))
        runs = simulate(family, gain, e, s, min(steps, MAX_STEPS), rng)
        if final and not runs.failed.any():
            return safe_set, runs.visited
        more_coupling, more_margin = back_off(safe_set, e, s, runs)
        left = np.flatnonzero(runs.failed)[:_SEARCH_RUNS]
        left = left[
            safe_set.backed_off(more_coupling, more_margin).usage(e[left], s[left]).max(axis=1) < 1 + 1e-6
        ]
        # How far a wall is overrun depends on how hard a manoeuvre may be, so that is settled first.
        if final or coupling.any() or not len(left):
            coupling, margin = coupling + more_coupling, margin + more_margin
        if len(left):
            smaller = cut(
                family,
                full,
                centre,
                e,
                s,
                runs,
                left,
                travel(family, gain, safe_set, centre, starts, steps)[:2],
            )
            if smaller is None:
                break
            full, plain = smaller, smaller.pruned(budget, rng)
        final = bool(runs.failed.mean() <= _FEW_FAILURES)
    return None
