"""Looking for a declared plant that could have made some transitions. Nothing that was learned enters here."""

import numpy as np
from scipy.optimize import nnls

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.dynamics import FINE
from safe_rl_gym.plant.plant import NUMERICAL_ERROR, Plant

_SLACK = 1.1  # noise exactly at its bounds leaves one plant that fits, and a search needs room to find it
_NOISY_READING = 5.0  # standard deviations allowed to a next state that carries measurement noise
_CANDIDATES, _STARTS = 256, 6
_ITERATIONS = 30
_STEP_LENGTHS = np.array([1, 0.5, 0.2, 0.05])
_DIFFERENCE = 1e-6  # of a range


class Explainer:
    """Transitions are rows [state, action, next state].

    A misfit is the distance from a plant's next state to the one that was read, as a share of the most that
    noise, rounding, `model_error` and the integrator can put between them. The true plant's is at most 1.
    """

    def __init__(self, plant: Plant) -> None:
        declared = plant.declared
        self._step, self._size = plant.dynamics.step_many, plant.n + plant.m
        self._low, self._high = declared.parameter_ranges
        reading = declared.sensor_noise + plant.rounding
        self.least_tolerance = (
            _SLACK * (plant.model_error + reading) + plant.integration_error + NUMERICAL_ERROR * plant.reach
        )
        self._measurement = _NOISY_READING * declared.measurement_noise
        noise = np.diag(np.r_[reading, declared.disturbance + plant.action_rounding])
        self._shifts = np.vstack([np.zeros(self._size), noise, -noise])
        draws = declared.draw_parameters(_CANDIDATES, np.random.default_rng(0))
        self._candidates = np.vstack([plant.parameters, draws])

    def fits(self, row: Array, parameters: Array, noisy: bool = False) -> bool:
        """`noisy` says that the next state carries the measurement noise too."""
        following = self._step(row[: self._size, None], parameters[:, None], FINE)[:, 0]
        if all((np.abs(following - row[self._size :]) <= self.least_tolerance).tolist()):
            return True
        return bool(self.misfits(row[None], parameters, noisy)[0] <= 1)

    @np.errstate(all="ignore")
    def misfits(self, rows: Array, parameters: Array, noisy: bool = False) -> Array:
        """(rows,)"""
        return self._worst(self._errors(rows, parameters[None])[0] / self.tolerances(rows, parameters, noisy))

    def tolerances(self, rows: Array, parameters: Array, noisy: bool = False) -> Array:
        """(rows, n). Differences, unlike derivatives, also see what noise does across a kink or a jump."""
        points = (rows[:, None, : self._size] + self._shifts).reshape(-1, self._size)
        plants = np.broadcast_to(parameters[:, None], (len(parameters), len(points)))
        following = self._step(points.T, plants, FINE).T.reshape(len(rows), len(self._shifts), -1)
        moved = np.abs(following[:, 1:] - following[:, :1])
        by_noise = np.nansum(np.fmax(moved[:, : self._size], moved[:, self._size :]), axis=1)
        coarse = self._step(rows[:, : self._size].T, plants[:, : len(rows)]).T
        by_integrator = np.nan_to_num(np.abs(coarse - following[:, 0]))
        return self.least_tolerance + _SLACK * by_noise + by_integrator + noisy * self._measurement

    @np.errstate(all="ignore")
    def search(self, rows: Array, start: Array, noisy: bool = False, thorough: bool = True) -> Array | None:
        """Parameters within their ranges that fit every row, or None if none are found.

        A `thorough` search also descends from other starts, as products and sines make local minima.
        """
        found = self._descend(rows, start, noisy)
        if found is not None or not thorough or not len(start):
            return found
        scaled = self._errors(rows, self._candidates) / self.tolerances(rows, start, noisy)
        for index in np.argsort(np.nan_to_num((scaled**2).sum(axis=(1, 2)), nan=np.inf))[:_STARTS]:
            if (found := self._descend(rows, self._candidates[index], noisy)) is not None:
                return found
        return None

    def _descend(self, rows: Array, parameters: Array, noisy: bool) -> Array | None:
        """Damped Gauss-Newton steps on the largest misfit."""
        widths, damping = self._high - self._low, 1e-3
        for _ in range(_ITERATIONS):
            tolerances = self.tolerances(rows, parameters, noisy)
            plants = parameters + np.vstack([0 * widths, np.diag(_DIFFERENCE * widths)])
            scaled = (self._errors(rows, plants) / tolerances).reshape(len(plants), -1)
            worst = self._worst(scaled[0])
            if worst <= 1:
                return parameters
            slopes = np.nan_to_num((scaled[1:] - scaled[0]).T / _DIFFERENCE)
            if not (np.isfinite(worst) and slopes.any()):
                break
            room = (np.array([self._low, self._high]) - parameters) / widths
            step = _minimax_step(scaled[0] / worst, slopes / worst, room, damping)
            plants = np.clip(parameters + np.outer(_STEP_LENGTHS, step * widths), self._low, self._high)
            results = self._worst((self._errors(rows, plants) / tolerances).reshape(len(plants), -1))
            best = int(results.argmin())
            gain = 1 - results[best] / worst
            if gain < 1e-3 and (damping > 30 or np.abs(step).max() < _DIFFERENCE):
                break
            damping = max(damping / 10, 1e-3) if best == 0 and gain >= 1e-3 else 10 * damping
            parameters = plants[best] if gain > 0 else parameters
        return None

    def _errors(self, rows: Array, plants: Array) -> Array:
        """(plants, rows, n)"""
        z = np.tile(rows[:, : self._size].T, len(plants))
        following = self._step(z, np.repeat(plants.T, len(rows), axis=1), FINE)
        return following.T.reshape(len(plants), len(rows), -1) - rows[:, self._size :]

    @staticmethod
    def _worst(scaled: Array) -> Array:
        return np.nan_to_num(np.abs(scaled), nan=np.inf, posinf=np.inf).max(axis=-1)


def _minimax_step(values: Array, slopes: Array, room: Array, damping: float) -> Array:
    """The d within `room`, (2, k), that minimises |damping d|^2 + t^2 with |values + slopes d| <= t.

    That is the shortest y = [damping d, t] with G y >= h, which Lawson and Hanson reduce to non-negative least
    squares. It shares nothing with the planner's solver, whose faults must not raise an alarm.
    """
    identity = np.eye(slopes.shape[1])
    on_step = np.vstack([-slopes, slopes, identity, -identity]) / damping
    rows = np.column_stack(
        [on_step, np.arange(len(on_step)) < 2 * len(values), np.r_[values, -values, room[0], -room[1]]]
    )
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    target = np.eye(rows.shape[1])[-1]
    try:
        residual = rows.T @ nnls(rows.T, target, maxiter=30 * rows.shape[1] + 100)[0] - target
    except (RuntimeError, ValueError):  # it did not converge, or the numbers overflowed
        return np.zeros(len(identity))
    return np.nan_to_num(-residual[:-2] / residual[-1] / damping)
