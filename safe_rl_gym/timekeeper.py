"""Deciding when a step must stop optimising, so that its action is ready by the deadline."""

import math
import time

_FIRST_RESERVE, _LEAST_RESERVE = 5e-4, 1e-5  # seconds
_FIRST_SHARE, _MOST_SHARE = 0.25, 0.4  # of the deadline
# Together these settle where about one step in 400 overruns.
_GROWTH, _DECAY = 1.2, 0.9995
_PLANNER_SHARE = 0.5  # of the time that is left, as a plan is of no use unless it is certified


class Timekeeper:
    """Keeps back the time that a step needs after its search. It learns that from the overruns."""

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline or math.inf
        self._reserve = min(_FIRST_RESERVE, _FIRST_SHARE * self._deadline)
        self._worked = 0.0
        self.stop = math.inf  # on `time.perf_counter`'s clock

    @property
    def allowance(self) -> float:
        """The seconds from a step's start to its `stop`."""
        return self._deadline - self._reserve

    @property
    def planner_stop(self) -> float:
        return self.stop if self.stop == math.inf else self.stop - (1 - _PLANNER_SHARE) * self._left

    @property
    def is_late(self) -> bool:
        return self.stop < math.inf and self._left < 0

    def start(self) -> None:
        if self._deadline < math.inf:
            self.stop, self._worked = time.perf_counter() + self.allowance, time.thread_time()

    def finish(self) -> None:
        if self._deadline < math.inf:
            # No reserve makes up for a long step that cannot be cut, or for the time that other programs took.
            overran = 0 < -self._left - self._reserve < self._reserve
            change = _GROWTH if overran and time.thread_time() - self._worked > self._deadline else _DECAY
            self._reserve = min(max(change * self._reserve, _LEAST_RESERVE), _MOST_SHARE * self._deadline)

    @property
    def _left(self) -> float:
        return self.stop - time.perf_counter()
