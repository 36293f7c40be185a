"""The user's description of the plant: its keywords, and the form that `declaring` checks it into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypedDict

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Indices, as_numbers, frozen
from safe_rl_gym.numerics.graphs import reads
from safe_rl_gym.plant.arguments import Limits
from safe_rl_gym.plant.context import Context
from safe_rl_gym.plant.coverage import Coverage
from safe_rl_gym.plant.world import World

FixedGoal = Sequence[float | None] | Mapping[int, float] | Array
Parameters = Mapping[str, float | tuple[float, float]]


class Options(TypedDict, total=False):
    """The optional keywords of `Problem.from_ode` and `Problem.from_step`, for n states and m actions.

    A single number stands for the same value on every state or action.
    """

    parameters_change: Literal["reset", "never"]  # whether each episode may have other values from the ranges
    # g(x, u, p), whose values must be at most 0; or (C, d), of shapes (k, n) and (k,), for C x <= d
    constraints: Callable[..., Any] | tuple[ArrayLike, ArrayLike] | None
    signals: Mapping[str, tuple[float, float]] | None  # unknown, and anywhere in its range at each step
    context: Mapping[str, ArrayLike] | None  # known, of fixed shape, and changeable while running
    context_from: Callable[[Any, Mapping[str, Any]], Mapping[str, ArrayLike]] | None  # f(observation, info)
    discrete_actions: ArrayLike | None  # (count, m) the action that each index of a discrete space stands for
    angles: Sequence[int] | None  # the states that wrap at 2 pi
    model_error: ArrayLike | None  # (n,) bound on what the equations leave out, per step, in state units
    unmodelled: (
        ArrayLike | None
    )  # (n,) likewise, on a smooth term of the state and the action, which is learned
    operating_range: Limits | None  # (low, high), each (n,): where the equations hold
    sensors: Callable[..., Any] | None  # h(x, p): the observation is these r readings, and not the state
    sensor_noise: ArrayLike | None  # (r,) bound on each reading's error; without sensors, (n,)
    sensor_std: ArrayLike | None  # (r,) standard deviation of Gaussian noise on each reading, besides that
    sensor_names: Sequence[str] | None
    start: Limits | None  # (low, high), each (n,): where the state lies at a reset
    delay: int  # an action takes effect this many steps later
    action_rate: ArrayLike | None  # (m,) the most by which each action may change in one step
    disturbance: ArrayLike | None  # (m,) bound on what is added to the action, in action units
    measurement_noise: ArrayLike | None  # (n,) standard deviation of the learner's targets
    measurement_key: str | None  # the key of `info` that holds the learner's target
    simulate_measurement: bool  # without `info`, add that noise to the next observation, as an experiment may
    prior: Literal["nonlinear", "linear"]  # the equations as written, or linearised at the goal
    prior_parameters: Mapping[str, float] | None  # the prior's parameters; by default, mid-range
    state_weights: ArrayLike | None  # (n,) the task cost is the sum of weight * (x - goal)^2
    action_weights: ArrayLike | None  # (m,) the planner adds weight * (u - holding action)^2
    cost: Callable[..., Any] | None  # cost(x, u, goal) or cost(x, u, goal, p), in place of the weights
    saturating_residual: Callable[..., Any] | None  # r(x) in the saturating cost 1 - exp(-|r|^2 / 2)
    backup_gain: ArrayLike | None  # (m, n) K in u = u_s + K (x - x_s), in place of the searched gain
    # law(x, p), a backup action of your own. p holds the middle of each range.
    backup: Callable[..., Any] | None
    state_from_observation: Callable[[Any], ArrayLike] | None
    state_names: Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Readings:
    function: ca.Function  # (x, parameters) -> the readings
    noise: Array
    deviation: Array
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Hints:
    """From a constructor that knows its kind of plant. They only guide the choice among backups."""

    shoves: Array  # (count, n) a regulator is tried from rests with these added, too
    anchor_weights: Array  # (n,) how much each state counts in finding the nearest regulator
    secant_share: float  # of the usual widths over which slopes are taken


@dataclass(frozen=True, eq=False)
class Declaration:
    """The checked form of the user's arguments; see `Options`. None means "derive it"."""

    equations: ca.Function  # (x, u, [parameters, signals, drives]) -> the derivative, or the next state
    fences: ca.Function  # (x, u, [parameters, signals], context, time) -> the values of constraints(x, u, p)
    world: World
    coverage: Coverage | None = field(default=None, kw_only=True)  # of a log; its faces are the last fences
    angles: NDArray[np.bool_]
    continuous: bool
    dt: float
    parameter_names: tuple[str, ...]  # the uncertain ones; fixed ones are constants in `equations`
    parameter_low: Array
    parameter_high: Array
    one_plant: bool  # the parameters are the same in every episode and environment
    prior_parameters: Array
    linear_prior: bool
    state_low: Array
    state_high: Array
    action_low: Array
    action_high: Array
    discrete_actions: Array | None  # (*shape, m)
    constraint_rows: Array
    constraint_bounds: Array
    operating_low: Array
    operating_high: Array
    model_error: Array | None
    unmodelled: Array
    sensor_noise: Array  # (n,) on an observed state, and so zero if there are `sensors`
    sensors: Readings | None
    start: Array | None  # (2, n)
    delay: int
    action_rate: Array  # (m,) infinite where there is no limit
    disturbance: Array
    measurement_noise: Array
    measurement_key: str | None
    simulate_measurement: bool
    state_weights: Array | None
    action_weights: Array | None
    cost: ca.Function | None  # (x, u, goal, context, time)
    saturating_residual: ca.Function | None
    backup_gain: Array | None
    backup: ca.Function | None  # x -> action
    state_from_observation: Callable[[Any], ArrayLike] | None
    state_names: tuple[str, ...]
    remarks: tuple[str, ...] = ()  # what a constructor has searched or estimated, for the report
    hints: Hints | None = None

    @property
    def n_states(self) -> int:
        return len(self.state_low)

    @property
    def n_actions(self) -> int:
        return len(self.action_low)

    @property
    def secant_share(self) -> float:
        return self.hints.secant_share if self.hints else 1.0

    @property
    def n_readings(self) -> int:
        return self.n_states if self.sensors is None else len(self.sensors.names)

    @property
    def estimated(self) -> bool:
        """Whether the state in which an action takes effect is not observed."""
        return self.sensors is not None or self.delay > 0

    @cached_property
    def ramps(self) -> bool:
        """Whether an action's rate limit can bind."""
        return bool(np.isfinite(self.action_rate).any())

    @property
    def choices(self) -> Array:
        """(count, m) the discrete actions, of which a continuous plant has none."""
        return np.reshape(
            [] if self.discrete_actions is None else self.discrete_actions, (-1, self.n_actions)
        )

    @property
    def n_fences(self) -> int:
        return int(self.fences.size1_out(0))

    @property
    def n_own_fences(self) -> int:
        """Those that are the user's limits. To leave a log's region breaks none."""
        return self.n_fences - (len(self.coverage.directions) if self.coverage else 0)

    @cached_property
    def fence_reads(self) -> NDArray[np.bool_]:
        """(fences, n + m + 2): whether each reads each state, each action, the context and the time."""
        inputs = self.fences.sx_in()
        parts = [*ca.vertsplit(inputs[0]), *ca.vertsplit(inputs[1]), *inputs[3:]]
        return reads(self.fences(*inputs), parts)

    @property
    def nominal_parameters(self) -> Array:
        return (self.parameter_low + self.parameter_high) / 2

    @property
    def parameter_ranges(self) -> Array:
        """(2, k): the lows, then the highs."""
        return np.array([self.parameter_low, self.parameter_high])

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        """Plausible plants, (count, k). Half the values lie on an end of their range, where trouble is."""
        low, high = self.parameter_ranges
        return np.clip(low + (high - low) * rng.uniform(-0.5, 1.5, (count, len(low))), low, high)

    def violates(self, state: Array, is_reading: bool = False) -> bool:
        """True for NaN too. A reading counts only if no sensor noise can explain it."""
        rows, bounds, reading_bounds = self._limit_rows
        return not all((rows.dot(state) <= (reading_bounds if is_reading else bounds)).tolist())

    @cached_property
    def _limit_rows(self) -> tuple[Array, Array, Array]:
        rows = np.vstack([np.eye(self.n_states), -np.eye(self.n_states), self.constraint_rows])
        bounds = np.r_[self.state_high, -self.state_low, self.constraint_bounds]
        return rows, bounds, bounds + np.abs(rows) @ self.sensor_noise

    def broken_fences(self, state: Array, action: Array | None, context: Context, time: float) -> Indices:
        """Their indices, for the middle of each range. Without an action, those that read it are left out."""
        n, values = self.n_states, np.r_[self.nominal_parameters, self.world.signal_ranges.mean(axis=0)]
        taken = self.action_low if action is None else action
        broken = ~(self.fences(state, taken, values, context.values, time).full().ravel() <= 0)
        broken[self.n_own_fences :] = False
        return np.flatnonzero(broken & ~self.fence_reads[:, n:-2].any(axis=1) if action is None else broken)

    def sample_fences(self, z: Array) -> Array:
        """Their values at rows of [state, action], by which two problems are told apart."""
        n, world = self.n_states, self.world
        unknown = np.r_[self.parameter_high, world.signal_ranges[1]]
        found = [
            self.fences(each[:n], each[n:], unknown, world.probe_context, (1 + i) ** 4 * self.dt).full()
            for i, each in enumerate(z)
        ]
        return np.nan_to_num(np.reshape(found, (len(z), -1)))

    def as_goal(self, goal: FixedGoal, name: str = "goal") -> Array:
        """A vector (n,), with NaN on the states that have no goal."""
        n = self.n_states
        if isinstance(goal, Mapping):
            if not set(goal) <= set(range(n)):
                raise ProblemError(f"{name}'s keys must be state indices from 0 to {n - 1}, got {list(goal)}")
            goal = [goal.get(index) for index in range(n)]
        vector = np.atleast_1d(as_numbers(goal, name, ProblemError))
        if vector.shape != (n,) or np.isnan(vector).all() or np.isinf(vector).any():
            raise ProblemError(
                f"{name} must have {n} entries, each a finite number or None, and at least one number; got {goal}"
            )
        return vector

    def check_goal(self, goal: FixedGoal) -> Array:
        """`as_goal`, for one that must lie within the limits that never change."""
        vector = self.as_goal(goal)
        given = ~np.isnan(vector)
        for limits, low, high in [
            ("state_limits", self.state_low, self.state_high),
            ("operating_range", self.operating_low, self.operating_high),
        ]:
            for i in np.flatnonzero((vector < low) | (vector > high)):
                raise ProblemError(
                    f"the goal of {self.state_names[i]}, {vector[i]:g}, is outside its {limits} "
                    f"[{low[i]:g}, {high[i]:g}]: move the goal inside, or widen the limits"
                )
        decided = ~self.constraint_rows[:, ~given].any(axis=1)
        outside = decided & (self.constraint_rows @ np.nan_to_num(vector) > self.constraint_bounds)
        broken = self.broken_fences(np.nan_to_num(vector), None, self.world.context, 0)
        undecided = np.any(self.fence_reads[:, np.r_[~given, [True] * (self.n_actions + 2)]], axis=1)
        for k in [*np.flatnonzero(outside), *broken[~undecided[broken]]]:
            raise ProblemError(f"the goal is outside row {k} of `constraints`: move it inside the limits")
        return frozen(vector)
