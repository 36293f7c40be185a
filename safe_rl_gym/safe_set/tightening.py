"""Shrinking a set derived from linearised plants until the nonlinear ones stay safe on it too."""

from typing import NamedTuple

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.cuts import back_off, cut, trim
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope
from safe_rl_gym.safe_set.simulation import Simulator
from safe_rl_gym.safe_set.travel import travel
from safe_rl_gym.safe_set.trials import draw_trials, worsen

_MOST_RUNS, _LEAST_RUNS = 20_000, 2000  # in the final check. The report gives the number.
_SEARCH_RUNS = 2000
# Runs times steps times the operations in a step. A slow plant gets fewer runs, and never shorter ones.
_USUAL_WORK, _MOST_WORK = 1e10, 4e11
_FEW_FAILURES = 1e-3  # once so few are cut off, the final check is likely to pass
_MAX_ROUNDS = 25
_FACETS_PER_DIMENSION = 50


class Checked(NamedTuple):
    safe_set: Polytope
    simulations: int  # how many fresh runs all stayed safe until they had settled
    visited: Array  # (2, n) the box of their states


def most_steps(simulator: Simulator) -> int:
    """The longest settling that the final check can follow to its end."""
    return int(_MOST_WORK / (_LEAST_RUNS * simulator.operations))


def tighten(
    simulator: Simulator,
    family: LinearFamily,
    gain: Array,
    full: Polytope,
    centre: Array,
    starts: Array,
    steps: int,
    rng: np.random.Generator,
) -> Checked | None:
    """A subset with few facets, on which neither fresh runs nor a search for worse plants found a failure.

    Returns None if no useful subset passes.
    """
    budget, final, trimmed = _FACETS_PER_DIMENSION * len(family.anchor), False, False
    final_runs = int(np.clip(_USUAL_WORK / (steps * simulator.operations), _LEAST_RUNS, _MOST_RUNS))
    extremes = family.plant.parameters[1:]
    plain = full.pruned(budget, rng)
    coupling, margin = np.zeros((2, len(family.room)))
    for _ in range(_MAX_ROUNDS):
        safe_set = plain.backed_off(coupling, margin)
        found = safe_set.centre()
        if found is None:
            break
        centre = found
        count = final_runs if final else min(final_runs // 2, _SEARCH_RUNS)
        trials = draw_trials(family.plant, extremes, safe_set, centre, count, steps, rng)
        runs = simulator.run(family, gain, trials, steps)
        if runs.failed.mean() <= _FEW_FAILURES:
            worst = worsen(simulator, family, gain, runs, steps)
            extremes = np.unique(np.vstack([extremes, worst.parameters[worst.failed]]), axis=0)
            runs += worst
        if final and not runs.failed.any():
            visited = np.array([runs.visited[:, 0].min(axis=0), runs.visited[:, 1].max(axis=0)])
            return Checked(safe_set, count, visited)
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
