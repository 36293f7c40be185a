"""A backup controller with its safe set, in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from safe_rl_gym.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Backup:
    """The law u = u_s + gain (x - x_s), about any set-point [x_s, u_s] = anchor + directions @ s.

    From each pair with `rows @ [x, s] <= bounds`, that law keeps every plausible plant within the limits.
    s has m entries, or one more that moves no set-point: the manoeuvre's effort (see `Polytope`).
    A row's value is scaled so that 1 is about what a full action changes in one step.
    """

    gain: Array  # (m, n)
    anchor: Array  # (n + m,)
    directions: Array  # (n + m, k)
    rows: Array  # (facets, n + k)
    bounds: Array  # (facets,)
    simulations: int  # how many fresh nonlinear runs from the boundary all stayed safe

    @cached_property
    def state_rows(self) -> Array:
        return np.ascontiguousarray(self.rows[:, : self.gain.shape[1]])

    @cached_property
    def state_columns(self) -> Array:
        return np.ascontiguousarray(self.state_rows.T)

    @cached_property
    def setpoint_rows(self) -> Array:
        return np.ascontiguousarray(self.rows[:, self.gain.shape[1] :])

    @cached_property
    def offset_slope(self) -> Array:
        n = self.gain.shape[1]
        return self.directions[n:] - self.gain @ self.directions[:n]

    @cached_property
    def _anchor_offset(self) -> Array:
        n = self.gain.shape[1]
        return self.anchor[n:] - self.gain @ self.anchor[:n]

    @cached_property
    def _projection(self) -> Array:
        return (
            np.linalg.pinv(self.state_rows @ self.directions[: self.gain.shape[1]], rtol=1e-8)
            @ self.state_rows
        )

    @cached_property
    def setpoint_unit(self) -> Array:
        """(k,) the change of each entry of the set-point that moves a typical facet by 1."""
        moving = self.setpoint_rows[self.state_rows.any(axis=1)]
        return 1 / np.sqrt((moving**2).mean(axis=0) + 1e-4)

    @cached_property
    def unit_setpoint_columns(self) -> Array:
        return np.ascontiguousarray((self.setpoint_rows * self.setpoint_unit).T)

    def offset(self, setpoint: Array) -> Array:
        """The law's constant term: u = gain @ x + offset."""
        return self._anchor_offset + self.offset_slope.dot(setpoint)

    def excess(self, state: Array, setpoint: Array, sensor_noise: Array) -> float:
        """At most 0 if every state that could have given this reading is in the safe set."""
        values = (
            self.state_rows @ state + self.setpoint_rows @ setpoint + np.abs(self.state_rows) @ sensor_noise
        )
        return float((values - self.bounds).max())

    def nearest_setpoint(self, state: Array) -> Array:
        """The set-point from which the state strays least, as the facets measure it. It may break a limit."""
        setpoint = self._projection @ (state - self.anchor[: len(state)])
        setpoint[len(self.gain) :] = 0.95
        return setpoint

    def best_setpoint(self, state: Array, sensor_noise: Array) -> tuple[Array, float]:
        """A set-point with a low `excess`, and that excess. It needs no solver, as it serves when one fails."""
        fixed = self.state_rows @ state + np.abs(self.state_rows) @ sensor_noise - self.bounds
        setpoint = best = self.nearest_setpoint(state)
        least = np.inf
        for attempt in range(40):
            excess = fixed + self.setpoint_rows @ setpoint
            worst = excess.argmax()
            if excess[worst] < least:
                best, least = setpoint, float(excess[worst])
            normal = self.setpoint_rows[worst] * self.setpoint_unit
            if not (least > 0 and normal @ normal > 1e-12):
                break
            # Step across the worst facet. Should no set-point satisfy all, the later steps shrink.
            step = (excess[worst] + 0.01) / (normal @ normal) / max(1, attempt - 15)
            setpoint = setpoint - step * normal * self.setpoint_unit
        return best, least

    def shrunk(self, factor: float) -> "Backup":
        """The subset in which the distance from the set-point is `factor` times smaller."""
        n = self.gain.shape[1]
        extra = (factor - 1) * self.state_rows
        rows = self.rows + np.hstack([extra, -extra @ self.directions[:n]])
        return replace(self, rows=rows / factor, bounds=(self.bounds + extra @ self.anchor[:n]) / factor)
