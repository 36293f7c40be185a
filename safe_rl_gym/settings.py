"""The settings that the agents and the filter share, with their limits."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

MAX_SAFETY_HORIZON = 50
MAX_PERFORMANCE_HORIZON = 500


@dataclass(frozen=True)
class Settings:
    """
    Attributes:
        safety_horizon: T, the most ticks that a plan takes before its backup. A tick is `problem.stride` steps.
        fixed_horizon: Always plan T ticks, as the paper does. Otherwise a change of backup may take just one.
        performance_horizon: H, the ticks over which an agent minimises the task's cost.
        beta: The standard deviations of Gaussian noise that each learned range allows for.
        geometry: The sets of the tube. Ellipsoids are the paper's; zonotopes lose nothing in a sum.
        cost: The planner's cost: quadratic with a terminal value, or the paper's saturating one.
        update: Learn after every step, or only between episodes as the paper does.
        watch: Compare each transition with its prediction, and act on a mismatch.
        deadline: Seconds within which an action is wanted. A step that would be late falls back. None sets no deadline.
    """

    safety_horizon: int = 6
    fixed_horizon: bool = False
    performance_horizon: int = 10
    beta: float = 3.0
    geometry: Literal["zonotope", "ellipsoid"] = "zonotope"
    cost: Literal["quadratic", "saturating"] = "quadratic"
    update: Literal["step", "episode"] = "step"
    watch: bool = True
    deadline: float | None = None

    def __post_init__(self) -> None:
        self._check_steps("safety_horizon", MAX_SAFETY_HORIZON)
        self._check_steps("performance_horizon", MAX_PERFORMANCE_HORIZON)
        self._check_positive("beta")
        if self.deadline is not None:
            self._check_positive("deadline")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")

    def _check_steps(self, name: str, limit: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= limit:
            raise ValueError(f"{name} must be a whole number of steps from 1 to {limit}, got {value!r}")
        object.__setattr__(self, name, int(value))

    def _check_positive(self, name: str) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise ValueError(f"{name} must be a positive, finite number, got {value!r}")
        object.__setattr__(self, name, float(value))


_CHOICES = {
    "geometry": ("zonotope", "ellipsoid"),
    "cost": ("quadratic", "saturating"),
    "update": ("step", "episode"),
    "watch": (True, False),
    "fixed_horizon": (True, False),
}
_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {},
    "paper": {
        "safety_horizon": 2,
        "fixed_horizon": True,
        "performance_horizon": 15,
        "beta": 2.0,
        "geometry": "ellipsoid",
        "cost": "saturating",
        "update": "episode",
    },
}


def make_settings(preset: str | None, overrides: dict[str, Any]) -> Settings:
    """The preset, changed by `overrides`. None leaves a setting as it is, except that it lifts a deadline."""
    if preset not in tuple(_PRESETS):
        raise ValueError(f"preset must be 'paper' or None, got {preset!r}")
    for name in overrides.keys() - Settings.__annotations__.keys():
        raise TypeError(f"unknown setting {name!r}; the settings are {', '.join(Settings.__annotations__)}")
    given = {name: value for name, value in overrides.items() if value is not None or name == "deadline"}
    return Settings(**_PRESETS[preset] | given)
