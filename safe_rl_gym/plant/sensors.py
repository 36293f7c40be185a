"""What a plant's sensors read, and whether that reveals its state."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.graphs import reads
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.plant.declaration import Declaration

NOT_PLAIN = -1
_TURN = 2 * np.pi
_SPAN_POINTS = 64
_UNSEEN = 1e-9  # of the largest slope: less is rounding


@dataclass(frozen=True, eq=False)
class Sensors:
    """Without declared sensors, each state is its own reading."""

    function: ca.Function  # (x, coefficients) -> the r readings
    noise: Array  # (r,) the bound on each one's error, rounding included
    deviation: Array  # (r,) of its Gaussian noise
    wraps: NDArray[np.bool_]  # (r,) whether it may be off by whole turns

    def __len__(self) -> int:
        return len(self.noise)

    def slopes(self, state: Array, coefficients: Array) -> Array:
        """(r, n)"""
        return np.nan_to_num(self._jacobian(state, coefficients).full(), posinf=0, neginf=0)

    @cached_property
    def plain(self) -> list[int]:
        """For each reading, the state that it is, or NOT_PLAIN."""
        x, p = self.function.sx_in()
        places = {each.element_hash(): i for i, each in enumerate(ca.vertsplit(x))}
        return [places.get(each.element_hash(), NOT_PLAIN) for each in ca.vertsplit(self.function(x, p))]

    @cached_property
    def bent(self) -> NDArray[np.bool_]:
        """(n,) the states with which a reading's slopes change."""
        x, p = self.function.sx_in()
        return np.array(ca.which_depends(ca.vec(ca.jacobian(self.function(x, p), x)), x, 1, False))

    @cached_property
    def kernels(self) -> tuple[Kernel, Kernel]:
        """[x, coefficients] -> readings, and [centre, radius] -> [values, remainders, slopes by reading]."""
        x, p = self.function.sx_in()
        inputs, readings = ca.vertcat(x, p), self.function(x, p)
        centre, radius = (ca.SX.sym("s", inputs.numel()) for _ in range(2))
        value, remainder, slopes = enclose(inputs, readings, centre, radius)
        return Kernel.of([inputs], [readings]), Kernel.of([centre, radius], [value, remainder, slopes.T])

    @cached_property
    def _jacobian(self) -> ca.Function:
        x, p = self.function.sx_in()
        return ca.Function("slopes", [x, p], [ca.jacobian(self.function(x, p), x)])


def find_wraps(
    declared: Declaration, function: ca.Function, states: Array, coefficients: Array
) -> NDArray[np.bool_]:
    """(r,) the readings that turn with an angle. Any other must be blind to its whole turns, at these states."""
    wraps = np.zeros(function.size1_out(0), bool)
    for i in np.flatnonzero(declared.angles):
        here, there = (
            function((states + move * (np.arange(len(states.T)) == i)).T, coefficients).full()
            for move in (0, _TURN)
        )
        turns = np.nan_to_num(there - here, posinf=0, neginf=0) / _TURN
        whole = np.isclose(turns, turns[:, :1].round(), rtol=0, atol=1e-6).all(axis=1)
        if not whole.all() and np.isinf(declared.operating_high[i]):
            raise ProblemError(
                f"{declared.state_names[i]} is in `angles`, so sensors(x, p) must give it in radians, or its sine and "
                "cosine, and not wrap or scale it"
            )
        wraps |= whole & (turns[:, 0].round() != 0)
    return wraps


def find_span(sensors: Sensors, limits: Array, angles: NDArray[np.bool_], corners: Array) -> Array:
    """(2, r) the readings of states within the limits (2, n), and as far again on each side. No status rests on it."""
    rng, limited = np.random.default_rng(0), np.isfinite(limits).all(axis=0)
    low, high = np.where(limited, limits, [[-np.pi], [np.pi]])
    states = rng.uniform(low, high, (_SPAN_POINTS, len(low)))
    values = sensors.function(states.T, corners[rng.integers(len(corners), size=_SPAN_POINTS)].T).full()
    x, p = sensors.function.sx_in()
    endless = reads(sensors.function(x, p), ca.vertsplit(x))[:, ~(limited | angles)].any(axis=1)
    endless |= sensors.wraps | ~np.isfinite(values).all(axis=1)
    values[endless] = 0
    margin = np.where(endless, np.inf, np.ptp(values, axis=1) + sensors.noise + 10 * sensors.deviation)
    return np.array([values.min(axis=1) - margin, values.max(axis=1) + margin])


def find_hidden(changes: Array, slopes: Array) -> NDArray[np.bool_]:
    """(n,) the states that no readings reveal, on a plant whose state changes by changes @ x, in scales."""
    changes = changes / np.abs(changes).max(initial=1e-300)
    seen, new = np.zeros((0, len(changes))), slopes / (np.abs(slopes).max(axis=1, keepdims=True) + 1e-300)
    while len(new) and len(seen) < len(changes):
        for _ in range(2):  # once leaves rounding that would pass for a direction
            new = new - new @ seen.T @ seen
        _, sizes, directions = np.linalg.svd(new, full_matrices=False)
        found = directions[sizes > _UNSEEN]
        seen, new = np.vstack([seen, found]), found @ changes
    return np.linalg.norm(seen, axis=0) < 1 - 1e-4


def check_revealed(declared: Declaration, hidden: NDArray[np.bool_]) -> None:
    if hidden.any():
        names = ", ".join(np.array(declared.state_names)[hidden])
        raise ProblemError(
            f"the sensors cannot reveal {names}: no history of readings tells one value from another. Add a sensor, "
            "or leave out what the readings do not depend on"
        )


def find_start(declared: Declaration, sensors: Sensors) -> Array:
    """(2, n) where a reset leaves the state. It is infinite only where the first reading tells."""
    start = (
        np.array([declared.operating_low, declared.operating_high])
        if declared.start is None
        else declared.start
    )
    unknown = ~np.isfinite(start).all(axis=0) & ~np.isin(np.arange(declared.n_states), sensors.plain)
    start = np.where(unknown & declared.angles, [[-np.pi], [np.pi]], start)
    if (unknown := unknown & ~declared.angles).any():
        raise ProblemError(
            f"no sensor reads {', '.join(np.array(declared.state_names)[unknown])} itself, and nothing bounds it at a "
            "reset: give start=(low, high), finite there"
        )
    return start
