"""Learning the term that is in no equation: which steps to keep, how smooth it is, and the posterior."""

import warnings
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from safe_rl_gym.certificate.plants import HIGH, LOW
from safe_rl_gym.learning.regression import Regression, linearise
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import entry, fill
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.posterior import MAX_POINTS, SQUARINGS, Posterior

# Length scales, in scales. The longest keeps the process in doubt along what the data have never varied.
SHORTEST, LONGEST = 0.005, 4.0
_FIRST_LENGTHS = (1.0, 0.2)  # from which a fit starts. The last one spaces the rows until there is a fit
_NOVEL = 0.03  # the share of the prior's deviation above which a row is worth keeping
_LEAST_NOISE = 2e-3  # of the prior's deviation
_ROUGHER = 0.7  # times the length scales, after a step that they did not allow
_ROWS_PER_LENGTH = 3  # that a fit needs
_STALE = 0.25  # the share of new rows at which a fit is worth repeating


class Residuals(NamedTuple):
    """What the equations leave of some rows, in declared bounds. Each is (rows, outputs, ...)."""

    values: Array  # for the middle of the box, and then how that changes from there to each coefficient's end
    errors: Array


@cache
def _scratch() -> np.ndarray:
    return Regression.new()


@entry
def _linearise(models: Model, scratches: Regression, log: Array) -> None:
    linearise(models[0], log, scratches[0])


@dataclass(eq=False)
class GaussianProcess:
    """One environment's. It narrows nothing until its length scales have been fitted."""

    rows: Array  # as `narrowing.take_in` takes them
    box: Array  # (2, k) holds the plant's coefficients
    lengths: Array  # (n + m,)
    fitted: bool = False
    new_rows: int = 0  # since then
    surprises: int = 0  # steps that the posterior did not allow
    _posterior: np.ndarray | None = field(default=None, repr=False)  # follows from the rest

    @classmethod
    def start(cls, plant: Plant) -> "GaussianProcess":
        rows = np.zeros((0, 3 * plant.n + plant.m + 2 * plant.drives))
        return cls(rows, plant.coefficients.ranges.copy(), np.full(len(plant.scale), _FIRST_LENGTHS[-1]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_posterior": None}

    def forget_rows(self) -> None:
        """For another plant. How smooth its term is stays."""
        self.rows, self._posterior = self.rows[:0], None


class TermLearner:
    """Takes steps into each environment's `GaussianProcess`."""

    def __init__(self, bounds: Bounds, models: np.ndarray, beta: float) -> None:
        self._plant, self._models, self._beta = bounds.plant, models, beta
        declared = bounds.plant.declared
        self._states = np.flatnonzero(declared.unmodelled)
        self._sizes, self._wraps = (
            declared.unmodelled[self._states],
            np.r_[declared.angles, [False] * self._plant.m],
        )
        # Native code loads at its first call, which must not be one of the plant's steps.
        idle = GaussianProcess.start(bounds.plant)
        self._residuals(np.zeros((1, idle.rows.shape[1])), idle.box)

    def address(self, process: GaussianProcess) -> int:
        """Of its `Posterior`, until it next changes; or 0."""
        return self._posterior(process).ctypes.data if process.fitted and len(process.rows) else 0

    def take_in(self, process: GaussianProcess, row: Array, box: Array) -> None:
        """`box` holds the plant that made this row."""
        rows = np.vstack([process.rows, row])
        if len(process.rows):
            deviation, surprising = self._judge(process, row)
            if surprising:
                process.lengths = np.maximum(_ROUGHER * process.lengths, SHORTEST)
                process.surprises, process.new_rows = process.surprises + 1, process.new_rows + len(rows)
            elif deviation < _NOVEL:
                return
            if len(rows) > MAX_POINTS:
                foreseen = np.linalg.norm(self._posterior(process)["whitening"][0], axis=0)  # by the others
                if deviation * foreseen.max() < 1 and not surprising:
                    return
                rows = np.delete(rows, foreseen.argmax(), axis=0)
        process.rows, process.box, process._posterior = rows, box[[LOW, HIGH]], None
        process.new_rows += 1

    def fit(self, process: GaussianProcess) -> None:
        """The length scales with the greatest marginal likelihood, if there is enough that is new. This is slow."""
        count = len(process.rows)
        if count < _ROWS_PER_LENGTH * len(process.lengths) or process.new_rows < _STALE * count:
            return
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels  # slow to import

        residuals, points = self._residuals(process.rows, process.box), self._points(process.rows, 1.0)
        owners = np.r_[np.arange(len(self._wraps)), np.flatnonzero(self._wraps)]
        # Of the plants in the box, the one that leaves the least to explain.
        flat = residuals.values.reshape(-1, residuals.values.shape[2])
        plant = np.r_[1, np.linalg.lstsq(flat[:, 1:], -flat[:, 0])[0].clip(-1, 1)]
        with warnings.catch_warnings(action="ignore"):  # a length scale at its bound is no fault
            fits = [
                GaussianProcessRegressor(
                    kernels.RBF(np.full(len(owners), first), (SHORTEST, LONGEST)),
                    alpha=_noise(residuals) ** 2,
                ).fit(points, residuals.values @ plant)
                for first in _FIRST_LENGTHS
            ]
        best = max(fits, key=lambda each: each.log_marginal_likelihood_value_)
        process.lengths = np.full(len(self._wraps), LONGEST)
        np.minimum.at(process.lengths, owners, best.kernel_.length_scale)
        process.fitted, process.new_rows, process._posterior = True, 0, None

    def _judge(self, process: GaussianProcess, row: Array) -> tuple[float, bool]:
        """The deviation at a row, and whether no plant in the box would have had such a term there."""
        posterior, count, outputs = self._posterior(process), len(process.rows), len(self._states)
        point = self._points(row[None], process.lengths)
        likeness = _kernel(point, posterior["points"][0, :count, : point.shape[1]])[0]
        deviation = abs(1 - np.square(posterior["whitening"][0, :count, :count] @ likeness).sum()) ** 0.5
        if not process.fitted:
            return deviation, False
        means = posterior["weights"][0, : outputs * (1 + self._plant.k), :count] @ likeness
        own = self._residuals(row[None], process.box)
        misses = own.values[0] - means.reshape(outputs, -1) * self._units(process)
        allowed = self._beta * deviation + posterior["floors"][0, :outputs] / self._sizes + own.errors[0]
        return deviation, bool((np.abs(misses[:, 0]) > np.abs(misses[:, 1:]).sum(axis=1) + allowed).any())

    def _posterior(self, process: GaussianProcess) -> np.ndarray:
        if process._posterior is None:
            residuals = self._residuals(process.rows, process.box)
            points, count = self._points(process.rows, process.lengths), len(process.rows)
            factor = cholesky(_kernel(points, points) + np.diag(_noise(residuals) ** 2), lower=True)
            whitening = solve_triangular(factor, np.eye(count), lower=True)
            weights = (residuals.values / self._units(process)).reshape(count, -1).T @ whitening.T @ whitening
            process._posterior = Posterior.new(
                kept=count, size=len(self._wraps), k=self._plant.k, beta=self._beta
            )
            fill(process._posterior, outputs=len(self._states), states=self._states, bounds=self._sizes)
            fill(process._posterior, floors=residuals.errors.max(axis=0) * self._sizes, wraps=self._wraps)
            fill(
                process._posterior,
                closeness=self._closeness(process.lengths),
                middle=process.box.mean(axis=0),
            )
            fill(process._posterior, points=points, whitening=whitening, weights=weights)
        return process._posterior

    def _residuals(self, rows: Array, box: Array) -> Residuals:
        work, n, k, count = _scratch(), self._plant.n, self._plant.k, len(rows)
        fill(work, box=box)
        _linearise(self._models, work, np.ascontiguousarray(rows))
        left, bounds = (work[name][0, : count * n].reshape(count, n) for name in ("residuals", "bounds"))
        values = np.dstack([left, -work["slopes"][0, : count * n * k].reshape(count, n, k)])
        errors = (bounds + self._beta * self._plant.declared.measurement_noise)[:, self._states] / self._sizes
        return Residuals(values[:, self._states] / self._sizes[:, None], np.maximum(errors - 1, 0))

    def _units(self, process: GaussianProcess) -> Array:
        """(outputs, 1 + k) from the posterior's weights to those of `Residuals`."""
        return np.r_[1, np.diff(process.box, axis=0)[0] / 2 + 1e-300] / self._sizes[:, None]

    def _closeness(self, lengths: Array | float) -> Array:
        return 1 / (lengths * np.where(self._wraps, 1.0, self._plant.scale))

    def _points(self, rows: Array, lengths: Array | float) -> Array:
        z, closeness = rows[:, : len(self._wraps)], self._closeness(lengths)
        return np.hstack(
            [np.where(self._wraps, np.cos(z), z) * closeness, (np.sin(z) * closeness)[:, self._wraps]]
        )


def _kernel(first: Array, second: Array) -> Array:
    return (1 + cdist(first, second, "sqeuclidean") / 2 ** (SQUARINGS + 1)) ** -(2.0**SQUARINGS)


def _noise(residuals: Residuals) -> Array:
    """(rows,) one for all outputs, as they share a kernel. Each has its own errors as a floor besides."""
    return np.maximum(residuals.errors.min(axis=1) / 2, _LEAST_NOISE)
