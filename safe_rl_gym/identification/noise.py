"""Telling the noise on logged states from the model's error.

A reading's noise is gone at the next step, whereas an error of the model stays, and adds up. So a state is followed
along the log: each *miss* is a reading less where the model takes the last followed state. A fixed share of it is
put down to noise, and the rest moves the state. For any share, that explains every step by one noise and one model
error. The share that foresees the readings best is taken, which is zero for a log without noise.
"""

import numpy as np

from safe_rl_gym.identification.log import Log, Mask
from safe_rl_gym.identification.regression import Equation, predict_change
from safe_rl_gym.numerics.arrays import Array

# A larger share would leave the model less error, but take longer to show that it has more.
_SHARES = np.array([0, 0.3, 0.5, 0.65, 0.75, 0.85])
_CLEARLY = 0.95  # of the squared misses without a share
_MOST_STEPS = 5000  # on which the shares are chosen
_NUDGE = 1e-4  # of a state's range


class Follower:
    """Follows the kept steps. To first order, the noise on a reading adds its slope's worth to the next miss."""

    def __init__(self, log: Log, equations: list[Equation], kept: Mask) -> None:
        self._z, self._equations, self._n = log.z[kept], equations, log.n_states
        self._goes_on = (log.goes_on & np.roll(kept, 1))[kept]

    def choose_shares(self, errors: Array, may_be_noisy: Mask) -> Array:
        """(n,) for the errors (steps, n) of single steps."""
        shares, errors = np.zeros(self._n), errors[:_MOST_STEPS]
        for i in [
            *np.flatnonzero(may_be_noisy)
        ] * 2:  # twice, as each state's noise enters the others' misses
            trials = np.tile(shares, (len(_SHARES), 1))
            trials[:, i] = _SHARES
            squares = (self._follow(errors, trials)[:, :, i] ** 2).sum(axis=0)
            squares = np.nan_to_num(squares, nan=np.inf)
            shares[i] = _SHARES[squares.argmin()] if squares.min() < _CLEARLY * squares[0] else 0
        return shares

    def misses(self, errors: Array, shares: Array) -> Array:
        return self._follow(errors, shares[None])[:, 0] if shares.any() else errors

    @np.errstate(over="ignore", invalid="ignore")  # too large a share loses an unstable plant
    def _follow(self, errors: Array, trials: Array) -> Array:
        """(steps, trials, n), for a row of shares in each trial."""
        misses = np.repeat(errors[:, None], len(trials), axis=1)
        for first in range(0, len(errors), _MOST_STEPS):
            slopes = self._slopes(self._z[first : min(first + _MOST_STEPS, len(errors))])
            for step in first + np.flatnonzero(self._goes_on[first : first + len(slopes)]):
                misses[step] += (trials * misses[step - 1]) @ slopes[step - first]
        return misses

    def _slopes(self, z: Array) -> Array:
        """(steps, n, n) of each next state, in the last axis, along each state."""
        nudges = _NUDGE * np.diag(np.ptp(self._z, axis=0))[: self._n]
        here = predict_change(self._equations, z)
        moves = [(predict_change(self._equations, z + nudge) - here) / nudge.max() for nudge in nudges]
        return np.eye(self._n) + np.stack(moves, axis=1)
