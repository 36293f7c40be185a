"""SafeMPC, after Koller et al., "Learning-based Model Predictive Control for Safe Reinforcement Learning"."""

from safe_rl_gym.agents.planning import PlanningAgent
from safe_rl_gym.control.decision import Decision
from safe_rl_gym.core import Memory
from safe_rl_gym.numerics.arrays import Array


class SafeMPC(PlanningAgent):
    """Learns a task while always keeping a certified way back to a safe set. See `Agent` for the arguments.

    The paper's two trajectories share only their first action (6e). So the performance trajectory is planned
    first, and the guard then finds the certifiable first action that costs that plan least.
    """

    def _decide(self, state: Array, memory: Memory) -> tuple[Decision, Memory]:
        deadline = self.core.deadline()
        proposal = self.planner.propose(state, memory.performance, deadline)
        decision, guard = self.core.guard.decide(state, proposal, memory.guard, deadline)
        if decision.performance and decision.intervened:
            decision = decision._replace(performance=self.planner.bend(decision.performance, decision.action))
        return decision, Memory(guard, decision.performance)
