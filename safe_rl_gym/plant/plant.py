"""The declaration together with its natural scales, which make every later step independent of units."""

import numpy as np
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.dynamics import FINE, Dynamics
from safe_rl_gym.plant.equilibria import Equilibria
from safe_rl_gym.plant.extremes import extreme_plants
from safe_rl_gym.plant.symmetry import find_symmetries

_LONG_DRIVE = 12  # steps at a typical speed
_DEFAULT_MODEL_ERROR = 0.005  # of `reach`
# How many scales an infinite limit is replaced by. Along a symmetry, distance does no harm.
_ENVELOPE, _ENVELOPE_ALONG_SYMMETRY = 6, 1000
NUMERICAL_ERROR = 1e-4  # of `reach`: allowed for even where no model error is declared
FLOAT32_ROUNDING = 2e-7  # of a value: a few roundings, as a simulator may also compute in float32
_MOST_ROUNDING = 1e-3  # of a scale. Allowing for more would slow a plant that is read in float64.


class Plant:
    """Vectors over z = [state, action] have length n + m, and are in the user's units.

    anchor: the nominal equilibrium nearest to the goal, over z.
    equilibria: others, spread over the limits, (count, n + m).
    symmetric: (n,) true for a state on which the dynamics do not depend, such as a cart's position.
    varies: the opposite, over z.
    settable: (n,) true for a state that differs between equilibria, as a position does and a speed does not.
    scale: the size of each entry's range, over z.
    reach: (n,) how far a full action can move each state within one step.
    low, high: the limits over z, with every infinite one made finite.
    rounding, action_rounding: (n,) and (m,) how far a reading or an action may be off without any noise being declared.
    parameters: (plants, k) the nominal plant, then the extreme ones.
    integration_error: (n,) how far even the fine integrator can be off, which matters where the equations jump.
    """

    def __init__(self, declared: Declaration, goal: Array, rng: np.random.Generator) -> None:
        self.declared = declared
        self.n, self.m = n, m = declared.n_states, declared.n_actions
        self._search = Equilibria(declared)
        self.anchor = self._search.near_goal(goal, rng)
        self.dynamics = Dynamics(declared, self.anchor, rng)
        self.symmetric = find_symmetries(declared)
        self.varies = np.r_[~self.symmetric, [True] * m]

        jacobian = self.dynamics.linearise(self.anchor, declared.nominal_parameters[None])[1][0]
        a, b = jacobian[:, :n], jacobian[:, n:]
        action_scale = (declared.action_high - declared.action_low) / 2
        self.reach = _reach(a, b * action_scale, declared)
        self.scale = np.r_[self._state_scale(a, b * action_scale), action_scale]
        family = np.linalg.svd((jacobian - np.eye(n, n + m)) * self.scale / self.scale[:n, None])[2][n:]
        self.settable = np.linalg.norm(family[:, :n], axis=0) > 1e-6
        self.equilibria = self._search.sample(self.anchor, self.scale, rng, 20 * m + 10)

        envelope = self.scale * np.where(self.varies, _ENVELOPE, _ENVELOPE_ALONG_SYMMETRY)
        self.low = np.where(np.isfinite(self._search.low), self._search.low, self.anchor - envelope)
        self.high = np.where(np.isfinite(self._search.high), self._search.high, self.anchor + envelope)
        given = declared.model_error
        self.model_error = _DEFAULT_MODEL_ERROR * self.reach if given is None else given
        rounding = FLOAT32_ROUNDING * np.maximum(np.abs(self.low), np.abs(self.high))
        self.rounding, self.action_rounding = np.split(np.minimum(rounding, _MOST_ROUNDING * self.scale), [n])
        nearby = np.clip(self.anchor + np.outer([-0.5, 0.5], self.scale), self.low, self.high)
        self.parameters = extreme_plants(self.dynamics, self.anchor, nearby[0], nearby[1], rng)
        z = self.crowd_towards_rest(rng.uniform(nearby[0], nearby[1], (2000, n + m)), rng).T
        plants = self.parameters[np.arange(2000) % len(self.parameters)].T
        fine, finer = (self.dynamics.step_many(z, plants, refinement) for refinement in (FINE, 4 * FINE))
        self.integration_error = 2 * np.nan_to_num(np.abs(fine - finer), posinf=0).max(axis=1)

    def crowd_towards_rest(self, z: Array, rng: np.random.Generator) -> Array:
        """Move half the entries of these points, (N, n + m), towards the anchor, where friction switches."""
        return self.anchor + (z - self.anchor) * np.minimum(10 ** rng.uniform(-4, 4, z.shape), 1)

    def rest_point(self, goal: Array) -> Array:
        """The point over z at which a planner aims: the goal, completed by the nearest equilibrium."""
        has_goal = np.r_[~np.isnan(goal), [False] * self.m]
        target = np.where(has_goal, np.r_[goal, np.zeros(self.m)], self.anchor)
        nearest = self._search.nearest(target, self.scale, np.where(has_goal, 1, 1e-4), start=self.anchor)
        return target if nearest is None else np.where(has_goal, target, nearest)

    def _state_scale(self, a: Array, b: Array) -> Array:
        """Half the range of a limited state; for the others, how far they swing under feedback."""
        low = self.declared.operating_low
        high = self.declared.operating_high
        anchor = self.anchor[: self.n]
        limited = np.isfinite(high - low)
        room = np.where(limited, (high - low) / 2, np.minimum(high - anchor, anchor - low))
        room = np.where(limited, room, np.maximum(room, 3 * self.reach))
        scale = self._swing(a, b, room)
        # Nothing says how far off a symmetric state may start, so allow for a long drive, and for one from 0.
        unbounded = self.symmetric & ~limited
        for _ in range(3 * unbounded.any()):
            drive = _LONG_DRIVE * np.abs(a - np.eye(self.n)) @ scale
            room = np.where(
                unbounded,
                np.max([np.nan_to_num(room, posinf=0), np.abs(anchor), drive, 3 * self.reach], axis=0),
                room,
            )
            scale = self._swing(a, b, room)
        return np.where(limited, room, scale)

    def _swing(self, a: Array, b: Array, room: Array) -> Array:
        """How far each state goes under a gentle feedback, when one with a finite `room`, or an action, fills it."""
        known = np.isfinite(room)
        unit = np.where(known, room, self.reach)
        a, b = a * unit / unit[:, None], b / unit[:, None]
        gain = lqr_gain(a, b, np.where(known, 1, 1e-8 if known.any() else 1e-3), self.declared.state_names)
        swing = solve_discrete_lyapunov(a + b @ gain, b @ b.T)
        spread = np.sqrt(np.abs(np.diag(swing)))
        first_limit = np.r_[spread[known], np.sqrt(np.abs(np.diag(gain @ swing @ gain.T))), 0.02].max()
        sizes = [self.reach, unit * spread / first_limit]
        if np.abs(np.linalg.eigvals(a)).max() < 1 - 1e-6:  # a stable plant goes as far as its input takes it
            sizes.append(unit * np.abs(np.linalg.solve(np.eye(self.n) - a, b)).sum(axis=1))
        return np.max([*sizes, np.where(known, room, 0)], axis=0)


def lqr_gain(a: Array, b: Array, state_weights: Array, names: tuple[str, ...]) -> Array:
    """The gain K, for u = K x, that minimises the sum of state_weights * x^2 + u^2."""
    try:
        value = solve_discrete_are(a, b, np.diag(state_weights), np.eye(b.shape[1]))
        gain = -np.linalg.solve(np.eye(b.shape[1]) + b.T @ value @ b, b.T @ value @ a)
        if np.abs(np.linalg.eigvals(a + b @ gain)).max() < 1 - 1e-9:
            return gain
    except (np.linalg.LinAlgError, ValueError):
        pass
    values, modes = np.linalg.eig(a.T)
    authority = np.where(np.abs(values) > 1 - 1e-6, np.linalg.norm(b.T @ modes, axis=0), np.inf)
    culprit = names[int(np.abs(modes[:, np.argmin(authority)]).argmax())]
    raise ProblemError(
        f"the model is not stabilisable: at its equilibrium, the action cannot steer a mode of {culprit} that "
        "does not decay by itself. Check that the action enters the equations, or make that state a parameter"
    )


def _reach(a: Array, b: Array, declared: Declaration) -> Array:
    """The largest change in one step that follows, within two steps of its start, from one full action."""
    n = len(a)
    pulse = np.array([np.zeros_like(b)] + [np.linalg.matrix_power(a, k) @ b for k in range(n + 1)])
    changes = np.abs(np.diff(pulse, axis=0)).sum(axis=2)
    start = (changes > 1e-9 * changes.max(axis=0)).argmax(axis=0)
    reach = np.maximum(changes[start, range(n)], changes[np.minimum(start + 1, n), range(n)])
    # A state that no action moves has only its limits to give it a size.
    size = declared.operating_high - declared.operating_low
    return np.where(reach > 0, reach, np.where(np.isfinite(size), size / 100, 1.0))
