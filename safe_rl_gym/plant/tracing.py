"""Turning a user's Python function, written with NumPy or CasADi, into a CasADi expression."""

from collections.abc import Callable, Iterator
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Symbolic


class _Vector(ca.SX):
    """A symbolic vector that unpacks like an array: `x, v = state`."""

    def __init__(self, column: ca.SX) -> None:
        super().__init__(column)
        self._entries = ca.vertsplit(column)

    def __iter__(self) -> Iterator[Symbolic]:
        return iter(self._entries)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        """For `A.dot(x)`, which asks for an array and does not defer to CasADi as `A @ x` does."""
        return np.fromiter(self, object)

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, keywords: Any) -> Any:
        # CasADi's own handler recurses without end on a subclass.
        return function(*_plain(arguments), **keywords)

    def __getitem__(self, index: Any) -> Symbolic:
        item = super().__getitem__(index)
        return _Vector(item) if isinstance(index, slice) else item


def trace(function: Callable[..., Any], name: str, *arguments: Any) -> Symbolic:
    """Call `function` on symbols, and return its result as one column."""
    mode = ca.GlobalOptions.getNumpyMode()
    ca.GlobalOptions.setNumpyMode(-1)  # np.sin(symbol) gives a symbol, and no warning
    try:
        result = function(*(_Vector(a) if isinstance(a, ca.SX) else a for a in arguments))
        if isinstance(result, np.ndarray):
            result = list(result.ravel())
        column = ca.vec(ca.SX(ca.vertcat(*result) if isinstance(result, list | tuple) else result))
    except KeyError as error:
        raise ProblemError(f"{name} reads {error}, which is not declared in `parameters`") from error
    except Exception as error:
        raise ProblemError(
            f"{name} failed when called on symbols ({type(error).__name__}: {error}). Check its indices, use "
            "NumPy or CasADi functions, and write casadi.if_else or np.maximum in place of `if` or max()"
        ) from error
    finally:
        ca.GlobalOptions.setNumpyMode(mode)
    if _holds_nan(column):
        raise ProblemError(
            f"{name} gives NaN on symbols. math.sin(), float() and writing into a float array all lose "
            "the symbol: use np.sin and its like, and return a list"
        )
    return ca.densify(column)


def _holds_nan(expression: Symbolic) -> bool:
    graph = ca.Function("graph", ca.symvar(expression), [expression])
    return any(
        graph.instruction_id(k) == ca.OP_CONST and np.isnan(graph.instruction_constant(k))
        for k in range(graph.n_instructions())
    )


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return ca.SX(value) if isinstance(value, _Vector) else value
