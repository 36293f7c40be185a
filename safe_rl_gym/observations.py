"""Observations of any shape: reading the state from one, and telling one from a batch."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from safe_rl_gym.numerics.arrays import Array, as_numbers, as_vector
from safe_rl_gym.plant.declaration import Declaration


def read_state(declared: Declaration, observation: Any, name: str) -> Array:
    convert = declared.state_from_observation
    if convert is None:
        return _as_reading(declared, observation, name)
    form = type(observation).__name__
    if not _has_parts(observation):
        observation = as_numbers(observation, name)
        form = f"shape {observation.shape}"
        if declared.sensors is None and not np.isfinite(observation).all():
            raise ValueError(f"{name} must be finite, got {observation}")
    try:
        state = convert(observation)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"state_from_observation failed on {name}, of {form}: {error!r}") from error
    return _as_reading(declared, state, "the result of state_from_observation")


def _as_reading(declared: Declaration, value: Any, name: str) -> Array:
    if declared.sensors is None:
        return as_vector(value, declared.n_states, name)
    reading = np.atleast_1d(as_numbers(value, name))
    if reading.shape != (declared.n_readings,):
        raise ValueError(
            f"{name} must have shape ({declared.n_readings},), as `sensors` has; got {reading.shape}"
        )
    return np.where(np.isfinite(reading), reading, np.nan)  # a sensor that overflows must not end the loop


def rows_of(batch: Any) -> list[Any]:
    """Each observation of a batch, in which a dictionary or a tuple holds a batch of each part."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in rows_of(tuple(batch.values()))]
    return list(zip(*map(rows_of, batch), strict=True)) if isinstance(batch, tuple) else list(batch)


def as_batch(declared: Declaration, space: gym.Space | None, given: Any, name: str) -> list[Any] | None:
    """The observations, if this is a batch. Without a space, one is whatever can be read as one."""
    if isinstance(given, list) and given and _has_parts(given[0]) and declared.state_from_observation:
        return given
    if declared.state_from_observation is None or not _has_parts(given):
        given = as_numbers(given, name)
        if space is None and given.ndim > 1 and declared.state_from_observation is not None:
            readable = len(given) and (_is_readable(declared, given[0]) or not _is_readable(declared, given))
            return list(given) if readable else None
        return (
            list(given)
            if given.ndim == len(getattr(space, "shape", None) or [0]) + 1 and len(given)
            else None
        )
    if space is None:
        return None if _is_readable(declared, given) or not _has_rows(given) else rows_of(given)
    part = given
    while isinstance(space, gym.spaces.Dict | gym.spaces.Tuple) and _has_parts(part):
        key: Any = next(iter(space)) if isinstance(space, gym.spaces.Dict) else 0
        if isinstance(part, Mapping) and key not in part:
            return None
        space, part = space[key], part[key]
    return rows_of(given) if np.ndim(part) > len(space.shape or ()) else None


def _has_parts(observation: Any) -> bool:
    return isinstance(observation, Mapping) or (
        isinstance(observation, tuple) and not all(isinstance(part, Real) for part in observation)
    )


def _has_rows(batch: Any) -> bool:
    try:
        return all(map(_has_parts, rows_of(batch)))
    except (TypeError, ValueError):
        return False


def _is_readable(declared: Declaration, observation: Any) -> bool:
    try:
        read_state(declared, observation, "it")
    except ValueError:
        return False
    return True
