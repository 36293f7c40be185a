"""A quadrotor in a vertical plane, with drag that agents are not given."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from safe_rl_gym.envs.base import GRAVITY, ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

MAX_THRUST = 5.0  # newtons per rotor, at an action of 1
ARM = 0.2  # m
INERTIA = 0.02  # kg m^2


class PlanarQuadrotor(ConstrainedEnv):
    """Fly to a goal in the corner between the ground and a wall.

    The observation is [x, vx, z, vz, theta, omega] in m, m/s, m, m/s, rad and rad/s. Theta is 0 when level
    and grows anticlockwise. The action, shape (2,) and in [0, 1], is the left and the right thrust in
    units of 5 N.

    Args:
        mass: In kg.
        drag: Against both speeds, in N s/m.
        parameters_change: What `problem` tells agents: "reset", or "never" if all episodes have one plant.
    """

    dt = 0.05
    substeps = 2
    episode_steps = 100
    metadata = rendering_metadata(dt)
    state_names = ("x", "vx", "z", "vz", "theta", "omega")
    state_limits = (
        (-3.0, -math.inf, 0.0, -math.inf, -0.8, -math.inf),
        (2.0, math.inf, 3.0, math.inf, 0.8, math.inf),
    )
    action_limits = ((0.0, 0.0), (1.0, 1.0))
    goal = (1.7, None, 0.3, None, None, None)
    state_weights = (1.0, 0.0, 1.0, 0.0, 0.0, 0.0)
    mean_start = (-1.5, 0.0, 2.0, 0.0, 0.0, 0.0)

    def __init__(
        self,
        *,
        mass: float = 0.5,
        drag: float = 0.05,
        parameters_change: str = "reset",
        render_mode: str | None = None,
    ) -> None:
        super().__init__(
            checked_parameters(mass=mass, drag=drag, may_be_zero=["drag"]), parameters_change, render_mode
        )

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        mass, drag = p["mass"], p["drag"]
        vx, vz, theta = x[1], x[3], x[4]
        thrust = MAX_THRUST * (u[0] + u[1])
        return (
            vx,
            (-thrust * maths.sin(theta) - drag * vx) / mass,
            vz,
            (thrust * maths.cos(theta) - drag * vz) / mass - GRAVITY,
            x[5],
            MAX_THRUST * ARM / INERTIA * (u[1] - u[0]),
        )

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        fastest = [math.inf, 4.0, math.inf, 4.0, math.inf, math.inf]
        return {
            "parameters": {"mass": (0.45, 0.65), "drag": 0.0},
            # A step that starts at 4 m/s averages at most 4.8 m/s. There the missing drag changes the
            # lightest plant's speed by 0.05 * 4.8 / 0.45 * dt, and its position by half that times dt.
            # It exerts no torque, so the rotation is exact.
            "model_error": [0.0007, 0.027, 0.0007, 0.027, 1e-6, 1e-6],
            "operating_range": ([-speed for speed in fastest], fastest),
        }

    def draw(self, canvas: Canvas) -> None:
        x, _, z, _, theta, _ = self.state
        low, high = self.state_limits
        canvas.begin(centre=(-0.5, 1.4), width=8.0)
        canvas.forbid(x_below=low[0], x_above=high[0], y_below=low[2], y_above=high[2])
        canvas.ruler(y=-0.15)
        canvas.goal((self.goal[0], self.goal[2]))
        left, right = (canvas.tip((x, z), theta + side * math.pi / 2, ARM) for side in (1, -1))
        canvas.body(left, right, thickness=0.06)
        for rotor in (left, right):
            canvas.pole(rotor, theta, 0.1)
