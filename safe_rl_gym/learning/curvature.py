"""Bounding the model's Taylor remainder from the model itself, so that nobody guesses a Lipschitz constant."""

import itertools
from collections.abc import Callable

import numpy as np

from safe_rl_gym.learning.fitting import Fit
from safe_rl_gym.learning.model import COVERAGE
from safe_rl_gym.numerics.arrays import Array, envelope

_POINTS = 400
_STEP = 0.025  # of the box. Differences this wide also see kinks, which exact derivatives miss.
_MARGIN = 1.15  # sampling underestimates a maximum


def bound_curvature(
    step: Callable[[Array], Array], fit: Fit, root: Array, low: Array, high: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """C (2, n, D, D) and missed (n,), such that for the mean `step`, give or take three standard deviations,

    |step(z + d) - its linearisation at z| <= |d|' (C[0] + C[1] * radius) |d| / 2 + missed.
    """
    size, moves = len(low), np.diag(_STEP * (high - low))

    def radii(z: Array) -> Array:
        return np.sqrt((z - (low + high) / 2) ** 2 @ fit.radius_weights)

    z = fit.points[:_POINTS]
    inner = np.clip(z, low + 2 * moves.sum(axis=0), high - 2 * moves.sum(axis=0))
    sampled = np.zeros((len(z), len(root), size, size))
    for a, b in itertools.combinations_with_replacement(range(size), 2):
        both, across = moves[a] + moves[b], moves[a] - moves[b]
        corners = np.vstack([inner + both, inner + across, inner - across, inner - both])
        stencil = np.array([1, -1, -1, 1]) / (4 * moves[a, a] * moves[b, b])
        of_step, of_features = (
            np.tensordot(stencil, np.split(f(corners), 4), 1) for f in (step, fit.features)
        )
        std = np.linalg.norm(root @ of_features.T, axis=1).T
        sampled[:, :, a, b] = sampled[:, :, b, a] = np.abs(of_step) + COVERAGE * std
    curvature = _MARGIN * envelope(sampled, radii(inner))

    # Measure what that bound misses on moves of every size, as at a kink or a jump.
    move = (
        (high - low)
        * rng.uniform(-1, 1, fit.points.shape)
        * 10 ** rng.uniform(-2.5, -1, (len(fit.points), 1))
    )
    start, end = fit.points, np.clip(fit.points + move, low, high)
    value, distance = step(start), np.abs(end - start)
    remainder = np.abs(step(end) - value - (step(start + 1e-5 * (end - start)) - value) / 1e-5)
    constant, growing = np.einsum("pa,kjab,pb->kpj", distance, curvature, distance, optimize=True) / 2
    allowed = constant + growing * np.maximum(radii(start), radii(end))[:, None]
    return curvature, np.nanmax(remainder - allowed, axis=0).clip(0)
