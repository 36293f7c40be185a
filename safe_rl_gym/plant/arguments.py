"""Checking the numbers among the user's arguments. Each refusal is a `ProblemError` that names the keyword."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, as_numbers, as_vector
from safe_rl_gym.plant.sizes import MAX_CONSTRAINTS, MAX_DELAY

Limits = tuple[ArrayLike, ArrayLike]


def refuse_beyond(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ProblemError(f"the problem has {count} {what}, and the limit is {limit}: reduce the model")


def as_limits(limits: Limits, name: str) -> tuple[Array, Array]:
    pair = as_numbers(limits, f"{name}, a pair (low, high) of equal length,", ProblemError)
    if pair.ndim not in (1, 2) or len(pair) != 2 or not pair.size:
        raise ProblemError(f"{name} must be a pair (low, high) of vectors, got shape {pair.shape}")
    low, high = pair.reshape(2, -1)
    if not (low < high).all():
        raise ProblemError(f"{name} needs low < high everywhere (np.inf for no limit), got {low} and {high}")
    return low, high


def as_range(value: Any, name: str) -> tuple[float, float]:
    ends = as_numbers(value, name, ProblemError).ravel()
    if len(ends) not in (1, 2) or not np.isfinite(ends).all() or ends[0] > ends[-1]:
        raise ProblemError(f"{name} must be a number or a finite (low, high), got {value!r}")
    return float(ends[0]), float(ends[-1])


def as_amounts(value: Any, size: int, name: str) -> Array | None:
    if value is None:
        return None
    vector = as_vector([value] * size if isinstance(value, Real) else value, size, name, ProblemError)
    if (vector < 0).any():
        raise ProblemError(f"{name} must not be negative, got {vector}")
    return vector


def as_rows(pair: Any, n: int) -> tuple[Array, Array]:
    """(C, d), with no rows for None."""
    if pair is None:
        return np.zeros((0, n)), np.zeros(0)
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and not callable(pair[0])
    rows = np.atleast_2d(as_numbers(pair[0] if is_pair else [], "constraints", ProblemError))
    if rows.shape[1:] != (n,) or not (np.isfinite(rows).all() and rows.any(axis=1).all()):
        raise ProblemError(
            f"constraints must be one function g(x, u, p), or (C, d) for C x <= d, with finite non-zero rows of "
            f"length {n}"
        )
    refuse_beyond(len(rows), MAX_CONSTRAINTS, "rows of `constraints`")
    return rows, as_vector(pair[1], len(rows), "the bounds d of `constraints`", ProblemError)


def as_gain(value: ArrayLike | None, m: int, n: int) -> Array | None:
    if value is None:
        return None
    gain = np.atleast_2d(as_numbers(value, "backup_gain", ProblemError))
    if gain.shape != (m, n) or not np.isfinite(gain).all():
        raise ProblemError(f"backup_gain must be finite, of shape ({m}, {n}); got shape {gain.shape}")
    return gain


def as_angles(indices: Any, n: int) -> NDArray[np.bool_]:
    """(n,) true at each index."""
    listed = [] if indices is None else np.ravel(np.array(indices, object)).tolist()
    if not all(isinstance(i, Integral) and not isinstance(i, bool) and 0 <= int(i) < n for i in listed):
        raise ProblemError(f"angles must list state indices from 0 to {n - 1}, got {indices!r}")
    return np.isin(np.arange(n), listed)


def as_start(given: Limits | None, n: int) -> Array | None:
    if given is None:
        return None
    pair = as_numbers(given, "start, a pair (low, high) of equal length,", ProblemError)
    if pair.size != 2 * n or len(pair) != 2:
        raise ProblemError(f"start must be a pair (low, high), each with {n} entries; got shape {pair.shape}")
    low, high = pair = pair.reshape(2, n)
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise ProblemError(f"start needs low <= high everywhere, got {low} and {high}")
    return pair


def as_delay(steps: Any) -> int:
    whole = isinstance(steps, Real) and not isinstance(steps, bool) and float(steps).is_integer()
    if steps is not None and not (whole and 0 <= steps <= MAX_DELAY):
        raise ProblemError(f"delay must be a whole number of steps from 0 to {MAX_DELAY}, got {steps!r}")
    return int(steps or 0)


def as_rate(given: Any, widths: Array) -> Array:
    """Infinite for an action that may cross its whole range in a step."""
    rate = as_numbers(np.inf if given is None else given, "action_rate", ProblemError)
    if rate.shape not in ((), widths.shape) or not (rate > 0).all():
        raise ProblemError(
            f"action_rate must be a positive number, or {len(widths)} of them (np.inf for no limit); got {given!r}"
        )
    return np.where(rate < widths, rate, np.inf)
