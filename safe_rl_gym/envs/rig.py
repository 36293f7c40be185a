"""A laboratory cart-pole, with what its hardware has: two encoders, dry friction and a late motor."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from safe_rl_gym.envs.base import GRAVITY, ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

MAX_FORCE = 10.0  # newtons, at an action of 1
POLE_MASS, POLE_LENGTH = 0.15, 0.4
COUNTS = np.array([5e-5, math.tau / 4096])  # the encoders' steps, in m and rad
START = np.array([0.01, 0.01, 0.01, 0.01])  # how far a reset may be from the mean start


class CartPoleRig(ConstrainedEnv):
    """Take the cart along a rail of 0.8 m at 100 Hz, with the pole upright.

    The observation is the two encoders' [x, theta], in m and rad. Theta is 0 upright and grows anticlockwise.
    The action, shape (1,) and in [-1, 1], is the force on the cart in units of 10 N. It takes effect one step late.

    Args:
        cart_mass: In kg.
        friction: Coulomb's, on the cart, in N.
        damping: On the cart, in N s/m.
        parameters_change: What `problem` tells agents: "never", or "reset" if episodes may differ in the above.
    """

    dt = 0.01
    substeps = 4
    episode_steps = 400
    metadata = rendering_metadata(dt)
    state_names = ("x", "v", "theta", "omega")
    state_limits = ((-0.4, -math.inf, -0.35, -math.inf), (0.4, math.inf, 0.35, math.inf))
    action_limits = ((-1.0,), (1.0,))
    goal = (0.25, None, 0.0, None)
    state_weights = (1.0, 0.0, 1.0, 0.0)
    mean_start = (-0.25, 0.0, 0.0, 0.0)
    start_standard_deviation, start_truncation = 0.005, 0.01
    readings = 2
    has_references = False

    def __init__(
        self,
        *,
        cart_mass: float = 0.72,
        friction: float = 0.15,
        damping: float = 1.0,
        parameters_change: str = "never",
        render_mode: str | None = None,
    ) -> None:
        parameters = checked_parameters(
            cart_mass=cart_mass, friction=friction, damping=damping, may_be_zero=["friction", "damping"]
        )
        super().__init__(parameters, parameters_change, render_mode)
        self._under_way = [0.0]

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        v, omega, sin, cos = x[1], x[3], maths.sin(x[2]), maths.cos(x[2])
        force = MAX_FORCE * u[0] - p["damping"] * v - p["friction"] * ((v > 0) - (v < 0))
        swing = POLE_MASS * sin * (GRAVITY * cos - POLE_LENGTH * omega * omega)
        acceleration = (force + swing) / (p["cart_mass"] + POLE_MASS * sin * sin)
        return v, acceleration, omega, (GRAVITY * sin + acceleration * cos) / POLE_LENGTH

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {
            "parameters": {"cart_mass": (0.6, 0.8), "friction": (0.05, 0.25), "damping": (0.5, 2.0)},
            "sensors": lambda x, p: [x[0], x[2]],
            "sensor_noise": COUNTS / 2,
            "start": (cls.mean_start - START, cls.mean_start + START),
            "delay": 1,
        }

    def _begin_episode(self, start: Scalars) -> None:
        self._under_way = [0.0]

    def _disturb(self, action: list[float]) -> list[float]:
        applied, self._under_way = self._under_way, action
        return applied

    def _sense(self) -> tuple[np.ndarray, np.ndarray]:
        observation = COUNTS * np.round(self.state[::2] / COUNTS)
        return observation, observation.copy()

    def draw(self, canvas: Canvas) -> None:
        x, _, theta, _ = self.state
        canvas.begin(centre=(0.0, 0.17), width=1.1)
        canvas.forbid(x_below=self.state_limits[0][0], x_above=self.state_limits[1][0])
        canvas.forbid_angles((x, 0.0), beyond=self.state_limits[1][2])
        canvas.goal((self.goal[0], 0.0))
        canvas.body((x - 0.04, 0.0), (x + 0.04, 0.0), thickness=0.04)
        canvas.pole((x, 0.0), theta, POLE_LENGTH)
