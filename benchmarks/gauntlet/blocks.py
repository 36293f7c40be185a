"""The machines that plants are made of. Each has one action, and one output that it keeps within +-1."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, inf
from typing import NamedTuple

from numpy.random import Generator

from benchmarks.gauntlet.parameters import Coefficient


class Block(NamedTuple):
    rates: list[str]
    limits: list[tuple[float, float]]
    output: int
    settling: float  # the time in which a good controller crosses the range and settles
    longest_dt: float  # that an engineer would control it with
    features: set[str]
    still: tuple[int, ...] = ()  # the states that are zero at every rest
    reach: float = 1.0  # the share of the output's range in which it can rest


@dataclass
class Bench:
    """What a block is written with."""

    rng: Generator
    z: list[str]  # its states
    w: str  # its action
    neighbour: str | None  # the output of the block that loads it
    coefficients: list[Coefficient]  # of the whole plant
    stepped: bool
    one_sided: bool

    def coefficient(self, low: float, high: float, share: float = 0.25) -> str:
        """A placeholder for a number drawn from low to high, which may be uncertain by that share."""
        nominal = self.rng.uniform(low, high)
        return self._placeholder(Coefficient(nominal, share * nominal))

    def load(self, size: float) -> str:
        pull = f" + {size * self.rng.uniform(-0.6, 0.6):.3g} * {self.neighbour}" if self.neighbour else ""
        return self._placeholder(Coefficient(0.0, size)) + pull

    def force(self, low: float, high: float) -> str:
        """The action's push, with the load. A one-sided action works against a weight."""
        size = self.rng.uniform(low, high)
        if self.one_sided:
            push = f"{self.coefficient(2 * size, 2 * size, 0.12)} * {self.w} - {size:.3g}"
        else:
            push = f"{self.coefficient(size, size)} * {self.w}"
        return f"{push} + {self.load(0.2 * size)}"

    def friction(self, speed: str, features: set[str]) -> str:
        """Sometimes a term for dry friction. With a jump an ODE has no solution at rest, so only steps get one."""
        if self.rng.random() > 0.35:
            return ""
        features.add("friction that jumps" if self.stepped else "friction")
        shape = f"sign({speed})" if self.stepped else f"tanh({speed} / {self.rng.uniform(0.03, 0.2):.2g})"
        return f" - {self.coefficient(0.03, 0.12, 0.5)} * {shape}"

    def loose(self, low: float, high: float) -> tuple[float, float]:
        """The limits of a state that need not have any."""
        size = self.rng.uniform(low, high) if self.rng.random() < 0.5 else inf
        return -size, size

    def _placeholder(self, coefficient: Coefficient) -> str:
        self.coefficients.append(coefficient)
        return f"{{{len(self.coefficients) - 1}}}"


UNIT = (-1.0, 1.0)


def lags(b: Bench) -> Block:
    """A heater, and the bodies that its heat passes through."""
    z, k = b.z, len(b.z)
    rates = [f"{b.force(1.6, 2.4)} - {b.coefficient(0.6, 1)} * {z[0]}"]
    rates += [f"{b.coefficient(0.8, 1.6)} * ({z[i - 1]} - {z[i]})" for i in range(1, k)]
    last = (-inf, 1.0) if b.rng.random() < 0.2 else UNIT
    return Block(rates, [*(b.loose(1.3, 2) for _ in z[1:]), last], k - 1, 1 + 2 * k, 1 / k, {"stable"})


def tanks(b: Bench) -> Block:
    """A pump, and tanks that drain into each other. They are empty at -1."""
    b.one_sided, k = True, len(b.z)
    flows = [f"{b.coefficient(2, 2.6, 0.15)} * {b.w} + {b.load(0.1)}"]
    flows += [f"{b.coefficient(0.95, 1.05, 0.12)} * sqrt(maximum(1 + {level}, 0))" for level in b.z]
    floor = -1.0 if b.rng.random() < 0.4 else -0.85
    limits = [*[(floor, 2.5)] * (k - 1), (floor, 1.0)]
    rates = [f"{flows[i]} - {flows[i + 1]}" for i in range(k)]
    return Block(rates, limits, k - 1, 1 + 3 * k, 0.5, {"stable", "root"}, reach=0.8)


def reactor(b: Bench) -> Block:
    """A reaction that runs away, often from a temperature inside the limits. A second state is its fuel."""
    b.one_sided, z = True, b.z
    steepness, no_return = b.rng.uniform(0.8, 1.5), b.rng.uniform(0.75, 1.3)
    cooling = 0.5 * exp(steepness * no_return)
    heat = f"{b.coefficient(0.5, 0.5, 0.15)} * exp({steepness:.3g} * {z[0]})"
    if len(z) == 2:
        heat += f" * (1 + {z[1]})"
    rates = [f"{heat} - {b.coefficient(cooling, cooling, 0.1)} * {b.w} + {b.load(0.05)}"]
    if len(z) == 2:
        rates.append(f"0.25 - {b.coefficient(1, 2)} * {z[1]} - 0.5 * {heat}")
    return Block(rates, [UNIT] * len(z), 0, 5, 0.15, {"unstable", "exponential"}, reach=0.5)


def motor(b: Bench) -> Block:
    """A shaft's speed."""
    features = {"stable"}
    rate = f"{b.force(1.3, 2)} - {b.coefficient(0.2, 0.7)} * {b.z[0]}{b.friction(b.z[0], features)}"
    return Block([rate], [UNIT], 0, 3, 0.6, features)


def growth(b: Bench) -> Block:
    """A quantity that feeds on itself."""
    rate = f"{b.force(1.4, 2.2)} + {b.coefficient(0.3, 1)} * {b.z[0]}"
    return Block([rate], [UNIT], 0, 3, 0.3, {"unstable"}, reach=0.85)


def integrators(b: Bench) -> Block:
    z, k = b.z, len(b.z)
    limits = [UNIT, *(b.loose(0.8, 2) for _ in z[1:])]
    return Block([*z[1:], b.force(1, 2)], limits, 0, 1 + 2 * k, 0.8 / k, {"integrating"}, tuple(range(1, k)))


def masses(b: Bench) -> Block:
    """Masses joined by springs. The first is pushed, and may be tied to a wall; the last is the output."""
    places, speeds, k = b.z[::2], b.z[1::2], len(b.z) // 2
    tied = b.rng.random() < 0.4
    features = {"stable" if tied else "integrating"}
    forces = [f"-{b.coefficient(0.05, 0.4, 0.5)} * {speed}" for speed in speeds]
    forces[0] += f" + {b.force(1.2, 2)}{b.friction(speeds[0], features)}"
    if tied:
        forces[0] += f" - {b.coefficient(0.2, 0.6)} * {places[0]}"
    for i in range(1, k):
        stretch, parting = f"({places[i]} - {places[i - 1]})", f"({speeds[i]} - {speeds[i - 1]})"
        link = f"({b.coefficient(1.5, 3)} * {stretch} + {b.coefficient(0.3, 0.8)} * {parting})"
        forces[i - 1] += f" + {link}"
        forces[i] += f" - {link}"
    rates = [rate for pair in zip(speeds, forces, strict=True) for rate in pair]
    limits = [each for i in range(k) for each in (UNIT if i == k - 1 else (-1.5, 1.5), b.loose(0.8, 2))]
    return Block(rates, limits, 2 * k - 2, 2 + 3 * k, 0.3, features, tuple(range(1, 2 * k, 2)))


def pendulum(b: Bench) -> Block:
    """With a motor at its pivot, upright or hanging."""
    (angle, speed), upright = b.z, b.rng.random() < 0.6
    features = {"unstable" if upright else "stable"}
    gravity = f"{b.coefficient(0.7, 1.4)} * sin({b.rng.uniform(0.5, 1.3):.3g} * {angle})"
    drag = f"{b.coefficient(0.05, 0.3, 0.5)} * {speed}{b.friction(speed, features)}"
    rates = [speed, f"{b.force(2, 3)} {'+' if upright else '-'} {gravity} - {drag}"]
    return Block(rates, [UNIT, b.loose(1, 2.5)], 0, 4, 0.25, features, (1,))


def rotor(b: Bench) -> Block:
    """A shaft that turns freely, often with a weight on one side. Its angle has no limit."""
    (angle, speed), features = b.z, {"integrating"}
    rate = f"{b.force(2, 3)} - {b.coefficient(0.05, 0.3, 0.5)} * {speed}{b.friction(speed, features)}"
    if b.rng.random() < 0.6:
        features = features - {"integrating"} | {"unstable"}
        rate += f" + {b.coefficient(0.5, 1.1)} * sin({angle} + {b.rng.uniform(0, 6):.2f})"
    top = b.rng.uniform(1.5, 3)
    return Block([speed, rate], [(-inf, inf), (-top, top)], 0, 5, 0.25, features, (1,), reach=2.0)


def trolley(b: Bench) -> Block:
    """A cart with a pole on it, or a crane with a load under it."""
    (_, speed, angle, swing), upright = b.z, b.rng.random() < 0.5
    push = f"({b.force(1.5, 2.5)})"
    gravity = f"{'' if upright else '-'}{b.coefficient(4, 7, 0.15)} * sin({angle})"
    rates = [speed, push, swing, f"{gravity} - {push} * cos({angle}) - {b.coefficient(0.05, 0.3)} * {swing}"]
    limits = [UNIT, b.loose(1, 2), (-0.5, 0.5), b.loose(1.5, 3)]
    features = {"integrating", "unstable"} if upright else {"integrating"}
    return Block(rates, limits, 0, 8, 0.1, features, (1, 2, 3))


# For each number of states, the blocks that can have it, and how often each is drawn.
CATALOGUE: dict[int, dict[Callable[[Bench], Block], float]] = {
    1: {lags: 3, tanks: 2, reactor: 2, motor: 2, growth: 1, integrators: 1},
    2: {masses: 4, pendulum: 3, integrators: 1.5, lags: 1.5, tanks: 1, reactor: 1},
    3: {lags: 2, integrators: 2, tanks: 1},
    4: {masses: 3, trolley: 3, lags: 1},
    6: {masses: 1},
}
