"""What stands between a plant and its controller, as plain data in normal units: sensors, a delay and rate limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array


class Sensor(NamedTuple):
    """It shows zero + unit * (its value and its error)."""

    value: str  # in z and p
    state: int  # the one that it is there to read
    zero: float
    unit: float

    @property
    def plain(self) -> bool:
        """Whether it shows that state itself, in the state's units."""
        return self.value == f"z[{self.state}]"


@dataclass(frozen=True, eq=False)
class Hardware:
    sensors: tuple[Sensor, ...] = ()  # with none, the observation is the state
    noise: Array | None = None  # (r,) the bound on each one's error
    manner: str = "hostile"  # of that error, or "quantised" or "biased"
    deviation: Array | None = None  # (r,) of Gaussian noise, on top of that
    glitches: tuple[str, ...] = ()  # of "dropped" and "wild"
    start: Array | None = None  # (2, n) the lows and highs of the state at a reset
    delay: int = 0
    rate: Array | None = None  # (m,) the most by which each action may change in a step

    @property
    def present(self) -> bool:
        return bool(self.sensors or self.delay or self.rate is not None)

    def values(self, functions: dict[str, Any]) -> Callable[..., list]:
        """The function (z, p) -> each sensor's value."""
        return eval(f"lambda z, p: [{', '.join(each.value for each in self.sensors)}]", dict(functions))

    def describe(self) -> list[str]:
        def show(values: Array) -> str:
            return f"[{', '.join(f'{value:.3g}' for value in np.ravel(values))}]"

        amounts = {f"{self.manner} noise": self.noise, "Gaussian noise": self.deviation, "rate": self.rate}
        return [
            *(f"a sensor shows {each.zero:.4g} + {each.unit:.4g} ({each.value})" for each in self.sensors),
            *(f"{name} {show(values)}" for name, values in amounts.items() if values is not None),
            *([] if self.start is None else [f"z starts from {' to '.join(map(show, self.start))}"]),
            *([f"actions take effect {self.delay} steps late"] if self.delay else []),
        ]
