"""Adaptive cruise control, behind a car that may brake to a stop."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from safe_rl_gym.envs.base import ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

LEAST_GAP, STANDING_GAP, TIME_GAP = 2.0, 5.0, 1.2  # m, m and s
LEAD_ACCELERATION, LEAD_TOP_SPEED = (-6.0, 2.0), 32.0  # m/s^2 and m/s
_CAR_LENGTH = 4.5  # m
MAX_FORCE = 9000.0  # N, at a full action


class CruiseControl(ConstrainedEnv):
    """Follow a car at 5 m plus 1.2 s, smoothly, and never come within 2 m of it, although it may brake harder than you.

    The observation is [gap, speed, lead's speed] in m and m/s. The action, shape (1,) and in [-1, 1], is the
    force in units of 9,000 N. Neither car reverses. The lead cruises, speeds up, slows down and
    makes emergency stops, at random.

    Args:
        mass: In kg.
        drag: In N s^2/m^2.
        parameters_change: What `problem` tells agents: "reset", or "never" if all episodes have one plant.
    """

    dt = 0.1
    substeps = 0
    episode_steps = 300
    metadata = rendering_metadata(dt)
    state_names = ("gap", "speed", "lead's speed")
    state_limits = ((LEAST_GAP, -math.inf, -math.inf), (math.inf, 36.0, math.inf))
    action_limits = ((-1.0,), (1.0,))
    goal = (None, None, None)
    state_weights = (0.0, 0.0, 0.0)
    mean_start = (45.0, 20.0, 20.0)
    start_standard_deviation, start_truncation = 1.0, 3.0
    has_references = False

    def __init__(
        self,
        *,
        mass: float = 1650.0,
        drag: float = 0.4,
        parameters_change: str = "reset",
        render_mode: str | None = None,
    ) -> None:
        self._manoeuvre, self._steps_left, self._force = 0.0, 0, 0.0
        super().__init__(
            checked_parameters(mass=mass, drag=drag, may_be_zero=["drag"]), parameters_change, render_mode
        )

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        """The next state, as this plant has no substeps."""
        gap, speed, lead = x
        larger, smaller = (max, min) if maths is math else (maths.fmax, maths.fmin)
        next_speed = larger(speed + cls.dt * (MAX_FORCE * u[0] - p["drag"] * speed * speed) / p["mass"], 0.0)
        next_lead = smaller(larger(lead + cls.dt * p["lead"], 0.0), LEAD_TOP_SPEED)
        return gap + cls.dt * (lead + next_lead - speed - next_speed) / 2, next_speed, next_lead

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {
            "parameters": {"mass": (1400.0, 1900.0), "drag": (0.3, 0.5)},
            "signals": {"lead": LEAD_ACCELERATION},
            "state_limits": ((LEAST_GAP, 0.0, -math.inf), cls.state_limits[1]),
            "goal": None,
            "state_weights": None,
            "cost": _cost,
        }

    def task_cost(self, state: Scalars) -> Any:
        return _cost(state, [self._force], None)

    def draw(self, canvas: Canvas) -> None:
        gap, speed, _ = self.state
        canvas.begin(centre=(35.0, 6.0), width=84.0)
        canvas.forbid(x_above=gap - LEAST_GAP, y_below=0.0)
        canvas.ruler(y=-2.0, every=10)
        canvas.goal((gap - STANDING_GAP - TIME_GAP * speed, 4.0))
        for rear in (-_CAR_LENGTH, gap):
            canvas.body((rear, 0.9), (rear + _CAR_LENGTH, 0.9), thickness=1.4)
        canvas.gauge(0, f"{speed:.0f} m/s", speed, 0.0, self.state_limits[1][1])

    def _begin_episode(self, start: Scalars) -> None:
        self._steps_left, self._force = 0, 0.0

    def _disturb(self, action: list[float]) -> list[float]:
        self._force = action[0]
        return action

    def _draw_signals(self) -> dict[str, float]:
        rng, (hardest, briskest) = self.np_random, LEAD_ACCELERATION
        if not self._steps_left:
            choices = [0.0, rng.uniform(0.5, briskest), rng.uniform(-2.0, -0.5), hardest]
            self._manoeuvre = choices[rng.choice(4, p=[0.25, 0.45, 0.18, 0.12])]
            self._steps_left = 60 if self._manoeuvre == hardest else int(rng.integers(20, 60))
        self._steps_left -= 1
        return {"lead": self._manoeuvre}


def _cost(x: Scalars, u: Scalars | np.ndarray, goal: Any) -> Any:
    gap, speed, lead = x
    return ((gap - STANDING_GAP - TIME_GAP * speed) / 5) ** 2 + ((speed - lead) / 3) ** 2 + (2 * u[0]) ** 2
