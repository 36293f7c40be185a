"""Noticing that one environment's plant is not what the model, or the declaration, says."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from safe_rl_gym.learning.explanation import Explainer
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant

# A score fades by _FADE each step and gains 1 on a miss. One wild reading spoils two transitions in a row,
# which stays under _ALARM; three misses within seven steps do not.
_FADE, _ALARM = 0.9, 2.1
_WARY = 0.3  # the score of a single miss stays above this for eleven steps
# The tally of trouble fades over some 10,000 steps. It is exceeded by a third alarm, or a sixteenth lone miss.
_TROUBLE_FADE, _TROUBLE_PER_ALARM, _TOO_MUCH_TROUBLE = 0.9999, 4.0, 15.0
_WIDENING_FADE = 0.93
_MOST_WIDENING = 0.15  # of `reach`, on the word of a miss that nothing has confirmed yet
_REPORTED_STEPS = 20
_CALM_STEPS = 50
_NEAR = 0.1  # in scales
_EVIDENCE = 12
_SUPPORT, _SUPPORT_PER_PARAMETER = 8, 3


class Finding(Enum):
    FITS = auto()  # one declared plant explains this transition and the earlier ones
    MISS = auto()  # none was found
    CHANGE = auto()  # that raised the alarm, and another declared plant explains the last few


@dataclass(eq=False)
class Watch:
    """Two monitors: do transitions fit the learned bound, and does one declared plant explain them all?

    Only the second raises alarms. It rests on the equations and the declared bounds alone, so a plant that is as
    declared always has an explanation. Transitions are rows [state, action, next state].
    """

    widening: Array  # (n,) added to every bound
    explanation: Array  # (k,) parameters that fit the transitions so far
    former_explanation: Array  # (k,) those before the last change
    support: Array  # the transitions that any later explanation must fit as well
    evidence: Array  # the last transitions that had no explanation
    calm_box: Array  # (2, n + m) holds the states and actions since then
    miss_score: float = 0.0
    implausible_score: float = 0.0
    trouble: float = 0.0
    steps_since_alarm: int = _REPORTED_STEPS
    steps_since_implausible: int = 0
    outside: bool = False  # the plant is not among those that the safe set was made for
    crashed: bool = False  # it has broken a limit under a safe status
    recurring: bool = False  # alarms keep returning

    @classmethod
    def start(cls, plant: Plant) -> "Watch":
        nominal, none = plant.declared.nominal_parameters, np.zeros((0, 2 * plant.n + plant.m))
        return cls(np.zeros(plant.n), nominal, nominal, none, none, np.array([plant.anchor, plant.anchor]))

    @property
    def withdrawn(self) -> bool:
        """No status is safe. After a crash or recurring alarms, that is for good."""
        return self.outside or self.crashed or self.recurring

    @property
    def mismatch(self) -> bool:
        return self.withdrawn or self.steps_since_alarm < _REPORTED_STEPS

    @property
    def unsettled(self) -> bool:
        """A recent transition had no explanation, so the plant may no longer be the one that was learned."""
        return self.implausible_score > _WARY

    @property
    def wary(self) -> bool:
        """Whether there is any recent reason to keep further from the safe set's boundary."""
        return self.withdrawn or self.miss_score > _WARY or self.unsettled

    def count_fit(self) -> None:
        self.miss_score *= _FADE
        self.widening *= _WIDENING_FADE

    def count_miss(self, size: Array, reach: Array) -> bool:
        """Record a transition outside its learned bound by `size`, (n,). Returns whether that discredits the model."""
        self.count_fit()
        self.miss_score += 1
        discredited = self.miss_score > _ALARM
        self.widening = np.maximum(
            self.widening, np.minimum(size, reach if discredited else _MOST_WIDENING * reach)
        )
        if discredited:
            self.miss_score = 1.0
        return discredited

    def forget_plant(self) -> None:
        """The parameters may have other values from here on."""
        self.support = self.support[:0]

    def judge(
        self, explainer: Explainer, plant: Plant, row: Array, informative: bool, noisy: bool
    ) -> Finding:
        """Take in one transition. An `informative` one is worth holding later ones against."""
        self.implausible_score *= _FADE
        self.trouble *= _TROUBLE_FADE
        self.steps_since_alarm += 1
        if self._explain(explainer, row, informative, noisy):
            self._count_plausible(plant, row[: -plant.n])
            return Finding.FITS

        recent = self.evidence[-_EVIDENCE + 1 :] if self.withdrawn or self.unsettled else row[None][:0]
        self.evidence = np.vstack([recent, row])
        self.implausible_score += 1
        self.steps_since_implausible = 0
        alarm, changed = self.implausible_score > _ALARM, None
        if alarm:
            self.implausible_score, self.steps_since_alarm = 1.0, 0
            self.forget_plant()
        if self.withdrawn:
            return Finding.MISS
        self.trouble += 1 + alarm * _TROUBLE_PER_ALARM
        self.recurring = self.trouble > _TOO_MUCH_TROUBLE
        if alarm:
            changed = explainer.search(self.evidence[-3:], self.explanation, noisy)
            self.outside = changed is None
        if changed is None:
            return Finding.MISS
        self.former_explanation, self.explanation = self.explanation, changed
        self.support = self.support if noisy else self.evidence[-3:]
        return Finding.CHANGE

    def _explain(self, explainer: Explainer, row: Array, informative: bool, noisy: bool) -> bool:
        """Keep the explanation if it fits, or else find one that fits this row and the support."""
        capacity = _SUPPORT + _SUPPORT_PER_PARAMETER * len(self.explanation)
        if explainer.fits(row, self.explanation, noisy):
            if informative and not noisy and len(self.support) < capacity:
                self.support = np.vstack([self.support, row])
            return True
        rows = np.vstack([self.support, row])
        found = explainer.search(rows, self.explanation, noisy, thorough=not self.withdrawn)
        if found is None:
            return False
        if not noisy:  # its tolerance is wider than that of the others, so it cannot join them
            earlier = np.sort(np.argsort(-explainer.misfits(rows, found)[:-1])[: capacity - 1])
            self.explanation, self.support = found, rows[np.r_[earlier, -1]]
        return True

    def _count_plausible(self, plant: Plant, z: Array) -> None:
        self.steps_since_implausible += 1
        if not self.outside:
            return
        box = self.calm_box if self.steps_since_implausible > 1 else np.array([z, z])
        self.calm_box = np.array([np.minimum(box[0], z), np.maximum(box[1], z)])
        # Calm alone proves little, as a plant at rest shows nothing. It must have been calm where it misbehaved.
        points = self.evidence[:, : len(z)]
        distances = np.maximum(self.calm_box[0] - points, points - self.calm_box[1]) / plant.scale
        revisited = (distances[:, plant.varies] <= _NEAR).all(axis=1)
        self.outside = not (
            self.steps_since_implausible >= _CALM_STEPS and 3 * revisited.sum() >= len(points)
        )
