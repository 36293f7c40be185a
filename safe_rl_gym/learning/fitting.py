"""Choosing features that can express the error of every plausible plant."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from safe_rl_gym.learning.features import MAX_POWER, Features, monomials
from safe_rl_gym.learning.model import FLOOR_POWER
from safe_rl_gym.numerics.arrays import Array, envelope
from safe_rl_gym.plant.plant import Plant

_MAX_MONOMIALS, _MAX_CANDIDATES = 28, 1400
_FEW_POINTS, _MANY_POINTS = 6, 20  # inducing points
_GOOD_FIT = 0.003  # a residual this small, as a share of `reach`, is not worth another feature
_POOR_FIT = 0.02
_FOCUS = 100  # the fit cares this many times more for the middle of the box than for a corner
_SLACK = 0.1  # of a half-width: a step that ends this far outside the box still counts as inside


@dataclass(frozen=True, eq=False)
class Fit:
    """Each plant's error is weights @ features(z), give or take residual[0] + residual[1] * radius^FLOOR_POWER."""

    features: Features
    whitening: Array  # (F, F) turns the features into independent ones of about unit size
    weights: Array  # (n, plants, F)
    residual: Array  # (2, n)
    radius_weights: Array  # (n + m,)
    points: Array  # (N, n + m) where the residual was checked


def fit_features(plant: Plant, z: Array, predicted: Array, errors: Array, low: Array, high: Array) -> Fit:
    """Fit the errors, (n, plants, N), that the plants make at the points z, (N, n + m), against `predicted`, (n, N).

    No step out of the box is ever certified. So the fit need only hold where a plant stays inside, or where
    the fit itself says that it does.
    """
    width, reach, n = (high - low) / 2, plant.reach, plant.n
    y = (z - plant.anchor) / width
    targets = (errors / reach[:, None, None]).reshape(-1, len(z)).T
    used = plant.varies

    def stays_inside(scaled_errors: Array) -> np.ndarray:
        following = predicted.T[:, :, None] + scaled_errors.reshape(len(z), n, -1) * reach[:, None]
        beyond = np.maximum(following.min(axis=2) - high[:n], low[:n] - following.max(axis=2)) / width[:n]
        return beyond[:, used[:n]].max(axis=1, initial=0) < _SLACK

    relevant = stays_inside(targets)
    fitted = np.flatnonzero(relevant)[::2][:1000]  # the others are held out, so the residual is an honest one
    radius_weights = _nonlinear_shares(y[fitted], targets[fitted], used, n) / width**2
    radii = np.sqrt((z - (low + high) / 2) ** 2 @ radius_weights)
    importance = 1 / (1 + _FOCUS * radii[fitted, None] ** FLOOR_POWER)
    # Fitting far below what the equations leave out would only cost time.
    precision = np.repeat(
        np.minimum(1, 15 * _GOOD_FIT * reach / (plant.model_error + 1e-300)), errors.shape[1]
    )
    powers, rest = _choose_monomials(y[fitted], targets[fitted] * precision, importance, used, _MAX_MONOMIALS)
    lengthscales, count = np.where(used, 1.0, np.inf), _FEW_POINTS
    if np.abs(rest).max() > _POOR_FIT:
        lengthscales[used], count = _fit_lengthscales(y[fitted][:, used], rest), _MANY_POINTS
    features = Features(plant.anchor, width, powers, lengthscales, y[:0])
    features = replace(features, inducing_points=_choose_inducing_points(features, y[fitted], count))

    whitening = np.diag(1 / np.abs(features(z[fitted])).max(axis=0))
    points = features.inducing_points
    gram = features.kernel(points, points) + 1e-8 * np.eye(len(points))
    whitening[-len(points) :, -len(points) :] = np.linalg.inv(np.linalg.cholesky(gram))
    design = features(z) @ whitening.T
    weighted = (design[fitted] * importance**2).T
    weights = np.linalg.solve(
        weighted @ design[fitted] + 1e-6 * np.eye(features.size), weighted @ targets[fitted]
    )
    relevant |= stays_inside(design @ weights)
    residuals = np.abs(design @ weights - targets).reshape(len(z), n, -1).max(axis=2)
    residual = envelope(residuals[relevant], radii[relevant] ** FLOOR_POWER)
    weights = (weights.T @ whitening).reshape(n, -1, features.size) * reach[:, None, None]
    return Fit(features, whitening, weights, residual * reach, radius_weights, z[relevant])


def _nonlinear_shares(y: Array, targets: Array, used: np.ndarray, n: int) -> Array:
    """How much each state has to do with the errors' curvature. The actions get none: any of them is typical."""
    powers, _ = _choose_monomials(y[:300], targets[:300], np.ones((len(y[:300]), 1)), used, 8)
    shares = (powers.sum(axis=0) + 0.1 * used) * (np.arange(len(used)) < n)
    return shares / max(shares.sum(), 1e-12)


def _choose_monomials(
    y: Array, targets: Array, importance: Array, used: np.ndarray, most: int
) -> tuple[Array, Array]:
    """Forward selection: the powers of the monomials that explain the targets best, and what they leave."""
    inputs = np.flatnonzero(used)
    top = max(d for d in range(2, MAX_POWER + 1) if math.comb(len(inputs) + d, d) <= _MAX_CANDIDATES)
    factors = (itertools.combinations_with_replacement(inputs, degree) for degree in range(2, top + 1))
    powers = np.array([np.bincount(each, minlength=len(used)) for each in itertools.chain(*factors)], float)
    candidates, targets = monomials(y, powers) * importance, targets * importance
    candidates /= np.linalg.norm(candidates, axis=0)
    basis = np.linalg.qr(np.column_stack([np.ones(len(y)), y]) * importance)[0]
    rest = targets - basis @ (basis.T @ targets)
    unexplained = 1 - ((basis.T @ candidates) ** 2).sum(axis=0)
    overlaps = candidates.T @ rest
    chosen: list[int] = []
    while len(chosen) < most and np.abs(rest).max() > _GOOD_FIT and unexplained.max() > 1e-5:
        best = int(np.argmax(np.vecdot(overlaps, overlaps) / (np.abs(unexplained) + 1e-5)))
        new = candidates[:, best] - basis @ (basis.T @ candidates[:, best])
        new /= np.linalg.norm(new)
        along, explained = new @ candidates, new @ rest
        rest, overlaps = rest - np.outer(new, explained), overlaps - np.outer(along, explained)
        basis, unexplained = np.column_stack([basis, new]), unexplained - along**2
        chosen.append(best)
    return powers[chosen], rest


def _fit_lengthscales(y: Array, rest: Array) -> Array:
    """Lengthscales by marginal likelihood, on the part of the errors that the monomials leave."""
    # Imported here because it takes over half a second, which most plants need not pay.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    count = 60 + 10 * y.shape[1]
    left, sizes, _ = np.linalg.svd(rest[:count], full_matrices=False)
    targets = (left * sizes)[:, :4]
    kernel = ConstantKernel(1, (0.1, 100)) * RBF(np.ones(y.shape[1]), (0.15, 100)) + WhiteKernel(
        0.1, (1e-3, 1)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an input without effect runs into the bound
        fitted = GaussianProcessRegressor(kernel).fit(y[:count], targets / targets.std())
    return fitted.kernel_.k1.k2.length_scale


def _choose_inducing_points(features: Features, y: Array, count: int) -> Array:
    """Pivoted Cholesky: each point is the one that those before it explain worst, with the centre favoured."""
    unexplained, factor = np.ones(len(y)), np.zeros((len(y), 0))
    favour = 1 / (1 + ((y - y.mean(axis=0)) ** 2)[:, np.isfinite(features.lengthscales)].sum(axis=1))
    chosen: list[int] = []
    while len(chosen) < count and unexplained.max() > 1e-6:
        pivot = int((favour * unexplained).argmax())
        column = (features.kernel(y, y[[pivot]])[:, 0] - factor @ factor[pivot]) / np.sqrt(unexplained[pivot])
        unexplained, factor = unexplained - column**2, np.column_stack([factor, column])
        chosen.append(pivot)
    return y[chosen]
