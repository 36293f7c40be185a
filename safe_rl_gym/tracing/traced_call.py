"""One user's function with its arguments, to be called on symbols or on numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.tracing.numpy_hook import hooked_numpy
from safe_rl_gym.tracing.symbols import Symbol, SymbolArray, UntraceableError, as_symbol


class UndeclaredError(KeyError):
    """The function read a parameter that was not declared."""


class _Parameters(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise UndeclaredError(name)


class Shaped(NamedTuple):
    """A value of a mapping that the function gets as an array, filled row by row."""

    symbols: Symbolic
    shape: tuple[int, ...]


def symbols_of(value: Any) -> Symbolic:
    """The column of symbols in an argument, or in a value of a mapping."""
    if isinstance(value, Shaped):
        return value.symbols
    return value if isinstance(value, ca.SX) else ca.SX(0, 1)


class TracedCall:
    """Each SX among the arguments is a vector, and each SX in a mapping is a scalar unless it is `Shaped`.

    A point holds one number for each of those symbols, in the order of `inputs`.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.function, self._arguments = function, arguments
        values = [v for a in arguments for v in (a.values() if isinstance(a, Mapping) else [a])]
        self.inputs = ca.SX(ca.vertcat(*map(symbols_of, values)))

    def on_symbols(self, point: Array | None = None) -> Any:
        """With a point, the symbols are constants: that serves code which only CasADi's types can run."""
        column = self.inputs if point is None else ca.SX(point)
        symbols = np.array([Symbol(column[k]) for k in range(column.numel())], object).view(SymbolArray)
        arguments = self._filled(symbols)
        with hooked_numpy(self.function):
            return self.function(*arguments)

    def on_numbers(self, point: Array) -> Any:
        return self.function(*self._filled(point))

    def _filled(self, entries: Any) -> list[Any]:
        """New arguments for each call, since the function may write into them."""
        start = 0

        def take(count: int) -> Any:
            nonlocal start
            start += count
            return entries[start - count : start].copy()

        def fill_value(value: Any) -> Any:
            if isinstance(value, Shaped):
                return take(value.symbols.numel()).reshape(value.shape)
            return take(1)[0] if isinstance(value, ca.SX) else value

        def fill(argument: Any) -> Any:
            if isinstance(argument, Mapping):
                return _Parameters({name: fill_value(value) for name, value in argument.items()})
            return take(argument.numel()) if isinstance(argument, ca.SX) else argument

        return [fill(argument) for argument in self._arguments]


def flattened(result: Any) -> list[Any]:
    """The scalars in a result. Arrays are read by rows and CasADi's matrices by columns, as each has it."""
    if isinstance(result, ca.DM):
        return result.full().ravel("F").tolist()
    if isinstance(result, ca.SX):
        return [result[k] for k in range(result.numel())]
    if isinstance(result, np.ndarray):
        result = np.asarray(result).ravel().tolist()
    if isinstance(result, list | tuple):
        return [scalar for part in result for scalar in flattened(part)]
    return [result]


def as_column(result: Any) -> Symbolic:
    try:
        return ca.SX(ca.vertcat(*(as_symbol(scalar).expression for scalar in flattened(result))))
    except UntraceableError as error:
        raise UntraceableError(f"{error}. Return a list or an array, with every entry set") from None


def as_floats(result: Any) -> Array:
    """Raises `UntraceableError` if the result holds a symbol. Complex entries count as undefined."""
    scalars = [as_symbol(s) if isinstance(s, ca.SX) else s for s in flattened(result)]
    return np.array([np.nan if isinstance(scalar, complex) else float(scalar) for scalar in scalars])
