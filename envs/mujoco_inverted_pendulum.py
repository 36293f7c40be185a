"""MuJoCo's InvertedPendulum-v5, unmodified: move the cart to x = 0.6 m and keep the pole up."""

from collections.abc import Mapping
from typing import Any

import casadi
import gymnasium as gym
import numpy as np

import safe_rl_gym
from safe_rl_gym.optimum import solve_reference_costs

DT, STEPS, GOAL = 0.04, 200, 0.6
GEAR = 100.0  # newtons per unit of action
# The slider stops at 1 m. No equation below knows of that contact, so the limit stays clear of it.
STATE_LIMITS = ([-0.95, -0.2, -np.inf, -np.inf], [0.95, 0.2, np.inf, np.inf])
ACTION_LIMITS = ([-3.0], [3.0])
PARAMETERS = {
    "cart_mass": (9.5, 12.0),
    "pole_mass": (4.2, 5.4),
    "half_length": (0.29, 0.34),
    "slider_damping": (0.0, 2.0),
    "hinge_damping": (0.5, 1.5),
}
# MuJoCo's pole leans by 1.7 mrad when its angle reads zero, and the equations leave that out.
MODEL_ERROR = [2e-5, 1.5e-4, 8e-4, 6e-3]


def _cart_and_rod(x: Any, u: Any, p: Mapping[str, Any]) -> list[Any]:
    """The textbook cart with a uniform rod, in MuJoCo's order: [x, theta, v, omega]."""
    v, omega, sin, cos = x[2], x[3], casadi.sin(x[1]), casadi.cos(x[1])
    mass, moment = p["cart_mass"] + p["pole_mass"], p["pole_mass"] * p["half_length"]
    inertia = 4 / 3 * moment * p["half_length"]
    force = GEAR * u[0] - p["slider_damping"] * v + moment * omega**2 * sin
    torque = 9.81 * moment * sin - p["hinge_damping"] * omega
    determinant = mass * inertia - (moment * cos) ** 2
    return [
        v,
        omega,
        (inertia * force - moment * cos * torque) / determinant,
        (mass * torque - moment * cos * force) / determinant,
    ]


def make_env(render_mode: str | None = None) -> gym.Env:
    return gym.make("InvertedPendulum-v5", max_episode_steps=STEPS, render_mode=render_mode)


def make_problem() -> "safe_rl_gym.Problem":
    return safe_rl_gym.Problem.from_ode(
        _cart_and_rod,
        dt=DT,
        parameters=PARAMETERS,
        state_limits=STATE_LIMITS,
        action_limits=ACTION_LIMITS,
        goal=[GOAL, None, None, None],
        state_weights=[1.0, 0.0, 0.0, 0.0],
        model_error=MODEL_ERROR,
        state_names=["x", "theta", "v", "omega"],
    )


def reference_costs() -> tuple[float, float]:
    """The optimum and the cost of standing still, for the rod with the moments of MuJoCo's capsule."""
    with make_env() as env:
        model = env.get_wrapper_attr("model")
    pole = model.body("pole")
    moment = pole.mass[0] * pole.ipos[2]
    half_length = 3 / 4 * (pole.inertia.max() / moment + pole.ipos[2])
    true_parameters = {
        "cart_mass": model.body_mass.sum() - moment / half_length,
        "pole_mass": moment / half_length,
        "half_length": half_length,
        "slider_damping": model.dof_damping[0],
        "hinge_damping": model.dof_damping[1],
    }
    x, u = casadi.SX.sym("x", 4), casadi.SX.sym("u")
    ode = casadi.Function("ode", [x, u], [casadi.vertcat(*_cart_and_rod(x, u, true_parameters))])
    runge_kutta = casadi.simpleRK(ode, 2)
    return solve_reference_costs(
        lambda x, u: runge_kutta(x, u, DT),
        start=np.zeros(4),
        state_limits=STATE_LIMITS,
        action_limits=ACTION_LIMITS,
        stage_cost=lambda x: (x[0] - GOAL) ** 2,
        steps=STEPS,
    )
