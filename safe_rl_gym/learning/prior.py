"""Deriving the Gaussian process's prior from the errors of the plausible plants."""

from collections.abc import Callable

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.learning.curvature import bound_curvature
from safe_rl_gym.learning.features import Features
from safe_rl_gym.learning.fitting import fit_features
from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.batched import Batched
from safe_rl_gym.plant.plant import Plant

_POINTS, _EXTRA_PLANTS = 2400, 16
_SHARED_CAUSES = 8
_FLOOR_MARGIN = 1.2  # sampling underestimates a maximum
_WORST_PLANT = 3.0  # the prior puts every plausible plant within this many standard deviations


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
    declared, n = plant.declared, plant.n
    noise = np.r_[declared.sensor_noise, declared.disturbance]
    low = np.r_[operating[0], declared.action_low]
    high = np.r_[operating[1], declared.action_high]
    rounding = 2e-7 * np.maximum(np.abs(low), np.abs(high))  # states and actions may pass through float32
    low, high = low - noise - rounding, high + noise + rounding

    plants = np.vstack([plant.dynamics.parameters, plant.dynamics.draw_parameters(_EXTRA_PLANTS, rng)])
    prior_many = Batched(prior)
    z, errors = _sample_errors(plant, prior_many, plants, low, high, rng)
    fit = fit_features(plant, z, prior_many(z.T), errors, low, high)
    features, weights, z = fit.features, fit.weights, fit.points
    mean = weights.mean(axis=1)
    root = _covariance_root(plant, features, fit.whitening, weights - mean[:, None], z)

    def mean_step(points: Array) -> Array:
        return prior_many(points.T).T + features(points) @ mean.T

    curvature, missed = bound_curvature(mean_step, fit, root, low, high, rng)
    slopes = _largest_slopes(mean_step, z[:250], low, high)
    # Noise held at its bound is learned as if it were dynamics, and is wrong twice over when it flips.
    learned_noise = np.abs(slopes - np.eye(*slopes.shape[1:])).max(axis=0) @ noise
    numerical = 1e-4 * plant.reach + np.minimum(rounding[:n], 0.01 * plant.reach)
    floor = _FLOOR_MARGIN * fit.residual
    floor[0] += plant.model_error + _FLOOR_MARGIN * missed + learned_noise + numerical
    all_corners = 2 ** len(declared.parameter_names) < len(plant.dynamics.parameters)
    return ErrorModel(
        features=features,
        operating_range=operating,
        low=low,
        high=high,
        mean=mean,
        root=root,
        radius_weights=fit.radius_weights,
        floor=floor,
        curvature=curvature,
        noise_bound=declared.sensor_noise + np.abs(slopes).max(axis=0) @ noise,
        plausible_weights=np.ascontiguousarray(weights),
        plausible_slack=np.array(0.05 if all_corners else 0.3),
    )


def _sample_errors(
    plant: Plant, prior: Batched, plants: Array, low: Array, high: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Points (N, D) in the box, some on its faces, and each plant's error there, (n, plants, N)."""
    spread = rng.uniform(0.3, 0.8, (_POINTS, 1))
    z = low + (high - low) * np.clip(0.5 + spread * rng.uniform(-1, 1, (_POINTS, len(low))), 0, 1)
    following = plant.dynamics.step_many_finely(
        np.tile(z.T, len(plants)), np.repeat(plants.T, len(z), axis=1)
    )
    errors = following.reshape(plant.n, len(plants), len(z)) - prior(z.T)[:, None]
    finite = np.isfinite(errors).all(axis=(0, 1))
    if finite.mean() < 0.5:
        raise ProblemError(
            f"the model is not finite on most of the box from {low} to {high}: give an `operating_range` on "
            "which its roots, logarithms and divisions are defined"
        )
    return z[finite], errors[:, :, finite]


def _covariance_root(plant: Plant, features: Features, whitening: Array, spread: Array, z: Array) -> Array:
    """The plausible plants' own covariance, plus independent kernels for what their equations leave out."""
    deviations = spread @ features(z[:300]).T / plant.reach[:, None, None]
    ratios = np.abs(deviations).max(axis=1) / (np.linalg.norm(deviations, axis=1) + 1e-3)
    spread = spread * ratios.max() / _WORST_PLANT
    causes = np.linalg.svd(np.hstack(list(deviations)), full_matrices=False)[0][:, :_SHARED_CAUSES]
    shared = causes.T @ spread

    size = len(features.centre)
    amplitudes = np.outer(plant.model_error / 3 + 1e-4 * plant.reach, np.ones(features.size))
    amplitudes[:, 1 + size : 1 + size + len(features.powers)] /= np.sqrt(max(1, len(features.powers)))
    own = np.linalg.qr(np.hstack([spread - causes @ shared, amplitudes[:, :, None] * whitening]), mode="r")
    return np.hstack([own, shared])


def _largest_slopes(step: Callable[[Array], Array], z: Array, low: Array, high: Array) -> Array:
    """Jacobians (N, n, D) by central differences."""
    moves = np.diag(0.01 * (high - low))
    z = np.clip(z, low + moves.sum(axis=0), high - moves.sum(axis=0))
    return np.nan_to_num(np.dstack([(step(z + move) - step(z - move)) / (2 * move.sum()) for move in moves]))
