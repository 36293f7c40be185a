"""How each operation maps the `Form`s of its arguments to that of its result. See `enclosure`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import casadi as ca

from safe_rl_gym.numerics.arrays import Symbolic

_TINY = 1e-300  # keeps 0 / 0 out of a ratio whose value does not matter there


@dataclass(frozen=True, eq=False)
class Form:
    """A node that lies within `remainder` of value + slopes @ (inputs - their centre)."""

    value: Symbolic
    slopes: Symbolic  # a sparse column
    remainder: Symbolic
    box: Symbolic  # the inputs' radius
    negates: "Form | None" = None  # the condition of which this is the opposite
    branch: "tuple[Form, Form] | None" = None  # (condition, x), if this is x where that holds and 0 elsewhere

    @cached_property
    def radius(self) -> Symbolic:
        return ca.dot(ca.fabs(self.slopes), self.box) + self.remainder

    @property
    def low(self) -> Symbolic:
        return self.value - self.radius

    @property
    def high(self) -> Symbolic:
        return self.value + self.radius

    @property
    def is_constant(self) -> bool:
        return bool(self.value.is_constant() and self.slopes.nnz() == 0 and self.remainder.is_zero())

    def mapped(self, value: Symbolic, slope: Symbolic, error: Symbolic = 0) -> "Form":
        """f(self), given that f is within `error` of the line through (self.value, value) with this slope."""
        return Form(value, slope * self.slopes, ca.fabs(slope) * self.remainder + error, self.box)

    def between(self, low: Symbolic, high: Symbolic) -> "Form":
        return Form(
            ca.SX(low + high) / 2, ca.SX(self.slopes.sparsity().size1(), 1), ca.SX(high - low) / 2, self.box
        )

    def __add__(self, other: "Form") -> "Form":
        return Form(
            self.value + other.value, self.slopes + other.slopes, self.remainder + other.remainder, self.box
        )

    def __neg__(self) -> "Form":
        return Form(-self.value, -self.slopes, self.remainder, self.box)

    def __sub__(self, other: "Form") -> "Form":
        return self + -other

    def __mul__(self, other: "Form") -> "Form":
        remainder = ca.fabs(self.value) * other.remainder + ca.fabs(other.value) * self.remainder
        if not (self.is_constant or other.is_constant):
            remainder += self.radius * other.radius
        slopes = self.value * other.slopes + other.value * self.slopes
        return Form(self.value * other.value, slopes, remainder, self.box)


def ramp(centre: Symbolic, radius: Symbolic) -> tuple[Symbolic, Symbolic]:
    """(slope, gap): on centre +- radius, max(x, 0) is within `gap` of slope * x + gap. The line is a chord."""
    slope = ca.fmin(ca.fmax(0.5 + centre / (2 * radius + _TINY), 0), 1)
    return slope, slope * (1 - slope) * radius


def _absolute(a: Form) -> Form:
    slope, gap = ramp(a.value, a.radius)
    return a.mapped((2 * slope - 1) * a.value + 2 * gap, 2 * slope - 1, 2 * gap)


def _maximum(a: Form, b: Form) -> Form:
    """b + max(a - b, 0), written so that the side that cannot be the larger leaves no remainder."""
    difference = a - b
    slope, gap = ramp(difference.value, difference.radius)
    return a.mapped(slope * a.value + gap, slope, gap) + b.mapped((1 - slope) * b.value, 1 - slope)


def _square(a: Form) -> Form:
    half = a.radius**2 / 2
    return a.mapped(a.value**2 + half, 2 * a.value, half)


def _reciprocal(a: Form) -> Form:
    if a.is_constant:
        return a.between(1 / a.value, 1 / a.value)
    inverse = 1 / a.value
    # The curve leaves its tangent on one side only, and furthest at the end nearer to zero.
    half = (a.radius * inverse) ** 2 / (2 * ca.fmax(ca.fabs(a.value) - a.radius, 0))
    return a.mapped(inverse + ca.copysign(half, a.value), -(inverse**2), half)


def _square_root(a: Form) -> Form:
    """By its chord, which stays finite at zero. The true argument is never negative, though its bound may be."""
    low, high = ca.sqrt(ca.fmax(a.low, 0)), ca.sqrt(a.high)
    slope = 1 / (low + high + math.sqrt(_TINY))
    gap = (high - low) ** 2 * slope / 8
    return a.mapped(low + slope * (a.value - low**2) + gap, slope, gap)


def _wave(a: Form, value: Symbolic, slope: Symbolic) -> Form:
    """Sine or cosine. It leaves its tangent by value * (cos d - 1) + slope * (sin d - d), at a distance d.

    On a wide interval it is simply within 1 of 0.
    """
    half = a.radius**2 / 4
    error = ca.fabs(value) * half + ca.fabs(slope) * a.radius**3 / 6
    narrow = error < 1
    return a.mapped(
        ca.if_else(narrow, value * (1 - half), 0), narrow * slope, ca.if_else(narrow, error, 1 + 0 * a.value)
    )


def _monotone(
    function: Callable[[Symbolic], Symbolic], least: float = -math.inf, most: float = math.inf
) -> Callable[[Form], Form]:
    """The rule for a monotone function on [least, most] whose slope is monotone too, or even.

    Its distance from a tangent is then extreme at an end, at the point of contact, or opposite that point.
    Where its whole range is tighter than that, the range is taken.
    """
    x = ca.SX.sym("x")
    derivative = ca.Function("derivative", [x], [ca.jacobian(function(x), x)])

    def rule(a: Form) -> Form:
        low = a.low if least == -math.inf else ca.fmax(a.low, least)
        high = a.high if most == math.inf else ca.fmin(a.high, most)
        value, slope = function(a.value), derivative(a.value)
        points = [low, high, ca.fmin(ca.fmax(-a.value, low), high)]
        values = [function(point) for point in points]
        gaps = [each - value - slope * (point - a.value) for point, each in zip(points, values, strict=True)]
        below, above = ca.mmin(ca.vertcat(0, *gaps)), ca.mmax(ca.vertcat(0, *gaps))
        # A minimum drops NaN, and a sum does not.
        tangent = (above - below <= ca.fabs(values[1] - values[0])) * (ca.fabs(sum(gaps)) < math.inf)
        return a.mapped(
            ca.if_else(tangent, value + (above + below) / 2, (values[0] + values[1]) / 2),
            ca.if_else(tangent, slope, 0),
            ca.if_else(tangent, above - below, ca.fabs(values[1] - values[0])) / 2,
        )

    return rule


def _stepwise(function: Callable[[Symbolic], Symbolic]) -> Callable[[Form], Form]:
    """The rule for a function that only ever steps up."""
    return lambda a: a.between(function(a.low), function(a.high))


def _truth(a: Form, surely: Symbolic, maybe: Symbolic) -> Form:
    """A condition on `a`. Comparisons with NaN are false, so then it is left open."""
    known = ca.fabs(a.value) + a.radius < math.inf
    return a.between(surely * known, ca.fmax(maybe, 1 - known))


def _less(a: Form, b: Form) -> Form:
    difference = a - b
    return _truth(difference, difference.high < 0, difference.low < 0)


def _is_zero(a: Form) -> Form:
    return replace(_truth(a, (a.low == 0) * (a.high == 0), (a.low <= 0) * (a.high >= 0)), negates=a)


def _choice(condition: Form, a: Form, b: Form) -> Form:
    """a where the condition holds, else b. A side that cannot be taken is left out, even if it is undefined."""
    weight = _is_zero(_is_zero(condition))
    sides = []
    for share, side in [(weight.value, a), (1 - weight.value, b)]:
        parts = (
            ca.if_else(share != 0, share * part, 0) for part in (side.value, side.slopes, side.remainder)
        )
        value, slopes, remainder = parts
        sides.append(Form(value, ca.project(slopes, side.slopes.sparsity()), remainder, a.box))
    difference = a - b
    gap = ca.if_else(
        weight.remainder != 0, weight.remainder * (ca.fabs(difference.value) + difference.radius), 0
    )
    return sides[0] + sides[1] + a.between(-gap, gap)


def _add(a: Form, b: Form) -> Form:
    # CasADi writes if_else as the sum of two branches. Taken together, they differ only by their gap.
    for first, second in [(a.branch, b.branch), (b.branch, a.branch)]:
        if first and second and second[0].negates is first[0]:
            return _choice(first[0], first[1], second[1])
    return a + b


def _power(a: Form, b: Form) -> Form:
    if not b.is_constant:
        return _monotone(ca.exp)(b * _monotone(ca.log)(a))
    exponent = float(b.value)
    if not exponent.is_integer():
        return _monotone(lambda x: x**exponent, least=0)(a)
    if exponent < 0:
        return _reciprocal(_power(a, -b))
    if exponent < 2:
        return a if exponent else a.between(1, 1)
    even = _square(_power(a, a.between(exponent // 2, exponent // 2)))
    return even * a if exponent % 2 else even


def _hypotenuse(a: Form, b: Form) -> Form:
    return _square_root(_square(a) + _square(b))


def _angle(y: Form, x: Form) -> Form:
    """atan2, as the centre's angle plus the turn from there. Across its jump, it is simply within pi of 0."""
    along = x.mapped(x.value**2, x.value) + y.mapped(y.value**2, y.value)
    across = y.mapped(ca.SX(0), x.value) - x.mapped(ca.SX(0), y.value)
    centre = ca.atan2(y.value, x.value)
    angle = x.between(centre, centre) + _monotone(ca.atan)(across * _reciprocal(along))
    smooth = (along.low > 0) * ca.logic_or(x.low > 0, ca.fabs(y.value) > y.radius)
    return _choice(x.between(smooth, smooth), angle, x.between(-math.pi, math.pi))


def _left_over(
    rounding: Callable[[Symbolic], Symbolic], other: Callable[[Symbolic], Symbolic]
) -> Callable[[Form, Form], Form]:
    """a - b * whole(a / b), for a whole number that is at least `rounding` of that ratio, and at most `other`."""

    def rule(a: Form, b: Form) -> Form:
        ratio = a * _reciprocal(b)
        return a - b * a.between(rounding(ratio.low), other(ratio.high))

    return rule


def _towards_zero(x: Symbolic) -> Symbolic:
    return ca.copysign(ca.floor(ca.fabs(x)), x)


def _sign(a: Form) -> Form:
    return a.between(ca.sign(a.low), ca.sign(a.high))


def _sine(a: Form) -> Form:
    return _wave(a, ca.sin(a.value), ca.cos(a.value))


def _cosine(a: Form) -> Form:
    return _wave(a, ca.cos(a.value), -ca.sin(a.value))


def _negated(a: Form) -> Form:
    """Of a condition that is 0 or 1."""
    return a.between(1, 1) - a


RULES: dict[int, Callable[..., Form]] = {
    ca.OP_ASSIGN: lambda a: a,
    ca.OP_ADD: _add,
    ca.OP_SUB: lambda a, b: a - b,
    ca.OP_NEG: lambda a: -a,
    ca.OP_TWICE: lambda a: a + a,
    ca.OP_MUL: lambda a, b: _square(a) if a is b else a * b,
    ca.OP_SQ: _square,
    ca.OP_DIV: lambda a, b: a * _reciprocal(b),
    ca.OP_INV: _reciprocal,
    ca.OP_SQRT: _square_root,
    ca.OP_POW: _power,
    ca.OP_CONSTPOW: _power,
    ca.OP_HYPOT: _hypotenuse,
    ca.OP_SIN: _sine,
    ca.OP_COS: _cosine,
    ca.OP_TAN: lambda a: _sine(a) * _reciprocal(_cosine(a)),
    ca.OP_ATAN2: _angle,
    ca.OP_ASIN: _monotone(ca.asin, -1, 1),
    ca.OP_ACOS: _monotone(ca.acos, -1, 1),
    ca.OP_ACOSH: _monotone(ca.acosh, least=1),
    ca.OP_COSH: lambda a: (_monotone(ca.exp)(a) + _monotone(ca.exp)(-a)) * a.between(0.5, 0.5),
    **{
        getattr(ca, f"OP_{name.upper()}"): _monotone(getattr(ca, name))
        for name in ("exp", "expm1", "log", "log1p", "atan", "sinh", "tanh", "asinh", "atanh", "erf")
    },
    ca.OP_FABS: _absolute,
    ca.OP_FMAX: _maximum,
    ca.OP_FMIN: lambda a, b: -_maximum(-a, -b),
    ca.OP_SIGN: _sign,
    ca.OP_COPYSIGN: lambda a, b: _absolute(a) * a.between(2 * (b.low > 0) - 1, 1 - 2 * (b.high < 0)),
    ca.OP_FLOOR: _stepwise(ca.floor),
    ca.OP_CEIL: _stepwise(ca.ceil),
    ca.OP_FMOD: _left_over(_towards_zero, _towards_zero),
    ca.OP_REMAINDER: _left_over(lambda x: ca.ceil(x - 0.5), lambda x: ca.floor(x + 0.5)),
    ca.OP_LT: _less,
    ca.OP_LE: lambda a, b: _negated(_less(b, a)),
    ca.OP_EQ: lambda a, b: _is_zero(a - b),
    ca.OP_NE: lambda a, b: _negated(_is_zero(a - b)),
    ca.OP_NOT: _is_zero,
    ca.OP_AND: lambda a, b: _negated(_maximum(_is_zero(a), _is_zero(b))),
    ca.OP_OR: lambda a, b: _maximum(_negated(_is_zero(a)), _negated(_is_zero(b))),
    ca.OP_IF_ELSE_ZERO: lambda c, a: replace(_choice(c, a, a.between(0, 0)), branch=(c, a)),
}
