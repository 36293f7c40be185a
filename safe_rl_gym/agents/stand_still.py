"""The baseline that is safe and does nothing."""

from safe_rl_gym.agents.base import Agent
from safe_rl_gym.control.decision import Decision
from safe_rl_gym.core import Memory
from safe_rl_gym.numerics.arrays import Array


class StandStill(Agent):
    """The backup controller alone, coming to rest near where the episode starts. See `Agent` for the arguments."""

    def _decide(self, state: Array, memory: Memory) -> tuple[Decision, Memory]:
        decision, guard = self.core.guard.decide(state, None, memory.guard, 0.0)
        return decision, Memory(guard)
