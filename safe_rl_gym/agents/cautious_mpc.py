"""The paper's baseline without a safety trajectory."""

from safe_rl_gym.agents.planning import PlanningAgent
from safe_rl_gym.control.decision import Decision, Status
from safe_rl_gym.core import Memory
from safe_rl_gym.numerics.arrays import Array


class CautiousMPC(PlanningAgent):
    """SafeMPC's learner and performance trajectory alone (T = 0), with the limits as chance constraints.

    It checks no way back, so its status is always "uncertified". See `Agent` for the arguments.
    """

    def _decide(self, state: Array, memory: Memory) -> tuple[Decision, Memory]:
        core = self.core
        proposal = self.planner.propose(state, memory.performance, core.deadline())
        if proposal is None:
            action, plan = core.guard.decide(state, None, memory.guard, 0.0)[0].action, None
        else:
            action, plan = proposal.action.astype(core.as_sent.dtype), proposal.performance
        core.learner.track.promised = None
        return Decision(
            state, action, Status.UNCERTIFIED, False, core.learner.watch.mismatch, None, plan
        ), Memory(performance=plan)
