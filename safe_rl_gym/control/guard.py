"""One guarded step: certify the wanted action or the nearest one that can be, and otherwise fall back."""

import time
from bisect import bisect
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from safe_rl_gym.control.certificate import Candidate, Certificate, Verdict
from safe_rl_gym.control.correction import Corrector
from safe_rl_gym.control.decision import Decision, PerformancePlan, SafetyPlan, Status
from safe_rl_gym.control.fallback import Commitment, engage, follow
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup

_LONGEST_CHOSEN_HORIZON = 5
_MOST_CROWDING = 0.5
_MAX_CORRECTIONS = 4
_NEARLY = 0.5
_WILD = 0.9
STAT = []
_WARY_SHRINK = 2.0  # how much smaller the safe set is taken to be while the model is in doubt


@dataclass(frozen=True, eq=False, slots=True)
class Proposal:
    """A wanted action within the limits, (m,), and the metric, (m, m) in half-ranges, in which to stay near it."""

    action: Array
    metric: Array
    performance: PerformancePlan | None = None


@dataclass(frozen=True, eq=False, slots=True)
class GuardMemory:
    """What one environment's next step needs from its last. Only the commitment bears on safety."""

    commitment: Commitment
    inputs: Array | None = None  # the last certified candidate, as a warm start
    setpoint: Array | None = None
    horizon: int = 1
    backup_index: int = 0
    passed: bool = False


class ActionFormat:
    """Puts an action into the limits and the number type in which it is sent."""

    def __init__(self, low: Array, high: Array, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.limits = np.array([low, high]).astype(self.dtype).astype(np.float64)
        self._low, self._high = self.limits

    def __call__(self, action: Array) -> Array:
        return self.clipped(action).astype(self.dtype).astype(np.float64)

    def clipped(self, action: Array) -> Array:
        return np.minimum(np.maximum(action, self._low), self._high)


class Guard:
    """Stands between every proposal and the plant. It keeps no state of its own between steps."""

    def __init__(
        self, learner: Learner, backups: list[Backup], settings: Settings, as_sent: ActionFormat
    ) -> None:
        self._learner, self._as_sent, self._backups = learner, as_sent, backups
        self._wary_backups = [backup.shrunk(_WARY_SHRINK) for backup in backups]
        self._sensor_noise = learner.plant.declared.sensor_noise
        self._fixed_horizon = settings.safety_horizon
        self.certificate = Certificate(
            learner, settings, self._fixed_horizon or _LONGEST_CHOSEN_HORIZON, as_sent.limits
        )
        self.correct = Corrector(learner, self.certificate, backups, settings.beta, as_sent.limits)

    @np.errstate(all="ignore")  # a wild candidate may overflow; the certificate rejects it
    def decide(
        self, state: Array, proposal: Proposal | None, memory: GuardMemory | None, deadline: float
    ) -> tuple[Decision, GuardMemory | None]:
        """`proposal` is None if whoever proposes has failed. `deadline` is on `time.perf_counter`'s clock."""
        found = None if proposal is None else self._search(state, proposal, memory, deadline)
        plan = None
        if found is None:
            action, status, memory = self._fall_back(state, memory)
        else:
            plan, candidate, horizon, index = found
            action, status = candidate.inputs[0].copy(), Status.CERTIFIED
            memory = GuardMemory(
                Commitment(plan, 0, state, action),
                candidate.inputs,
                candidate.setpoint,
                horizon,
                index,
                action.tolist() == proposal.action.tolist(),
            )
        watch = self._learner.watch
        # Every status rests on the safe set, and that was made for the declared plants only.
        if watch.outside or self._learner.plant.declared.violates(state):
            status = Status.UNCERTIFIED
        intervened = proposal is not None and action.tolist() != proposal.action.tolist()
        performance = None if proposal is None else proposal.performance
        sent = action.astype(self._as_sent.dtype)
        if sent.tolist() != action.tolist():  # a caller's own action passes with all its digits
            sent = action.copy()
        return Decision(state, sent, status, intervened, watch.mismatch, plan, performance), memory

    def _search(
        self, state: Array, proposal: Proposal, memory: GuardMemory | None, deadline: float
    ) -> tuple[SafetyPlan, Candidate, int, int] | None:
        """The certified plan nearest to the proposal, among the two most promising backups."""
        backups = self._wary_backups if self._learner.watch.wary else self._backups
        wanted, best, least = proposal.action, None, np.inf
        for index in self._promising(backups, state, memory):
            start = self._first_guess(backups[index], index, state, wanted, memory)
            found = self._certify(
                state, start, wanted, proposal.metric, memory is None or memory.passed, deadline
            )
            if found is None:
                continue
            if len(backups) == 1:
                return *found, index
            gap = (found[1].inputs[0] - wanted) / self._learner.plant.scale[len(state) :]
            if (distance := gap @ proposal.metric @ gap) < least:
                best, least = (*found, index), distance
            if least == 0:
                break
        return best

    def _certify(
        self, state: Array, candidate: Candidate, wanted: Array, metric: Array, hopeful: bool, deadline: float
    ) -> tuple[SafetyPlan, Candidate, int] | None:
        best, verdict = None, None
        if hopeful:
            direct = replace(candidate, inputs=candidate.inputs.copy())
            direct.inputs[0] = wanted
            verdict = self.certificate.check(state, direct)
            if verdict.excess < _NEARLY:
                candidate = direct
            else:
                verdict = None
        for attempt in range(_MAX_CORRECTIONS + 1):
            if time.perf_counter() > deadline:
                break
            if attempt or verdict is None:
                verdict = self.certificate.check(state, candidate)
            STAT.append(1)
            if (
                verdict.plan is None
                and self._fixed_horizon is None
                and candidate.horizon > 1
                and not verdict.tube["crowding"][candidate.horizon - 1] < _WILD
            ):
                candidate = replace(
                    candidate, horizon=max(1, bisect(verdict.tube["crowding"].tolist(), _WILD))
                )
                verdict = self.certificate.check(state, candidate)
                STAT.append(1)
            if verdict.plan is not None:
                best = verdict.plan, candidate, self._horizon(verdict)
                if attempt or candidate.inputs[0].tolist() == wanted.tolist():
                    break
            mended = (
                None
                if attempt == _MAX_CORRECTIONS
                else self.correct(candidate, verdict, wanted, metric, attempt)
            )
            if mended is None:
                break
            candidate, feasible = mended
            if candidate.inputs[0].tolist() != wanted.tolist():
                candidate.inputs[0] = self._as_sent(candidate.inputs[0])
            if not feasible and self._fixed_horizon is None:
                candidate = replace(candidate, horizon=max(1, candidate.horizon - 1))
        return best

    def _horizon(self, verdict: Verdict) -> int:
        """The longest horizon whose tube leaves room to act. It grows as the learner becomes sure."""
        return self._fixed_horizon or max(1, bisect(verdict.tube["crowding"].tolist(), _MOST_CROWDING))

    def _first_guess(
        self, backup: Backup, index: int, state: Array, wanted: Array, memory: GuardMemory | None
    ) -> Candidate:
        """The wanted action, and then the rest of the last plan if there is one."""
        inputs = np.empty((self.certificate.length, len(wanted)))
        if memory is None or memory.inputs is None or memory.setpoint is None or memory.backup_index != index:
            setpoint = backup.best_setpoint(state, self._sensor_noise)[0]
            inputs[:] = backup.offset(setpoint)
            inputs[0] = self._as_sent(inputs[0] + backup.gain @ state)
            horizon = self._horizon(self.certificate.check(state, Candidate(inputs, setpoint, backup, 1)))
        else:
            setpoint, used, horizon = memory.setpoint, len(memory.commitment.plan.points), memory.horizon
            inputs[:] = memory.commitment.plan.offset
            inputs[: used - 1] = memory.inputs[1:used]
            inputs[0] = self._as_sent(inputs[0] + backup.gain @ state)
        return Candidate(inputs, setpoint, backup, horizon)

    def _promising(self, backups: list[Backup], state: Array, memory: GuardMemory | None) -> list[int]:
        if len(backups) == 1:
            return [0]
        order = np.argsort(
            [backup.excess(state, backup.nearest_setpoint(state), self._sensor_noise) for backup in backups]
        )
        current = [] if memory is None or memory.inputs is None else [memory.backup_index]
        return list(dict.fromkeys(current + order.tolist()))[:2]

    def _fall_back(
        self, state: Array, memory: GuardMemory | None
    ) -> tuple[Array, Status, GuardMemory | None]:
        followed = None if memory is None else follow(self._learner, memory.commitment, state)
        if memory is not None and followed is not None:
            action, status = followed
            plan, step = memory.commitment.plan, memory.commitment.step + 1
        else:
            plan, inside = engage(self._backups, state, self._sensor_noise)
            action, status, step = (
                plan.gain @ state + plan.offset,
                Status.BACKUP if inside else Status.UNCERTIFIED,
                0,
            )
        action = self._as_sent(np.nan_to_num(action))
        kept = None if status is Status.UNCERTIFIED else GuardMemory(Commitment(plan, step, state, action))
        return action, status, kept
