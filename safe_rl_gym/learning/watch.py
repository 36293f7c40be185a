"""Noticing that the plant is not what the model, or the declaration, says."""

from dataclasses import dataclass

import numpy as np

from safe_rl_gym.numerics.arrays import Array

# A score fades by _FADE each step and gains 1 on a miss. One wild reading spoils two transitions in a row,
# which stays under _ALARM; three misses within seven steps do not.
_FADE, _ALARM = 0.9, 2.1
_WARY = 0.3  # the score of a single miss stays above this for eleven steps
_WIDENING_FADE = 0.93
_MOST_WIDENING = 0.15  # of `reach`, on the word of a miss that nothing has confirmed yet
_REPORTED_STEPS = 20
_CALM_STEPS = 50
_EVIDENCE = 12


@dataclass(eq=False)
class Watch:
    """Two monitors: do transitions fit the learned bound, and do they fit any declared plant?"""

    widening: Array  # (n,) added to every bound; the tube is bound to this array, so it changes in place
    evidence: Array  # the last transitions that fit no declared plant, as rows [state, action, next state]
    miss_score: float = 0.0
    implausible_score: float = 0.0
    steps_since_alarm: int = _REPORTED_STEPS
    steps_since_implausible: int = 0
    outside: bool = False  # the plant is not among those that the safe set was made for

    @classmethod
    def start(cls, n: int, m: int) -> "Watch":
        return cls(np.zeros(n), np.zeros((0, 2 * n + m)))

    @property
    def mismatch(self) -> bool:
        return self.outside or self.steps_since_alarm < _REPORTED_STEPS

    @property
    def wary(self) -> bool:
        """Whether there is any recent reason to keep further from the safe set's boundary."""
        return self.outside or self.miss_score > _WARY or self.implausible_score > _WARY

    @property
    def calm(self) -> bool:
        return self.steps_since_implausible >= _CALM_STEPS

    def count_fit(self) -> None:
        self.miss_score *= _FADE
        self.widening *= _WIDENING_FADE
        self.steps_since_alarm += 1

    def count_miss(self, size: Array, reach: Array) -> bool:
        """Record a transition outside its bound by `size`, (n,). Returns whether that raises the alarm."""
        self.count_fit()
        self.miss_score += 1
        alarm = self.miss_score > _ALARM
        limit = reach if alarm else _MOST_WIDENING * reach
        self.widening[:] = np.maximum(self.widening, np.minimum(size, limit))
        if alarm:
            self.miss_score, self.steps_since_alarm = 1.0, 0
        return alarm

    def count_plausible(self) -> None:
        self.implausible_score *= _FADE
        self.steps_since_implausible += 1

    def count_implausible(self, transition: Array) -> None:
        recent = self.evidence[-_EVIDENCE + 1 :] if self.wary else self.evidence[:0]
        self.evidence = np.vstack([recent, transition])
        self.implausible_score = _FADE * self.implausible_score + 1
        self.steps_since_implausible = 0
        self.outside = self.outside or self.implausible_score > _ALARM
