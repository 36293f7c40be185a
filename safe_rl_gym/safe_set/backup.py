"""A backup controller with its safe set, in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from safe_rl_gym.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Backup:
    """The law u = u_s + gain (x - x_s), clipped, about any set-point [x_s, u_s] = anchor + directions @ s.

    From each pair with `state_rows @ x + setpoint_rows @ s <= bounds`, that law keeps every plausible plant
    within the limits. The last entry of s moves no set-point: it is the manoeuvre's effort (see `Polytope`).
    Rows are scaled so that 1 is about what a full action changes in one step.
    """

    gain: Array  # (m, n)
    anchor: Array  # (n + m,)
    directions: Array  # (n + m, m + 1)
    state_rows: Array  # (facets, n)
    setpoint_rows: Array  # (facets, m + 1)
    bounds: Array  # (facets,)
    simulations: int  # how many fresh nonlinear runs from the boundary all stayed safe
    most_effort: float = 1.0

    def offset(self, setpoint: Array) -> Array:
        """The law's constant term: u = gain @ x + offset."""
        constant, slope = self._offset
        return constant + slope.dot(setpoint)

    def nearest_setpoint(self, state: Array) -> Array:
        """The set-point from which the state strays least, as the facets measure it. It may break a limit."""
        setpoint = self._projection @ (state - self.anchor[: len(state)])
        setpoint[-1] = 0.95 * self.most_effort
        return setpoint

    def depth_guess(self, state: Array) -> float:
        return float(
            (self.bounds - self.state_rows @ state - self.setpoint_rows @ self.nearest_setpoint(state)).min()
        )

    def best_setpoint(self, state: Array, sensor_noise: Array | None = None) -> tuple[Array, float]:
        """A set-point, and its excess: at most 0 if every state that could give this reading is in the safe set.

        It needs no solver, as it must serve when one fails.
        """
        fixed = self.state_rows @ state - self.bounds
        if sensor_noise is not None:
            fixed += np.abs(self.state_rows) @ sensor_noise
        setpoint = best = self.nearest_setpoint(state)
        least = np.inf
        for attempt in range(30):
            excess = fixed + self.setpoint_rows.dot(setpoint)
            worst = excess.argmax()
            if excess[worst] < least:
                best, least = setpoint, float(excess[worst])
            if not least > 0 or not self._steps[worst].any():
                break
            # Step across the worst facet. Should no set-point satisfy all, the later steps shrink.
            setpoint = setpoint - (excess[worst] + 0.01) / max(1, attempt - 12) * self._steps[worst]
        return best, least

    def shrunk(self, factor: float) -> "Backup":
        """The subset in which the distance from the set-point is `factor` times smaller."""
        n, extra = self.gain.shape[1], (factor - 1) * self.state_rows
        setpoint_rows = self.setpoint_rows - extra @ self.directions[:n]
        bounds = self.bounds + extra @ self.anchor[:n]
        setpoint_rows[:, -1] *= factor  # the effort shrinks alike, so each pair (x, s) is in this set too
        return replace(
            self,
            setpoint_rows=setpoint_rows / factor,
            bounds=bounds / factor,
            most_effort=self.most_effort / factor,
        )

    def padded(self, facets: int) -> Array:
        """[state_rows, setpoint_rows, bounds] transposed, filled up to this many facets with ones that never bind."""
        columns = np.zeros((len(self.anchor) + 2, facets))
        columns[-1] = np.inf
        columns[:, : len(self.bounds)] = self._columns
        return columns

    @cached_property
    def _columns(self) -> Array:
        return np.vstack([self.state_rows.T, self.setpoint_rows.T, self.bounds])

    @cached_property
    def _offset(self) -> tuple[Array, Array]:
        n = self.gain.shape[1]
        return self.anchor[n:] - self.gain @ self.anchor[:n], self.directions[
            n:
        ] - self.gain @ self.directions[:n]

    @cached_property
    def _projection(self) -> Array:
        return (
            np.linalg.pinv(self.state_rows @ self.directions[: self.gain.shape[1]], rtol=1e-8)
            @ self.state_rows
        )

    @cached_property
    def _steps(self) -> Array:
        """For each facet, the change of set-point that adds 1 to it while moving the other facets least."""
        metric = 1 / ((self.setpoint_rows[self.state_rows.any(axis=1)] ** 2).mean(axis=0) + 1e-4)
        lengths = (self.setpoint_rows**2 @ metric)[:, None]
        return np.where(lengths > 1e-12, self.setpoint_rows * metric / np.maximum(lengths, 1e-12), 0)
