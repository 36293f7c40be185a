"""Where a NumPy call on symbols goes: to a rule, to a replacement, to CasADi, or to NumPy's own code."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.tracing.array_functions import REPLACEMENTS
from safe_rl_gym.tracing.symbols import (
    FLOAT,
    Symbol,
    SymbolArray,
    UntraceableError,
    adopted,
    apply,
    as_array,
    choose,
    each,
    from_casadi,
    holds,
    is_casadi_matrix,
    is_symbolic,
    nested,
    plain,
)

_CONSTRUCTORS = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray}
# The lists given to these hold several operands. Any other list of symbols is one array.
_TAKE_LISTS = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block),
    *(np.select, np.piecewise, np.choose, np.linalg.multi_dot),
}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, keywords: dict[str, Any]) -> Any:
    if any(map(is_casadi_matrix, inputs)):
        with suppress(TypeError, ValueError, RuntimeError):
            return getattr(ufunc, method)(*nested(_to_casadi, inputs), **keywords)
    keywords = dict(keywords)
    (out, *_), dtype = keywords.pop("out", [None]), keywords.pop("dtype", None)
    if dtype is not None and np.dtype(dtype).kind in "fiu" and method != "at":
        inputs = [as_array(inputs[0]).astype(dtype), *inputs[1:]]

    if ufunc is np.divmod:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    # matmul and its kin need only sums and products, which symbols have. np.vectorize runs the user's code.
    if ufunc.signature or ufunc.__name__.endswith("(vectorized)"):
        result = adopted(ufunc(*map(plain, inputs), **keywords))
        if getattr(inputs[0], "is_row", False) and isinstance(result, SymbolArray):
            result.is_row = True
    elif method == "__call__":
        result = each(partial(apply, ufunc.__name__), *inputs)
        if keywords.get("where", True) is not True:
            result = each(choose, keywords["where"], result, out)
    else:
        result = _call_method(ufunc, method, inputs, keywords)

    if isinstance(out, np.ndarray) and out.dtype == object:
        plain_out = out.view(np.ndarray)
        plain_out[...] = plain(result)
        return adopted(out)
    # `total += x` on a float array rebinds the name. Were the old array read again, the comparison would tell.
    if out is None or out is inputs[0]:
        return result
    raise UntraceableError(FLOAT)


def _call_method(ufunc: np.ufunc, method: str, inputs: Any, keywords: dict[str, Any]) -> Any:
    """reduce, accumulate, reduceat, outer or at."""
    on_objects = np.frompyfunc(partial(apply, ufunc.__name__), ufunc.nin, 1, identity=ufunc.identity)
    if method == "outer":
        return adopted(on_objects.outer(*map(plain, inputs)))
    first, *others = inputs
    if method == "at":
        if first.dtype != object:
            raise UntraceableError(FLOAT)
        return on_objects.at(plain(first), others[0], *map(plain, others[1:]))
    if ufunc in (np.add, np.multiply):
        first = as_array(first).astype(float)  # a sum of truth values counts them
    elif ufunc in (np.logical_and, np.logical_or):
        first = as_array(first).astype(bool)
    if (mask := keywords.pop("where", True)) is not True:
        first = each(choose, mask, first, keywords.get("initial", ufunc.identity))
    return adopted(getattr(on_objects, method)(plain(first), *others, **keywords))


def call_function(function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
    if function in _CONSTRUCTORS and arguments:
        return _construct(function, *arguments, **keywords)
    if holds(arguments, lambda value: isinstance(value, ca.SX) and not value.is_scalar()):
        with suppress(TypeError, ValueError, RuntimeError):
            return function(*nested(_to_casadi, arguments), **keywords)

    def prepare(value: Any) -> Any:
        if (value is float or isinstance(value, np.dtype) or _is_numpy_type(value)) and (
            np.dtype(value).kind == "f"
        ):
            return object  # symbols are floats already
        if function in _TAKE_LISTS:
            return nested(lambda part: adopted(from_casadi(part)), value)
        if isinstance(value, list | tuple | np.ndarray) and holds(value, is_symbolic):
            return as_array(value)
        return from_casadi(value)

    # Past the dispatcher, which would only send the call back here.
    implementation = REPLACEMENTS.get(function) or getattr(function, "_implementation", function)
    return adopted(
        implementation(*map(prepare, arguments), **{key: prepare(value) for key, value in keywords.items()})
    )


def _construct(function: Callable[..., Any], /, value: Any, dtype: Any = None, **keywords: Any) -> Any:
    array = function(plain(value), **keywords).view(SymbolArray)
    if dtype is None or (np.dtype(dtype) == float and not any(map(_is_truth, array.flat))):
        return adopted(array)  # np.asarray(x, float) is still x, not a copy
    return array.astype(dtype)


def _is_truth(entry: Any) -> bool:
    return entry.is_truth if isinstance(entry, Symbol) else isinstance(entry, bool | np.bool_)


def _is_numpy_type(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic)


def _to_casadi(value: Any) -> Any:
    if isinstance(value, ca.SX) or not is_symbolic(value):
        return value
    return as_array(value).__SX__()
