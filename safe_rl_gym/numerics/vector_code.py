"""Translating a scalar CasADi graph into LLVM code that works on several points at once."""

import math
from collections.abc import Callable, Sequence

import casadi as ca
from llvmlite import ir

LANES = 8
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_BLOCK = 2000  # instructions; LLVM takes more than linear time over a longer block
# Each constant in two parts. The first ends in zero bits, so its product with a whole number is exact.
_PI = (3.1415926534682512, 1.2154201013012384e-10)
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)


class Arithmetic:
    """Emits vector operations into one function. NaN spreads as it does in CasADi."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def intrinsic(self, name: str, *arguments: ir.Value) -> ir.Value:
        return self.builder.call(
            self._declared(f"llvm.{name}.v{LANES}f64", VECTOR, len(arguments)), arguments
        )

    def library(self, name: str, *arguments: ir.Value) -> ir.Value:
        """The C library's function, lane by lane."""

        def lane_by_lane(inner: Arithmetic, *vectors: ir.Value) -> ir.Value:
            function, result = self._declared(name, ir.DoubleType(), len(vectors)), constant(0)
            for lane in map(ir.IntType(32), range(LANES)):
                scalars = [inner.builder.extract_element(vector, lane) for vector in vectors]
                result = inner.builder.insert_element(result, inner.builder.call(function, scalars), lane)
            return result

        return self.subroutine(name, lane_by_lane, *arguments)

    def subroutine(self, name: str, body: Callable[..., ir.Value], *arguments: ir.Value) -> ir.Value:
        """Call `body`, which is emitted only once, as compiling takes time in proportion to the code."""
        function = self._declared(f"vector_{name}", VECTOR, len(arguments))
        if function.is_declaration:
            builder = ir.IRBuilder(function.append_basic_block())
            builder.ret(body(Arithmetic(builder), *function.args))
        return self.builder.call(function, arguments)

    def where(
        self, comparison: str, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value
    ) -> ir.Value:
        compare = self.builder.fcmp_unordered if comparison == "!=" else self.builder.fcmp_ordered
        return self.builder.select(compare(comparison, a, b), then, otherwise)

    def truth(self, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.where(comparison, a, b, constant(1), constant(0))

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.intrinsic("fmuladd", a, b, c)

    def polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        """Coefficients from the constant term up."""
        result = constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.multiply_add(result, x, constant(coefficient))
        return result

    def less_multiple(self, x: ir.Value, count: ir.Value, parts: tuple[float, float]) -> ir.Value:
        for part in parts:
            x = self.multiply_add(count, constant(-part), x)
        return x

    def _declared(self, name: str, kind: ir.Type, count: int) -> ir.Function:
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(kind, [kind] * count), name)
        return module.globals[name]


def constant(value: float) -> ir.Constant:
    return ir.Constant(VECTOR, [float(value)] * LANES)


# The C library's sine, cosine and exponential take one lane at a time, and would be most of a plant's step.
def _wave(on: Arithmetic, x: ir.Value, phase: float) -> ir.Value:
    """sin(x + phase * pi) = +-sin(r), where r is within pi / 2 of zero."""
    builder = on.builder
    half_turns = on.intrinsic("floor", on.multiply_add(x, constant(1 / math.pi), constant(0.5 + phase)))
    r = on.less_multiple(x, builder.fsub(half_turns, constant(phase)), _PI)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
    sine = builder.fmul(r, on.polynomial(builder.fmul(r, r), series))
    turns = builder.fmul(half_turns, constant(0.5))
    return on.where("==", turns, on.intrinsic("floor", turns), sine, builder.fneg(sine))


def _exponential(on: Arithmetic, x: ir.Value, minus: float = 0.0) -> ir.Value:
    """exp(x) - minus, as 2^k exp(r). The power is applied in two halves, so that it overflows when exp does."""
    builder = on.builder
    bounded = on.intrinsic("minnum", on.intrinsic("maxnum", x, constant(-800)), constant(800))
    k = on.intrinsic("floor", on.multiply_add(bounded, constant(1 / math.log(2)), constant(0.5)))
    r = on.less_multiple(bounded, k, _LOG_2)
    growth = builder.fmul(r, on.polynomial(r, [1 / math.factorial(power) for power in range(1, 14)]))
    half = on.intrinsic("floor", builder.fmul(k, constant(0.5)))
    result = builder.fadd(growth, constant(1))
    for power in (half, builder.fsub(k, half)):
        exponent = builder.fptosi(builder.fadd(power, constant(1023)), _INTEGERS)
        result = builder.fmul(result, builder.bitcast(builder.shl(exponent, _INTEGERS([52] * LANES)), VECTOR))
    near_zero = builder.fadd(growth, constant(1 - minus))
    result = on.where("==", k, constant(0), near_zero, builder.fsub(result, constant(minus)))
    return on.where("==", x, x, result, x)


def _tanh(on: Arithmetic, x: ir.Value) -> ir.Value:
    fall = _exponential(on, on.builder.fmul(on.intrinsic("fabs", x), constant(-2)), minus=1)
    return on.intrinsic("copysign", on.builder.fdiv(fall, on.builder.fadd(fall, constant(2))), x)


def _sign(on: Arithmetic, x: ir.Value) -> ir.Value:
    zero = constant(0)
    return on.where("<", x, zero, constant(-1), on.where(">", x, zero, constant(1), x))


def _by_name(call: Callable[..., ir.Value], name: str) -> Callable[..., ir.Value]:
    return lambda on, *arguments: call(on, name, *arguments)


OPERATIONS: dict[int, Callable[..., ir.Value]] = {
    ca.OP_ASSIGN: lambda on, a: a,
    ca.OP_ADD: lambda on, a, b: on.builder.fadd(a, b),
    ca.OP_SUB: lambda on, a, b: on.builder.fsub(a, b),
    ca.OP_MUL: lambda on, a, b: on.builder.fmul(a, b),
    ca.OP_DIV: lambda on, a, b: on.builder.fdiv(a, b),
    ca.OP_NEG: lambda on, a: on.builder.fneg(a),
    ca.OP_SQ: lambda on, a: on.builder.fmul(a, a),
    ca.OP_TWICE: lambda on, a: on.builder.fadd(a, a),
    ca.OP_INV: lambda on, a: on.builder.fdiv(constant(1), a),
    ca.OP_SIN: lambda on, a: on.subroutine("sin", lambda inner, x: _wave(inner, x, 0.0), a),
    ca.OP_COS: lambda on, a: on.subroutine("cos", lambda inner, x: _wave(inner, x, 0.5), a),
    ca.OP_EXP: lambda on, a: on.subroutine("exp", _exponential, a),
    ca.OP_TANH: lambda on, a: on.subroutine("tanh", _tanh, a),
    ca.OP_SIGN: _sign,
    ca.OP_LT: _by_name(Arithmetic.truth, "<"),
    ca.OP_LE: _by_name(Arithmetic.truth, "<="),
    ca.OP_EQ: _by_name(Arithmetic.truth, "=="),
    ca.OP_NE: _by_name(Arithmetic.truth, "!="),
    ca.OP_NOT: lambda on, a: on.truth("==", a, constant(0)),
    ca.OP_AND: lambda on, a, b: on.where("!=", a, constant(0), on.truth("!=", b, constant(0)), constant(0)),
    ca.OP_OR: lambda on, a, b: on.where("!=", a, constant(0), constant(1), on.truth("!=", b, constant(0))),
    ca.OP_IF_ELSE_ZERO: lambda on, a, b: on.where("!=", a, constant(0), b, constant(0)),
    ca.OP_FMIN: _by_name(Arithmetic.intrinsic, "minnum"),
    ca.OP_FMAX: _by_name(Arithmetic.intrinsic, "maxnum"),
    ca.OP_CONSTPOW: _by_name(Arithmetic.library, "pow"),
    **{
        getattr(ca, f"OP_{name.upper()}"): _by_name(Arithmetic.intrinsic, name)
        for name in ("sqrt", "fabs", "floor", "ceil", "copysign")
    },
    **{
        getattr(ca, f"OP_{name.upper()}"): _by_name(Arithmetic.library, name)
        for name in (
            *("pow", "log", "log1p", "expm1", "hypot", "fmod", "remainder", "erf"),
            *("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
        )
    },
}


def translate(
    function: ca.Function,
    builder: ir.IRBuilder,
    read: Callable[[int], ir.Value],
    write: Callable[[int, ir.Value], None],
) -> None:
    """Emit a graph of one input and one output. `read` and `write` emit the access to an entry of each."""
    on, work = Arithmetic(builder), {}
    for k in range(function.n_instructions()):
        if k % _BLOCK == 0:
            following = builder.append_basic_block()
            builder.branch(following)
            builder.position_at_end(following)
        operation, target = function.instruction_id(k), function.instruction_output(k)
        sources = function.instruction_input(k)
        if operation == ca.OP_CONST:
            work[target[0]] = constant(function.instruction_constant(k))
        elif operation == ca.OP_INPUT:
            work[target[0]] = read(sources[1])
        elif operation == ca.OP_OUTPUT:
            write(target[1], work[sources[0]])
        else:
            work[target[0]] = OPERATIONS[operation](on, *(work[source] for source in sources))
