"""Choosing lengthscales and inducing points that can express the error of every plausible plant."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from safe_rl_gym.learning.features import Features
from safe_rl_gym.learning.model import edge
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant

_BUDGETS = (8, 16, 24, 32, 48)  # inducing points: the first budget that fits well enough is used
_GOOD_FIT = 0.005  # the mean floor, as a share of `reach`
_UNUSED = 1e6  # the lengthscale of an input that the kernel ignores


@dataclass(frozen=True, eq=False)
class Fit:
    """Each plant's error is weights @ features(z), give or take residual + edge_residual * edge(z)."""

    features: Features
    whitening: Array  # (F, F) makes the features' kernel the sum of constant, linear and squared-exponential
    weights: Array  # (n, plants, F)
    residual: Array  # (n,)
    edge_residual: Array  # (n,)
    edge_weights: Array  # (n + m,)


def fit_features(plant: Plant, z: Array, errors: Array, low: Array, high: Array) -> Fit:
    """Fit the errors, (n, plants, N), that the plants make at the points z, (N, n + m)."""
    width, reach = (high - low) / 2, plant.reach
    targets = (errors / reach[:, None, None]).reshape(-1, len(z)).T
    linear = Features(plant.anchor, width, width, z[:0])
    curved = targets - linear(z) @ np.linalg.lstsq(linear(z), targets)[0]
    lengthscales = _fit_lengthscales((z - plant.anchor) / width, curved, plant)
    kernel = replace(linear, lengthscales=width * lengthscales)
    edge_weights = 1 / lengthscales / (1 / lengthscales).sum() / width**2
    edges = edge(z - (low + high) / 2, edge_weights)
    importance = 1 / (0.05 + edges[:, None])
    fitted = slice(len(z) // 2)  # the other half is held out, so the residual is an honest one
    candidates = z[_pivots(kernel, z[fitted], _BUDGETS[-1])]
    for budget in _BUDGETS:
        features = replace(kernel, inducing_points=candidates[:budget])
        whitening = _whitening(features)
        design = features(z) @ whitening.T
        weighted = (design * importance**2)[fitted].T
        weights = np.linalg.solve(
            weighted @ design[fitted] + 1e-4 * np.eye(features.size), weighted @ targets[fitted]
        )
        residuals = np.abs(design @ weights - targets).reshape(len(z), plant.n, -1).max(axis=2)
        residual, edge_residual = _envelope(residuals, edges)
        if (residual + edge_residual * np.median(edges)).max() < _GOOD_FIT:
            break
    weights = (weights.T @ whitening).reshape(plant.n, -1, features.size) * reach[:, None, None]
    return Fit(features, whitening, weights, residual * reach, edge_residual * reach, edge_weights)


def _fit_lengthscales(points: Array, curved: Array, plant: Plant) -> Array:
    """Lengthscales, in half-widths of the box, by marginal likelihood on the errors' nonlinear part."""
    lengthscales = np.where(np.r_[plant.symmetric, [False] * plant.m], _UNUSED, 2.0)
    if np.abs(curved).max() < _GOOD_FIT / 5:
        return lengthscales
    # Imported here because it takes half a second, which a linear plant need not pay.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    used = lengthscales < _UNUSED
    count = 60 + 15 * used.sum()
    left, sizes, _ = np.linalg.svd(curved[:count], full_matrices=False)
    targets = (left * sizes)[:, sizes > 0.02 * sizes[0]][:, :6]
    kernel = ConstantKernel(1, (0.1, 100)) * RBF(lengthscales[used], (0.3, 100)) + WhiteKernel(
        1e-3, (1e-4, 1)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an input without effect runs into the bound
        fitted = GaussianProcessRegressor(kernel).fit(points[:count, used], targets / targets.std())
    lengthscales[used] = fitted.kernel_.k1.k2.length_scale
    return lengthscales


def _pivots(features: Features, z: Array, count: int) -> list[int]:
    """Pivoted Cholesky: each point is the one that those before it explain worst."""
    unexplained, factor = np.ones(len(z)), np.zeros((len(z), 0))
    chosen: list[int] = []
    while len(chosen) < count and unexplained.max() > 1e-7:
        pivot = int(unexplained.argmax())
        column = (features.kernel(z, z[[pivot]])[:, 0] - factor @ factor[pivot]) / np.sqrt(unexplained[pivot])
        unexplained, factor = unexplained - column**2, np.column_stack([factor, column])
        chosen.append(pivot)
    return chosen


def _whitening(features: Features) -> Array:
    points, whitening = features.inducing_points, np.eye(features.size)
    gram = features.kernel(points, points) + 1e-9 * np.eye(len(points))
    whitening[-len(points) :, -len(points) :] = np.linalg.inv(np.linalg.cholesky(gram))
    return whitening


def _envelope(residuals: Array, edges: Array) -> tuple[Array, Array]:
    """The a and b, each (n,), with residuals <= a + b * edges that give the least floor at a typical point."""
    slopes = np.linspace(0, 2, 21)[:, None] * residuals.max(axis=0)
    offsets = (residuals - slopes[:, None] * edges[:, None]).max(axis=1).clip(0)
    best = np.argmin(offsets + slopes * np.median(edges), axis=0), np.arange(residuals.shape[1])
    return offsets[best], slopes[best]
