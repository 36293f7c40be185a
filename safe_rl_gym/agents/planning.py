"""The agents that plan a performance trajectory."""

import gymnasium as gym

from safe_rl_gym.agents.base import Agent
from safe_rl_gym.control.performance import PerformancePlanner
from safe_rl_gym.core import Core
from safe_rl_gym.plant.declaration import Goal


class PlanningAgent(Agent):
    def _start(self, env: gym.Env | None, core: Core, seed: int | None) -> None:
        super()._start(env, core, seed)
        self.planner = PerformancePlanner(core.problem, core.learner, core.settings, core.as_sent)

    def set_goal(self, goal: Goal) -> None:
        self.planner.cost.aim(self.problem.declared.check_goal(goal))
        super().set_goal(goal)
