"""Gaussian states: their propagation, and the expected saturating cost."""

import casadi as ca

from safe_rl_gym.control.rollout import split_jacobians
from safe_rl_gym.numerics.arrays import Symbolic


def propagate_covariance(n: int, m: int, horizon: int) -> ca.Function:
    """Girard's first-order Taylor approximation, S' = (A + B K) S (A + B K)' + diag(variance), from S = 0.

    Maps a `Rollout`'s jacobians, variances and gain to the covariances after each step, side by side.
    """
    jacobians, variances = ca.SX.sym("jacobians", n + m, n * horizon), ca.SX.sym("variances", n, horizon)
    gain = ca.SX.sym("gain", n, m)
    covariance, covariances = ca.SX(n, n), []
    for t, (a, b) in enumerate(split_jacobians(jacobians, n)):
        closed = a + ca.mtimes(b, gain.T)
        covariance = ca.triu2symm(ca.triu(ca.mtimes([closed, covariance, closed.T]))) + ca.diag(
            variances[:, t]
        )
        covariances.append(covariance)
    return ca.Function("covariances", [jacobians, variances, gain], [ca.densify(ca.hcat(covariances))])


def expected_saturating_cost(residual: Symbolic, x: Symbolic, covariance: Symbolic) -> Symbolic:
    """E[1 - exp(-|r|^2 / 2)] for a state N(x, covariance). It is exact if r is linear, as r is linearised at x."""
    slope = ca.jacobian(residual, x)
    widened = ca.densify(ca.SX.eye(residual.numel()) + ca.mtimes([slope, covariance, slope.T]))
    return 1 - ca.exp(-ca.dot(residual, ca.solve(widened, residual)) / 2) / ca.sqrt(ca.det(widened))
