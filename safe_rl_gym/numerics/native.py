"""Compiling Python functions with Numba, and the records that they work on.

Native code allocates nothing and checks no index. All of its data lives in records of fixed size, so one
compilation serves every plant, and is cached.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from safe_rl_gym.numerics.parts import PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
# Division by zero gives infinity or NaN, which every check refuses. No allocation means no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_CACHE_LINE = 64
_NATIVE = re.compile(
    r"import numba|numerics\.native|llvmlite|^(?:MAX_\w+|FAR) =", re.MULTILINE
)  # or their constants
_IMPORT = re.compile(r"^from (safe_rl_gym[\w.]*) import \(?\s*(\w+)", re.MULTILINE)


def _digest(module: str) -> str:
    """Of the native files that a module builds on. Numba would notice a change only in an entry's own file."""
    sources, waiting = dict[str, str](), [module]
    while waiting:
        name = waiting.pop()
        path = Path(__file__).parents[2].joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            text = path.read_text(encoding="utf-8")
            sources[name] = text if _NATIVE.search(text) else ""
            for package, first in _IMPORT.findall(sources[name]):
                waiting += [package, f"{package}.{first}"]
    return hashlib.sha256("".join(map(sources.__getitem__, sorted(sources))).encode()).hexdigest()[:16]


def native(function: Function) -> Function:
    """For a function that only native code calls. It is optimised once, as part of each entry that uses it."""
    compiled: Any = numba.njit(function, no_cpython_wrapper=True, pipeline_class=PartCompiler, **_OPTIONS)
    for_types = compiled.get_call_template
    # Numba would compile it anew for each constant that a caller passes.
    compiled.get_call_template = lambda given, named: for_types(tuple(map(types.unliteral, given)), named)
    return compiled


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that Python calls. It takes each record as the array of one that `Record.new` gives."""
    function.__qualname__ += f"_{_digest(function.__module__)}"  # the cache's file is named after this
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder can be written to
        return numba.njit(function, **_OPTIONS)


@intrinsic
def call_back(typing: Any, address: Any) -> Any:
    """Call the C function `double f(void)` at this address."""

    def lower(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> Any:
        return builder.call(
            builder.inttoptr(arguments[0], ir.FunctionType(ir.DoubleType(), []).as_pointer()), []
        )

    return types.float64(types.int64), lower


@intrinsic
def unlock(typing: Any) -> Any:
    """Let other Python threads run, until `relock` gets what this returns."""

    def lower(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.get_python_api(builder).save_thread(), ir.IntType(64))

    return types.int64(), lower


@intrinsic
def relock(typing: Any, thread: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        python.restore_thread(builder.inttoptr(arguments[0], python.voidptr))
        return context.get_dummy_value()

    return types.none(types.int64), lower


class Record:
    """A C structure, declared by annotations: `int`, `float`, another record, or an array.

    An array is `Annotated[Array, *shape]`, or `Annotated[Indices, *shape]` for whole numbers. It has room for
    the largest problem, and a smaller one uses its first entries.
    """

    dtype: np.dtype

    def __init_subclass__(cls) -> None:
        hints = {
            name: hint for name, hint in get_type_hints(cls, include_extras=True).items() if name != "dtype"
        }
        formats, offsets, size = [_format(hint) for hint in hints.values()], [], 0
        for each in formats:
            size += -size % (_CACHE_LINE if each.itemsize > 8 else 8)  # so that no vector straddles two lines
            offsets.append(size)
            size += each.itemsize
        size += -size % _CACHE_LINE
        cls.dtype = np.dtype({"names": list(hints), "formats": formats, "offsets": offsets, "itemsize": size})

    @classmethod
    def new(cls, count: int = 1, **fields: Any) -> np.ndarray:
        """An array of records, all zero but for these fields."""
        records = _aligned(count, cls.dtype)
        fill(records, **fields)
        return records

    def __getitem__(self, index: int) -> Self:  # an entry annotates an array of records as one of them
        raise TypeError("records exist only as NumPy arrays")

    def __len__(self) -> int:
        raise TypeError("records exist only as NumPy arrays")


def copy_of(records: np.ndarray, indices: Any = slice(None)) -> np.ndarray:
    """Byte for byte, which is far quicker than field by field."""
    chosen = records.view(np.uint8).reshape(len(records), -1)[indices]
    result = _aligned(len(chosen), records.dtype)
    result.view(np.uint8)[:] = chosen.ravel()
    return result


def _aligned(count: int, dtype: np.dtype) -> np.ndarray:
    memory = np.zeros(count * dtype.itemsize + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + count * dtype.itemsize].view(dtype)


def fill(records: np.ndarray, **fields: Any) -> None:
    """Write each value into the first entries of its field."""
    for name, value in fields.items():
        field, value = records[name], np.asarray(value)
        field[(slice(None), *map(slice, value.shape[: field.ndim - 1]))] = value


def _format(hint: Any) -> np.dtype:
    if get_origin(hint) is Annotated:
        kind, *shape = get_args(hint)
        return np.dtype((np.int64 if "int" in str(kind) else np.float64, tuple(shape)))
    return np.dtype({int: np.int64, float: np.float64}.get(hint) or hint.dtype)
