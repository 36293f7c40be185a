"""A law with its memory around a linear plant. Everything here is in scales.

The loop's state is the plant's, then the observer's estimate if there is one, then the last action if a rate is
limited. With neither, it is the plant under u = gain @ x.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_discrete_are

from safe_rl_gym.backups.backup import Observer
from safe_rl_gym.numerics.arrays import Array

_LEAST_NOISE = 1e-7  # keeps the observer's equation solvable with exact sensors


@dataclass(frozen=True, eq=False)
class Loop:
    gain: Array  # (m, n)
    lag: Array | None  # (m, m), if the last action is remembered
    observer: Observer | None
    sensed: Array  # (r, n) the readings' slopes
    delayed: bool

    @cached_property
    def size(self) -> int:
        m, n = self.gain.shape
        return n * (1 + (self.observer is not None)) + m * (self.lag is not None)

    @cached_property
    def feedback(self) -> Array:
        """(m, size) what the law wants."""
        if self.lag is None:
            return self._padded(self.gain.T, self.observer is not None).T
        feedback = self._padded((self.gain - self.lag @ self.gain).T, self.observer is not None).T
        feedback[:, -len(self.lag) :] = self.lag
        return feedback

    @cached_property
    def entering(self) -> Array:
        """(size, n) where an error in the plant's tick goes."""
        entering = self._padded(np.eye(self.gain.shape[1]), False)
        if self.observer and not self.delayed:
            entering += self._padded(self.observer.heeds @ self.sensed, True)
        return entering

    @property
    def known(self) -> Array:
        """(size, n) a deviation of the state that the estimate shares."""
        same = np.eye(self.gain.shape[1])
        return self._padded(same, False) + (self._padded(same, True) if self.observer else 0)

    @property
    def misread(self) -> Array:
        """(size, r) where an error in the observer's readings goes."""
        return (
            self._padded(self.observer.heeds, True)
            if self.observer
            else np.zeros((self.size, len(self.sensed)))
        )

    def sending(self, b: Array) -> Array:
        """(..., size, m) where an action goes, on plants with these slopes."""
        sending = self.entering @ b + (self._padded(self.observer.acts, True) if self.observer else 0)
        if self.lag is not None:
            sending[..., -len(self.lag) :, :] = np.eye(len(self.lag))
        return sending

    def closed(self, a: Array, b: Array) -> Array:
        """(..., size, size)"""
        n, closed = self.gain.shape[1], self.sending(b) @ self.feedback
        closed[..., :n] += self.entering @ a
        if self.observer:
            closed[..., n : 2 * n, n : 2 * n] += self.observer.keeps
            closed[..., n : 2 * n, :n] += self.delayed * self.observer.heeds @ self.sensed
        return closed

    def _padded(self, rows: Array, of_estimate: bool) -> Array:
        result = np.zeros((self.size, rows.shape[1]))
        result[of_estimate * len(rows) :][: len(rows)] = rows
        return result


@np.errstate(all="ignore")
def kalman_observer(
    a: Array, b: Array, sensed: Array, errors: Array, noise: Array, delayed: bool
) -> Observer | None:
    """For a tick that is off by `errors` @ numbers of size 1, and readings that are off by `noise`.

    None if a mode that does not decay stays unseen.
    """
    sizes = np.abs(sensed).max(axis=1, keepdims=True) + 1e-300
    used = sensed.any(axis=1)
    rows, spread = (sensed / sizes)[used], np.diag(np.maximum(noise / sizes[:, 0], _LEAST_NOISE)[used] ** 2)
    if not used.any():
        return None
    try:
        doubt = solve_discrete_are(a.T, rows.T, errors @ errors.T + _LEAST_NOISE**2 * np.eye(len(a)), spread)
        heeds = np.zeros(sensed.T.shape)
        heeds[:, used] = np.linalg.solve(rows @ doubt @ rows.T + spread, rows @ doubt).T / sizes[used, 0]
    except (np.linalg.LinAlgError, ValueError):
        return None
    left = np.eye(len(a)) - heeds @ sensed
    return Observer(a @ left, b, a @ heeds) if delayed else Observer(left @ a, left @ b, heeds)
