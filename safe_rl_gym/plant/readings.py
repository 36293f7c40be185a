"""Checking what the user declares of the sensors, and of the state that they start from."""

from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.arguments import Limits, as_amounts, as_start, refuse_beyond
from safe_rl_gym.plant.declaration import Options, Readings
from safe_rl_gym.plant.sizes import MAX_READINGS


def declare_readings(
    trace: Callable[[Callable[..., Any]], ca.Function], options: Options, state_names: tuple[str, ...]
) -> Readings | None:
    sensors = options.get("sensors")
    if sensors is None and options.get("sensor_std") is None:
        if options.get("sensor_names") is not None:
            raise ProblemError("sensor_names names the values of sensors(x, p), and none is given")
        return None
    if not (sensors is None or callable(sensors)):
        raise ProblemError(
            f"sensors must be a function that gives the readings, such as lambda x, p: [x[0]]; got {sensors!r}"
        )
    if options.get("measurement_key") is not None:
        raise ProblemError(
            "with `sensors` or sensor_std, learning works from the readings: leave out measurement_key"
        )
    function = trace((lambda x, p: x) if sensors is None else sensors)
    x, p = function.sx_in()
    values = ca.vertsplit(function(x, p))
    refuse_beyond(r := len(values), MAX_READINGS, "readings")
    known = {each.element_hash(): name for each, name in zip(ca.vertsplit(x), state_names, strict=True)}
    usual = [known.pop(each.element_hash(), f"sensors[{j}]") for j, each in enumerate(values)]
    names = as_names(options.get("sensor_names"), usual, "sensor_names")
    if options.get("sensor_names") is not None and len(set(names)) < r:
        raise ProblemError(f"sensor_names must differ from each other, got {list(names)}")
    for name, value in zip(names, values, strict=True):
        if ca.depends_on(value, x) and ca.jacobian(value, x).is_zero():
            raise ProblemError(
                f"the reading {name} changes only in steps. Give the exact value in sensors(x, p), without rounding, "
                "and half a step as its sensor_noise"
            )
    given = (as_amounts(options.get(key), r, key) for key in ("sensor_noise", "sensor_std"))
    noise, deviation = (np.zeros(r) if each is None else each for each in given)
    return Readings(function, noise, deviation, names)


def as_names(given: Sequence[str] | None, usual: list[str], keyword: str) -> tuple[str, ...]:
    lone = isinstance(given, str) and len(usual) == 1
    names = tuple(map(str, [given] if lone else usual if given is None or not len(given) else given))
    if len(names) != len(usual):
        raise ProblemError(f"{keyword} must have {len(usual)} entries, got {len(names)}")
    return names


def checked_start(given: Limits | None, low: Array, high: Array, names: tuple[str, ...]) -> Array | None:
    """`low` and `high` are the state's limits."""
    if (start := as_start(given, len(low))) is not None:
        for i in np.flatnonzero((start[0] > high) | (start[1] < low)):
            raise ProblemError(
                f"start puts {names[i]} in [{start[0, i]:g}, {start[1, i]:g}], outside its state_limits "
                f"[{low[i]:g}, {high[i]:g}]"
            )
    return start
