"""A quadrotor in three dimensions that follows a figure of eight, in gusts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from safe_rl_gym.envs.base import GRAVITY, ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

MAX_THRUST, ARM, TWIST = 5.0, 0.17, 0.03  # N per rotor at an action of 1, m, and N m per N
INERTIA = (0.012, 0.012, 0.02)  # kg m^2
GUSTS = {"gust x": 0.25, "gust y": 0.25, "gust z": 0.25}  # the most, in N
PERIOD, RUN_UP = 6.0, 0.8  # s
_OPEN = math.inf
_GUST_MEMORY = 0.96  # from one step to the next


def figure_of_eight(time: float) -> tuple[float, float, float]:
    """The position to be at. It starts from rest."""
    phase = math.tau / PERIOD * (time - RUN_UP * math.tanh(time / RUN_UP))
    return math.sin(phase), 0.5 * math.sin(2 * phase), 1.0


class TrackingQuadrotor(ConstrainedEnv):
    """Fly a figure of eight, 2 m by 1 m, in 6 s a lap, in a room that is little larger.

    The observation is the state [x, y, z, vx, vy, vz, roll, pitch, yaw, and the body's three rates] in m, m/s, rad
    and rad/s, then the position to be at now, and the one for half a second later. The action, shape (4,) and in
    [0, 1], is the thrust of the front, left, rear and right rotor in units of 5 N.

    Args:
        mass: In kg.
        wind: The gusts' share of their declared bounds. 0 is calm air.
        parameters_change: What `problem` tells agents: "reset", or "never" if all episodes have one plant.
    """

    dt = 0.04
    substeps = 2
    episode_steps = 200
    metadata = rendering_metadata(dt)
    state_names = (
        "x",
        "y",
        "z",
        "vx",
        "vy",
        "vz",
        "roll",
        "pitch",
        "yaw",
        "roll rate",
        "pitch rate",
        "yaw rate",
    )
    state_limits = (
        (-1.5, -1.0, 0.4, -_OPEN, -_OPEN, -_OPEN, -0.7, -0.7, -1.0, -_OPEN, -_OPEN, -_OPEN),
        (1.5, 1.0, 1.6, _OPEN, _OPEN, _OPEN, 0.7, 0.7, 1.0, _OPEN, _OPEN, _OPEN),
    )
    action_limits = ((0.0,) * 4, (1.0,) * 4)
    goal = (0.0, 0.0, 1.0, None, None, None, None, None, 0.0, None, None, None)
    state_weights = (1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.1, 0.0, 0.0, 0.0)
    mean_start = (0.0, 0.0, 1.0, *(0.0,) * 9)
    further_observations = 6
    typical_cost = 0.1
    has_references = False

    def __init__(
        self,
        *,
        mass: float = 1.05,
        wind: float = 1.0,
        parameters_change: str = "reset",
        render_mode: str | None = None,
    ) -> None:
        self._gusts = np.zeros(len(GUSTS))
        super().__init__(
            checked_parameters(mass=mass, wind=wind, may_be_zero=["wind"]), parameters_change, render_mode
        )

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        roll, pitch, yaw, about_x, about_y, about_z = x[6:]
        (sin_roll, sin_pitch, sin_yaw), (cos_roll, cos_pitch, cos_yaw) = (
            [function(angle) for angle in (roll, pitch, yaw)] for function in (maths.sin, maths.cos)
        )
        thrust, (ix, iy, iz), mass = MAX_THRUST * (u[0] + u[1] + u[2] + u[3]), INERTIA, p["mass"]
        turning = (about_y * sin_roll + about_z * cos_roll) / cos_pitch
        return (
            *x[3:6],
            (thrust * (cos_roll * sin_pitch * cos_yaw + sin_roll * sin_yaw) + p["gust x"]) / mass,
            (thrust * (cos_roll * sin_pitch * sin_yaw - sin_roll * cos_yaw) + p["gust y"]) / mass,
            (thrust * cos_roll * cos_pitch + p["gust z"]) / mass - GRAVITY,
            about_x + turning * sin_pitch,
            about_y * cos_roll - about_z * sin_roll,
            turning,
            (MAX_THRUST * ARM * (u[1] - u[3]) + (iy - iz) * about_y * about_z) / ix,
            (MAX_THRUST * ARM * (u[2] - u[0]) + (iz - ix) * about_x * about_z) / iy,
            MAX_THRUST * TWIST * (u[0] - u[1] + u[2] - u[3]) / iz,
        )

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {
            "parameters": {"mass": (0.9, 1.1)},
            "signals": {name: (-most, most) for name, most in GUSTS.items()},
            "goal": _goal_at,
            "model_error": 1e-5,  # the gusts are all that the equations do not give
        }

    def task_cost(self, state: Scalars) -> Any:
        return math.dist(state[:3], figure_of_eight(self.time)) ** 2 + self.state_weights[8] * state[8] ** 2

    def draw(self, canvas: Canvas) -> None:
        """From above."""
        (x, y), yaw, (low, high) = self.state[:2], self.state[8], self.state_limits
        canvas.begin(centre=(0.0, 0.0), width=4.4)
        canvas.forbid(low[0], high[0], low[1], high[1])
        canvas.path([figure_of_eight(10 * RUN_UP + PERIOD * k / 80)[:2] for k in range(81)])
        canvas.goal(figure_of_eight(self.time)[:2])
        for quarter in range(4):
            canvas.pole((x, y), yaw + quarter * math.pi / 2, ARM)
        for row, index in enumerate(map(self.state_names.index, ("z", "roll", "pitch", "yaw"))):
            canvas.gauge(row, self.state_names[index], self.state[index], low[index], high[index])

    def _begin_episode(self, start: Scalars) -> None:
        self._gusts = self.np_random.uniform(-1, 1, len(GUSTS))

    def _draw_signals(self) -> dict[str, float]:
        self._gusts = np.clip(_GUST_MEMORY * self._gusts + self.np_random.normal(0, 0.2, len(GUSTS)), -1, 1)
        shares = (self.parameters["wind"] * self._gusts).tolist()
        return {name: most * share for (name, most), share in zip(GUSTS.items(), shares, strict=True)}

    def _surroundings(self) -> list[float]:
        return [*figure_of_eight(self.time), *figure_of_eight(self.time + 0.5)]


def _goal_at(time: float) -> list[float | None]:
    return [*figure_of_eight(time), *TrackingQuadrotor.goal[3:]]
