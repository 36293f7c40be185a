"""The plants that remain possible."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from safe_rl_gym.certificate.plants import with_slabs
from safe_rl_gym.learning.fitting import FIT_SHEAR, SPLITS
from safe_rl_gym.learning.narrowing import Narrowing, take_in
from safe_rl_gym.learning.regression import MAX_LOG
from safe_rl_gym.numerics.arrays import Array, Indices

_ROWS, _ROWS_PER_COEFFICIENT = 16, 4  # under bounded noise, the box itself remembers what older rows taught


@cache
def scratch() -> np.ndarray:
    return Narrowing.new()


@dataclass(eq=False)
class ParameterSet:
    """A box of coefficients, and the transitions that narrow it; see `narrowing`. Its memory never grows."""

    box: Array  # (7 + k, k) in the rows that `certificate.plants` names
    covariance: Array  # (k, k) of the estimate, which tells what is worth logging
    log: Array  # of rows as `take_in` takes them
    counts: Indices
    fit: Array  # one that is under way, and its progress; see `fitting`
    progress: Indices
    noise: Array  # (n,) the standard deviations of the next states that it is given

    @classmethod
    def start(cls, box: Array, m: int, noise: Array, drives: int = 0) -> "ParameterSet":
        """From lows, highs and estimates."""
        k = box.shape[1]
        rows = MAX_LOG if noise.any() else _ROWS + _ROWS_PER_COEFFICIENT * k
        covariance = np.diag((box[1] - box[0]) ** 2 / 4)
        log = np.zeros((rows + 1, 3 * len(noise) + m + 2 * drives))
        fit, progress = np.zeros((FIT_SHEAR + k, k)), np.zeros(SPLITS + k, np.int64)
        return cls(with_slabs(box[:3]), covariance, log, np.zeros(3, np.int64), fit, progress, noise.copy())

    def take_in(
        self, models: np.ndarray, row: Array, beta: float, insist: bool = False, keep: bool = True
    ) -> int:
        """Returns the bits that `narrowing` names."""
        return take_in(
            models,
            scratch(),
            self.box,
            self.covariance,
            self.log,
            self.counts,
            self.fit,
            self.progress,
            row,
            self.noise,
            beta,
            insist,
            keep,
        )

    def last_miss(self) -> Array:
        """(n,) how far the row that was last taken in, by any set, was from its plants' steps."""
        return np.nan_to_num(scratch()["miss"][0, : len(self.noise)], posinf=0)
