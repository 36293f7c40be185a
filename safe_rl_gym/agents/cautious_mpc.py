"""The paper's baseline without a safety trajectory."""

import numpy as np

from safe_rl_gym.agents.planning import PlanningAgent
from safe_rl_gym.core import Memory
from safe_rl_gym.decision import Decision, Status
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array


class CautiousMPC(PlanningAgent):
    """SafeMPC's learner and performance trajectory alone (T = 0), with the limits as chance constraints.

    It checks no way back, so its status is always "uncertified". See `Agent` for the arguments.
    """

    def _decide(self, track: Track, state: Array, memory: Memory) -> Decision:
        core = self.core
        track.situation.decide()
        proposal = self._propose(track, state, memory)
        if proposal is None:
            action, plan = core.decide(track, Memory.empty().plans, state, None, 0.0).action, None
        else:
            action, plan = (
                np.clip(proposal.action, *core.guard.limits).astype(core.guard.dtype),
                proposal.plan,
            )
            if len(choices := self.problem.declared.choices):
                half = self.problem.plant.scale[len(state) :]
                action = choices[np.linalg.norm((choices - action) / half, axis=1).argmin()].copy()
        track.promised = None
        return Decision(
            state,
            action,
            Status.UNCERTIFIED,
            False,
            track.watch.mismatch,
            None,
            plan,
            *core.perception.sets(track),
        )
