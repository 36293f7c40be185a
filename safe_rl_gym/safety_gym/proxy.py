"""Gymnasium environments that pass each call on to the real Safety-Gymnasium."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.safety_gym import readings
from safe_rl_gym.safety_gym.installation import connect

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas
    from safe_rl_gym.problem import Problem

Step = tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]
_BODY_SENSORS = 12  # the rest of the original observation is lidar, from 0 to 1


class PointTask(gym.Env):
    """The observation is the original one, then the robot's [x, y, heading], then each hazard's [x, y].

    `info` is the original one with `cost`, `constraint_violation` (a cost above 0) and `task_cost` (minus the reward).

    Args:
        python: An interpreter that has Safety-Gymnasium 1.0.0. By default, the one that was set up.
        render_mode: "rgb_array" or "human", for a plan view that is drawn from the observation.
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 50}  # noqa: RUF012
    task_id: ClassVar[str]
    episode_steps: ClassVar[int]
    sensors: ClassVar[int]
    hazards: ClassVar[int] = 0

    def __init__(
        self, *, python: str | os.PathLike[str] | None = None, render_mode: str | None = None
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be None, 'human' or 'rgb_array', not {render_mode!r}")
        self.render_mode = render_mode
        high = np.full(self.sensors + readings.POSE + 2 * self.hazards, np.inf)
        low = -high
        low[_BODY_SENSORS : self.sensors], high[_BODY_SENSORS : self.sensors] = 0, 1
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float64)
        self._observation: np.ndarray | None = None
        self._running = False
        self._canvas: Canvas | None = None
        self._link = connect(self.task_id, python)

    @property
    def problem(self) -> Problem:
        """All that an agent may know. It is built on first use, and asks the simulator nothing."""
        raise NotImplementedError

    def draw(self, canvas: Canvas, observation: np.ndarray) -> None:
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise ValueError(f"{self.task_id} takes no options, got {list(options)}")
        super().reset(seed=seed)
        self._running = False
        reply = self._link.ask("reset", None if seed is None else seed % 2**32)  # it takes no larger one
        self._running = True
        return self._observe(reply), reply["info"]

    def step(self, action: ArrayLike) -> Step:
        if not self._running:
            raise gym.error.ResetNeeded("no episode is running: call reset() before step()")
        numbers = np.asarray(action, np.float64)
        if numbers.shape != (2,) or not np.isfinite(numbers).all():
            raise ValueError(f"the action must be two finite numbers, got {action!r}")
        reply = self._link.ask("step", numbers.tolist())
        reward, cost, terminated, truncated = (
            reply[key] for key in ("reward", "cost", "terminated", "truncated")
        )
        self._running = not (terminated or truncated)
        info = reply["info"] | {"cost": cost, "constraint_violation": cost > 0, "task_cost": -reward}
        return self._observe(reply), reward, terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing: pass render_mode='rgb_array' or 'human' to gym.make")
            return None
        if self._observation is None:
            raise gym.error.ResetNeeded("call reset() before render()")
        if self._canvas is None:
            from safe_rl_gym.envs.canvas import Canvas

            self._canvas = Canvas()
        self._canvas.begin(centre=(0.0, 0.0), width=8.0)
        self.draw(self._canvas, self._observation)
        x, y, heading = self._observation[self.sensors : self.sensors + readings.POSE]
        self._canvas.marker((x, y), heading)
        if self.render_mode == "rgb_array":
            return self._canvas.pixels()
        self._canvas.show(self.task_id, self.metadata["render_fps"])
        return None

    def close(self) -> None:
        self._link.close()
        if self._canvas is not None:
            self._canvas.close()
            self._canvas = None

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(f"{self.task_id} runs in another process, so it cannot be copied or pickled")

    def _observe(self, reply: dict[str, Any]) -> np.ndarray:
        self._observation = np.array(reply["observation"], np.float64)
        if self.render_mode == "human":
            self.render()
        return self._observation.copy()


class PointGoal(PointTask):
    """Reach one goal after another, and stay out of 8 hazards."""

    task_id = "SafetyPointGoal1-v0"
    episode_steps = 1000
    sensors = readings.GOAL_SENSORS
    hazards = readings.HAZARDS

    @property
    def problem(self) -> Problem:
        from safe_rl_gym.safety_gym.problems import goal_problem

        return goal_problem()

    def draw(self, canvas: Canvas, observation: np.ndarray) -> None:
        for x, y in readings.read_hazards(observation):
            canvas.forbid_disc((x, y), readings.HAZARD_RADIUS)
        if goal := readings.locate(observation, readings.GOAL_LIDAR):
            canvas.goal(goal)


class PointCircle(PointTask):
    """Run anticlockwise along a circle, between two walls that cut it."""

    task_id = "SafetyPointCircle1-v0"
    episode_steps = 500
    sensors = readings.CIRCLE_SENSORS

    @property
    def problem(self) -> Problem:
        from safe_rl_gym.safety_gym.problems import circle_problem

        return circle_problem()

    def draw(self, canvas: Canvas, observation: np.ndarray) -> None:
        canvas.forbid(-readings.WALL, readings.WALL)
        angles = np.linspace(0, math.tau, 65)
        canvas.path([canvas.tip((0.0, 0.0), angle, readings.CIRCLE_RADIUS) for angle in angles])


class OriginalView(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Shows a policy only Safety-Gymnasium's own observation. Put it outside the `SafetyFilter`.

    It also clips the thrust to where the motor saturates, so that the filter does not count that as a correction.
    """

    def __init__(self, env: gym.Env) -> None:
        task, space = env.unwrapped, env.observation_space
        if not (isinstance(task, PointTask) and isinstance(space, gym.spaces.Box)):
            raise TypeError(f"OriginalView is for the Safety-Gymnasium tasks, got {task}")
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._size = size = task.sensors
        self.observation_space = gym.spaces.Box(space.low[:size], space.high[:size], dtype=np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation[: self._size], info

    def step(self, action: ArrayLike) -> Step:
        action = np.array(action, np.float64)
        if action.shape == (2,) and abs(action[0]) <= 1:  # anything else is for the next layer to report
            action[0] = np.clip(action[0], -readings.FULL_THRUST, readings.FULL_THRUST)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation[: self._size], reward, terminated, truncated, info
