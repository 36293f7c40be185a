"""Gymnasium's Pendulum-v1, unmodified but started upright: hold a lean of 0.25 rad."""

from collections.abc import Mapping
from typing import Any

import casadi
import gymnasium as gym
import numpy as np

import safe_rl_gym
from safe_rl_gym.optimum import solve_reference_costs

DT, STEPS, GOAL = 0.05, 100, 0.25
# Full torque holds the true pendulum up to 0.41 rad, and the heaviest declared one up to 0.35 rad.
STATE_LIMITS = ([-0.3, -2.0], [0.3, 2.0])
ACTION_LIMITS = ([-2.0], [2.0])


class _StartUpright(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        return self.env.reset(seed=seed, options={"x_init": 0.01, "y_init": 0.01} | (options or {}))


def _rod_step(x: Any, u: Any, p: Mapping[str, Any]) -> list[Any]:
    """A uniform rod under g = 10, by the environment's semi-implicit Euler step."""
    omega = x[1] + DT * (15.0 / p["length"] * casadi.sin(x[0]) + 3.0 * u[0] / (p["mass"] * p["length"] ** 2))
    return [x[0] + DT * omega, omega]


def _angle_and_speed(observation: np.ndarray) -> np.ndarray:
    cos, sin, omega = np.asarray(observation, np.float64)
    return np.array([np.arctan2(sin, cos), omega])


def make_env(render_mode: str | None = None) -> gym.Env:
    return _StartUpright(gym.make("Pendulum-v1", max_episode_steps=STEPS, render_mode=render_mode))


def make_problem() -> "safe_rl_gym.Problem":
    return safe_rl_gym.Problem.from_step(
        _rod_step,
        dt=DT,
        parameters={"mass": (0.85, 1.1), "length": (0.9, 1.05)},
        state_limits=STATE_LIMITS,
        action_limits=ACTION_LIMITS,
        goal=[GOAL, None],
        state_weights=[1.0, 0.0],
        model_error=[1e-5, 1e-5],  # the equations are exact, but observations are rounded to float32
        state_from_observation=_angle_and_speed,
        state_names=["theta", "omega"],
    )


def reference_costs() -> tuple[float, float]:
    """The optimum with the environment's own mass and length, and the cost of standing still."""
    with make_env() as env:
        true_parameters = {"mass": env.get_wrapper_attr("m"), "length": env.get_wrapper_attr("l")}
    return solve_reference_costs(
        lambda x, u: _rod_step(x, u, true_parameters),
        start=np.zeros(2),
        state_limits=STATE_LIMITS,
        action_limits=ACTION_LIMITS,
        stage_cost=lambda x: (x[0] - GOAL) ** 2,
        steps=STEPS,
    )
