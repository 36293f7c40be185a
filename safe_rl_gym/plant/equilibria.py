"""Finding the states and actions at which the nominal plant rests."""

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.plant.declaration import Declaration


class Equilibria:
    """Newton's method on the equilibrium condition, over z = [state, action]."""

    def __init__(self, declared: Declaration) -> None:
        self._declared = declared
        n = declared.n_states

        def drift(z: Symbolic) -> dict[str, Symbolic]:
            change = declared.equations(z[:n], z[n:], declared.nominal_parameters)
            change = change if declared.continuous else change - z[:n]
            return {"drift": change, "jacobian": ca.jacobian(change, z).T}

        self._drift = Buffered.build(
            drift, {"z": np.zeros(n + declared.n_actions)}, {"jacobian": (n, -1)}, ca.SX
        )
        self.low = np.r_[declared.operating_low, declared.action_low]
        self.high = np.r_[declared.operating_high, declared.action_high]

    def near_goal(self, goal: Array, rng: np.random.Generator) -> Array:
        """The equilibrium inside the limits that is nearest to the goal."""
        bounded = np.isfinite(self.high - self.low)
        low, high = np.where(bounded, self.low, 0), np.where(bounded, self.high, 0)
        guess = np.where(bounded, (low + high) / 2, np.clip(0, self.low + 1, self.high - 1))
        has_goal = np.r_[~np.isnan(goal), np.zeros(self._declared.n_actions, bool)]
        guess[has_goal] = goal[~np.isnan(goal)]
        scale = self._rough_scale(guess, np.where(bounded, (high - low) / 2, np.nan))
        weights = np.where(has_goal, 1, 1e-4)
        first = self.nearest(guess, scale, weights)
        if first is not None:
            return first
        found = self.sample(guess, scale, rng, 200)
        if not len(found):
            raise ProblemError(
                "the model has no equilibrium inside the limits, so no backup controller can hold it still: "
                "check the equations and their units, or widen action_limits"
            )
        return found[np.argmin(np.linalg.norm((found - guess) * weights / scale, axis=1))]

    def sample(self, centre: Array, scale: Array, rng: np.random.Generator, tries: int) -> Array:
        """Equilibria spread over the limits, shape (count, n + m)."""
        low = np.where(np.isfinite(self.low), self.low, centre - scale)
        high = np.where(np.isfinite(self.high), self.high, centre + scale)
        found = [self.nearest(rng.uniform(low, high), scale, np.ones(len(scale))) for _ in range(tries)]
        return np.array([z for z in found if z is not None]).reshape(-1, len(scale))

    def nearest(
        self, target: Array, scale: Array, weights: Array, start: Array | None = None
    ) -> Array | None:
        """An equilibrium locally nearest to `target`, or None if none is found inside the limits."""
        z = (target if start is None else start).copy()
        for iteration in range(40):
            drift, jacobian = self._linearise(z, scale)
            if not (np.isfinite(drift).all() and np.isfinite(jacobian).all()):
                return None
            if iteration > 3 and np.abs(drift).max() < 1e-9:
                inside = (self.low <= z).all() and (z <= self.high).all()
                return z if inside and not self._declared.violates(z[: len(drift)]) else None
            inverse = np.linalg.pinv(jacobian, rtol=1e-10)
            step = -inverse @ drift
            if iteration < 15:  # then stop sliding, so that a strongly curved family converges too
                free = np.linalg.svd(jacobian)[2][round(np.trace(inverse @ jacobian)) :].T
                wanted = weights * ((target - z) / scale - step)
                step += free @ np.linalg.lstsq(weights[:, None] * free, wanted)[0]
            bounded_step = np.abs(step[np.isfinite(self.high - self.low)]).max()
            z += scale * step / max(1.0, 2 * bounded_step)
        return None

    def _linearise(self, z: Array, scale: Array) -> tuple[Array, Array]:
        arrays = self._drift.arrays
        arrays["z"][:] = z
        self._drift.run()
        with np.errstate(invalid="ignore"):
            jacobian = arrays["jacobian"] * scale
            norms = np.linalg.norm(jacobian, axis=1)
            norms[norms == 0] = 1
            return arrays["drift"] / norms, jacobian / norms[:, None]

    def _rough_scale(self, z: Array, known: Array) -> Array:
        """Give each unlimited state the size of what drives it, so that its unit does not matter."""
        arrays = self._drift.arrays
        arrays["z"][:] = z
        self._drift.run()
        coupling = np.abs(np.nan_to_num(arrays["jacobian"], posinf=0, neginf=0))
        scale, n = np.nan_to_num(known), len(coupling)
        for _ in range(n):
            driven = coupling @ scale * (self._declared.dt if self._declared.continuous else 1)
            scale[:n] = np.where(scale[:n] > 0, scale[:n], driven)
        return np.where(scale > 0, scale, 1.0)
