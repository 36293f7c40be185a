"""Checking a traced graph against the user's function on plain numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.tracing.symbols import UntraceableError
from safe_rl_gym.tracing.traced_call import TracedCall, as_floats

# More points find a difference that holds in a smaller region, at one call of the function each.
POINTS = 24
# Relative gaps below this pass unexamined. Larger ones may still prove to be rounding.
TOLERANCE = 1e-9
# A gap is real if it stays the same at this many points, each this share of the way to another sample.
# Rounding is erratic over such a distance, and a jump has two sides.
_NEIGHBOURS, _STRIDE = 12, 1e-3

Evaluate = Callable[[Array], Array]


class Difference(NamedTuple):
    point: Array
    output: int
    on_numbers: float  # NaN if the function gave no such number
    traced: float
    run: Callable[[Array], Any]  # the call that gave `on_numbers`


def sample_points(low: Array, high: Array) -> Array:
    """A seeded Latin hypercube, (POINTS, k). Open sides get sizes over several decades."""
    rng = np.random.default_rng(0)
    shape = (POINTS, len(low))
    shares = (rng.random(shape).argsort(axis=0) + rng.random(shape)) / POINTS
    signed = np.where(shares < 0.5, -1, 1) * 10 ** (4 * np.abs(2 * shares - 1) - 2)
    # From a single limit, reach far enough to cross zero.
    limit = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0))
    inwards = np.where(np.isfinite(low), 1, -1) * np.maximum(np.abs(limit), 1) * 10 ** (3.5 * shares - 2)
    return np.select(
        [np.isfinite(low) & np.isfinite(high), np.isfinite(low) | np.isfinite(high)],
        [low * (1 - shares) + high * shares, limit + inwards],
        signed,
    )


def find_difference(call: TracedCall, graph: ca.Function, points: Array) -> Difference | None:
    traced = graph.map(len(points))(points.T).full().T
    for run in (call.on_numbers, call.on_symbols):
        evaluate = _evaluator(run, traced.shape[1])
        values = []
        for point, expected in zip(points, traced, strict=True):
            try:
                values.append(evaluate(point))
            except _NotComparableError:
                return Difference(point, 0, np.nan, expected[0], run)
        if np.isfinite(values).any():  # or else the function does not run on NumPy's numbers at all
            for row, output in _suspects(np.array(values), traced):
                value = values[row][output]
                if _is_real(evaluate, graph, points, row, output, value):
                    return Difference(points[row], output, value, traced[row, output], run)
            break
    return None


class _NotComparableError(Exception):
    """Given numbers, the function met a symbol from the trace, or returned another count of values."""


def _evaluator(run: Callable[[Array], Any], size: int) -> Evaluate:
    """The function's outputs at a point, with NaN where it is undefined."""

    def evaluate(point: Array) -> Array:
        try:
            result = run(point)
            values = as_floats(result)
        except UntraceableError:
            raise _NotComparableError from None
        except Exception:
            return np.full(size, np.nan)
        if len(values) == size:
            return values
        # NumPy broadcasts a CasADi column against a vector, where CasADi's symbols take both for columns.
        if len(getattr(result, "shape", ())) == 2:
            return np.full(size, np.nan)
        raise _NotComparableError

    return evaluate


def _suspects(values: Array, traced: Array) -> list[tuple[int, int]]:
    """(point, output) wherever the gap is not small beside the value, or beside that output's usual size."""
    defined = np.isfinite(values)
    sizes = np.where(defined, np.abs(values), 0)
    gaps = np.abs(values - traced)
    close = gaps <= TOLERANCE * np.maximum(sizes, np.median(sizes, axis=0))
    close |= (values.astype(np.float32) == values) & (gaps <= 1e-6 * sizes)  # the user chose single precision
    return [(row, output) for row, output in np.argwhere(defined & ~close).tolist()]


def _is_real(
    evaluate: Evaluate, graph: ca.Function, points: Array, row: int, output: int, value: float
) -> bool:
    """Whether a gap is more than rounding, or than the two landing on either side of a jump."""
    point = points[row]
    gap = value - float(graph(point)[output])
    try:
        if not abs(evaluate(point)[output] - value) <= 1e-12 * abs(value):
            return True  # the same point, another answer
        for other in np.delete(points, row, axis=0)[:_NEIGHBOURS]:
            near = point + _STRIDE * (other - point)
            near_value = evaluate(near)[output]
            near_gap = near_value - float(graph(near)[output])
            same = abs(near_gap - gap) < abs(gap) / 2 if np.isfinite(gap) else not np.isfinite(near_gap)
            if np.isfinite(near_value) and not same:
                return False
    except _NotComparableError:
        pass
    return True
