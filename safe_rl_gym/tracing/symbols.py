"""Scalar symbols that behave like NumPy's numbers, and real NumPy arrays of them.

NumPy itself does the indexing, broadcasting and reshaping, so those cannot differ from what it does on numbers.
CasADi takes both classes through `__SX__`. The matrices that it returns keep CasADi's rules, as on numbers.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Symbolic
from safe_rl_gym.tracing.elementwise import NUMBER_RULES, ON_TRUTHS, TRUTH_RULES

BRANCH = (
    "A symbol has no truth value, and `if`, `while`, `and`, `or`, `not`, max(), min() and sorted() need one. "
    "Write np.where or casadi.if_else, np.maximum or np.minimum, and & | ~ between comparisons"
)
FLOAT = (
    "math.sin(), float() and writing into a float array all lose the symbol. Use np.sin and its like, and "
    "return a list or fill np.zeros_like(x)"
)
INDEX = (
    "A mask or an index cannot depend on a symbol. Write np.where(condition, a, b) for a mask, and np.interp "
    "for a table"
)
INTEGER = "A symbol cannot become an integer. Use np.floor to round it, and np.interp for a table"

_TRUTH_OPERATIONS = {ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_AND, ca.OP_OR, ca.OP_NOT}
_PRIORITY = 2000.0  # above CasADi's, so that its operators defer to ours


class UntraceableError(TypeError):
    """The operation needs a symbol's value. The message gives the remedy."""


class _Dispatching:
    """What makes NumPy hand its calls on symbols to `routing`."""

    __slots__ = ()
    __array_priority__ = _PRIORITY

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        from safe_rl_gym.tracing.routing import call_ufunc  # which imports this module

        return call_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, keywords: Any) -> Any:
        from safe_rl_gym.tracing.routing import call_function

        return call_function(function, arguments, keywords)


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Symbol", other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, Symbol | float | int):  # the usual case, without NumPy's overhead
            return apply(ufunc.__name__, *operands)
        return self.__array_ufunc__(ufunc, "__call__", *operands)

    return method


def _both_ways(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _binary(ufunc), _binary(ufunc, reflected=True)


def _unary(name: str) -> Callable[..., Any]:
    return lambda self: apply(name, self)


class Symbol(_Dispatching):
    """One number or truth value. It is no sequence, so NumPy stores it as one entry."""

    __slots__ = ("expression", "is_truth")

    def __init__(self, expression: Symbolic, is_truth: bool = False) -> None:
        self.expression, self.is_truth = expression, is_truth

    def __SX__(self) -> Symbolic:
        return self.expression

    def __repr__(self) -> str:
        return str(self.expression)

    def __format__(self, _: str) -> str:
        return repr(self)

    def __deepcopy__(self, _: Any) -> "Symbol":
        return self

    def __getattr__(self, name: str) -> Any:
        if name in NUMBER_RULES and name != "clip":  # np.sin calls .sin() on the entries of a plain array
            return partial(apply, name, self)
        if name.startswith("_") or not hasattr(SymbolArray, name):
            raise AttributeError(f"a number has no attribute {name!r}", name=name)
        return getattr(as_array(self), name)  # NumPy's scalars have an array's methods

    def _value(self, remedy: str) -> float:
        if not self.expression.is_constant():
            raise UntraceableError(remedy)
        return float(self.expression)

    def __bool__(self) -> bool:
        return bool(self._value(BRANCH))

    def __float__(self) -> float:
        return self._value(FLOAT)

    def __int__(self) -> int:
        return int(self._value(INTEGER))

    def __round__(self, digits: int | None = None) -> Any:
        return np.round(as_array(self), digits or 0)

    __hash__ = object.__hash__
    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __pow__, __rpow__ = _both_ways(np.power)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __lt__, __gt__ = _both_ways(np.less)
    __le__, __ge__ = _both_ways(np.less_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __neg__, __pos__, __abs__, __invert__ = map(_unary, ("negative", "positive", "absolute", "invert"))
    __floor__, __ceil__, __trunc__ = map(_unary, ("floor", "ceil", "trunc"))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __matmul__(self, other: Any) -> Symbolic:
        return ca.mtimes(self, other)  # only CasADi gives this a meaning

    def __rmatmul__(self, other: Any) -> Symbolic:
        return ca.mtimes(other, self)


Real.register(Symbol)  # for np.isscalar


class SymbolArray(_Dispatching, np.ndarray):
    """An object array whose entries are symbols or numbers."""

    is_row = False  # set on `x.T`, for CasADi's eyes only: casadi.mtimes(x.T, x)

    def __SX__(self) -> Symbolic:
        if self.ndim > 2:
            raise UntraceableError("CasADi takes no array of more than two dimensions")
        column = ca.SX(ca.vertcat(*(as_symbol(entry).expression for entry in plain(self).ravel("F"))))
        if self.ndim == 2:
            return ca.reshape(column, *self.shape)
        return column.T if self.is_row else column

    @property
    def T(self) -> Any:
        transposed = self.transpose()
        transposed.is_row = self.ndim == 1 and not self.is_row
        return transposed

    def numel(self) -> int:
        return self.size

    def size1(self) -> int:
        return self.__SX__().size1()

    def size2(self) -> int:
        return self.__SX__().size2()

    def __getitem__(self, index: Any) -> Any:
        entry = super().__getitem__(_checked(index))
        return np.float64(entry) if type(entry) in (int, float) else entry

    def __setitem__(self, index: Any, value: Any) -> None:
        entries = plain(value)
        if is_casadi_matrix(value) and np.ndim(plain(self)[_checked(index)]) == 1:
            entries = entries.ravel()
        plain(self)[_checked(index)] = entries if entries.ndim else entries.item()

    def astype(self, dtype: Any, order: Any = "K", casting: Any = "unsafe", *_: Any, **__: Any) -> Any:
        if casting != "unsafe":  # CasADi tells symbols from numbers by the failure of such a cast
            return self.view(np.ndarray).astype(dtype, casting=casting)
        kind = np.dtype(dtype).kind
        if kind not in "fiubO":
            raise UntraceableError(f"Symbols are real numbers, and cannot become {np.dtype(dtype)}")

        def cast(entry: Any) -> Any:
            if kind == "O" or not isinstance(entry, Symbol):
                return np.dtype(dtype).type(entry)
            if kind == "b":
                return entry if entry.is_truth else entry != 0
            return apply("positive" if kind == "f" or entry.is_truth else "trunc", entry)

        return each(cast, self)

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)

    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        return np.round(self, decimals, out)

    def sort(self, axis: Any = -1, *_: Any, **__: Any) -> None:
        self[...] = np.sort(self, axis)


def _checked(index: Any) -> Any:
    if not isinstance(index, int | slice) and holds(index, is_symbolic):
        raise UntraceableError(INDEX)
    return index


def is_symbolic(value: Any) -> bool:
    if type(value) is np.ndarray and value.dtype == object:
        return any(isinstance(entry, Symbol | ca.SX) for entry in value.flat)
    return isinstance(value, Symbol | SymbolArray | ca.SX)


def is_casadi_matrix(value: Any) -> bool:
    return isinstance(value, ca.SX | ca.DM) and not value.is_scalar()


def holds(value: Any, test: Callable[[Any], bool]) -> bool:
    """Whether `value`, or anything in its nested lists and tuples, passes the test."""
    return any(holds(part, test) for part in value) if isinstance(value, list | tuple) else test(value)


def nested(change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with everything in its nested lists and tuples changed."""
    if type(value) in (list, tuple):
        return type(value)(nested(change, part) for part in value)
    return change(value)


def as_symbol(entry: Any) -> Symbol:
    if isinstance(entry, Symbol):
        return entry
    if isinstance(entry, float | int | np.bool_ | Real):
        return Symbol(ca.SX(float(entry)), isinstance(entry, bool | np.bool_))
    if isinstance(entry, ca.SX | ca.DM) and entry.is_scalar():
        expression = ca.densify(ca.SX(entry))
        return Symbol(expression, expression.op() in _TRUTH_OPERATIONS)
    if isinstance(entry, np.ndarray) and entry.size == 1:
        return as_symbol(entry.item())
    raise UntraceableError(f"Expected a real number, got {entry!r}")


def from_casadi(value: Any) -> Any:
    """A CasADi scalar as a scalar, and a matrix as a 2-D array. Anything else stays."""
    if isinstance(value, ca.DM):
        return float(value) if value.is_scalar() else value.full()
    if not isinstance(value, ca.SX):
        return value
    if value.is_scalar():
        return as_symbol(value)
    entries = [as_symbol(value[k]) for k in range(value.numel())]
    return np.array(entries, object).reshape(value.shape, order="F").view(SymbolArray)


def plain(value: Any) -> Any:
    """`value` as an object array that NumPy works on by itself; a view, if it is an object array already."""
    return np.asarray(nested(lambda part: _unboxed(from_casadi(part)), value), object)


def as_array(value: Any) -> Any:
    return value if isinstance(value, SymbolArray) else plain(value).view(SymbolArray)


def adopted(result: Any) -> Any:
    """What NumPy computed, with its object arrays as arrays of symbols."""
    if type(result) in (list, tuple):
        return type(result)(map(adopted, result))
    if type(result) is np.ndarray and result.dtype == object:
        result = result.view(SymbolArray)
    return _unboxed(result) if isinstance(result, SymbolArray) else result


def _unboxed(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def each(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of the operands' entries, broadcast together."""
    return adopted(np.frompyfunc(function, len(operands), 1)(*map(plain, operands)))


def apply(name: str, *entries: Any) -> Symbol:
    """The ufunc of this name, on scalars."""
    symbols = [as_symbol(entry) for entry in entries]
    if name in ON_TRUTHS and all(symbol.is_truth for symbol in symbols):
        name = ON_TRUTHS[name]
    rule = NUMBER_RULES.get(name) or TRUTH_RULES.get(name) or _refuse(name)
    return Symbol(rule(*[symbol.expression for symbol in symbols]), name in TRUTH_RULES)


def _refuse(name: str) -> NoReturn:
    if name in ON_TRUTHS:
        raise UntraceableError("& | ^ and ~ take comparisons, each in its own brackets: (a > 0) & (b > 0)")
    raise UntraceableError(f"{name} has no symbolic form. Write it out with elementary functions")


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """np.where, on scalars."""
    if not isinstance(condition, Symbol | ca.SX):
        return if_true if condition else if_false
    a, b = as_symbol(if_true), as_symbol(if_false)
    return Symbol(ca.if_else(condition, a.expression, b.expression), a.is_truth and b.is_truth)
