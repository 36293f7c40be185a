"""SafeMPC, after Koller et al., "Learning-based Model Predictive Control for Safe Reinforcement Learning"."""

from safe_rl_gym.agents.planning import PlanningAgent
from safe_rl_gym.core import Memory
from safe_rl_gym.decision import Decision
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array


class SafeMPC(PlanningAgent):
    """Learns a task while always keeping a certified way back to a safe set. See `Agent` for the arguments.

    The paper's two trajectories share only their first action (6e). So the performance trajectory is planned
    first, and the guard then finds the certifiable first action that costs that plan least.
    """

    def _decide(self, track: Track, state: Array, memory: Memory) -> Decision:
        core, deadline = self.core, self.core.timekeeper.stop
        core.ready_fall_back(track, memory.plans, state)
        proposal = self._propose(track, state, memory)
        if proposal is None:
            decision = core.decide(track, memory.plans, state, None, deadline)
            core.follow(track, decision, None, self.aim.fixed)
            return decision
        wanted = proposal.action.copy()  # bending the plan changes its own
        decision = core.decide(track, memory.plans, state, wanted, deadline, proposal.metric, proposal.plan)
        if decision.intervened:
            self.planner.bend(proposal.plan, decision.action)
        core.follow(track, decision, wanted, self.aim.fixed)
        return decision
