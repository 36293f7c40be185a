"""Gaussian states: their propagation, and the expected saturating cost."""

import casadi as ca

from safe_rl_gym.control.rollout import linearisations
from safe_rl_gym.numerics.arrays import Symbolic


def propagate_covariance(jacobians: Symbolic, variances: Symbolic, gain: Symbolic) -> Symbolic:
    """Girard's first-order Taylor approximation, S' = (A + B K) S (A + B K)' + diag(variance), from S = 0.

    Maps a `Rollout`'s symbols to the covariances after each step, side by side.
    """
    covariances: list[Symbolic] = []
    for (closed, _), variance in zip(linearisations(jacobians, gain), ca.horzsplit(variances), strict=True):
        added = ca.densify(ca.diag(variance))
        covariances.append(
            ca.mac(ca.mtimes(closed, covariances[-1]), closed.T, added) if covariances else added
        )
    return ca.hcat(covariances)


def expected_saturating_cost(residual: Symbolic, x: Symbolic, covariance: Symbolic) -> Symbolic:
    """E[1 - exp(-|r|^2 / 2)] for a state N(x, covariance). It is exact if r is linear, as r is linearised at x."""
    slope = ca.jacobian(residual, x)
    widened = ca.densify(ca.SX.eye(residual.numel()) + ca.mtimes([slope, covariance, slope.T]))
    return 1 - ca.exp(-ca.dot(residual, ca.solve(widened, residual)) / 2) / ca.sqrt(ca.det(widened))
