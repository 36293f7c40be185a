"""Bounding the model's Taylor remainder from the model itself, so that nobody guesses a Lipschitz constant."""

import itertools
from collections.abc import Callable

import numpy as np

from safe_rl_gym.learning.features import Features
from safe_rl_gym.numerics.arrays import Array

_STEP = 0.025  # of the box. Differences this wide also see kinks, which exact derivatives miss.
_MARGIN = 1.15  # sampling underestimates a maximum


def bound_curvature(
    step: Callable[[Array], Array],
    features: Features,
    root: Array,
    z: Array,
    low: Array,
    high: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Bounds, sampled at the points z, such that |step(z + d) - its linearisation| <= |d|' C |d| / 2 + missed.

    Returns C (n, D, D), the same bound on the error's standard deviation (n, D, D), and missed (n,).
    """
    size = len(low)
    moves = np.diag(_STEP * (high - low))
    inner = np.clip(z, low + 2 * moves.sum(axis=0), high - 2 * moves.sum(axis=0))
    curvature, curvature_std = np.zeros((2, len(root), size, size))
    for a, b in itertools.combinations_with_replacement(range(size), 2):
        both, across = moves[a] + moves[b], moves[a] - moves[b]
        corners = np.vstack([inner + both, inner + across, inner - across, inner - both])
        stencil = np.array([1, -1, -1, 1]) / (4 * moves[a, a] * moves[b, b])
        of_step, of_features = (np.tensordot(stencil, np.split(f(corners), 4), 1) for f in (step, features))
        curvature[:, a, b] = curvature[:, b, a] = np.nanmax(np.abs(of_step), axis=0)
        curvature_std[:, a, b] = curvature_std[:, b, a] = np.linalg.norm(root @ of_features.T, axis=1).max(
            axis=1
        )
    curvature *= _MARGIN

    # Measure what that bound misses on moves of every size, as at a kink or a jump.
    start = np.tile(z, (8, 1))
    move = (high - low) * rng.uniform(-1, 1, start.shape) * 10 ** rng.uniform(-2.5, -0.7, (len(start), 1))
    move = np.clip(start + move, low, high) - start
    value = step(start)
    remainder = np.abs(step(start + move) - value - (step(start + 1e-5 * move) - value) / 1e-5)
    allowed = np.einsum("pa,jab,pb->pj", np.abs(move), curvature, np.abs(move)) / 2
    return curvature, _MARGIN * curvature_std, np.nanmax(remainder - allowed, axis=0).clip(0)
