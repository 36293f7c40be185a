"""The kernels that a `Scene` runs, from a plant's drives and fences."""

from functools import cached_property

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.graphs import behind_jumps, reads, replaced, terms_of
from safe_rl_gym.numerics.intervals import Range, bound
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.numerics.native import fill
from safe_rl_gym.plant.coefficients import Coefficients
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.scene import TIMES


class SceneKernels:
    """For ticks of one step, or else `strided`. Graphs are in `z`, `unknown`, `context` and `time`.

    swept: (fences,) whether one is judged along a tick's path. Within a stride all are. Otherwise a limit on the
    action means nothing between two steps, and one that is linear in the state holds there if it does at both.
    """

    def __init__(
        self, declared: Declaration, coefficients: Coefficients, scale: Array, strided: bool
    ) -> None:
        self._declared, self._scale, n, world = declared, scale, declared.n_states, declared.world
        self._fences = coefficients.fences
        self.width = n + declared.n_actions + len(coefficients) + world.n_signals
        self.acts = declared.fence_reads[:, n:-2].any(axis=1)
        frame = self.frame()
        self.bent = ~_is_linear(self._graph(frame), frame.z)
        self.swept = strided | (self.bent & ~self.acts)

    def frame(self) -> "Frame":
        return Frame(self._declared, self.width)

    def write(self, scenes: np.ndarray, fenced: bool) -> None:
        world = self._declared.world
        fill(
            scenes, size=len(world.context.values), width=self.width, timed=world.timed, dt=self._declared.dt
        )
        fill(scenes, signals=world.n_signals, drives=world.n_drives)
        if world.n_drives:
            fill(scenes, drive_kernel=self._drives.address)
        if fenced and len(self.swept):
            lines, starts, columns = self._lines
            fill(
                scenes,
                fences=len(self.swept),
                swept=self.swept,
                acts=self.acts,
                starts=starts,
                columns=columns,
            )
            fill(scenes, bound_kernel=self._bounds.address, slope_kernel=lines.address)

    def _graph(self, frame: "Frame") -> Symbolic:
        n = self._declared.n_states
        return self._fences(frame.z[:n], frame.z[n:], frame.unknown, frame.context, frame.time)

    @cached_property
    def _drives(self) -> Kernel:
        frame = self.frame()
        found = frame.bound(
            self._declared.world.drives(frame.context, frame.time), False, self._declared.continuous
        )
        return frame.kernel([*(each.centre for each in found), *(each.radius for each in found)])

    @cached_property
    def _bounds(self) -> Kernel:
        frame = self.frame()
        fences, highs, units = self._graph(frame), ca.SX(len(self.swept), 1), ca.SX(len(self.swept), 1)
        for swept in np.unique(self.swept).tolist():
            rows, box = np.flatnonzero(self.swept == swept).tolist(), frame.box(swept)
            slopes, n = ca.jacobian(fences[rows], frame.z), self._declared.n_states
            sizes = ca.horzcat(
                ca.mtimes(ca.fabs(slopes), self._scale), ca.fabs(ca.mtimes(slopes[:, :n], frame.chord))
            )
            # The end of a box that is nearer to zero, as the other may be open.
            near = ca.if_else(box.radius < 1e9, box.centre, ca.fmin(ca.fmax(0, box.low), box.high))
            at = ca.vertcat(frame.z, frame.unknown, frame.time), ca.vertcat(near, frame.times[0])
            sizes = ca.fmax(ca.substitute(sizes, *at), 0)  # which also stands in for an undefined slope
            units[rows], highs[rows] = (
                sizes[:, 0],
                ca.vcat([each.high for each in frame.bound(fences[rows], swept, swept)]),
            )
            highs[rows] += sizes[:, 1] if swept else 0
        return frame.kernel([highs, units])

    @cached_property
    def _lines(self) -> tuple[Kernel, list[int], list[int]]:
        """The kernel, where each row's slopes start, and their columns."""
        frame, count = self.frame(), len(self.swept)
        fences, values, remainders = self._graph(frame), ca.SX(count, 1), ca.SX(count, 1)
        slopes = ca.SX(count, self.width)
        for swept in np.unique(self.swept).tolist():
            rows, box = np.flatnonzero(self.swept == swept).tolist(), frame.box(swept)
            terms = terms_of(fences[rows], ca.vertcat(frame.context, frame.time))
            given, ranges = (
                ca.SX.sym("given", len(terms)),
                frame.bound(ca.vcat([ca.SX(0, 1), *terms]), swept, swept),
            )
            values[rows], remainders[rows], found = enclose(
                ca.vertcat(frame.z, frame.unknown, given),
                replaced(fences[rows], {term.element_hash(): given[i] for i, term in enumerate(terms)}),
                ca.vertcat(box.centre, *(each.centre for each in ranges)),
                ca.vertcat(box.radius, *(each.radius for each in ranges)),
                vague=len(terms),
            )
            slopes[rows, :] = found[:, : self.width]
        by_rows = ca.sparsify(slopes).T
        return frame.kernel([values, remainders, *by_rows.nonzeros()]), by_rows.colind(), by_rows.row()


class Frame:
    """Symbols for a scene's `inputs`, and for the graphs that are bounded on them."""

    def __init__(self, declared: Declaration, width: int) -> None:
        self._n = n = declared.n_states
        self.z = ca.SX.sym("z", n + declared.n_actions)
        self.unknown = ca.SX.sym("unknown", width - self.z.numel())
        self.context, self.time = ca.SX.sym("context", len(declared.world.context.values)), ca.SX.sym("time")
        self.times, self._start, self._path = (
            ca.SX.sym("t", TIMES),
            ca.SX.sym("a", 2, width),
            ca.SX.sym("b", 3, n),
        )

    @property
    def chord(self) -> Symbolic:
        return self._path[2, :].T

    def box(self, on_path: bool) -> Range:
        ends = ca.horzcat(self._path[:2, :], self._start[:, self._n :]) if on_path else self._start
        return Range(ends[0, :].T, ends[1, :].T)

    def bound(self, graph: Symbolic, on_path: bool, between_steps: bool) -> list[Range]:
        box = self.box(on_path)
        return bound(
            ca.vertcat(self.z, self.unknown, self.context, self.time),
            graph,
            ca.vertcat(box.low, self.context, self.times[0]),
            ca.vertcat(box.high, self.context, self.times[1 + between_steps]),
        )

    def kernel(self, outputs: list[Symbolic]) -> Kernel:
        return Kernel.of([self.context, self.times, self._start, self._path], outputs)


def _is_linear(graph: Symbolic, x: Symbolic) -> np.ndarray:
    """For each row. A jump has no slope, so one is looked for in the graph itself."""
    slopes = ca.jacobian(graph, x)
    bent = reads(ca.densify(ca.sum2(ca.fabs(slopes))), [x])[:, 0]
    return ~bent & ~behind_jumps(graph, [x])[:, 0]
