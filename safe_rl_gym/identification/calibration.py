"""How far a fitted model may be off: its error on steps that it has not seen, the noise, and its doubtful weights."""

from typing import NamedTuple

import numpy as np

from safe_rl_gym.identification.log import Log, Mask
from safe_rl_gym.identification.noise import Follower
from safe_rl_gym.identification.regression import predict_change, weigh
from safe_rl_gym.identification.screening import Screened, least_error
from safe_rl_gym.numerics.arrays import Array

MARGIN = 2.0  # times the largest miss that was seen
_MOST_RANGES = 6  # each makes the certificate slower, and beyond six they are no longer all probed
_WORTH_A_RANGE = 0.1  # of the model error
_POINTS = 2000
_LEAST_INNER = 0.25  # the share of the steps that must be off the rim, for a fit to them to mean anything


class Calibration(NamedTuple):
    """Misses are as in `noise`. Each array has n in its last axis."""

    misses: Array  # of each kept step
    held_out: Array  # the largest on the held-out stretches
    fitted: Array  # on the others
    rim: Array  # on the region's rim, of weights that were fitted without it
    noise_share: Array
    model_error: Array
    noise: Array
    ranges: list[tuple[int, int]]  # (state, term) of each weight that becomes a parameter


def calibrate(log: Log, screened: Screened, rim: Mask, furthest: Array, may_be_noisy: Mask) -> Calibration:
    """`furthest` (2, n + m) is the box that the region may grow to."""
    kept, least = screened.kept, least_error(log, screened.kept)
    follower, errors = Follower(log, screened.equations, kept), screened.errors[kept]
    share = follower.choose_shares(errors, may_be_noisy & (MARGIN * _largest(errors) > least))
    misses, is_held_out = follower.misses(errors, share), log.held_out[kept]
    held_out, fitted = _largest(misses[is_held_out]), _largest(misses[~is_held_out])
    beyond = _largest(follower.misses(_errors_without(rim, log, screened), share)[rim[kept]])
    bound = MARGIN * np.max([held_out, fitted, beyond], axis=0)
    model_error = np.maximum((1 - share) * bound, least)

    ranges = _worth_a_range(screened, furthest, model_error)
    for state, equation in enumerate(screened.equations):
        others = [term for term in range(len(equation.terms)) if (state, term) not in ranges]
        model_error[state] += np.linalg.norm(equation.doubt_at(log.z[kept])[others])
    return Calibration(misses, held_out, fitted, beyond, share, model_error, share * bound, ranges)


def _largest(misses: Array) -> Array:
    return np.abs(misses).max(axis=0, initial=0)


def _errors_without(rim: Mask, log: Log, screened: Screened) -> Array:
    """A plan may go a little beyond the log, so the model is tried on going as far beyond a part of it."""
    kept, inner = screened.kept, screened.kept & ~rim
    if inner.sum() < _LEAST_INNER * kept.sum():
        inner = kept & ~(rim & log.held_out)
    equations = [weigh(each.terms, log, state, inner) for state, each in enumerate(screened.equations)]
    return log.change[kept] - predict_change(equations, log.z[kept])


def _worth_a_range(screened: Screened, furthest: Array, model_error: Array) -> list[tuple[int, int]]:
    anywhere = np.random.default_rng(0).uniform(furthest[0], furthest[1], (_POINTS, furthest.shape[1]))
    effects = {
        (state, term): effect / model_error[state]
        for state, equation in enumerate(screened.equations)
        for term, effect in enumerate(equation.doubt_at(anywhere))
    }
    largest = sorted(effects, key=effects.__getitem__, reverse=True)[:_MOST_RANGES]
    return sorted(each for each in largest if effects[each] > _WORTH_A_RANGE)
