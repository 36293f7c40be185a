"""Deriving the Gaussian process's prior from the errors of the plausible plants."""

from collections.abc import Callable
from dataclasses import replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.learning.curvature import bound_curvature
from safe_rl_gym.learning.features import Features
from safe_rl_gym.learning.fitting import fit_features
from safe_rl_gym.learning.model import COVERAGE, FLOOR_POWER, ErrorModel
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.climbing import climb
from safe_rl_gym.plant.dynamics import FINE
from safe_rl_gym.plant.plant import FLOAT32_ROUNDING, NUMERICAL_ERROR, Plant

_POINTS, _EXTRA_PLANTS = 2400, 16
_SHARED_CAUSES = 8
_FLOOR_MARGIN = 1.2  # sampling underestimates a maximum
_POINTS_FOR_EXTREMES = 150


def prior_step(plant: Plant) -> ca.Function:
    """The paper's h: z -> next state."""
    z, parameters = ca.SX.sym("z", plant.n + plant.m), plant.declared.prior_parameters
    if not plant.declared.linear_prior:
        return ca.Function("prior", [z], [plant.dynamics.step(z, parameters)], {"cse": True})
    value, jacobian = plant.dynamics.linearise(plant.anchor, parameters[None])
    return ca.Function("prior", [z], [value[0] + ca.mtimes(ca.DM(jacobian[0]), z - plant.anchor)])


def derive_error_model(
    plant: Plant, prior: ca.Function, operating: Array, rng: np.random.Generator
) -> ErrorModel:
    declared = plant.declared
    noise = np.r_[declared.sensor_noise, declared.disturbance]
    low = np.r_[operating[0], declared.action_low]
    high = np.r_[operating[1], declared.action_high]
    rounding = FLOAT32_ROUNDING * np.maximum(np.abs(low), np.abs(high))
    low, high = low - noise - rounding, high + noise + rounding

    plants = np.vstack([plant.parameters, declared.draw_parameters(_EXTRA_PLANTS, rng)])
    prior_many = _at_many_points(plant, prior)
    z, errors = _sample_errors(plant, prior_many, plants, low, high, rng)
    fit = fit_features(plant, z, prior_many(z.T), errors, low, high)
    features, weights, z = fit.features, fit.weights, fit.points
    mean = weights.mean(axis=1)
    root = _covariance_root(plant, features, fit.whitening, weights - mean[:, None], z)

    def mean_step(points: Array) -> Array:
        return prior_many(points.T).T + features(points) @ mean.T

    curvature, missed = bound_curvature(mean_step, fit, root, low, high, rng)
    slopes = _largest_slopes(mean_step, z[:250], low, high)
    steepest = np.abs(slopes).max(axis=0)
    floor = _FLOOR_MARGIN * fit.residual
    floor[0] += (
        plant.model_error + _FLOOR_MARGIN * missed + plant.integration_error + NUMERICAL_ERROR * plant.reach
    )
    floor[0] += plant.rounding + steepest @ np.r_[plant.rounding, plant.action_rounding]
    model = ErrorModel(
        features=features,
        operating_range=operating,
        low=low,
        high=high,
        mean=mean,
        root=root,
        radius_weights=fit.radius_weights,
        floor=floor,
        curvature=curvature,
        noise_bound=declared.sensor_noise + steepest @ noise,
    )
    return covering_extremes(plant, prior, model, rng)


def covering_extremes(
    plant: Plant, prior: ca.Function, model: ErrorModel, rng: np.random.Generator
) -> ErrorModel:
    """The model, widened until it holds the plant that a search finds furthest off, at each of some points."""
    n, middle = plant.n, (model.low + model.high) / 2
    z = rng.uniform(model.low, model.high, (_POINTS_FOR_EXTREMES, len(middle)))
    z = middle + (z - middle) * rng.random((len(z), 1))
    features = model.features(z)
    mean = _at_many_points(plant, prior)(z.T).T + features @ model.mean.T
    kept = ((model.low[:n] <= mean) & (mean <= model.high[:n])).all(axis=1)  # no other step is ever certified
    radii = np.sqrt((z - middle) ** 2 @ model.radius_weights)[:, None]
    floor = model.floor[0] - plant.model_error + model.floor[1] * radii**FLOOR_POWER
    bound = COVERAGE * np.linalg.norm(model.root @ features.T, axis=1).T
    point, state, sign = (grid.ravel() for grid in np.meshgrid(np.flatnonzero(kept), range(n), (1, -1)))

    def usage(owners: NDArray[np.intp], plants: Array) -> Array:
        entry = point[owners], state[owners]
        following = plant.dynamics.step_many(z[entry[0]].T, plants.T, FINE)[entry[1], np.arange(len(owners))]
        return np.nan_to_num(
            (sign[owners] * (following - mean[entry]) - floor[entry]) / bound[entry], posinf=0
        )

    starts = plant.declared.draw_parameters(len(point), rng)
    _, usages = climb(usage, starts, *plant.declared.parameter_ranges)
    return replace(model, root=model.root * usages.max(initial=1))


def _at_many_points(plant: Plant, prior: ca.Function) -> Callable[[Array], Array]:
    """The prior, as (n + m, N) -> (n, N)."""
    if plant.declared.linear_prior:
        value, slopes = (each.full() for each in (prior(plant.anchor), prior.jacobian()(plant.anchor, 0)))
        return lambda z: value + slopes @ (z - plant.anchor[:, None])
    parameters = plant.declared.prior_parameters[:, None]
    return lambda z: plant.dynamics.step_many(z, np.repeat(parameters, z.shape[1], axis=1))


def _sample_errors(
    plant: Plant,
    prior: Callable[[Array], Array],
    plants: Array,
    low: Array,
    high: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Points (N, D) in the box, some on its faces, and each plant's error there, (n, plants, N)."""
    spread = rng.uniform(0.3, 0.8, (_POINTS, 1))
    z = low + (high - low) * np.clip(0.5 + spread * rng.uniform(-1, 1, (_POINTS, len(low))), 0, 1)
    z[1::4] = np.clip(plant.crowd_towards_rest(z[1::4], rng), low, high)
    following = plant.dynamics.step_many(np.tile(z.T, len(plants)), np.repeat(plants.T, len(z), axis=1), FINE)
    errors = following.reshape(plant.n, len(plants), len(z)) - prior(z.T)[:, None]
    finite = np.isfinite(errors).all(axis=(0, 1))
    if finite.mean() < 0.5:
        raise ProblemError(
            f"the model is not finite on most of the box from {low} to {high}: give an `operating_range` on "
            "which its roots, logarithms and divisions are defined"
        )
    return z[finite], errors[:, :, finite]


def _covariance_root(plant: Plant, features: Features, whitening: Array, spread: Array, z: Array) -> Array:
    """The plausible plants' own covariance, plus faint independent kernels that keep every variance positive."""
    deviations = spread @ features(z[:300]).T / plant.reach[:, None, None]
    ratios = np.abs(deviations).max(axis=1) / (np.linalg.norm(deviations, axis=1) + 1e-3)
    spread = spread * ratios.max() / COVERAGE
    causes = np.linalg.svd(np.hstack(list(deviations)), full_matrices=False)[0][:, :_SHARED_CAUSES]
    shared = causes.T @ spread

    size = len(features.centre)
    amplitudes = np.outer(NUMERICAL_ERROR / 10 * plant.reach, np.ones(features.size))
    amplitudes[:, 1 + size : 1 + size + len(features.powers)] /= np.sqrt(max(1, len(features.powers)))
    own = np.linalg.qr(np.hstack([spread - causes @ shared, amplitudes[:, :, None] * whitening]), mode="r")
    return np.hstack([own, shared])


def _largest_slopes(step: Callable[[Array], Array], z: Array, low: Array, high: Array) -> Array:
    """Jacobians (N, n, D) by central differences."""
    moves = np.diag(0.01 * (high - low))
    z = np.clip(z, low + moves.sum(axis=0), high - moves.sum(axis=0))
    return np.nan_to_num(np.dstack([(step(z + move) - step(z - move)) / (2 * move.sum()) for move in moves]))
