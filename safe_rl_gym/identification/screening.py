"""Fitting a log without the steps that say nothing of the equations: those at a stop, and lone wild ones."""

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.identification.excitation import require_steps
from safe_rl_gym.identification.log import TURN, Log, Mask
from safe_rl_gym.identification.regression import Equation, fit_equations, predict_change, rounding_of
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Declaration

LEAST_ERROR = 0.002  # of a state's typical change: no bound is smaller, however exact the fit
_ROUNDS = 4
_SUSPECT = 5.0  # times the error that 95% of steps stay within
_NEIGHBOURS, _LONE = 8, 4.0  # a wild step errs this many times more than all but one of its neighbours
_MOST_WILD = 0.02  # of the steps
_AT_EDGE = 1e-6  # of a state's range in the log


@dataclass(frozen=True, eq=False)
class Screened:
    equations: list[Equation]  # fitted to the kept steps that are not held out
    errors: Array  # (steps, n) the logged change less the fitted one
    blocked: Mask  # the steps that ran into a limit or a stop, as the model foresaw
    wild: Mask
    stops: Array  # (2, n) where the plant was seen to stop short of a limit, and otherwise infinite

    @property
    def kept(self) -> Mask:
        return ~(self.blocked | self.wild)


def least_error(log: Log, used: Mask) -> Array:
    return LEAST_ERROR * np.sqrt(np.mean(log.change[used] ** 2, axis=0)) + 2 * rounding_of(log, used)


def screen(log: Log, declared: Declaration) -> Screened:
    """Fit and judge in turn, until the same steps are set aside twice."""
    wild = _far_off(log)
    aside = wild | _edges(log, declared, wild)[1].any(axis=(0, 2))
    for _ in range(_ROUNDS):
        require_steps(log, ~aside)
        found = _judge(log, declared, fit_equations(log, ~aside & ~log.held_out), ~aside, wild)
        # A step at an edge that the model foresaw well changes nothing, so it is not worth another fit.
        if not (aside != ~found.kept).any() or not ((wild != found.wild).any() or _misfits(found, aside)):
            break
        aside, wild = ~found.kept, found.wild
    _check_wild(log, found)
    return found


def _misfits(found: Screened, aside: Mask) -> bool:
    """Whether a step that was set aside, and is now kept, errs more than all that were fitted."""
    return bool((np.abs(found.errors[aside & found.kept]) > np.abs(found.errors[~aside]).max(axis=0)).any())


def _far_off(log: Log) -> Mask:
    """Steps that could wreck a first fit. Each is judged by that fit, like any other."""
    values = np.hstack([log.z, log.change])
    low, high = np.quantile(values, [_MOST_WILD, 1 - _MOST_WILD], axis=0)
    return (((values < 2 * low - high) | (values > 2 * high - low)) & (high > low)).any(axis=1)


def _edges(log: Log, declared: Declaration, wild: Mask) -> tuple[Array, Mask]:
    """(2, n) the limits or else the furthest that each state went, and (2, steps, n) the steps that end there."""
    following = log.following
    usual = following if wild.all() else following[~wild]
    low = np.maximum(usual.min(axis=0), declared.operating_low)
    high = np.minimum(usual.max(axis=0), declared.operating_high)
    near = _AT_EDGE * (high - low) + 2 * declared.sensor_noise
    ends_there = np.array([following <= low + near, following >= high - near])
    turns = declared.angles & (high - low > 0.9 * TURN)
    return np.array([low, high]), ends_there & ~turns


def _judge(log: Log, declared: Declaration, equations: list[Equation], fitted: Mask, wild: Mask) -> Screened:
    errors = log.change - predict_change(equations, log.z)
    usual = np.maximum(
        _SUSPECT * np.quantile(np.abs(errors[fitted]), 0.95, axis=0), least_error(log, fitted) / 2
    )
    (edges, ends_there), foreseen = _edges(log, declared, wild), log.following - errors
    # A step that ends beyond a limit against the model's word is kept: that is the error which matters most.
    runs_into = ends_there & np.array([foreseen <= edges[0] + usual, foreseen >= edges[1] - usual])
    held_back = ends_there & np.array([errors > usual, errors < -usual])
    limits = np.array([declared.operating_low, declared.operating_high])
    is_stop = (held_back & ~wild[:, None]).any(axis=1) & (edges != limits)
    blocked = (runs_into & (is_stop | (edges == limits))[:, None]).any(axis=(0, 2))
    lone = _lone(log, errors / usual, ~blocked)
    # A wild reading also spoils the step that starts from it, even if a term has been bent to fit that.
    lone |= np.roll(lone & ~np.roll(lone, 1), 1) & log.goes_on & ~blocked
    return Screened(equations, errors, blocked, lone, np.where(is_stop, edges, [[-np.inf], [np.inf]]))


def _lone(log: Log, errors: Array, judged: Mask) -> Mask:
    """The steps whose error, in units of a suspect one, is shared by no steps that are near in state or in time."""
    lone, others = np.zeros(len(errors), bool), np.flatnonzero(judged)
    suspects = np.flatnonzero(judged & (np.abs(errors) > 1).any(axis=1))
    if not len(suspects):
        return lone
    widths = np.diff(np.quantile(log.z, [_MOST_WILD, 1 - _MOST_WILD], axis=0), axis=0)[0]
    places = log.z / np.where(widths > 0, widths, 1)
    finder = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1).fit(places[others])
    for step, nearest in zip(
        suspects, finder.kneighbors(places[suspects], return_distance=False), strict=True
    ):
        in_time = others[slice(*np.searchsorted(others, [step - 2, step + 3]))]
        state = np.abs(errors[step]).argmax()
        shares = errors[np.setdiff1d(np.r_[others[nearest], in_time], step), state] / errors[step, state]
        lone[step] = ((shares > 1 / _LONE) & (shares < _LONE**2)).sum() < 2
    return lone


def _check_wild(log: Log, found: Screened) -> None:
    if found.wild.mean() > _MOST_WILD:
        raise ProblemError(
            f"{found.wild.sum():,} of the log's {len(log.z):,} usable steps are wild, from row "
            f"{log.rows[found.wild][0]} on, and at most {_MOST_WILD:.0%} are taken for faults of logging. Leave out "
            "the rows that span a reset, and check the sensors"
        )
