"""Actions on their way to the plant: as wanted, and as sent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from safe_rl_gym.control.decision import PerformancePlan
from safe_rl_gym.numerics.arrays import Array


class Proposal(NamedTuple):
    """A wanted action as it would be sent, (m,).

    `metric` gives the matrix, (m, m) in half-ranges, in which to stay near it. Only a correction asks for it.
    """

    action: Array
    metric: Callable[[], Array]
    performance: PerformancePlan | None = None
    chattering: bool = False  # see `Chatter`


class ActionFormat:
    """Puts an action into the limits, (2, m), and rounds it to the number type in which it is sent."""

    def __init__(self, low: Array, high: Array, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.limits = np.array([low, high]).astype(self.dtype).astype(np.float64)
        self._low, self._high = self.limits

    def __call__(self, action: Array) -> Array:
        return np.minimum(np.maximum(action, self._low), self._high).astype(self.dtype).astype(np.float64)

    def rounds_into_limits(self, action: Array) -> bool:
        with np.errstate(over="ignore"):
            return np.array_equal(self(action), action.astype(self.dtype))
