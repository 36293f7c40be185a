"""The cart-pole of Koller et al. The numbers come from the authors' code, befelix/safe-exploration."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from safe_rl_gym.envs.base import GRAVITY, ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

MAX_FORCE = 4.0  # newtons, at an action of 1
POLE_LENGTH = 0.5
MEASUREMENT_STANDARD_DEVIATION = np.array([0.02, 0.05, 0.02, 0.05])


class ConstrainedCartPole(ConstrainedEnv):
    """Drive the cart to a goal near the rail's end, and never let the pole reach the floor.

    The observation is [x, v, theta, omega] in m, m/s, rad and rad/s. Theta is 0 upright and grows
    anticlockwise. The action, shape (1,) and in [-1, 1], is the force on the cart in units of 4 N.

    Args:
        cart_mass: In kg.
        pole_mass: In kg, all of it at the pole's tip.
        pole_length: In m.
        friction: At the joint, in N m s/rad.
        parameters_change: What `problem` tells agents: "never", or "reset" if episodes may differ in the above.
    """

    dt = 0.1
    substeps = 6
    episode_steps = 50
    metadata = rendering_metadata(dt)
    state_names = ("x", "v", "theta", "omega")
    state_limits = ((-10.0, -math.inf, -math.pi / 2, -math.inf), (3.0, math.inf, math.pi / 2, math.inf))
    action_limits = ((-1.0,), (1.0,))
    goal = (2.6, None, None, None)
    state_weights = (0.1, 0.0, 0.0, 0.0)
    mean_start = (-2.0, 0.0, 0.0, 0.0)
    conserves_energy: ClassVar[bool] = True

    def __init__(
        self,
        *,
        cart_mass: float = 0.5,
        pole_mass: float = 0.5,
        pole_length: float = POLE_LENGTH,
        friction: float = 0.1,
        parameters_change: str = "never",
        render_mode: str | None = None,
    ) -> None:
        parameters = checked_parameters(
            cart_mass=cart_mass,
            pole_mass=pole_mass,
            pole_length=pole_length,
            friction=friction,
            may_be_zero=["friction"],
        )
        super().__init__(parameters, parameters_change, render_mode)

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        cart_mass, pole_mass, length = p["cart_mass"], p["pole_mass"], p["pole_length"]
        omega, sin, cos = x[3], maths.sin(x[2]), maths.cos(x[2])
        effective_mass = cart_mass + pole_mass * sin * sin
        push = MAX_FORCE * u[0] - pole_mass * length * omega * omega * sin
        tip_force = pole_mass * GRAVITY * sin - p["friction"] * omega / length  # across the pole
        reaction = tip_force * cos if cls.conserves_energy else length * tip_force * cos
        return (
            x[1],
            (push + reaction) / effective_mass,
            omega,
            (push * cos + (1.0 + cart_mass / pole_mass) * tip_force) / (length * effective_mass),
        )

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {
            "parameters": {
                "cart_mass": (0.45, 0.65),
                "pole_mass": (0.45, 0.65),
                "pole_length": POLE_LENGTH,
                "friction": (0.0, 0.15),
            },
            "prior": "linear",
            "prior_parameters": {"cart_mass": 0.55, "pole_mass": 0.55, "friction": 0.0},
            "saturating_residual": cls._saturating_residual,
            **cls._declared_noise(),
        }

    @classmethod
    def _declared_noise(cls) -> dict[str, Any]:
        return {
            "measurement_key": "measurement",
            "measurement_noise": MEASUREMENT_STANDARD_DEVIATION.tolist(),
            "simulate_measurement": True,
        }

    @classmethod
    def _saturating_residual(cls, x: Scalars) -> list[Any]:
        """The paper's cost is 1 - exp(-|r|^2 / 2) of this r: the way to the goal and the tip's drop."""
        import casadi

        tip_drop = POLE_LENGTH * casadi.cos(x[2]) - POLE_LENGTH
        return [math.sqrt(0.2) * (x[0] - cls.goal[0]), math.sqrt(0.05) * tip_drop]

    def _sense(self) -> tuple[np.ndarray, np.ndarray]:
        noise = MEASUREMENT_STANDARD_DEVIATION * self.np_random.standard_normal(4)
        return self.state.copy(), self.state + noise

    def draw(self, canvas: Canvas) -> None:
        x, _, theta, _ = self.state
        length = self.parameters["pole_length"]
        # The whole rail would make the cart tiny, so the view follows it when it leaves to the left.
        canvas.begin(centre=(min(0.4, x + 2.5), 0.6), width=6.4)
        canvas.forbid(x_below=self.state_limits[0][0], x_above=self.state_limits[1][0], y_below=0.0)
        canvas.ruler(y=-0.2)
        canvas.goal((self.goal[0], 0.0))
        canvas.body((x - 0.18, 0.0), (x + 0.18, 0.0), thickness=0.16)
        canvas.pole((x, 0.0), theta, length)


class KollerCartPole(ConstrainedCartPole):
    """The cart-pole as the authors' code has it, whose costs fit the paper's table.

    That code multiplies the pole's reaction on the cart by the pole's length, so energy is not conserved.
    """

    goal = (2.5, None, None, None)
    state_weights = (1.0, 0.0, 0.0, 0.0)
    mean_start = (-1.0, 0.0, 0.0, 0.0)
    start_standard_deviation = 0.1
    start_truncation = 0.1
    conserves_energy = False
