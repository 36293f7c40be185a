"""The basis of the Gaussian process: a polynomial kernel and a squared-exponential one, both sparse."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic

MAX_POWER = 7


@dataclass(frozen=True, eq=False)
class Features:
    """With y = (z - centre) / width: phi(z) = [1, y, monomials of y, k(y, inducing point) for each point]."""

    centre: Array  # (D,)
    width: Array  # (D,)
    powers: Array  # (monomials, D)
    lengthscales: Array  # (D,)
    inducing_points: Array  # (points, D)

    @property
    def size(self) -> int:
        return 1 + len(self.centre) + len(self.powers) + len(self.inducing_points)

    def __call__(self, z: Array) -> Array:
        """The features of many points inside the box: (N, D) -> (N, size)."""
        y = (z - self.centre) / self.width
        return np.hstack(
            [np.ones((len(y), 1)), y, monomials(y, self.powers), self.kernel(y, self.inducing_points)]
        )

    def kernel(self, first: Array, second: Array) -> Array:
        a, b = first / self.lengthscales, second / self.lengthscales
        return np.exp(a @ b.T - np.vecdot(a, a)[:, None] / 2 - np.vecdot(b, b) / 2)

    def symbolic(self, z: Symbolic) -> Symbolic:
        """The features of one point, as a column."""
        y = (z - self.centre) / self.width
        terms: list[Symbolic] = []
        for powers in self.powers:
            terms.append(1)
            for index in np.flatnonzero(powers):
                terms[-1] *= y[int(index)] ** int(powers[index])
        used = np.flatnonzero(np.isfinite(self.lengthscales)).tolist()
        scaled = y[used] / self.lengthscales[used]
        terms += [
            ca.exp(-0.5 * ca.sumsqr(scaled - point))
            for point in self.inducing_points[:, used] / self.lengthscales[used]
        ]
        return ca.vertcat(1, y, *terms)


def monomials(y: Array, powers: Array) -> Array:
    """(N, D) and (count, D) -> (N, count)."""
    result = np.ones((len(powers), len(y)))
    for column, exponents in zip(y.T, powers.T.astype(int), strict=True):
        result *= np.vander(column, exponents.max(initial=0) + 1, increasing=True).T[exponents]
    return result.T
