"""Iterating one scalar CasADi graph at thousands of points, in native code."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from llvmlite import binding, ir

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.vector_code import LANES, VECTOR, can_translate, translate

_INDEX, _NUMBER = ir.IntType(64), ir.DoubleType()
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 3)


class Batched:
    """Repeats `carried = function(carried, own, common)` for many points, each a column.

    Each point has its `carried` and its `own` numbers, and all share the `common` ones.
    """

    def __init__(self, function: ca.Function) -> None:
        self.function = function
        self._sizes = [function.nnz_in(index) for index in range(3)]
        if function.nnz_out(0) != self._sizes[0]:
            raise ValueError("the function's result must be dense, and of its first argument's size")

    def __call__(self, carried: Array, own: Array, common: Array, times: int = 1) -> Array:
        """(size, N), (size, N) and (size,) -> (size, N)."""
        count = carried.shape[1]
        if [len(carried), len(own), len(common)] != self._sizes:  # native code would read past their ends
            raise ValueError(f"expected sizes {self._sizes}, got {len(carried), len(own), len(common)}")
        if self._kernel is None:
            many = self.function.map(max(count, 1))
            for _ in range(times if count else 0):
                carried = many(carried, own, common).full()
            return carried
        numbers = np.empty((len(carried) + len(own), -(-count // LANES) * LANES))
        numbers[: len(carried), :count] = carried
        numbers[len(carried) :, :count] = own
        numbers[:, count:] = numbers[:, :1]
        common = np.ascontiguousarray(common, np.float64)
        start = numbers.ctypes.data
        self._kernel(
            numbers.shape[1], times, start, start + len(carried) * numbers.strides[0], common.ctypes.data
        )
        return numbers[: len(carried), :count]

    @cached_property
    def _kernel(self) -> Callable[..., None] | None:
        return _compile(_loops(self.function)) if can_translate(self.function) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Batched, (self.function,)


def _loops(function: ca.Function) -> ir.Module:
    """kernel(points, times, carried, own, common), where the number of points is a multiple of LANES."""
    module = ir.Module()
    kernel = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [_INDEX] * 2 + [_NUMBER.as_pointer()] * 3), "kernel"
    )
    points, times, *arrays = kernel.args
    builder = ir.IRBuilder(kernel.append_basic_block())
    # Rows of a long array are far apart, and would evict each other from the cache.
    sizes = [function.nnz_in(index) for index in range(2)]
    copies = [builder.alloca(VECTOR, max(size, 1)) for size in sizes]

    def in_array(argument: int, entry: ir.Value) -> ir.Value:
        offset = builder.add(builder.mul(entry, points), first)
        return builder.bitcast(builder.gep(arrays[argument], [offset]), VECTOR.as_pointer())

    def read(argument: int, entry: int) -> ir.Value:
        if argument < 2:
            return builder.load(builder.gep(copies[argument], [_INDEX(entry)]))
        number = builder.load(builder.gep(arrays[2], [_INDEX(entry)]))
        vector = builder.insert_element(VECTOR(ir.Undefined), number, _INDEX(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(None))

    with _loop(builder, points, LANES) as first:
        for argument, size in enumerate(sizes):
            with _loop(builder, _INDEX(size)) as entry:
                values = builder.load(in_array(argument, entry), align=8)
                builder.store(values, builder.gep(copies[argument], [entry]))
        with _loop(builder, times):
            for index, value in translate(function, builder, read).items():
                builder.store(value, builder.gep(copies[0], [_INDEX(index)]))
        with _loop(builder, _INDEX(sizes[0])) as entry:
            builder.store(builder.load(builder.gep(copies[0], [entry])), in_array(0, entry), align=8)
    builder.ret_void()
    return module


@contextmanager
def _loop(builder: ir.IRBuilder, end: ir.Value, stride: int = 1) -> Iterator[ir.Value]:
    """for index in range(0, end, stride)"""
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(_INDEX)
    index.add_incoming(_INDEX(0), before)
    builder.cbranch(builder.icmp_signed("<", index, end), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, _INDEX(stride)), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def _compile(module: ir.Module) -> Callable[..., None]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    kernel = _SIGNATURE(engine.get_function_address("kernel"))
    kernel.engine = engine  # type: ignore[attr-defined]  # it owns the code
    return kernel
