"""Finding the states and actions at which the nominal plant rests."""

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Declaration

_ITERATIONS, _SLIDING_ITERATIONS = 40, 15
_RESTARTS = 200
_NUDGE = 1e-6  # in scales
_ACROSS_DEAD_BAND = 0.6  # in half-ranges of an action


class Equilibria:
    """Newton's method on the equilibrium condition, over z = [state, action], from many starts at once.

    `others` is the equations' third argument. A `roaming` state need not rest, and one with a `pinned` value has it.
    """

    def __init__(
        self,
        declared: Declaration,
        equations: ca.Function,
        others: Array,
        roaming: NDArray[np.bool_],
        pinned: Array,
    ) -> None:
        self._declared, self._pinned, n = declared, pinned, declared.n_states
        z = ca.SX.sym("z", n + declared.n_actions)
        x = ca.vcat([z[i] if np.isnan(value) else ca.SX(value) for i, value in enumerate(pinned)])
        change = (
            declared.dt * equations(x, z[n:], others)
            if declared.continuous
            else equations(x, z[n:], others) - x
        )
        self._change = ca.Function("change", [z], [ca.densify(change * ca.DM(1.0 - roaming))])
        self.low = np.r_[declared.operating_low, declared.action_low]
        self.high = np.r_[declared.operating_high, declared.action_high]

    def near_goal(self, goal: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The equilibrium inside the limits that is nearest to the goal, and a rough scale for each entry."""
        bounded = np.isfinite(self.high - self.low)
        low, high = np.where(bounded, self.low, 0), np.where(bounded, self.high, 0)
        guess = np.where(bounded, (low + high) / 2, np.clip(0, self.low + 1, self.high - 1))
        if (start := self._declared.start) is not None:  # a state without limits may rest far from zero
            known = np.flatnonzero(np.isfinite(start).all(axis=0) & ~bounded[: start.shape[1]])
            guess[known] = start[:, known].mean(axis=0)
        has_goal = np.r_[~np.isnan(goal), np.zeros(self._declared.n_actions, bool)]
        guess[has_goal] = goal[~np.isnan(goal)]
        scale = self._rough_scale(guess, np.where(bounded, (high - low) / 2, 0))
        weights = np.where(has_goal, 1, 1e-4)
        found = self.nearest(guess[None], scale, weights)
        if not len(found):
            starts = self.scatter(guess, scale, rng, _RESTARTS)
            found = np.vstack([self.nearest(guess, scale, weights, starts), self.nearest(starts, scale, 1.0)])
        if not len(found):
            raise ProblemError(
                "no equilibrium was found inside the limits, so no backup controller can hold the plant still: "
                "check the equations and their units, or widen action_limits"
            )
        return found[np.argmin(np.linalg.norm((found - guess) * weights / scale, axis=1))], scale

    def scatter(self, centre: Array, extent: Array, rng: np.random.Generator, count: int) -> Array:
        """Points within the limits, or within `extent` of `centre` where there is none."""
        low = np.where(np.isfinite(self.low), self.low, centre - extent)
        high = np.where(np.isfinite(self.high), self.high, centre + extent)
        return rng.uniform(low, high, (count, len(low)))

    @np.errstate(all="ignore")  # a start may be where the equations are undefined
    def nearest(
        self, targets: Array, scale: Array, weights: Array | float, starts: Array | None = None
    ) -> Array:
        """For each row, an equilibrium locally nearest its target. Those not found inside the limits are left out."""
        z, n = (targets if starts is None else starts).copy(), self._declared.n_states
        targets, weights = np.broadcast_to(targets, z.shape), np.broadcast_to(weights, len(scale))
        found, bounded = np.zeros(len(z), bool), np.isfinite(self.high - self.low)
        going = np.arange(len(z))
        for iteration in range(_ITERATIONS):
            drift, slopes = self._linearise(z[going], scale)
            finite = np.isfinite(drift).all(axis=1) & np.isfinite(slopes).all(axis=(1, 2))
            found[going] = finite & (np.abs(drift).max(axis=1) < 1e-9) & (iteration > 3)
            keep = finite & ~found[going]
            going, drift, slopes = going[keep], drift[keep], slopes[keep]
            if not len(going):
                break
            inverse = np.linalg.pinv(slopes, rtol=1e-7)
            step = -(inverse @ drift[..., None])[..., 0]
            if (
                iteration < _SLIDING_ITERATIONS
            ):  # then stop sliding, so that a strongly curved family converges too
                free = np.eye(len(scale)) - inverse @ slopes
                wanted = weights * ((targets[going] - z[going]) / scale - step)
                step += (free @ np.linalg.pinv(weights[:, None] * free, rtol=1e-7) @ wanted[..., None])[
                    ..., 0
                ]
            moved = z[going] + scale * step / np.maximum(
                1, 2 * np.abs(step[:, bounded]).max(axis=1, keepdims=True)
            )
            z[going] = np.where(np.abs(moved) < 1e-10 * scale, 0, moved)  # friction switches at exactly zero

        rounding = 1e-8 * scale
        z[:, :n] = np.where(np.isnan(self._pinned), z[:, :n], self._pinned)
        z = z[found & ((self.low - rounding <= z) & (z <= self.high + rounding)).all(axis=1)].clip(
            self.low, self.high
        )
        return z[[not self._declared.violates(state) for state in z[:, :n]]]

    def slopes(self, z: Array, scale: Array) -> Array:
        """(points, n, n + m): how one step's change depends on z. An action's is seen across any dead band."""
        n = self._declared.n_states
        near, wide = (self._differences(z, width * scale) for width in (_NUDGE, _ACROSS_DEAD_BAND))
        dead = ~near.any(axis=1, keepdims=True) & (np.arange(len(scale)) >= n)
        return np.where(dead, wide, near)

    def _differences(self, z: Array, widths: Array) -> Array:
        """Central where the equations are defined on both sides, and otherwise one-sided."""
        moves = np.vstack([0 * widths, np.diag(widths), -np.diag(widths)])
        values = (
            self._change((z[:, None] + moves).reshape(-1, len(widths)).T)
            .full()
            .T.reshape(len(z), len(moves), -1)
        )
        up, down = (
            values[:, 1 : 1 + len(widths)] - values[:, :1],
            values[:, :1] - values[:, 1 + len(widths) :],
        )
        both = np.where(np.isnan(up), down, np.where(np.isnan(down), up, (up + down) / 2))
        return (both / widths[:, None]).mT

    def _linearise(self, z: Array, scale: Array) -> tuple[Array, Array]:
        slopes = self.slopes(z, scale) * scale
        norms = np.linalg.norm(slopes, axis=2)
        norms[norms == 0] = 1
        return self._change(z.T).full().T / norms, slopes / norms[..., None]

    def _rough_scale(self, z: Array, known: Array) -> Array:
        """Give each unlimited state the size of what drives it, so that its unit does not matter."""
        trial = np.where(known > 0, known, np.maximum(np.abs(z), 1))
        coupling = np.abs(np.nan_to_num(self.slopes(z[None], trial)[0], posinf=0, neginf=0))
        scale, n = known.copy(), len(coupling)
        for _ in range(n):
            scale[:n] = np.where(scale[:n] > 0, scale[:n], coupling @ scale)
        return np.where(scale > 0, scale, 1.0)
