"""How far a fitted model may be off: its error on steps that it has not seen, the noise, and its doubtful weights."""

from typing import NamedTuple

import numpy as np

from safe_rl_gym.identification.log import Log, Mask
from safe_rl_gym.identification.regression import predict_change, weigh
from safe_rl_gym.identification.screening import Screened, least_error
from safe_rl_gym.numerics.arrays import Array

MARGIN = 2.0  # times the largest error that was seen
_MOST_RANGES = 6  # each makes the certificate slower, and beyond six they are no longer all probed
_WORTH_A_RANGE = 0.1  # of the error bound
_POINTS = 2000
_LEAST_INNER = 0.25  # the share of the steps that must be off the rim, for a fit to them to mean anything
_LEAST_PAIRS, _CHANCE = 100, 4.0  # successive steps, and standard errors of their correlation


class Calibration(NamedTuple):
    """Each array has shape (n,)."""

    held_out: Array  # the largest error on the held-out stretches
    fitted: Array  # on the others
    rim: Array  # on the region's rim, of weights that were fitted without it
    bound: Array
    noise: Array  # a bound on the readings' error, where the log shows any
    ranges: list[tuple[int, int]]  # (state, term) of each weight that becomes a parameter


def calibrate(log: Log, screened: Screened, rim: Mask, furthest: Array) -> Calibration:
    """`furthest` (2, n + m) is the box that the region may grow to."""
    kept, sizes = screened.kept, np.abs(screened.errors)
    held_out, fitted = (sizes[kept & part].max(axis=0, initial=0) for part in (log.held_out, ~log.held_out))
    beyond = _error_on_rim(log, screened, rim)
    bound = np.maximum(MARGIN * np.max([held_out, fitted, beyond], axis=0), least_error(log, kept))

    anywhere = np.random.default_rng(0).uniform(*furthest, (_POINTS, furthest.shape[1]))
    effects = {
        (state, term): effect / bound[state]
        for state, equation in enumerate(screened.equations)
        for term, effect in enumerate(equation.doubt_at(anywhere))
    }
    largest = sorted(effects, key=effects.__getitem__, reverse=True)[:_MOST_RANGES]
    ranges = sorted(each for each in largest if effects[each] > _WORTH_A_RANGE)
    for state, equation in enumerate(screened.equations):
        others = [term for term in range(len(equation.terms)) if (state, term) not in ranges]
        bound[state] += np.linalg.norm(equation.doubt_at(log.z[kept])[others])
    return Calibration(held_out, fitted, beyond, bound, _noise(log, screened), ranges)


def _error_on_rim(log: Log, screened: Screened, rim: Mask) -> Array:
    """A plan may go a little beyond the log, so the model is tried on going as far beyond a part of it."""
    inner, outer = screened.kept & ~rim, screened.kept & rim
    if inner.sum() < _LEAST_INNER * screened.kept.sum():
        return np.zeros(log.n_states)
    equations = [weigh(each.terms, log, state, inner) for state, each in enumerate(screened.equations)]
    return np.abs(log.change[outer] - predict_change(equations, log.z[outer])).max(axis=0)


def _noise(log: Log, screened: Screened) -> Array:
    """A reading's error enters one step, and is taken back in the next. The plant's own errors are not."""
    kept, errors, noise = screened.kept, screened.errors, np.zeros(log.n_states)
    second = np.flatnonzero(kept & np.roll(kept, 1) & log.goes_on)
    if len(second) < _LEAST_PAIRS:
        return noise
    largest, z = np.abs(errors[kept]).max(axis=0), log.z[kept]
    for i in np.flatnonzero(largest > least_error(log, kept) / MARGIN):
        nudge = 1e-3 * np.ptp(z[:, i]) * np.eye(z.shape[1])[i]
        carried = 1 + np.mean(screened.equations[i].at(z + nudge) - screened.equations[i].at(z)) / nudge[i]
        correlation = np.mean(errors[second, i] * errors[second - 1, i]) / np.mean(errors[kept, i] ** 2)
        if -correlation * np.sign(carried) > _CHANCE / np.sqrt(len(second)):
            noise[i] = largest[i] * np.sqrt(min(1, -correlation / carried))
    return noise
