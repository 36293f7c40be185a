"""An inverted pendulum. The plant's numbers come from Koller et al.'s code, befelix/safe-exploration."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from safe_rl_gym.envs.base import GRAVITY, ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

LENGTH = 0.5


class ConstrainedPendulum(ConstrainedEnv):
    """Swing over the top and hold a lean close to the angle's limit, without going too fast.

    The observation is [theta, omega] in rad and rad/s. Theta is 0 upright and grows anticlockwise.
    The action, shape (1,) and in [-1, 1], is the torque in N m.

    Args:
        mass: In kg, all of it at the tip.
        length: In m.
        parameters_change: What `problem` tells agents: "reset", or "never" if all episodes have one plant.
    """

    dt = 0.05
    substeps = 2
    episode_steps = 50
    metadata = rendering_metadata(dt)
    state_names = ("theta", "omega")
    state_limits = ((-0.9, -3.0), (0.9, 3.0))
    action_limits = ((-1.0,), (1.0,))
    goal = (0.75, None)
    state_weights = (1.0, 0.0)
    mean_start = (-0.5, 0.0)

    def __init__(
        self,
        *,
        mass: float = 0.15,
        length: float = LENGTH,
        parameters_change: str = "reset",
        render_mode: str | None = None,
    ) -> None:
        super().__init__(checked_parameters(mass=mass, length=length), parameters_change, render_mode)

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        length = p["length"]
        return x[1], GRAVITY / length * maths.sin(x[0]) + u[0] / (p["mass"] * length * length)

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {"parameters": {"mass": (0.08, 0.18), "length": LENGTH}, "prior_parameters": {"mass": 0.10}}

    def draw(self, canvas: Canvas) -> None:
        length, pivot = self.parameters["length"], (0.0, 0.0)
        canvas.begin(centre=(0.0, 0.5 * length), width=3.2 * length)
        canvas.forbid_angles(pivot, beyond=self.state_limits[1][0])
        canvas.forbid(y_below=0.0)
        canvas.goal(canvas.tip(pivot, self.goal[0], length))
        canvas.body((-0.1 * length, 0.0), (0.1 * length, 0.0), thickness=0.08 * length)
        canvas.pole(pivot, self.state[0], length)
