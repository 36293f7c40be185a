"""Reaching the NumPy calls that NumPy never hands over: those on lists of symbols.

`np.array([[a, b], [c, d]])` gives a plain object array, on which `>`, `np.maximum` and `np.linalg.solve` fail, and
NumPy has no protocol to change that. So while a function is traced, the NumPy functions that it looks up are
wrapped. Other threads get the originals, and so does every call without a symbol.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Real
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.tracing.routing import call_function
from safe_rl_gym.tracing.symbols import (
    adopted,
    as_array,
    from_casadi,
    holds,
    is_casadi_matrix,
    is_symbolic,
    nested,
)

_WRAPPED_TYPES = (np.ufunc, type(np.sum), BuiltinFunctionType, FunctionType, type(np.r_), type(np.c_))
_ALLOCATORS = (np.zeros, np.ones, np.empty, np.full, np.eye, np.identity)
# On floats these give a float, which then follows NumPy's rules. So on a scalar symbol they must give one too.
_CASADI_ON_SCALARS = {
    *(ca.sin, ca.cos, ca.tan, ca.asin, ca.acos, ca.atan, ca.atan2, ca.sinh, ca.cosh, ca.tanh, ca.erf),
    *(ca.exp, ca.log, ca.log10, ca.sqrt, ca.fabs, ca.sign, ca.floor, ca.ceil, ca.fmin, ca.fmax, ca.fmod),
}
_LIBRARIES = {"numpy", "casadi", "scipy"}

_thread = threading.local()


class _Wrapped:
    """A NumPy function, ufunc or `np.r_` that takes lists of symbols for arrays of them."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        original = self._original
        if not holds([arguments, list(keywords.values())], is_symbolic):
            result = original(*arguments, **keywords)
            return adopted(result) if original in _ALLOCATORS else result  # np.zeros(n, dtype=x.dtype)
        if isinstance(getattr(original, "__self__", original), np.ufunc):
            return original(*map(_operand, arguments), **keywords)
        return call_function(original, arguments, keywords)

    def __getitem__(self, parts: Any) -> Any:
        return adopted(self._original[nested(from_casadi, parts)])

    def __getattr__(self, name: str) -> Any:
        return _wrapped(getattr(self._original, name))  # np.maximum.reduce


def _operand(value: Any) -> Any:
    return as_array(value) if holds(value, is_symbolic) and not is_casadi_matrix(value) else value


def _keeping_scalars(function: Any, *arguments: Any) -> Any:
    result = function(*arguments)
    return from_casadi(result) if all(isinstance(argument, Real) for argument in arguments) else result


def _wrapped(value: Any) -> Any:
    if isinstance(value, FunctionType) and value.__module__ == "casadi.casadi":
        return partial(_keeping_scalars, value) if value in _CASADI_ON_SCALARS else value
    return _Wrapped(value) if isinstance(value, _WRAPPED_TYPES) else value


class _HookedModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if not getattr(_thread, "is_tracing", False) or name.startswith("_"):
            return value
        caller = sys._getframe(1)
        return value if is_library(caller) or _is_being_imported(caller) else _wrapped(value)


def is_library(frame: FrameType) -> bool:
    """Whether this is NumPy's, SciPy's, CasADi's or the tracer's code, rather than the user's."""
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] in _LIBRARIES or module.startswith(f"{__package__}.")


def _is_being_imported(frame: FrameType) -> bool:
    """Such a module would keep the wrappers for good."""
    return frame.f_code.co_name == "<module>" and frame.f_code.co_filename == frame.f_globals.get("__file__")


@contextmanager
def hooked_numpy(function: Any) -> Iterator[None]:
    """Wrap what is looked up in these modules, and what the function's own has imported from NumPy by name."""
    names = getattr(getattr(function, "func", function), "__globals__", {})
    imported = {name: value for name, value in names.items() if _is_from_numpy(value)}
    with ExitStack() as undo:
        undo.callback(setattr, _thread, "is_tracing", getattr(_thread, "is_tracing", False))
        _thread.is_tracing = True
        for module in (np, np.linalg, ca):
            undo.callback(setattr, module, "__class__", type(module))
            module.__class__ = _HookedModule
        undo.callback(names.update, imported)
        names.update({name: _Wrapped(value) for name, value in imported.items()})
        yield


def _is_from_numpy(value: Any) -> bool:
    if not isinstance(value, _WRAPPED_TYPES):
        return False
    return isinstance(value, np.ufunc) or str(getattr(value, "__module__", "")).split(".")[0] == "numpy"
