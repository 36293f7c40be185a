"""A goal: none, a fixed one, or a function of the time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, frozen
from safe_rl_gym.plant.context import Context
from safe_rl_gym.plant.declaration import Declaration, FixedGoal
from safe_rl_gym.plant.declaring import needs_arguments

Goal = FixedGoal | Callable[..., FixedGoal]


@dataclass(frozen=True, eq=False)
class Aim:
    """A checked `Goal`. A function is called on numbers, so it may be any Python code."""

    declared: Declaration
    first: Array  # (n,) at time 0 in the declared context, with NaN on the states that have no goal
    function: Callable[..., Any] | None = None
    reads_context: bool = False

    @classmethod
    def of(cls, declared: Declaration, goal: Goal | None) -> "Aim":
        if goal is None:
            return cls(declared, frozen(np.full(declared.n_states, np.nan)))
        if not callable(goal):
            return cls(declared, declared.check_goal(goal))
        reads_context = needs_arguments(goal, 2)
        try:
            first = goal(0.0, declared.world.context.by_name) if reads_context else goal(0.0)
        except Exception as error:
            raise ProblemError(
                f"goal(time), or goal(time, context), failed at time 0: {type(error).__name__}: {error}"
            ) from error
        return cls(declared, frozen(declared.as_goal(first, "goal(0)")), goal, reads_context)

    @property
    def exists(self) -> bool:
        return not np.isnan(self.first).all()

    @cached_property
    def fixed(self) -> Array | None:
        return self.first if self.function is None and self.exists else None

    def at(self, times: list[float], context: Context) -> Array:
        """(times, n)"""
        if self.function is None:
            return np.tile(self.first, (len(times), 1))
        others = (context.by_name,) if self.reads_context else ()
        given = [self.function(time, *others) for time in times]
        try:
            goals = np.array(given, float).reshape(len(times), len(self.first))
        except (TypeError, ValueError):  # dictionaries, or else a fault that this names
            goals = np.array(
                [self.declared.as_goal(*pair) for pair in zip(given, map(_name, times), strict=True)]
            )
        for row in np.flatnonzero(
            (np.isfinite(goals) != np.isfinite(self.first)).any(axis=1) | np.isinf(goals).any(axis=1)
        ):
            raise ValueError(
                f"{_name(times[row])} is {given[row]}: it must be finite, and on the same states at every time"
            )
        return goals


def _name(time: float) -> str:
    return f"goal({time:g})"


def offsets(declared: Declaration, state: Array, goal: Array) -> Array:
    """state - goal, which is the short way round for an angle, and 0 where there is no goal."""
    difference = np.nan_to_num(state - goal)
    return difference - declared.angles * 2 * np.pi * np.round(difference / (2 * np.pi))
