"""The safe set while it is being derived: a polytope over a deviation e and a set-point s, both scaled."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.qp import QuadraticProgram

GENTLE = 0.35
_SHRINK = 1.03  # a kept facet moves inwards by this much, which makes its near twins redundant
_BATCH, _CLEAN_BATCHES = 64, 4


@dataclass(frozen=True, eq=False)
class Polytope:
    """h e + g s + coupling * max(effort(e) - GENTLE, 0) <= b.

    Each row comes from the limit `limit`, and may give up `margin` of its bound. The effort, from 0 to 1, is
    the most that e uses of any row that no set-point moves. Coupling keeps a hard manoeuvre, where the
    linearisation errs most, further from a wall than a gentle one.
    """

    h: Array
    g: Array
    b: Array
    coupling: Array
    limit: NDArray[np.intp]
    margin: Array

    def __getitem__(self, rows: NDArray | slice) -> "Polytope":
        return Polytope(**{name: array[rows] for name, array in vars(self).items()})

    def __add__(self, other: "Polytope") -> "Polytope":
        return Polytope(
            **{name: np.concatenate([mine, vars(other)[name]]) for name, mine in vars(self).items()}
        )

    @property
    def unmoved(self) -> NDArray[np.bool_]:
        return np.abs(self.g).max(axis=1) < 1e-9

    @property
    def walls(self) -> NDArray[np.bool_]:
        return self.h.any(axis=1) & ~self.unmoved

    def backed_off(self, coupling: Array, margin: Array) -> "Polytope":
        """With more coupling on, and less room to, each limit's wall. Both are indexed by the limit."""
        of_limit = self.limit < len(margin)
        coupling, margin = (each[self.limit * of_limit] * of_limit for each in (coupling, margin))
        return replace(self, coupling=self.coupling + coupling * self.walls, b=self.b - margin)

    def effort(self, e: Array) -> Array:
        return (e @ (self.h / self.b[:, None])[self.unmoved].T).max(axis=1, initial=0)

    def usage(self, e: Array, s: Array) -> Array:
        """(points, rows): the share of each row's room at set-point s that e takes. 1 is on the facet."""
        used, room = e @ self.h.T, np.maximum(self.b - s @ self.g.T, 1e-9)
        if not self.coupling.any():
            return used / room
        return np.maximum(
            used / room, (used + np.outer(self.effort(e), self.coupling)) / (room + GENTLE * self.coupling)
        )

    def lifted(self) -> "Polytope":
        """The same set as a plain polytope, whose set-point has one more entry: 0 when gentle, 1 at full effort."""
        g = np.column_stack([self.g, (1 - GENTLE) * np.where(self.unmoved, -self.b, self.coupling)])
        rows = replace(self, g=g, b=np.where(self.unmoved, GENTLE * self.b, self.b), coupling=0 * self.b)
        ends = np.outer([1, -1], np.eye(g.shape[1])[-1])
        return rows + replace(rows[:2], h=0 * self.h[:2], g=ends, b=np.array([1.0, 0.0]))

    def centre(self) -> Array | None:
        """A set-point near the anchor that has room on every row, by repeated projection."""
        s = np.zeros(self.g.shape[1])
        for _ in range(60):
            excess = self.g @ s - self.b + self.margin
            worst = np.argmax(excess / self.margin)
            if excess[worst] <= 0:
                return s
            normal = self.g[worst]
            if normal @ normal < 1e-12:
                break
            s = s - normal * (excess[worst] + self.margin[worst]) / (normal @ normal)
        return None

    def setpoint_reach(self, centre: Array, moves: Array) -> Array:
        """How many times each move, (points, m), can be made from `centre` with e = 0."""
        rows = self[np.flatnonzero(~self.h.any(axis=1))]
        return 1 / np.maximum((moves @ (rows.g.T / (rows.b - rows.g @ centre))).max(axis=1), 1e-12)

    def pruned(self, budget: int, rng: np.random.Generator) -> "Polytope":
        """A slightly smaller polytope with few facets, which holds e = 0 at each of its set-points."""
        at_rest = replace(self, h=np.zeros_like(self.h))
        setpoints = at_rest._cover(at_rest[:0], 2, 16 * self.g.shape[1], rng)
        return self._cover(setpoints, 1, budget, rng)

    def vertices(self, directions: Array, solver: QuadraticProgram | None = None) -> Array:
        """The points [e, s] furthest along each direction."""
        solver = solver or _vertex_solver(directions.shape[1], len(self.b))
        solver.columns.T[: len(self.b)] = np.hstack([self.h, self.g])
        solver.row_high[: len(self.b)] = self.b
        found = []
        for direction in directions:
            solver.gradient[:] = -direction / max(float(np.linalg.norm(direction)), 1e-12)
            found.append(solver.solve())
        return np.array([y for y in found if y is not None]).reshape(-1, directions.shape[1])

    def random_vertices(self, count: int, rng: np.random.Generator) -> Array:
        """Rows [e, s], each furthest along a random direction near the normal of some facet."""
        plain = self.lifted()
        normals = np.hstack([plain.h, plain.g])[rng.integers(len(plain.b), size=count)]
        tilts = rng.normal(size=normals.shape) * 10 ** rng.uniform(-2, 1, (count, 1))
        return plain.vertices(normals + tilts * np.linalg.norm(normals, axis=1, keepdims=True))[:, :-1]

    def boundary_points(
        self, corners: Array, count: int, centre: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Random (e, s) on the boundary, crowded towards these vertices, as that is where an optimiser goes."""
        n = self.h.shape[1]
        first, second = corners[rng.integers(len(corners), size=(2, count))]
        share = rng.beta(0.3, 0.6, (count, 1))
        e, s = np.hsplit(first + share * (second - first), [n])
        s = np.where(rng.random((count, 1)) < 0.3, first[:, n:], s)
        e = e + rng.normal(size=e.shape) * corners[:, :n].std(axis=0) * rng.random((count, 1)) ** 4
        s = centre + (s - centre) * np.minimum(self.setpoint_reach(centre, s - centre), 1 - 1e-6)[:, None]
        return e / np.maximum(self.usage(e, s).max(axis=1, keepdims=True), 1e-9), s

    def _cover(self, kept: "Polytope", margins: int, budget: int, rng: np.random.Generator) -> "Polytope":
        """Add tightened rows to `kept` until its vertices satisfy all rows (after Clarkson's algorithm)."""
        rows, n = np.hstack([self.h, self.g]), self.h.shape[1]
        lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-12)
        units, distances = rows / lengths[:, None], self.b / lengths
        tight = replace(self, h=_SHRINK * self.h, b=self.b - margins * self.margin / 2)
        solver = _vertex_solver(rows.shape[1], budget + _BATCH)
        promise, clean = np.zeros(len(rows)), 0
        while clean < _CLEAN_BATCHES and len(kept.b) < budget:
            # Look along the rows that the last vertices came nearest to, and along some at random.
            order = np.argpartition(-promise, min(len(rows), 8 * _BATCH) - 1)[: 8 * _BATCH]
            chosen = np.r_[rng.choice(order, _BATCH // 2), rng.integers(len(rows), size=_BATCH // 2)]
            excess = kept.vertices(units[chosen], solver) @ units.T - distances
            promise = np.where(self.h.any(axis=1), excess.max(axis=0), -np.inf)
            promise[chosen] = -np.inf
            broken = np.unique(excess.argmax(axis=1)[excess.max(axis=1) > 1e-6])
            kept, clean = kept + tight[broken], 0 if len(broken) else clean + 1
        if clean:
            return kept
        e, s = np.hsplit(kept.vertices(units[rng.integers(len(rows), size=4 * _BATCH)], solver), [n])
        return replace(kept, h=kept.h * max(1.0, self.usage(e, s).max()))


def _vertex_solver(size: int, n_rows: int) -> QuadraticProgram:
    solver = QuadraticProgram(size, n_rows)
    solver.hessian[:] = 1e-4 * np.eye(size)  # nearly a linear programme
    return solver
