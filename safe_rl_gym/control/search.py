"""Looking for a certified plan whose first action is the wanted one, or as near to it as can be."""

import time
from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safe_rl_gym.control.actions import ActionFormat, Proposal
from safe_rl_gym.control.certificate import Candidate, Certificate, Verdict
from safe_rl_gym.control.correction import Corrector
from safe_rl_gym.control.decision import SafetyPlan
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.control.warm_start import WarmStart, after_plan, by_depth, from_backup
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup

# A chosen horizon grows while the last set's crowding is under the first, shrinks once it is over the second,
# and is cut back within a step at the third.
_ROOMY, _CROWDED, _CRAMPED = 0.3, 0.55, 0.9
_MAX_CORRECTIONS = 3
_NEARLY = 1.5  # a candidate that fails by less than this is a good place to linearise
_RETREAT = 0.3  # the share of a failed step that is tried next
_CALM_STEP = 0.04  # in half-ranges: how far a chattering correction may leave the backup's action
_WARY_SHRINK = 2.0  # how much smaller the safe set is taken to be while the model is in doubt


class Found(NamedTuple):
    plan: SafetyPlan
    action: Array
    warm_start: WarmStart


class Search:
    """Alternates between the certificate and the corrector, a bounded number of times."""

    def __init__(
        self, learner: Learner, backups: Sequence[Backup], settings: Settings, as_sent: ActionFormat
    ) -> None:
        self._learner = learner
        self._as_sent = as_sent
        self._half = learner.plant.scale[learner.plant.n :]
        self._backups = backups
        self._wary_backups = [backup.shrunk(_WARY_SHRINK) for backup in backups]
        self.horizons = horizons = settings.horizons
        facets = max(len(each.bounds) for each in backups)
        self.certificates = {
            steps: Certificate(learner, settings, steps, facets, as_sent.limits) for steps in horizons
        }
        self.correctors = {
            steps: Corrector(learner, certificate, settings.beta, as_sent.limits)
            for steps, certificate in self.certificates.items()
        }

    def __call__(
        self, state: Array, proposal: Proposal, last: WarmStart | None, deadline: float
    ) -> Found | None:
        """The best plan into the last safe set or, if the wanted action does not pass, into the deepest other one."""
        backups = self._wary_backups if self._learner.watch.wary else self._backups
        if last is None:
            last = from_backup(backups, by_depth(backups, state)[0], state, self.horizons[-1])
        found = self._into(backups[last.backup], state, proposal, last, deadline)
        if len(backups) == 1 or (found and found.warm_start.passed):
            return found
        order = by_depth(backups, state)
        if found and order[0] == last.backup:
            return found
        other = from_backup(backups, order[order[0] == last.backup], state, len(last.shifted))
        second = self._into(backups[other.backup], state, proposal, other, deadline)
        both = [each for each in (found, second) if each]
        gaps = [(each.action - proposal.action) / self._half for each in both]
        return both[int(np.argmin([gap @ proposal.metric() @ gap for gap in gaps]))] if both else None

    def _into(
        self, backup: Backup, state: Array, proposal: Proposal, last: WarmStart, deadline: float
    ) -> Found | None:
        if time.perf_counter() > deadline:
            return None
        wanted, best = proposal.action.tolist(), None
        candidate, verdict = self._start(backup, state, proposal.action, last)
        aim = proposal.action
        if proposal.chattering:  # riding a facet can be unstable, whereas the backup is damped
            calm = backup.offset(last.setpoint) + backup.gain.dot(state)
            aim = calm + (aim - calm).clip(-_CALM_STEP * self._half, _CALM_STEP * self._half)
        for attempt in range(_MAX_CORRECTIONS + 1):
            passed, steps = candidate.inputs[0].tolist() == wanted, len(candidate.inputs)
            if verdict.plan:
                best = candidate, verdict.plan, np.inf if proposal.chattering else verdict.crowding[-1]
                if passed or attempt:
                    return self._found(*best, last.backup, passed)
            if attempt == _MAX_CORRECTIONS or time.perf_counter() > deadline:
                break
            if best and self.horizons[0] > 1 and not verdict.excess < _NEARLY:
                # A fixed horizon cannot be cut back, and a bold step's tube is no place to linearise.
                candidate, verdict = self._check(state, self._retreat(best[0], candidate))
                continue
            mended = self.correctors[steps](candidate, verdict.excess, aim, proposal.metric(), attempt)
            if mended is None:
                return None
            candidate, feasible = mended
            candidate.inputs[0] = self._as_sent(candidate.inputs[0])
            if not feasible:
                candidate = candidate._replace(inputs=candidate.inputs[: self._at_most(steps - 1)])
            candidate, verdict = self._check(state, candidate)
        # Only the old plan passed. A shorter horizon is easier to solve, so count this one as crowded.
        return None if best is None else self._found(best[0], best[1], np.inf, last.backup, False)

    def _start(
        self, backup: Backup, state: Array, wanted: Array, last: WarmStart
    ) -> tuple[Candidate, Verdict]:
        """The wanted action if that looks hopeful, and otherwise the last plan as it was."""
        planned = last.shifted[0] + backup.gain.dot(state)
        if last.passed:
            # A plant that is held in one place puts off its way back, so then the same plan serves again.
            from_last = (wanted - last.repeated[0]) / self._half
            from_plan = (wanted - planned) / self._half
            held = from_last.dot(from_last) < from_plan.dot(from_plan)
            inputs = (last.repeated if held else last.shifted).copy()
            inputs[0] = wanted
            checked = self._check(state, Candidate(inputs, last.setpoint, backup))
            if checked[1].excess < _NEARLY:
                return checked
        inputs = last.shifted.copy()
        inputs[0] = self._as_sent(planned)
        return self._check(state, Candidate(inputs, last.setpoint, backup))

    def _check(self, state: Array, candidate: Candidate) -> tuple[Candidate, Verdict]:
        """Judge the candidate, with its horizon cut back if the tube has grown past any use."""
        steps = len(candidate.inputs)
        verdict = self.certificates[steps].check(state, candidate)
        if verdict.plan or steps == self.horizons[0] or verdict.crowding[-1] < _CRAMPED:
            return candidate, verdict
        steps = self._at_most(bisect(verdict.crowding[:-1], _CRAMPED))
        candidate = candidate._replace(inputs=candidate.inputs[:steps])
        return candidate, self.certificates[steps].check(state, candidate)

    def _retreat(self, certified: Candidate, bold: Candidate) -> Candidate:
        inputs = certified.inputs + _RETREAT * (bold.inputs - certified.inputs)
        inputs[0] = self._as_sent(inputs[0])
        return Candidate(
            inputs, certified.setpoint + _RETREAT * (bold.setpoint - certified.setpoint), bold.backup
        )

    def _found(
        self, candidate: Candidate, plan: SafetyPlan, crowding: float, backup: int, passed: bool
    ) -> Found:
        rung = self.horizons.index(len(candidate.inputs)) + (crowding < _ROOMY) - (crowding > _CROWDED)
        steps = self.horizons[min(max(rung, 0), len(self.horizons) - 1)]
        return Found(plan, candidate.inputs[0], after_plan(candidate, plan.offset, steps, backup, passed))

    def _at_most(self, steps: int) -> int:
        return self.horizons[max(bisect(self.horizons, steps) - 1, 0)]
