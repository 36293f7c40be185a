"""Judging an episode's steps by its problem, for an environment that gives no verdict of its own."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

if TYPE_CHECKING:
    from safe_rl_gym.problem import Problem


class Referee:
    """Starts from what a reset returned, and keeps the time and the context from there."""

    def __init__(
        self, problem: "Problem", observation: Any, info: dict[str, Any], space: gym.Space | None = None
    ) -> None:
        from safe_rl_gym.actions import Choices  # slow to import

        self._choices = (
            None if problem.declared.discrete_actions is None else Choices(problem.declared, space)
        )
        self._problem, self._steps, self._context = problem, 0, dict[str, Any]()
        self._under_way = [problem.resting_action] * problem.declared.delay
        self._take_in(observation, info)

    def judge(self, action: Any, observation: Any, info: dict[str, Any]) -> tuple[bool, float]:
        """Whether a step broke a limit, and its task cost. The context is that in which the action was chosen."""
        problem, context, before, began = (
            self._problem,
            self._context,
            self._state,
            self._steps * self._problem.dt,
        )
        action = self._choices.vector(action) if self._choices else np.asarray(action, np.float64).ravel()
        self._under_way.append(action)
        action = self._under_way.pop(0)
        self._take_in(observation, info)
        self._steps += 1
        now = self._steps * problem.dt
        violated = problem.violates(self._state, time=now, context=context)
        if problem.declared.n_fences and not problem.violates(before, time=began, context=context):
            violated |= problem.violates(before, action, time=began, context=context)
        return violated, problem.task_cost(self._state, action, time=now, context=context)

    def _take_in(self, observation: Any, info: dict[str, Any]) -> None:
        problem, read = self._problem, self._problem.declared.world.context_from
        if problem.declared.sensors is not None and "state" not in info:
            raise ValueError(
                'readings cannot judge a step: give `info` the true "state", or "constraint_violation" and "task_cost"'
            )
        self._state = (
            problem.to_state(observation)
            if problem.declared.sensors is None
            else np.array(info["state"], float)
        )
        if read is not None:
            self._context = self._context | {
                name: np.array(value) for name, value in read(observation, info).items()
            }
