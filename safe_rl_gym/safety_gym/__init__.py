"""Safety-Gymnasium's own tasks, run in an interpreter of their own. Importing this package registers them."""

import gymnasium as gym

from safe_rl_gym.safety_gym.link import SafetyGymnasiumError
from safe_rl_gym.safety_gym.proxy import OriginalView, PointCircle, PointGoal, PointTask

__all__ = ["TASK_IDS", "OriginalView", "PointCircle", "PointGoal", "SafetyGymnasiumError"]


def _register(task: type[PointTask]) -> str:
    gym.register(task.task_id, f"{task.__module__}:{task.__name__}", max_episode_steps=task.episode_steps)
    return task.task_id


TASK_IDS = (_register(PointGoal), _register(PointCircle))
