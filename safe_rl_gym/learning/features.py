"""The basis of the Gaussian process: a constant, a linear and a squared-exponential kernel."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic


@dataclass(frozen=True, eq=False)
class Features:
    """phi(z) = [1, (z - centre) / width, k(z, inducing point) for each inducing point]."""

    centre: Array  # (n + m,)
    width: Array  # (n + m,)
    lengthscales: Array  # (n + m,), in the units of z
    inducing_points: Array  # (count, n + m)

    @property
    def size(self) -> int:
        return 1 + len(self.centre) + len(self.inducing_points)

    def __call__(self, z: Array) -> Array:
        """The features of many points: (N, n + m) -> (N, size)."""
        return np.hstack(
            [np.ones((len(z), 1)), (z - self.centre) / self.width, self.kernel(z, self.inducing_points)]
        )

    def kernel(self, first: Array, second: Array) -> Array:
        a, b = (first - self.centre) / self.lengthscales, (second - self.centre) / self.lengthscales
        return np.exp(a @ b.T - (a**2).sum(axis=1)[:, None] / 2 - (b**2).sum(axis=1) / 2)

    def with_gradient(self, z: Symbolic) -> Symbolic:
        """The matrix [phi, d phi / d z] at one symbolic point, of shape (size, 1 + n + m)."""
        count, size = self.inducing_points.shape
        offsets = self.inducing_points - ca.repmat(z.T, count, 1)
        slopes = offsets * np.tile(self.lengthscales**-2, (count, 1))
        kernel = ca.exp(ca.mtimes(offsets * slopes, np.full(size, -0.5)))
        values = ca.vertcat(1, (z - self.centre) / self.width, kernel)
        linear = np.vstack([np.zeros(size), np.diag(1 / self.width)])
        return ca.horzcat(values, ca.vertcat(ca.DM(linear), ca.repmat(kernel, 1, size) * slopes))
