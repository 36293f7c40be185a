"""One guarded step: certify the wanted action or the nearest one that can be, and otherwise fall back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safe_rl_gym.control.actions import ActionFormat, Proposal
from safe_rl_gym.control.decision import Decision, Status
from safe_rl_gym.control.fallback import Commitment, engage, follow
from safe_rl_gym.control.search import Search
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.control.warm_start import WarmStart, after_fallback
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup


class GuardMemory(NamedTuple):
    """What one environment's next step needs from its last."""

    commitment: Commitment | None = None
    warm_start: WarmStart | None = None


class Guard:
    """Stands between every proposal and the plant. It keeps no state of its own between steps."""

    def __init__(
        self, learner: Learner, backups: Sequence[Backup], settings: Settings, as_sent: ActionFormat
    ) -> None:
        self._learner, self._as_sent, self._backups = learner, as_sent, backups
        self.search = Search(learner, backups, settings, as_sent)

    @np.errstate(all="ignore")  # a wild candidate may overflow; the certificate rejects it
    def decide(
        self, state: Array, proposal: Proposal | None, memory: GuardMemory, deadline: float
    ) -> tuple[Decision, GuardMemory]:
        """For the learner's selected environment. `deadline` is on `time.perf_counter`'s clock.

        `proposal` is None if whoever proposes has failed. Its action must be as it would be sent.
        """
        state.setflags(write=False)  # the caller sees it, and the fall-back relies on it
        self._learner.load_trusted(state)
        found = None if proposal is None else self.search(state, proposal, memory.warm_start, deadline)
        if found is None:
            action, status, commitment = self._fall_back(state, memory.commitment)
            memory, last = GuardMemory(commitment), memory.warm_start
            if commitment and proposal:
                memory = GuardMemory(
                    commitment, after_fallback(self._backups, commitment, last, self.search.horizons)
                )
        else:
            action, status = found.action, Status.CERTIFIED
            memory = GuardMemory(Commitment(found.plan, 0, state, action), found.warm_start)
        watch = self._learner.watch
        # Every status rests on the safe set, and that was made for the declared plants only.
        if watch.withdrawn or self._learner.plant.declared.violates(state, is_reading=True):
            status = Status.UNCERTIFIED
        self._learner.track.promised = (
            None if status is Status.UNCERTIFIED else np.concatenate((state, action))
        )

        sent = action.astype(self._as_sent.dtype)
        intervened = proposal is not None and action.tolist() != proposal.action.tolist()
        plans = None if found is None else found.plan, None if proposal is None else proposal.performance
        return Decision(state, sent, status, intervened, watch.mismatch, *plans), memory

    def _fall_back(self, state: Array, last: Commitment | None) -> tuple[Array, Status, Commitment | None]:
        followed = None if last is None else follow(self._learner, last, state)
        if last is not None and followed is not None:
            (action, status), plan, step = followed, last.plan, last.step + 1
        else:
            plan, inside = engage(self._backups, state, self._learner.plant.declared.sensor_noise)
            action = plan.gain @ state + plan.offset
            status = Status.BACKUP if inside else Status.UNCERTIFIED
            step = 0
        action = self._as_sent(np.nan_to_num(action))
        return action, status, None if status is Status.UNCERTIFIED else Commitment(plan, step, state, action)
