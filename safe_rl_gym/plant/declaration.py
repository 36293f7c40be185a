"""The user's description of the plant, checked and put into arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypedDict

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, as_numbers, as_vector, frozen
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_CONSTRAINTS, MAX_PARAMETERS, MAX_STATES
from safe_rl_gym.tracing.trace import trace

_CHOICES = {
    "parameters_change": ("reset", "never"),
    "prior": ("nonlinear", "linear"),
    "simulate_measurement": (False, True),
}

Limits = tuple[ArrayLike, ArrayLike]
Goal = Sequence[float | None] | Mapping[int, float] | Array
Parameters = Mapping[str, float | tuple[float, float]]


class Options(TypedDict, total=False):
    """The optional keywords of `Problem.from_ode` and `Problem.from_step`, for n states and m actions.

    A single number stands for the same value on every state or action.
    """

    parameters_change: Literal["reset", "never"]  # whether each episode may have other values from the ranges
    constraints: tuple[ArrayLike, ArrayLike] | None  # (C, d), shapes (k, n) and (k,): C x <= d
    model_error: ArrayLike | None  # (n,) bound on what the equations leave out, per step, in state units
    operating_range: Limits | None  # (low, high), each (n,): where the equations hold
    sensor_noise: ArrayLike | None  # (n,) bound on |observed state - state|
    disturbance: ArrayLike | None  # (m,) bound on what is added to the action, in action units
    measurement_noise: ArrayLike | None  # (n,) standard deviation of the learner's targets
    measurement_key: str | None  # the key of `info` that holds the learner's target
    simulate_measurement: bool  # without `info`, add that noise to the next observation, as an experiment may
    prior: Literal["nonlinear", "linear"]  # the equations as written, or linearised at the goal
    prior_parameters: Mapping[str, float] | None  # the prior's parameters; by default, mid-range
    state_weights: ArrayLike | None  # (n,) the task cost is the sum of weight * (x - goal)^2
    action_weights: ArrayLike | None  # (m,) the planner adds weight * (u - holding action)^2
    cost: Callable[..., Any] | None  # cost(x, u, goal), a number per step, in place of the state weights
    saturating_residual: Callable[..., Any] | None  # r(x) in the saturating cost 1 - exp(-|r|^2 / 2)
    backup_gain: ArrayLike | None  # (m, n) K in u = u_s + K (x - x_s), in place of the searched gain
    # law(x, p), a backup action of your own. p holds the middle of each range.
    backup: Callable[..., Any] | None
    state_from_observation: Callable[[Array], ArrayLike] | None
    state_names: Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Declaration:
    """The checked form of the user's arguments; see `Options`. None means "derive it"."""

    equations: ca.Function  # (x, u, p) -> the state's derivative, or the next state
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
    constraint_rows: Array
    constraint_bounds: Array
    operating_low: Array
    operating_high: Array
    model_error: Array | None
    sensor_noise: Array
    disturbance: Array
    measurement_noise: Array
    measurement_key: str | None
    simulate_measurement: bool
    state_weights: Array | None
    action_weights: Array | None
    cost: ca.Function | None
    saturating_residual: ca.Function | None
    backup_gain: Array | None
    backup: ca.Function | None  # x -> action
    state_from_observation: Callable[[Array], ArrayLike] | None
    state_names: tuple[str, ...]

    @property
    def n_states(self) -> int:
        return len(self.state_low)

    @property
    def n_actions(self) -> int:
        return len(self.action_low)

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

    def check_goal(self, goal: Goal) -> Array:
        """The goal as a vector (n,), with NaN on the states that have none."""
        n = self.n_states
        if isinstance(goal, Mapping):
            if not set(goal) <= set(range(n)):
                raise ProblemError(f"goal's keys must be state indices from 0 to {n - 1}, got {list(goal)}")
            goal = [goal.get(index) for index in range(n)]
        vector = np.atleast_1d(as_numbers(goal, "goal", ProblemError))
        given = ~np.isnan(vector)
        if vector.shape != (n,) or not given.any() or np.isinf(vector).any():
            raise ProblemError(
                f"goal must have {n} entries, each a finite number or None, and at least one number; got {goal}"
            )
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
        for k in np.flatnonzero(
            decided & (self.constraint_rows @ np.nan_to_num(vector) > self.constraint_bounds)
        ):
            raise ProblemError(f"the goal is outside row {k} of `constraints`: move it inside the limits")
        return frozen(vector)


def declare(
    function: Callable[..., Any],
    continuous: bool,
    dt: float,
    parameters: Parameters | None,
    state_limits: Limits,
    action_limits: Limits,
    options: Options,
) -> Declaration:
    for key in options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"unknown keyword {key!r}; the optional ones are {', '.join(Options.__annotations__)}"
        )
    if not (isinstance(dt, Real) and 0 < dt < np.inf):
        raise ProblemError(f"dt must be a positive number of seconds, got {dt!r}")
    state_low, state_high = _limits(state_limits, "state_limits")
    action_low, action_high = _limits(action_limits, "action_limits")
    n, m = len(state_low), len(action_low)
    _refuse_beyond(n, MAX_STATES, "states")
    _refuse_beyond(m, MAX_ACTIONS, "actions")
    if not np.isfinite([action_low, action_high]).all():
        raise ProblemError("action_limits must be finite: give the most that the actuator can deliver")

    ranges = {name: _range(name, value) for name, value in (parameters or {}).items()}
    uncertain = tuple(name for name, (low, high) in ranges.items() if low < high)
    _refuse_beyond(len(uncertain), MAX_PARAMETERS, "uncertain parameters")
    prior = {name: np.mean(ranges[name]) for name in uncertain} | dict(options.get("prior_parameters") or {})
    for name in prior.keys() - set(uncertain):
        raise ProblemError(f"prior_parameters names {name!r}, which has no range in `parameters`")
    for key, choices in _CHOICES.items():
        if options.get(key, choices[0]) not in choices:
            raise ProblemError(f"{key} must be {choices[0]!r} or {choices[1]!r}, got {options.get(key)!r}")

    x, u, p = ca.SX.sym("x", n), ca.SX.sym("u", m), ca.SX.sym("p", len(uncertain))
    values = {name: p[uncertain.index(name)] if name in uncertain else ranges[name][0] for name in ranges}

    def amounts(key: str, size: int) -> Array | None:
        return _amounts(options.get(key), size, key)

    def amounts_or_zero(key: str, size: int) -> Array:
        given = amounts(key, size)
        return np.zeros(size) if given is None else given

    rows, bounds = _constraints(options.get("constraints"), n)
    operating = options.get("operating_range")
    operating_low, operating_high = _limits(
        state_limits if operating is None else operating, "operating_range"
    )
    if (
        len(operating_low) != n
        or (np.maximum(operating_low, state_low) >= np.minimum(operating_high, state_high)).any()
    ):
        raise ProblemError(f"operating_range must cover {n} states, and overlap state_limits on each")
    states = np.maximum(operating_low, state_low), np.minimum(operating_high, state_high)
    actions = action_low, action_high
    result = trace(function, "the model", x, u, values, limits=[states, actions, ranges])
    if result.numel() != n:
        raise ProblemError(f"the model returns {result.numel()} values, but state_limits has {n} states")
    names = tuple(map(str, options.get("state_names") or [f"x[{i}]" for i in range(n)]))
    if len(names) != n:
        raise ProblemError(f"state_names must have {n} entries, got {len(names)}")
    if options.get("cost") is not None and options.get("state_weights") is not None:
        raise ProblemError("give `cost` or `state_weights`, not both")
    if amounts_or_zero("measurement_noise", n).any() and options.get("measurement_key") is None:
        raise ProblemError(
            "measurement_noise describes the reading named by measurement_key, and none is named. For noise on "
            "the observation itself, declare its bound as sensor_noise"
        )
    return Declaration(
        equations=ca.Function("equations", [x, u, p], [result], {"cse": True}),
        continuous=continuous,
        dt=float(dt),
        parameter_names=uncertain,
        parameter_low=np.array([ranges[name][0] for name in uncertain]),
        parameter_high=np.array([ranges[name][1] for name in uncertain]),
        one_plant=options.get("parameters_change") == "never" or not uncertain,
        prior_parameters=as_vector(list(prior.values()), len(uncertain), "prior_parameters", ProblemError),
        linear_prior=options.get("prior") == "linear",
        state_low=state_low,
        state_high=state_high,
        action_low=action_low,
        action_high=action_high,
        constraint_rows=rows,
        constraint_bounds=bounds,
        operating_low=np.maximum(operating_low, state_low),
        operating_high=np.minimum(operating_high, state_high),
        model_error=amounts("model_error", n),
        sensor_noise=amounts_or_zero("sensor_noise", n),
        disturbance=amounts_or_zero("disturbance", m),
        measurement_noise=amounts_or_zero("measurement_noise", n),
        measurement_key=options.get("measurement_key"),
        simulate_measurement=bool(options.get("simulate_measurement")),
        state_weights=amounts("state_weights", n),
        action_weights=amounts("action_weights", m),
        cost=_cost(options.get("cost"), x, u, states, actions),
        saturating_residual=_residual(options.get("saturating_residual"), x, states),
        backup_gain=_gain(options.get("backup_gain"), m, n),
        backup=_law(options.get("backup"), x, m, ranges, states),
        state_from_observation=options.get("state_from_observation"),
        state_names=names,
    )


def _refuse_beyond(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ProblemError(f"the problem has {count} {what}, and the limit is {limit}: reduce the model")


def _limits(limits: Limits, name: str) -> tuple[Array, Array]:
    pair = as_numbers(limits, f"{name}, a pair (low, high) of equal length,", ProblemError)
    if pair.ndim not in (1, 2) or len(pair) != 2 or not pair.size:
        raise ProblemError(f"{name} must be a pair (low, high) of vectors, got shape {pair.shape}")
    low, high = pair.reshape(2, -1)
    if not (low < high).all():
        raise ProblemError(f"{name} needs low < high everywhere (np.inf for no limit), got {low} and {high}")
    return low, high


def _range(name: str, value: Any) -> tuple[float, float]:
    ends = as_numbers(value, f"parameter {name!r}", ProblemError).ravel()
    if len(ends) not in (1, 2) or not np.isfinite(ends).all() or ends[0] > ends[-1]:
        raise ProblemError(f"parameter {name!r} must be a number or a finite (low, high), got {value!r}")
    return float(ends[0]), float(ends[-1])


def _amounts(value: Any, size: int, name: str) -> Array | None:
    if value is None:
        return None
    vector = as_vector([value] * size if isinstance(value, Real) else value, size, name, ProblemError)
    if (vector < 0).any():
        raise ProblemError(f"{name} must not be negative, got {vector}")
    return vector


def _constraints(pair: tuple[ArrayLike, ArrayLike] | None, n: int) -> tuple[Array, Array]:
    if pair is None:
        return np.zeros((0, n)), np.zeros(0)
    rows = np.atleast_2d(as_numbers(pair[0], "constraints", ProblemError))
    if len(pair) != 2 or rows.shape[1:] != (n,) or not (np.isfinite(rows).all() and rows.any(axis=1).all()):
        raise ProblemError(
            f"constraints must be (C, d) for C x <= d, with finite non-zero rows of length {n}"
        )
    _refuse_beyond(len(rows), MAX_CONSTRAINTS, "rows of `constraints`")
    return rows, as_vector(pair[1], len(rows), "the bounds d of `constraints`", ProblemError)


def _gain(value: ArrayLike | None, m: int, n: int) -> Array | None:
    if value is None:
        return None
    gain = np.atleast_2d(as_numbers(value, "backup_gain", ProblemError))
    if gain.shape != (m, n) or not np.isfinite(gain).all():
        raise ProblemError(f"backup_gain must be finite, of shape ({m}, {n}); got shape {gain.shape}")
    return gain


def _law(
    law: Callable[..., Any] | None, x: ca.SX, m: int, ranges: dict[str, tuple[float, float]], states: Limits
) -> ca.Function | None:
    if law is None:
        return None
    middle = {name: (low + high) / 2 for name, (low, high) in ranges.items()}
    action = trace(law, "backup(x, p)", x, middle, limits=[states, ranges])
    if action.numel() != m:
        raise ProblemError(f"backup(x, p) returns {action.numel()} values, but action_limits has {m} actions")
    return ca.Function("backup", [x], [action])


def _cost(
    cost: Callable[..., Any] | None, x: ca.SX, u: ca.SX, states: Limits, actions: Limits
) -> ca.Function | None:
    if cost is None:
        return None
    goal = ca.SX.sym("goal", x.numel())
    value = trace(cost, "cost(x, u, goal)", x, u, goal, limits=[states, actions, states])
    if value.numel() != 1:
        raise ProblemError(f"cost(x, u, goal) must return one number, got {value.numel()}")
    return ca.Function("cost", [x, u, goal], [value])


def _residual(residual: Callable[..., Any] | None, x: ca.SX, states: Limits) -> ca.Function | None:
    if residual is None:
        return None
    return ca.Function("residual", [x], [trace(residual, "saturating_residual(x)", x, limits=[states])])
