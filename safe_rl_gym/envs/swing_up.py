"""A pendulum whose motor is too weak to lift it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from safe_rl_gym.envs.base import GRAVITY, ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

LENGTH, FRICTION = 0.7, 0.02  # m and N m s
MAX_TORQUE = 2.0  # N m, at an action of 1


class SwingUpPendulum(ConstrainedEnv):
    """Swing up from hanging, and balance. The top takes 7.5 rad/s at the bottom, and the limit is 8.

    The observation is [theta, omega] in rad and rad/s. Theta is 0 upright, grows anticlockwise and wraps at pi.
    The action, shape (1,) and in [-1, 1], is the torque in units of 2 N m, which can hold a lean of about 0.3 rad.

    Args:
        mass: In kg, all of it at the tip.
        parameters_change: What `problem` tells agents: "reset", or "never" if all episodes have one plant.
    """

    dt = 0.05
    substeps = 2
    episode_steps = 200
    metadata = rendering_metadata(dt)
    state_names = ("theta", "omega")
    state_limits = ((-math.inf, -8.0), (math.inf, 8.0))
    action_limits = ((-1.0,), (1.0,))
    goal = (0.0, None)
    state_weights = (1.0, 0.0)
    mean_start = (math.pi, 0.0)
    angles = (0,)
    has_references = False

    def __init__(
        self, *, mass: float = 1.0, parameters_change: str = "reset", render_mode: str | None = None
    ) -> None:
        super().__init__(checked_parameters(mass=mass), parameters_change, render_mode)

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        torque = MAX_TORQUE * u[0] - FRICTION * x[1]
        return x[1], GRAVITY / LENGTH * maths.sin(x[0]) + torque / (p["mass"] * LENGTH**2)

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {"parameters": {"mass": (0.8, 1.15)}}

    def draw(self, canvas: Canvas) -> None:
        pivot, fastest = (0.0, 0.0), self.state_limits[1][1]
        canvas.begin(centre=pivot, width=5 * LENGTH)
        canvas.goal(canvas.tip(pivot, 0.0, LENGTH))
        canvas.pole(pivot, self.state[0], LENGTH)
        canvas.gauge(0, f"{self.state[1]:.1f} rad/s", self.state[1], -fastest, fastest)
