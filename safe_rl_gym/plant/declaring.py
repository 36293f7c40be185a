"""From the user's arguments to a `Declaration`: checking the numbers, and tracing the functions."""

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Symbolic, as_vector
from safe_rl_gym.plant.arguments import (
    Limits,
    as_amounts,
    as_angles,
    as_delay,
    as_gain,
    as_limits,
    as_range,
    as_rate,
    as_rows,
    refuse_beyond,
)
from safe_rl_gym.plant.choices import as_choices, limits_of, straightened
from safe_rl_gym.plant.declaration import Declaration, Options, Parameters
from safe_rl_gym.plant.readings import as_names, checked_start, declare_readings
from safe_rl_gym.plant.sizes import (
    MAX_ACTIONS,
    MAX_FENCES,
    MAX_LOOP,
    MAX_PARAMETERS,
    MAX_STATES,
)
from safe_rl_gym.plant.world import WorldSymbols
from safe_rl_gym.tracing.trace import trace

_CHOICES = {
    "parameters_change": ("reset", "never"),
    "prior": ("nonlinear", "linear"),
    "simulate_measurement": (False, True),
}
FULL_TURN = 2 * np.pi - 0.01  # so that limits typed as +-3.14 count


def declare(
    function: Callable[..., Any],
    continuous: bool,
    dt: float,
    parameters: Parameters | None,
    state_limits: Limits,
    action_limits: Limits | None,
    options: Options,
) -> Declaration:
    check_keywords(options)
    if not (isinstance(dt, Real) and 0 < dt < np.inf):
        raise ProblemError(f"dt must be a positive number of seconds, got {dt!r}")
    state_low, state_high = as_limits(state_limits, "state_limits")
    listed = options.get("discrete_actions")
    choices = None if listed is None else as_choices(listed)
    actions = action_low, action_high = limits_of(choices, action_limits)
    n, m = len(state_low), len(action_low)
    refuse_beyond(n, MAX_STATES, "states")
    refuse_beyond(m, MAX_ACTIONS, "actions")
    if not np.isfinite(actions).all():
        raise ProblemError("action_limits must be finite: give the most that the actuator can deliver")
    angles = as_angles(options.get("angles"), n)
    state_low, state_high = _opened(angles, state_low, state_high)
    states = _operating_range(options.get("operating_range"), state_low, state_high, angles)
    names = as_names(options.get("state_names"), [f"x[{i}]" for i in range(n)], "state_names")

    ranges = {name: as_range(value, f"parameter {name!r}") for name, value in (parameters or {}).items()}
    uncertain = tuple(name for name, (low, high) in ranges.items() if low < high)
    refuse_beyond(len(uncertain), MAX_PARAMETERS, "uncertain parameters")
    prior = {name: np.mean(ranges[name]) for name in uncertain} | dict(options.get("prior_parameters") or {})
    for name in prior.keys() - set(uncertain):
        raise ProblemError(f"prior_parameters names {name!r}, which has no range in `parameters`")

    def amounts(key: str, size: int) -> Array | None:
        return as_amounts(options.get(key), size, key)

    def amounts_or_zero(key: str, size: int) -> Array:
        given = amounts(key, size)
        return np.zeros(size) if given is None else given

    if amounts_or_zero("measurement_noise", n).any() and options.get("measurement_key") is None:
        raise ProblemError(
            "measurement_noise describes the reading named by measurement_key, and none is named. For noise on "
            "the observation itself, declare its bound as sensor_noise"
        )
    constraints = options.get("constraints")
    rows, bounds = as_rows(None if callable(constraints) else constraints, n)
    around = WorldSymbols(options.get("signals"), options.get("context"), ranges)
    tracer = _Tracer(states, actions, ranges, uncertain, around)
    result = tracer.of_everything(function, "the model")
    if result.numel() != n:
        raise ProblemError(f"the model returns {result.numel()} values, but state_limits has {n} states")
    fences = (
        tracer.of_everything(constraints, "constraints(x, u, p)") if callable(constraints) else ca.SX(0, 1)
    )
    refuse_beyond(fences.numel(), MAX_FENCES, "values of constraints(x, u, p)")
    if choices is not None:
        result = straightened(result, tracer.u, choices, amounts_or_zero("disturbance", m))
    sensors = declare_readings(tracer.sensors, options, names)
    world, result, drives = around.separate(result, fences, options.get("context_from"))
    x, u, unknown = tracer.x, tracer.u, ca.vertcat(tracer.p, around.signals)
    declared = Declaration(
        equations=ca.Function("equations", [x, u, ca.vertcat(unknown, drives)], [result], {"cse": True}),
        fences=ca.Function("fences", [x, u, unknown, around.context, around.time], [fences], {"cse": True}),
        world=world,
        angles=angles,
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
        discrete_actions=choices,
        constraint_rows=rows,
        constraint_bounds=bounds,
        operating_low=states[0],
        operating_high=states[1],
        model_error=amounts("model_error", n),
        unmodelled=amounts_or_zero("unmodelled", n),
        sensor_noise=np.zeros(n) if sensors else amounts_or_zero("sensor_noise", n),
        sensors=sensors,
        start=checked_start(options.get("start"), state_low, state_high, names),
        delay=as_delay(options.get("delay")),
        action_rate=as_rate(options.get("action_rate"), action_high - action_low),
        disturbance=amounts_or_zero("disturbance", m),
        measurement_noise=amounts_or_zero("measurement_noise", n),
        measurement_key=options.get("measurement_key"),
        simulate_measurement=bool(options.get("simulate_measurement")),
        state_weights=amounts("state_weights", n),
        action_weights=amounts("action_weights", m),
        cost=tracer.cost(options.get("cost")),
        saturating_residual=tracer.residual(options.get("saturating_residual")),
        backup_gain=as_gain(options.get("backup_gain"), m, n),
        backup=tracer.law(options.get("backup")),
        state_from_observation=options.get("state_from_observation"),
        state_names=names,
    )
    if declared.ramps and choices is not None:
        raise ProblemError(
            "action_rate is for continuous actions: leave it out, or leave out discrete_actions"
        )
    if declared.unmodelled.any() and sensors:
        raise ProblemError(
            "unmodelled is learned from observed states. With sensors, give that bound as model_error"
        )
    looped = n * (1 + declared.estimated) + m * declared.ramps
    refuse_beyond(
        looped, MAX_LOOP, "states, counted twice with sensors or a delay, and actions with a rate limit"
    )
    return declared


def needs_arguments(function: Callable[..., Any], count: int) -> bool:
    """Whether it cannot be called with fewer. One with no signature, such as a NumPy ufunc, is taken to need none."""
    try:
        inspect.signature(function).bind(*[None] * (count - 1))
    except TypeError:
        return callable(function)
    except ValueError:
        pass
    return False


def check_keywords(options: Options) -> None:
    for key in options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"unknown keyword {key!r}; the optional ones are {', '.join(Options.__annotations__)}"
        )
    for key, choices in _CHOICES.items():
        if options.get(key, choices[0]) not in choices:
            raise ProblemError(f"{key} must be {choices[0]!r} or {choices[1]!r}, got {options.get(key)!r}")
    for key in ("action_rate", "sensor_std"):
        if isinstance(options.get(key), bool | np.bool_):
            raise ProblemError(f"{key} is an amount, and not a switch: got {options.get(key)!r}")
    if options.get("cost") is not None and options.get("state_weights") is not None:
        raise ProblemError("give `cost` or `state_weights`, not both")


def _opened(angles: NDArray[np.bool_], low: Array, high: Array) -> tuple[Array, Array]:
    """An angle that wraps cannot leave limits that span a full turn."""
    free = angles & (high - low >= FULL_TURN)
    return np.where(free, -np.inf, low), np.where(free, np.inf, high)


def _operating_range(
    given: Limits | None, state_low: Array, state_high: Array, angles: NDArray[np.bool_]
) -> tuple[Array, Array]:
    """Within the limits."""
    low, high = (state_low, state_high) if given is None else as_limits(given, "operating_range")
    if len(low) == len(state_low):
        low, high = _opened(angles, low, high)
        low, high = np.maximum(low, state_low), np.minimum(high, state_high)
    if len(low) != len(state_low) or (low >= high).any():
        raise ProblemError(
            f"operating_range must cover {len(state_low)} states, and overlap state_limits on each"
        )
    return low, high


class _Tracer:
    """Traces each of the user's functions on the same symbols."""

    def __init__(
        self,
        states: tuple[Array, Array],
        actions: tuple[Array, Array],
        ranges: dict[str, tuple[float, float]],
        uncertain: tuple[str, ...],
        around: WorldSymbols,
    ) -> None:
        self._states, self._actions, self._around = states, actions, around
        self.x, self.u = ca.SX.sym("x", len(states[0])), ca.SX.sym("u", len(actions[0]))
        self.p = ca.SX.sym("p", len(uncertain))
        self._limits = ranges | around.limits
        self._middles = {name: (low + high) / 2 for name, (low, high) in (ranges | around.ranges).items()}
        self._unknown = {name: self.p[i] for i, name in enumerate(uncertain)} | around.unknown

    def of_everything(self, function: Callable[..., Any], name: str) -> Symbolic:
        p = self._middles | self._unknown | self._around.known
        return trace(function, name, self.x, self.u, p, limits=[self._states, self._actions, self._limits])

    def sensors(self, sensors: Callable[..., Any]) -> ca.Function:
        p = self._middles | self._unknown | self._around.known
        readings = trace(sensors, "sensors(x, p)", self.x, p, limits=[self._states, self._limits])
        function = ca.Function("sensors", [self.x, self.p], [readings], {"allow_free": True})
        if function.has_free():
            raise ProblemError(
                "sensors(x, p) reads a signal, the context or the time, but it may read only the states and the "
                "parameters: declare what else moves a reading as its sensor_noise"
            )
        if not readings.numel():
            raise ProblemError("sensors(x, p) returns no reading")
        return function

    def law(self, law: Callable[..., Any] | None) -> ca.Function | None:
        if law is None:
            return None
        p, m = self._middles | self._around.known, self.u.numel()
        action = trace(law, "backup(x, p)", self.x, p, limits=[self._states, self._limits])
        if action.numel() != m:
            raise ProblemError(
                f"backup(x, p) returns {action.numel()} values, but action_limits has {m} actions"
            )
        function = ca.Function("backup", [self.x], [action], {"allow_free": True})
        if function.has_free():
            raise ProblemError(
                "backup(x, p) reads the context or the time, but it must be one law for all time: write it in the "
                "states alone"
            )
        return function

    def cost(self, cost: Callable[..., Any] | None) -> ca.Function | None:
        if cost is None:
            return None
        goal, around = ca.SX.sym("goal", self.x.numel()), self._around
        arguments = [self.x, self.u, goal, self._middles | around.known][: 3 + needs_arguments(cost, 4)]
        limits = [self._states, self._actions, self._states, self._limits]
        value = trace(cost, "cost(x, u, goal)", *arguments, limits=limits)
        if value.numel() != 1:
            raise ProblemError(f"cost(x, u, goal) must return one number, got {value.numel()}")
        return ca.Function("cost", [self.x, self.u, goal, around.context, around.time], [value])

    def residual(self, residual: Callable[..., Any] | None) -> ca.Function | None:
        if residual is None:
            return None
        value = trace(residual, "saturating_residual(x)", self.x, limits=[self._states])
        return ca.Function("residual", [self.x], [value])
