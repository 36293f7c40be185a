"""Two kinds of centred set. Both answer one question: how far does the set extend along each row?"""

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic


class Zonotope:
    """{G a : |a_i| <= 1}, stored as its generators G. Maps and sums are exact."""

    @staticmethod
    def grown(shape: Symbolic | None, matrix: Symbolic, generators: Symbolic, scale: Array) -> Symbolic:
        """matrix * set + the zonotope of `generators`. None is the set {0}."""
        return generators if shape is None else ca.horzcat(ca.mtimes(matrix, shape), generators)

    @staticmethod
    def extents(rows: Symbolic, shape: Symbolic) -> Symbolic:
        return ca.mtimes(ca.fabs(ca.mtimes(rows, shape)), np.ones(shape.size2()))


class Ellipsoid:
    """{Q^(1/2) a : |a| <= 1}, stored as its shape matrix Q. Each sum is an outer approximation."""

    @staticmethod
    def grown(shape: Symbolic | None, matrix: Symbolic, generators: Symbolic, scale: Array) -> Symbolic:
        """The ellipsoid of least scaled trace around matrix * set + the zonotope of `generators`.

        For any sizes p_i > 0, the sum of the ellipsoids Q_i lies within sum(p_i) * sum(Q_i / p_i).
        A generator is a flat ellipsoid.
        """
        sizes = ca.sqrt(ca.mtimes((generators**2).T, scale**-2.0) + 1e-30)
        total, parts = ca.sum1(sizes), ca.mtimes([generators, ca.diag(1 / sizes), generators.T])
        if shape is None:
            return total * parts
        mapped = ca.mtimes([matrix, shape, matrix.T])
        size = ca.sqrt(ca.dot(ca.diag(mapped), ca.DM(scale**-2.0)) + 1e-30)
        return (total + size) * (parts + mapped / size)

    @staticmethod
    def extents(rows: Symbolic, shape: Symbolic) -> Symbolic:
        return ca.sqrt(ca.fabs(ca.sum2(ca.mtimes(rows, shape) * rows)))


Geometry = type[Zonotope] | type[Ellipsoid]
GEOMETRIES: dict[str, Geometry] = {"zonotope": Zonotope, "ellipsoid": Ellipsoid}
