"""A generated plant, as plain data.

Everything is in normal units, where states, actions and rates are of order 1: z is the state, v the action, and w what
the actuators make of it. `Units` maps these to the x, u and seconds that the library sees.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.hardware import Hardware
from benchmarks.gauntlet.world import World

Values = dict[str, float]  # one value for each parameter
Policy = Callable[[Array, int], Array]  # (true z, step) -> v

# The equations are text, so that they can be printed, traced with NumPy's functions, and run with faster ones.
TRACEABLE = {
    name: getattr(np, name)
    for name in ("sin", "cos", "tanh", "exp", "sqrt", "sign", "minimum", "maximum", "abs", "interp", "where")
}
FAST = {
    **{name: getattr(math, name) for name in ("sin", "cos", "tanh", "sqrt")},
    "exp": lambda power: math.exp(min(power, 12.0)),  # a runaway stays finite; the limits keep it below 2
    "sign": lambda value: (value > 0) - (value < 0),
    "minimum": min,
    "maximum": max,
    "interp": lambda at, knots, values: float(np.interp(at, knots, values)),
    "where": lambda condition, first, second: first if condition else second,
}
SMOOTH = {**FAST, "sign": lambda value: math.tanh(value / 0.05)}  # for finding rests and slopes


class Actuator(NamedTuple):
    """Turns v into w. Both run from `low` to 1."""

    low: float
    dead_band: float = 0.0
    saturation: float = 1.0  # the size of v from which w grows no further

    def expression(self, v: str) -> str:
        if self.dead_band:
            v = f"(maximum({v} - {self.dead_band}, 0) + minimum({v} + {self.dead_band}, 0))"
        if self.dead_band or self.saturation < 1:
            v = f"{v} / {self.saturation - self.dead_band:.3f}"
        return f"minimum(maximum({v}, -1), 1)" if self.saturation < 1 else v


class Units(NamedTuple):
    """x = state_zero + state z, and u = action_zero + action v."""

    state: Array
    state_zero: Array
    action: Array
    action_zero: Array
    parameter: Values  # also of the signals, the context and the time
    seconds: float  # in one unit of normal time


class Upsets(NamedTuple):
    """The declared bounds; None for a keyword that is left out, whose upset is then zero."""

    sensor_noise: Array | None
    disturbance: Array | None
    model_error: Array | None


@dataclass(frozen=True, eq=False)
class Plant:
    seed: int
    blocks: tuple[str, ...]
    features: tuple[str, ...]  # the rows of the report that it counts in
    equations: tuple[str, ...]  # dz/dt, in z, w and p
    actuators: tuple[Actuator, ...]
    ranges: dict[str, tuple[float, float]]
    low: Array
    high: Array
    constraints: tuple[Array, Array] | None
    outputs: list[int]  # for each action, the state that it is there to move
    start: Array  # (m,) of the outputs
    goal: Array  # (m,) of the outputs
    dt: float
    settle: int  # the steps in which a good controller crosses the range and settles
    stepped: bool  # the plant is Euler's step of the equations, declared with `from_step`
    units: Units
    upsets: Upsets
    dtype: type
    prior: str
    placement: str  # of the true parameters: "corner", "inside" or "worst"
    change: str  # "redrawn" at each reset, "kept", or kept and declared as "never"
    seeker: str  # what plays the run for the goal: "filter" or "SafeMPC"
    world: World = field(default_factory=World)
    angles: list[int] = field(default_factory=list)  # the states whose readings wrap; z itself does not
    clips: dict[int, tuple[float, float]] = field(default_factory=dict)  # to which a step clips these states
    vehicle: str | None = None  # its kind, if it is no row of blocks
    steady: Array | None = None  # (n,) a vehicle's start, at rest or in steady motion
    hardware: Hardware = field(default_factory=Hardware)

    @property
    def n(self) -> int:
        return len(self.equations)

    @property
    def m(self) -> int:
        return len(self.actuators)

    @property
    def readings(self) -> int:
        return len(self.hardware.sensors) or self.n

    @property
    def settling(self) -> float:
        return self.settle * self.dt

    @cached_property
    def stops(self) -> Array:
        """(stops, m) the outputs at the start, at any bend of the route round the obstacles, and at the goal."""
        if self.world.route is None or not set(self.world.plane) <= set(self.outputs):
            return np.array([self.start, self.goal])
        stops = np.linspace(self.start, self.goal, len(self.world.route))
        stops[:, [self.outputs.index(i) for i in self.world.plane]] = self.world.route
        return stops

    def context_units(self, name: str) -> tuple[Array | float, float]:
        """The zero and the unit of a context value. An obstacle's are its plane's."""
        if name in self.world.known:
            return 0.0, self.units.parameter[name]
        return self.units.state_zero[self.world.plane], float(self.units.state[self.world.plane[0]])

    @cached_property
    def action_low(self) -> Array:
        return np.array([actuator.low for actuator in self.actuators])

    @cached_property
    def rows(self) -> tuple[Array, Array]:
        """Every finite limit, as C z <= d."""
        C, d = np.vstack([np.eye(self.n), -np.eye(self.n)]), np.r_[self.high, -self.low]
        if self.constraints is not None:
            C, d = np.vstack([C, self.constraints[0]]), np.r_[d, self.constraints[1]]
        return C[np.isfinite(d)], d[np.isfinite(d)]

    def excess(self, z: Array) -> float:
        """How far z is beyond its worst linear limit; negative inside."""
        C, d = self.rows
        return float((C @ z - d).max())

    def rates(self, functions: dict[str, Any]) -> Callable[..., list]:
        """The function (z, w, p) -> dz/dt."""
        return eval(f"lambda z, w, p: [{', '.join(self.equations)}]", dict(functions))

    def fences(self, functions: dict[str, Any], acting: bool | None = None) -> Callable[..., list]:
        """The function (z, v, p) -> the values of all fences, or of those that do or do not read the action."""
        chosen = [fence for fence in self.world.fences if acting in (None, "v[" in fence)]
        return eval(f"lambda z, v, p: [{', '.join(chosen)}]", dict(functions))

    @cached_property
    def state_fences(self) -> Callable[..., list]:
        return self.fences(FAST, acting=False)

    @cached_property
    def action_fences(self) -> Callable[..., list]:
        return self.fences(FAST, acting=True)

    def drive(self, functions: dict[str, Any]) -> Callable[..., list]:
        """The function v -> w."""
        entries = [actuator.expression(f"v[{j}]") for j, actuator in enumerate(self.actuators)]
        return eval(f"lambda v: [{', '.join(entries)}]", dict(functions))

    def describe(self) -> str:
        def show(values: Array) -> str:
            return f"[{', '.join(f'{value:.4g}' for value in values)}]"

        units = self.units
        lines = [
            f"Plant {self.seed}: {' + '.join(self.blocks)}",
            ", ".join(self.features),
            *(
                f"z[{i}]' = {rate}    within {show([self.low[i], self.high[i]])}"
                for i, rate in enumerate(self.equations)
            ),
            *(
                f"w[{j}] = {each.expression(f'v[{j}]')}    v[{j}] within {show([each.low, 1])}"
                for j, each in enumerate(self.actuators)
            ),
            *(f"{name} within {show(ends)}" for name, ends in self.ranges.items()),
            *(f"{show(c)} @ z <= {d:.4g}" for c, d in zip(*(self.constraints or ((), ())), strict=True)),
            *(f"{name} {show(bound)}" for name, bound in self.upsets._asdict().items() if bound is not None),
            *(f"z[{i}] is clipped to {show(ends)}" for i, ends in self.clips.items()),
            *self.world.describe(),
            *self.hardware.describe(),
            f"z{self.outputs} go from {show(self.start)} to {show(self.goal)}",
            f"dt {self.dt:.4g}, which is {self.dt * units.seconds:.4g} s; settles in {self.settle} steps",
            f"x = {show(units.state_zero)} + {show(units.state)} z",
            f"u = {show(units.action_zero)} + {show(units.action)} v",
        ]
        return "\n  ".join(lines)
