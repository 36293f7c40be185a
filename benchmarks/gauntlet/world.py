"""What surrounds a plant, as plain data in normal units: signals, context, the time, and limits of any shape."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array


class Obstacle(NamedTuple):
    kind: str  # "disc", "box" or "polygon"
    points: Array  # (k, 2): its centre, two opposite corners, or its corners in order
    margin: float  # a disc's radius, or the clearance round another shape
    name: str | None = None  # of its points in the context, if they are there
    sway: tuple[float, float, float] | None = None  # it moves by (first, second) sin(third * time)

    def shift(self, time: Any) -> Array:
        """(2,), or (times, 2)"""
        if self.sway is None:
            return np.zeros(2)
        return np.multiply.outer(np.sin(self.sway[2] * time), self.sway[:2])


class Known(NamedTuple):
    """A context value that is drawn between two bounds."""

    low: Array
    high: Array
    limits: tuple[int, float] | None = None  # (state, side), if it is a limit on side * z[state]


@dataclass(frozen=True, eq=False)
class World:
    signals: dict[str, tuple[float, float]] = field(default_factory=dict)
    known: dict[str, Known] = field(default_factory=dict)
    fences: tuple[str, ...] = ()  # values in z, v and p that must be at most 0
    obstacles: tuple[Obstacle, ...] = ()
    plane: list[int] = field(default_factory=list)  # the two states in which they lie
    area: Array | None = None  # (2, 2) the lows and highs between which they are put
    route: Array | None = None  # (points, 2) a way from the start to the goal that they leave clear
    timed: bool = False
    telling: str = "set_context"  # or the context comes in the "observation", or in "info"
    restless: bool = False  # the context changes in mid-episode too
    aim: str = "fixed"  # the goal is "fixed", "moving", or "none" is declared

    @cached_property
    def context(self) -> dict[str, Array]:
        """The values that are declared."""
        middles = {name: (known.low + known.high) / 2 for name, known in self.known.items()}
        return middles | {each.name: each.points for each in self.obstacles if each.name}

    @cached_property
    def typical(self) -> dict[str, Any]:
        """All that `p` holds besides the parameters: at time 0, with each signal in the middle."""
        signals = {name: (low + high) / 2 for name, (low, high) in self.signals.items()}
        return signals | plain(self.context) | ({"time": 0.0} if self.timed else {})

    def describe(self) -> list[str]:
        def show(values: Array) -> Any:
            return np.round(values, 3).tolist()

        return [
            *(f"signal {name} within {show(np.array(ends))}" for name, ends in self.signals.items()),
            *(
                f"context {name} from {show(each.low)} to {show(each.high)}"
                for name, each in self.known.items()
            ),
            *(f"{fence} <= 0" for fence in self.fences),
            *(
                f"{each.name or 'fixed'} {each.kind} in z{self.plane}: {show(each.points)} + {each.margin:.3g}"
                + (f", swaying by {show(np.array(each.sway))}" if each.sway else "")
                for each in self.obstacles
            ),
        ]


def plain(context: dict[str, Array]) -> dict[str, Any]:
    """With floats for single numbers, which the equations run faster on."""
    return {name: value if np.ndim(value) else float(value) for name, value in context.items()}
