"""Gymnasium's CartPole-v1, unmodified: keep the pole up with a push to the left or to the right."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

import safe_rl_gym

DT, GRAVITY, FORCE = 0.02, 9.8, 10.0
RAIL, LEAN = 2.4, np.radians(12)  # beyond which the environment ends an episode


def _euler_step(x: Any, u: Any, p: Mapping[str, Any]) -> list[Any]:
    """A cart with a uniform rod, whose centre is `half length` from the pivot."""
    position, speed, angle, turn_rate = x
    sin, cos, length = np.sin(angle), np.cos(angle), p["half length"]
    share = p["pole mass"] / (p["cart mass"] + p["pole mass"])
    push = u[0] / (p["cart mass"] + p["pole mass"]) + share * length * turn_rate**2 * sin
    turning = (GRAVITY * sin - cos * push) / (length * (4 / 3 - share * cos**2))
    acceleration = push - share * length * turning * cos
    return [
        position + DT * speed,
        speed + DT * acceleration,
        angle + DT * turn_rate,
        turn_rate + DT * turning,
    ]


def make_env(render_mode: str | None = None) -> gym.Env:
    return gym.make("CartPole-v1", render_mode=render_mode)


def make_problem() -> "safe_rl_gym.Problem":
    return safe_rl_gym.Problem.from_step(
        _euler_step,
        dt=DT,
        parameters={"cart mass": (0.9, 1.15), "pole mass": 0.1, "half length": (0.47, 0.55)},
        parameters_change="never",
        discrete_actions=[-FORCE, FORCE],
        state_limits=([-RAIL, -np.inf, -LEAN, -np.inf], [RAIL, np.inf, LEAN, np.inf]),
        goal=[0.0, None, 0.0, None],
        model_error=1e-5,  # the equations are exact, but observations are rounded to float32
        state_names=["x", "v", "theta", "omega"],
    )
