"""The equations as a step over one or more sampling periods, compiled."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.graphs import replaced, terms_of
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.numerics.native import fill
from safe_rl_gym.plant.flow import Flow, Stepper, advance_many
from safe_rl_gym.plant.sizes import MAX_MIXES

MAX_SUBSTEPS = 50
_RATE_PER_SUBSTEP = 0.9  # a Runge-Kutta step is then accurate to about 0.5% on the fastest mode
_EXACT_STRIDE = 8  # a user's step is repeated up to this often. Beyond that, integrating it is quicker
_SLOW_STEP = 0.1  # provided that no mode changes by more than this share in one step


class Surroundings(NamedTuple):
    """The last inputs of the equations."""

    expected: Array  # the signals and the drives, where none are given
    drives: int  # these may change within a step, so the enclosure takes no slope on them


class Rate:
    """A state's rate of change, as kernels: enclosed on a box, and integrated over a substep."""

    def __init__(
        self, x: Symbolic, others: Symbolic, rate: Symbolic, stages: int, mixes: Array, around: Surroundings
    ) -> None:
        self.around = around
        inputs, h = ca.vertcat(x, others), ca.SX.sym("h")
        centre, radius = ca.SX.sym("centre", inputs.numel()), ca.SX.sym("radius", inputs.numel() + len(mixes))
        sums = np.pad(mixes, [(0, 0), (x.numel(), others.numel() - mixes.shape[1])])
        value, remainder, slopes = enclose(inputs, rate, centre, radius, sums, around.drives)
        self.rows, self.columns = (np.array(each, np.int64) for each in slopes.sparsity().get_triplet())
        self.enclosure = Kernel.of([centre, radius], [value, remainder, *slopes.nonzeros()])
        self.bends = np.array(
            ca.which_depends(ca.vertcat(value, remainder, *slopes.nonzeros()), radius, 1, False)
        )
        self.bends = self.bends[: x.numel()]

        f, change = ca.Function("rate", [x, others], [rate]), rate
        if stages > 1:
            k2 = f(x + h / 2 * rate, others)
            k3 = f(x + h / 2 * k2, others)
            change = h / 6 * (rate + 2 * (k2 + k3) + f(x + h * k3, others))
        self.substep = Kernel.of([inputs, h], [x + change])
        self.n, self.inputs, self.stages, self.mixes = x.numel(), inputs.numel(), stages, mixes


@dataclass(frozen=True, eq=False)
class Clock:
    """The plant over `stride` sampling periods of one held action."""

    rate: Rate
    stride: int
    substeps: int
    h: float
    carry: float = 1.0  # see `Stepper`

    def step_many(self, z: Array, coefficients: Array, refinement: int = 1) -> Array:
        """(..., n + m) and (..., k) -> (..., n), with `refinement` times the integrator's substeps.

        Signals and drives may follow the coefficients.
        """
        shape = np.broadcast_shapes(z.shape[:-1], coefficients.shape[:-1])
        points = np.empty((*shape, self.rate.inputs))
        points[..., self.rate.inputs - len(self.rate.around.expected) :] = self.rate.around.expected
        points[..., : z.shape[-1]] = z
        points[..., z.shape[-1] : z.shape[-1] + coefficients.shape[-1]] = coefficients
        advance_many(self._stepper, _scratch(), points.reshape(-1, self.rate.inputs), refinement)
        return points[..., : self.rate.n]

    def slopes(self, z: Array, coefficients: Array, low: Array, high: Array) -> Array:
        """(..., n, n + m): secants from z with one entry at `low`, to z with it at `high`."""
        along = np.eye(z.shape[-1], dtype=bool)
        ends = [
            self.step_many(np.where(along, end[..., None, :], z[..., None, :]), coefficients[..., None, :])
            for end in (low, high)
        ]
        return ((ends[1] - ends[0]) / (high - low)[..., None]).mT

    def write(self, steppers: np.ndarray, within: bool = False, **errors: Array) -> None:
        rate = self.rate
        fill(steppers, n=rate.n, inputs=rate.inputs, stages=rate.stages, mixes=len(rate.mixes), **errors)
        fill(steppers, stride=self.stride, substeps=self.substeps, h=self.h, carry=self.carry)
        fill(steppers, within=within or self.stride > 1)
        fill(steppers, substep=rate.substep.address, rate=rate.enclosure.address)
        fill(steppers, count=len(rate.rows), rows=rate.rows, columns=rate.columns)

    @cached_property
    def _stepper(self) -> np.ndarray:
        steppers = Stepper.new()
        self.write(steppers)
        return steppers

    def __reduce__(self) -> tuple:  # a kernel's address holds only in this process
        return Clock, (self.rate, self.stride, self.substeps, self.h, self.carry)


class Dynamics:
    """Makes the clocks for one plant's equations."""

    def __init__(self, equations: ca.Function, continuous: bool, dt: float, around: Surroundings) -> None:
        self._equations, self._continuous, self._dt, self._around = equations, continuous, dt, around
        self._mixes = find_mixes(equations)
        self._rate = self._build_rate(integrated=continuous)

    def clock(self, stride: int, fastest: float) -> Clock:
        """`fastest` is the size of the rate's largest eigenvalue, per sampling period."""
        substeps = max(1, int(np.ceil(fastest * stride / _RATE_PER_SUBSTEP)))
        # A slope grows evenly over a stride, unless a fast mode makes it level off early.
        carry = min(1.0, 0.5 + fastest * stride / 4)
        if self._continuous:
            return Clock(self._rate, stride, substeps, stride * self._dt / substeps, carry)
        if stride <= _EXACT_STRIDE or fastest > _SLOW_STEP:
            return Clock(self._rate, stride, stride, 1.0, carry)
        return Clock(self._rate_of_steps, stride, substeps, stride / substeps, carry)

    @cached_property
    def _rate_of_steps(self) -> Rate:
        return self._build_rate(integrated=True)

    def _build_rate(self, integrated: bool) -> Rate:
        f = self._equations
        x, u, p = (ca.SX.sym("s", f.size1_in(i)) for i in range(3))
        rate = f(x, u, p) if self._continuous else f(x, u, p) - x
        if integrated and not self._continuous:
            # To second order, many small steps follow the change that is made half a step earlier.
            earlier = x - rate / 2
            rate = f(earlier, u, p) - earlier
        return Rate(x, ca.vertcat(u, p), rate, 4 if integrated else 1, self._mixes, self._around)


def find_mixes(equations: ca.Function) -> Array:
    """(count, m): the sums of actions that a state multiplies, such as a drone's total thrust.

    Feedback swings its rotors against each other, so that sum strays far less than their box would let it.
    """
    x, u, p = (ca.SX.sym("s", equations.size1_in(i)) for i in range(3))
    result, mixes = equations(x, u, p), np.zeros((0, u.numel()))
    for term in terms_of(result, u) if u.numel() > 1 else []:
        weights, mix = ca.jacobian(term, u), ca.SX.sym("mix")
        if weights.nnz() > 1 and weights.is_constant():
            slopes = ca.jacobian(replaced(result, {term.element_hash(): mix}), mix)
            row = ca.DM(weights).full()
            repeated = any(np.linalg.matrix_rank(np.vstack([row, other])) < 2 for other in mixes)
            if ca.depends_on(slopes, ca.vertcat(x, mix)) and not repeated:
                mixes = np.vstack([mixes, row / np.abs(row).max()])
    return mixes[:MAX_MIXES]


@cache
def _scratch() -> np.ndarray:
    return Flow.new()
