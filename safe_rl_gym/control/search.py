"""Looking for a certified plan whose first action is the wanted one, or as near to it as can be."""

import time
from bisect import bisect
from typing import NamedTuple

import numpy as np

from safe_rl_gym.control.actions import ActionFormat, Proposal
from safe_rl_gym.control.certificate import Candidate, Certificate, Verdict
from safe_rl_gym.control.correction import Corrector
from safe_rl_gym.control.decision import SafetyPlan
from safe_rl_gym.control.fallback import Commitment
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup

_LONGEST_CHOSEN_HORIZON = 4
_ROOMY, _CRAMPED = 0.5, 0.9  # crowding: a chosen horizon ends at the first, and is cut back at the second
_MAX_CORRECTIONS = 3
_NEARLY = 0.5  # a candidate that fails by less than this is a good place to linearise
_WARY_SHRINK = 2.0  # how much smaller the safe set is taken to be while the model is in doubt


class WarmStart(NamedTuple):
    """Where the next search begins. Nothing in it bears on safety."""

    inputs: Array  # (length, m) the last plan
    shifted: Array  # (length, m) the same, one step on
    horizon: int
    backup: int
    setpoint: Array
    passed: bool  # whether the last wanted action passed


class Found(NamedTuple):
    plan: SafetyPlan
    action: Array
    warm_start: WarmStart


class Search:
    """Alternates between the certificate and the corrector, a bounded number of times."""

    def __init__(
        self, learner: Learner, backups: list[Backup], settings: Settings, as_sent: ActionFormat
    ) -> None:
        self._learner, self._as_sent, self._fixed_horizon = learner, as_sent, settings.safety_horizon
        self._backups, self._wary_backups = backups, [backup.shrunk(_WARY_SHRINK) for backup in backups]
        self._sensor_noise, self._half = (
            learner.plant.declared.sensor_noise,
            learner.plant.scale[learner.plant.n :],
        )
        length = settings.safety_horizon or _LONGEST_CHOSEN_HORIZON
        self.certificate = Certificate(learner, settings, length, as_sent.limits)
        self.correct = Corrector(learner, self.certificate, backups, settings.beta, as_sent.limits)

    def __call__(
        self, state: Array, proposal: Proposal, last: WarmStart | None, deadline: float
    ) -> Found | None:
        """The best plan into either of the two most promising safe sets."""
        backups = self._wary_backups if self._learner.watch.wary else self._backups
        first = 0 if last is None else last.backup
        if last is None and len(backups) > 1:
            first = self._by_depth(backups, state)[0]
        found = self._into(backups[first], first, state, proposal, last, deadline)
        if len(backups) == 1 or (found is not None and found.warm_start.passed):
            return found
        second = next(index for index in self._by_depth(backups, state) if index != first)
        both = [
            each
            for each in (found, self._into(backups[second], second, state, proposal, None, deadline))
            if each
        ]
        gaps = [(each.action - proposal.action) / self._half for each in both]
        return both[int(np.argmin([gap @ proposal.metric() @ gap for gap in gaps]))] if both else None

    def after_fallback(self, state: Array, commitment: Commitment, last: WarmStart | None) -> WarmStart:
        """Start the next search from what is left of the committed plan, which is shorter with every step."""
        plan, n = commitment.plan, len(state)
        left = plan.points[commitment.step + 1 :]
        inputs = np.tile(plan.offset, (self.certificate.length, 1))
        inputs[: len(left)] = left[:, n:] - left[:, :n] @ plan.gain.T
        index = self._by_depth(self._backups, state)[0] if last is None else last.backup
        if last is None or not len(left):
            setpoint = self._backups[index].best_setpoint(state, self._sensor_noise)[0]
        else:
            setpoint = last.setpoint
        return WarmStart(inputs, inputs, self._fixed_horizon or max(1, len(left)), index, setpoint, False)

    def _into(
        self,
        backup: Backup,
        index: int,
        state: Array,
        proposal: Proposal,
        last: WarmStart | None,
        deadline: float,
    ) -> Found | None:
        if time.perf_counter() > deadline:
            return None
        wanted, best = proposal.action.tolist(), None
        candidate, verdict = self._start(backup, state, proposal.action, last)
        for attempt in range(_MAX_CORRECTIONS + 1):
            if verdict.plan is not None:
                passed = candidate.inputs[0].tolist() == wanted
                best = Found(
                    verdict.plan,
                    candidate.inputs[0],
                    self._warm_start(candidate, verdict, index, passed, bool(passed or attempt)),
                )
                if passed or attempt:
                    break
            if attempt == _MAX_CORRECTIONS or time.perf_counter() > deadline:
                break
            mended = self.correct(candidate, verdict, proposal.action, proposal.metric(), attempt)
            if mended is None:
                return best if attempt else None  # a solver that fails outright leads to the fall-back
            candidate, feasible = mended
            if candidate.inputs[0].tolist() != wanted:
                candidate.inputs[0] = self._as_sent(candidate.inputs[0])
            if not (feasible or self._fixed_horizon):
                candidate = candidate._replace(horizon=max(1, candidate.horizon - 1))
            candidate, verdict = self._check(state, candidate)
        return best

    def _start(
        self, backup: Backup, state: Array, wanted: Array, last: WarmStart | None
    ) -> tuple[Candidate, Verdict]:
        """The wanted action if that looks hopeful, and otherwise the last plan or the backup, as they were."""
        if last is None:
            setpoint, horizon = backup.best_setpoint(state, self._sensor_noise)[0], self.certificate.length
            shifted = repeated = np.tile(backup.offset(setpoint), (horizon, 1))
        else:
            shifted, repeated, horizon, setpoint = last.shifted, last.inputs, last.horizon, last.setpoint
        planned = shifted[0] + backup.gain.dot(state)
        if last is None or last.passed:
            # A plant that is held at one place puts off its way back, so then the same plan serves again.
            from_last, from_plan = (wanted - repeated[0]) / self._half, (wanted - planned) / self._half
            inputs = (repeated if from_last.dot(from_last) < from_plan.dot(from_plan) else shifted).copy()
            inputs[0] = wanted
            checked = self._check(state, Candidate(inputs, horizon, backup, setpoint))
            if checked[1].excess < _NEARLY:
                return checked
        inputs = shifted.copy()
        inputs[0] = self._as_sent(planned)
        return self._check(state, Candidate(inputs, horizon, backup, setpoint))

    def _check(self, state: Array, candidate: Candidate) -> tuple[Candidate, Verdict]:
        """Judge the candidate, first cutting its horizon back if the tube has grown past any use."""
        verdict = self.certificate.check(state, candidate)
        if (
            verdict.plan
            or self._fixed_horizon
            or candidate.horizon == 1
            or verdict.crowding[candidate.horizon - 1] < _CRAMPED
        ):
            return candidate, verdict
        shorter = candidate._replace(
            horizon=max(1, min(bisect(verdict.crowding, _CRAMPED), candidate.horizon - 1))
        )
        return shorter, self.certificate.check(state, shorter)

    def _warm_start(
        self, candidate: Candidate, verdict: Verdict, index: int, passed: bool, converged: bool
    ) -> WarmStart:
        assert verdict.plan is not None
        inputs, shifted, steps = candidate.inputs, np.empty_like(candidate.inputs), candidate.horizon
        shifted[: steps - 1], shifted[steps - 1 :], inputs[steps:] = (
            inputs[1:steps],
            verdict.plan.offset,
            verdict.plan.offset,
        )
        # The tube narrows as the learner becomes sure, and the horizon grows with it. A shorter one is easier to solve.
        horizon = self._fixed_horizon or max(
            1, min(bisect(verdict.crowding, _ROOMY), steps + 1 if converged else steps - 1)
        )
        return WarmStart(inputs, shifted, horizon, index, candidate.setpoint, passed)

    def _by_depth(self, backups: list[Backup], state: Array) -> list[int]:
        excesses = [
            backup.excess(state, backup.nearest_setpoint(state), self._sensor_noise) for backup in backups
        ]
        return np.argsort(excesses).tolist()
