"""The agents that plan a performance trajectory."""

from typing import Any

import gymnasium as gym

from safe_rl_gym.agents.base import Agent
from safe_rl_gym.core import Core
from safe_rl_gym.goals import Aim, Goal
from safe_rl_gym.planning.planner import PerformancePlanner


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

    def set_goal(self, goal: Goal) -> None:
        aim = Aim.of(self.problem.declared, goal)
        self.planner.aim(aim)
        self.aim = aim
