"""A Numba type for LANES numbers that are worked on at once, so that native code reads like scalar code.

An array of them is a float array whose last axis has LANES entries. `at(array, i, j)` reads one,
`array[i, j] = value` writes one, and arithmetic mixes them with plain numbers. All but `either` pass NaN on.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from safe_rl_gym.numerics.vector_code import LANES, VECTOR, Arithmetic

Lanes = Any
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def _vectors(context: Any, builder: ir.IRBuilder, kinds: Any, values: Any) -> list[ir.Value]:
    """The values, with each plain number repeated in every lane."""
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != _LANES:
            number = context.cast(builder, value, kind, types.float64)
            value = builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
            value = builder.shuffle_vector(value, value, _INDICES(None))
        vectors.append(value)
    return vectors


def _lowering(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def lower(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> ir.Value:
        return emit(Arithmetic(builder), *_vectors(context, builder, called.args, arguments))

    return lower


def _overload(builtin: Any, emit: Callable[..., ir.Value], *cases: tuple[Any, ...]) -> None:
    """Let one of Python's operators take lanes."""

    @infer_global(builtin)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            kinds = tuple(types.Number if isinstance(each, types.Number) else each for each in arguments)
            return signature(_LANES, *arguments) if kinds in cases else None

    for case in cases:
        lower_builtin(builtin, *case)(_lowering(emit))


def _larger(on: Arithmetic, a: ir.Value, b: ir.Value) -> ir.Value:
    return on.where("==", a, a, on.where(">", a, b, a, b), a)


def _largest(on: Arithmetic, a: ir.Value) -> ir.Value:
    shift = LANES
    while shift := shift // 2:
        a = _larger(on, a, on.builder.shuffle_vector(a, a, _INDICES([lane ^ shift for lane in range(LANES)])))
    return on.builder.extract_element(a, ir.IntType(32)(0))


def _smaller(on: Arithmetic, a: ir.Value, b: ir.Value) -> ir.Value:
    return on.where("==", a, a, on.where("<", a, b, a, b), a)


def _arithmetic(instruction: str) -> Callable[..., ir.Value]:
    """A product and a sum may fuse. No other fast-math flag is set, as those drop NaN."""
    return lambda on, a, b: getattr(on.builder, instruction)(a, b, flags=["contract"])


_PAIRS = (_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload(getattr(operator, _name), _arithmetic(_instruction), *_PAIRS)
    _overload(getattr(operator, f"i{_name}"), _arithmetic(_instruction), *_PAIRS)
_overload(operator.neg, lambda on, a: on.builder.fneg(a), (_LANES,))
_overload(abs, lambda on, a: on.intrinsic("fabs", a), (_LANES,))


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number, in every lane."""
    return _LANES(number), _lowering(lambda on, a: a)


@intrinsic
def root(typing: Any, a: Any) -> Any:
    return _LANES(a), _lowering(lambda on, a: on.intrinsic("sqrt", a))


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    return _LANES(a, b), _lowering(_larger)


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    return _LANES(a, b), _lowering(_smaller)


@intrinsic
def none_positive(typing: Any, a: Any) -> Any:
    """The same as largest(a) <= 0, and quicker."""

    def emit(on: Arithmetic, a: ir.Value) -> ir.Value:
        bits = ir.IntType(LANES)
        holds = on.builder.bitcast(on.builder.fcmp_ordered("<=", a, VECTOR(None)), bits)
        return on.builder.icmp_unsigned("==", holds, bits(2**LANES - 1))

    return types.boolean(a), _lowering(emit)


@intrinsic
def either(typing: Any, a: Any, b: Any) -> Any:
    """The tighter of two upper bounds, of which one may be undefined."""
    return _LANES(a, b), _lowering(lambda on, a, b: on.intrinsic("minnum", a, b))


@intrinsic
def largest(typing: Any, a: Any) -> Any:
    """Among the lanes."""
    return types.float64(a), _lowering(_largest)


def _address(
    context: Any, builder: ir.IRBuilder, kind: Any, array: Any, index_kinds: Any, indices: Any
) -> ir.Value:
    indices = [context.cast(builder, *pair, types.intp) for pair in zip(indices, index_kinds, strict=True)]
    indices += [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    pointer = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, array), indices
    )
    return builder.bitcast(pointer, VECTOR.as_pointer())


@intrinsic
def at(typing: Any, array: Any, *index: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> ir.Value:
        indices = cgutils.unpack_tuple(builder, arguments[1])
        return builder.load(_address(context, builder, array, arguments[0], index, indices), align=8)

    return (
        (_LANES(array, types.StarArgTuple.from_types(index)), lower) if array.ndim == len(index) + 1 else None
    )


@infer_global(operator.setitem)
class _Writing(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        array, index, value = arguments
        if isinstance(array, types.Array) and value == _LANES:
            count = len(index) if isinstance(index, types.BaseTuple) else 1
            return signature(types.none, *arguments) if array.ndim == count + 1 else None
        return None


@lower_builtin(operator.setitem, types.Array, types.Any, _LANES)
def _write(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> Any:
    (kind, index_kind, _), (array, index, value) = called.args, arguments
    several = isinstance(index_kind, types.BaseTuple)
    indices = (index_kind, cgutils.unpack_tuple(builder, index)) if several else ([index_kind], [index])
    builder.store(value, _address(context, builder, kind, array, *indices), align=8)
    return context.get_dummy_value()


@intrinsic
def run_kernel(typing: Any, address: Any, inputs: Any, outputs: Any) -> Any:
    """Call the `Kernel` at this address on two arrays of lanes."""

    def lower(context: Any, builder: ir.IRBuilder, called: Any, arguments: Any) -> Any:
        kernel = ir.FunctionType(ir.VoidType(), [VECTOR.as_pointer()] * 2)
        arrays = [_address(context, builder, called.args[i], arguments[i], [], []) for i in (1, 2)]
        builder.call(builder.inttoptr(arguments[0], kernel.as_pointer()), arrays)
        return context.get_dummy_value()

    return types.none(types.int64, inputs, outputs), lower
