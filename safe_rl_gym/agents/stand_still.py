"""The baseline that is safe and does nothing."""

from safe_rl_gym.agents.base import Agent
from safe_rl_gym.core import Memory
from safe_rl_gym.decision import Decision
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array


class StandStill(Agent):
    """The backup controller alone, coming to rest near where the episode starts. See `Agent` for the arguments."""

    def _decide(self, track: Track, state: Array, memory: Memory) -> Decision:
        return self.core.decide(track, memory.plans, state, None, self.core.timekeeper.stop)
