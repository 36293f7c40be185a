"""Two kinds of centred set. Both answer one question: how far does the set extend along each row?

The symbolic methods build the tube. `extents_of` reads a finished set, in the layout of `SafetyPlan.shapes`.
"""

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic


class Zonotope:
    """{G a : |a_i| <= 1}, stored as its generators G. Maps and sums are exact."""

    @staticmethod
    def grown(shape: Symbolic | None, matrix: Symbolic, generators: Symbolic, scale: Array) -> Symbolic:
        """matrix * set + the zonotope of `generators`."""
        return generators if shape is None else ca.horzcat(ca.mtimes(matrix, shape), generators)

    @staticmethod
    def extents(rows: Symbolic, shape: Symbolic) -> Symbolic:
        return ca.sum2(ca.fabs(ca.mtimes(rows, shape)))

    @staticmethod
    def extents_of(rows: Array, shape: Array) -> Array:
        return np.ones(len(shape)) @ np.abs(shape @ rows.T)


class Ellipsoid:
    """{Q^(1/2) a : |a| <= 1}, stored as its shape matrix Q. Each sum is an outer approximation."""

    @staticmethod
    def grown(shape: Symbolic | None, matrix: Symbolic, generators: Symbolic, scale: Array) -> Symbolic:
        """The ellipsoid of least scaled trace around the sum, as in equation 4 of the paper.

        For any weights p_i > 0 that add up to 1, the sum of the ellipsoids Q_i lies within sum(Q_i / p_i).
        A generator is a flat ellipsoid.
        """
        parts = [ca.mtimes(column, column.T) for column in ca.horzsplit(generators)]
        if shape is not None:
            parts.append(ca.mtimes([matrix, shape, matrix.T]))
        sizes = [ca.sqrt(ca.dot(ca.diag(part), ca.DM(scale**-2.0)) + 1e-30) for part in parts]
        return sum(sizes) * sum(part / size for part, size in zip(parts, sizes, strict=True))

    @staticmethod
    def extents(rows: Symbolic, shape: Symbolic) -> Symbolic:
        return ca.sqrt(ca.fabs(ca.sum2(ca.mtimes(rows, shape) * rows)))

    @staticmethod
    def extents_of(rows: Array, shape: Array) -> Array:
        return np.sqrt(np.abs(np.vecdot(rows @ shape, rows)))


GEOMETRIES: dict[str, type[Zonotope] | type[Ellipsoid]] = {"zonotope": Zonotope, "ellipsoid": Ellipsoid}
