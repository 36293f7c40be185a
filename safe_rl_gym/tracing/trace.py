"""Turning a user's Python function, written with NumPy or CasADi, into a CasADi expression.

The expression means what the function means on NumPy's numbers, or the function is refused with its line.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.tracing import blame
from safe_rl_gym.tracing.comparison import find_difference, sample_points
from safe_rl_gym.tracing.symbols import BRANCH, FLOAT, INDEX, UntraceableError
from safe_rl_gym.tracing.traced_call import TracedCall, UndeclaredError, as_column, symbols_of

_one_at_a_time = threading.RLock()  # CasADi's mode and the hook on NumPy belong to the whole process


def trace(function: Callable[..., Any], name: str, *arguments: Any, limits: Sequence[Any] = ()) -> Symbolic:
    """Call `function` on symbols, check the outcome on numbers, and return it as one column.

    Args:
        name: What errors call the function.
        arguments: Symbolic SX columns, which it gets as 1-D arrays, and mappings to symbols or numbers.
        limits: Where to check, for each argument in turn: `(low, high)`, or a mapping to such pairs.
            Arguments beyond these have no limits.

    Raises:
        ProblemError: The function cannot be traced, or gives other values on numbers.
    """
    call = TracedCall(function, arguments)
    with _one_at_a_time, _quietly():
        column = _traced(call, name)
        graph = ca.Function("graph", [call.inputs], [column], {"allow_free": True})
        if graph.has_free():
            raise _refusal(
                f"{name} depends on symbols that are not its arguments: {', '.join(graph.get_free())}",
                blame.line_of_result(call),
                "Declare them in `parameters`, and keep nothing from one call to the next",
            )
        if column.numel():
            _compare(call, name, graph, sample_points(*_box(arguments, limits)))
    return column


@contextmanager
def _quietly() -> Iterator[None]:
    """The check visits points where the function may be undefined, which is no cause for a warning."""
    mode = ca.GlobalOptions.getNumpyMode()
    ca.GlobalOptions.setNumpyMode(-1)  # np.sin of a CasADi matrix gives a matrix
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        ca.GlobalOptions.setNumpyMode(mode)


def _traced(call: TracedCall, name: str) -> Symbolic:
    try:
        column = as_column(call.on_symbols())
    except Exception as error:
        line = blame.line_of_error(error) or blame.line_of_result(call)
        if isinstance(error, UndeclaredError):
            fault = f"{name} reads {error}, which is not declared in `parameters`"
            raise _refusal(
                fault, line, "Give it a value or a range there, or in `signals` or `context`"
            ) from error
        raise _refusal(f"{name} cannot be traced", line, _remedy(error)) from error
    if blame.holds_nan(column):
        raise _refusal(f"{name} gives NaN on symbols", blame.line_of_nan(call), FLOAT)
    return column


def _remedy(error: Exception) -> str:
    for cause in (error, error.__cause__):
        if isinstance(cause, UntraceableError):
            return str(cause)
    text = str(error).strip()
    if "truth value" in text:
        return BRANCH
    if isinstance(error, IndexError) and "integer" in text:
        return f"{type(error).__name__}: {text}. {INDEX}"
    return (
        f"{type(error).__name__}: {text}. Check its indices and shapes: vectors have one dimension, as in NumPy. "
        "Use NumPy or CasADi functions, since other libraries need numbers"
    )


def _box(arguments: Sequence[Any], limits: Sequence[Any]) -> tuple[Array, Array]:
    """The lowest and the highest value of each symbol, in the order of `TracedCall.inputs`."""
    unlimited = (-np.inf, np.inf)
    pairs: list[Any] = []
    for k, argument in enumerate(arguments):
        given = limits[k] if k < len(limits) else None
        if isinstance(argument, Mapping):
            for key, value in argument.items():
                count = symbols_of(value).numel()
                pairs += _pairs((given or {}).get(key, unlimited), count) if count else []
        elif isinstance(argument, ca.SX):
            pairs += _pairs(unlimited if given is None else given, argument.numel())
    low, high = np.array(pairs, float).reshape(-1, 2).T
    return low, high


def _pairs(ends: Any, count: int) -> Iterator[Any]:
    return zip(*(np.broadcast_to(end, count) for end in ends), strict=True)


def _compare(call: TracedCall, name: str, graph: ca.Function, points: Array) -> None:
    difference = find_difference(call, graph, points)
    if difference is None:
        return
    where = ", ".join(f"{call.inputs[k]} = {value:.4g}" for k, value in enumerate(difference.point))
    found = "no such number" if np.isnan(difference.on_numbers) else f"{difference.on_numbers:.10g}"
    raise _refusal(
        f"{name} differs between numbers and symbols: output {difference.output} is {found} on numbers, "
        f"but {difference.traced:.10g} as traced, at {where}",
        blame.line_of_difference(call, difference),
        "It must depend on its arguments alone: no randomness, nothing kept between calls, and no test of their "
        "types. Declare noise as `disturbance` or `model_error`. Where it mixes NumPy with CasADi's matrices, "
        "use one of the two",
    )


def _refusal(fault: str, line: blame.Line | None, remedy: str) -> ProblemError:
    return ProblemError(f"{fault}. {remedy}" + (f"\n{line}" if line else ""))
