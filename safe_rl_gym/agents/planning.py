"""The agents that plan a performance trajectory."""

from typing import Any

import gymnasium as gym

from safe_rl_gym.agents.base import Agent
from safe_rl_gym.core import Core, Memory
from safe_rl_gym.goals import Aim, Goal
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.planning.planner import PerformancePlanner, Proposal


class PlanningAgent(Agent):
    def _start(self, env: gym.Env | None, core: Core, seed: int | None) -> None:
        super()._start(env, core, seed)
        self._build_planner()

    def _build_planner(self) -> None:
        self.planner = PerformancePlanner(self.problem, self.settings, self.aim)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"planner": None}  # its native records hold addresses

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._build_planner()

    def _propose(self, track: Track, state: Array, memory: Memory) -> Proposal | None:
        core, deadline = self.core, self.core.timekeeper.planner_stop
        if core.timekeeper.is_late:
            return None
        belief, moment = core.learner.belief(track), track.situation.moment
        learned = core.learner.learned_term(track, state)
        if not core.perception.remembers:
            return self.planner.propose(state, belief, memory, deadline, moment, None, learned)
        ahead = core.perception.request(track, state, None, moment)
        last = core.perception.senses(track).actions[-1]
        return self.planner.propose(
            ahead.state, belief, memory, deadline, ahead.moment or moment, last, learned
        )

    def set_goal(self, goal: Goal) -> None:
        aim = Aim.of(self.problem.declared, goal)
        self.planner.aim(aim)
        self.aim = aim
