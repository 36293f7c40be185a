"""The array type, and the checks that turn a caller's numbers into one."""

import math
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Symbolic = Any  # a CasADi expression; CasADi's own types are too loose to check
FAR = 1e18  # stands for an end that is open. Unlike infinity, it may be multiplied by zero


def as_numbers(value: Any, name: str, error: type[ValueError] = ValueError) -> Array:
    """Copy `value` into a float64 array, so that the caller's own is never changed."""
    try:
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise error(f"{name} must be an array of numbers, got {value!r}") from None


def as_vector(value: Any, size: int, name: str, error: type[ValueError] = ValueError) -> Array:
    """Copy `value` into a finite vector of shape (size,)."""
    vector = as_numbers(value, name, error)
    if vector.shape != (size,):
        if vector.shape != () or size != 1:
            raise error(f"{name} must have shape ({size},), got {vector.shape}")
        vector = vector.reshape(1)
    if not all(map(math.isfinite, vector.tolist())):
        raise error(f"{name} must be finite, got {vector}")
    return vector


def freeze(value: Any) -> None:
    """Make every array that can be reached through public attributes and tuples read-only."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, tuple):
        for each in value:
            freeze(each)
    elif type(value).__module__.startswith("safe_rl_gym.") and not isinstance(value, Enum):
        freeze(tuple(each for name, each in vars(value).items() if not name.startswith("_")))


def frozen(array: Array) -> Array:
    """A read-only copy, for what callers get to see and the fall-back still relies on."""
    array = array.copy()
    array.setflags(write=False)
    return array
