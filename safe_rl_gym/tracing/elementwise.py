"""NumPy's ufuncs on CasADi scalars, with NumPy's conventions for signs and ties.

Every choice is an `if_else`, so a NaN in the branch not taken stays there.
"""

import math
from collections.abc import Callable

import casadi as ca

from safe_rl_gym.numerics.arrays import Symbolic


def _remainder(a: Symbolic, b: Symbolic) -> Symbolic:
    """With the sign of the divisor, whereas `fmod` takes that of the dividend."""
    rest = ca.fmod(a, b)
    return ca.if_else(rest * ca.sign(b) < 0, rest + b, rest)


def _floor_divide(a: Symbolic, b: Symbolic) -> Symbolic:
    # floor(a / b) would make 1 // 0.1 ten, and NumPy makes it nine.
    return ca.floor((a - _remainder(a, b)) / b + 0.5)


def _rint(a: Symbolic) -> Symbolic:
    """Halves go to the even neighbour."""
    return a - ca.remainder(a, 1)


def _logaddexp(a: Symbolic, b: Symbolic) -> Symbolic:
    # One branch each, so that nothing overflows and the derivative is right at a == b.
    return ca.if_else(a < b, b + ca.log1p(ca.exp(a - b)), a + ca.log1p(ca.exp(b - a)))


def _expit(a: Symbolic) -> Symbolic:
    return ca.if_else(a < 0, ca.exp(a) / (1 + ca.exp(a)), 1 / (1 + ca.exp(-a)))


_SAME_NAME = (
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "expm1", "log", "log10", "log1p", "sqrt"),
    *("floor", "ceil", "sign", "fabs", "fmin", "fmax", "fmod", "hypot", "copysign", "power", "erf", "erfinv"),
)

# By the ufunc's name. The error functions, expit and logit are SciPy's.
NUMBER_RULES: dict[str, Callable[..., Symbolic]] = {
    **{name: getattr(ca, name) for name in _SAME_NAME},
    **{
        f"arc{name}": getattr(ca, f"a{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    "add": ca.plus,
    "subtract": ca.minus,
    "multiply": ca.times,
    "divide": ca.rdivide,
    "float_power": ca.power,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "negative": lambda a: -a,
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "absolute": ca.fabs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "cbrt": lambda a: ca.sign(a) * ca.fabs(a) ** (1 / 3),
    "exp2": lambda a: 2**a,
    "log2": lambda a: ca.log(a) / math.log(2),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "deg2rad": lambda a: a * (math.pi / 180),
    "radians": lambda a: a * (math.pi / 180),
    "rad2deg": lambda a: a * (180 / math.pi),
    "degrees": lambda a: a * (180 / math.pi),
    "rint": _rint,
    "trunc": lambda a: ca.if_else(a < 0, ca.ceil(a), ca.floor(a)),
    "maximum": ca.fmax,
    "minimum": ca.fmin,
    "clip": lambda a, low, high: ca.fmin(ca.fmax(a, low), high),
    "heaviside": lambda a, at_zero: ca.if_else(a < 0, 0, ca.if_else(a > 0, 1, at_zero)),
    "erfc": lambda a: 1 - ca.erf(a),
    "expit": _expit,
    "logit": lambda a: ca.log(a / (1 - a)),
}

# These give truth values, which `&`, `|`, `^` and `~` accept, and whose sum is their "or".
TRUTH_RULES: dict[str, Callable[..., Symbolic]] = {
    "less": ca.lt,
    "less_equal": ca.le,
    "greater": ca.gt,
    "greater_equal": ca.ge,
    "equal": ca.eq,
    "not_equal": ca.ne,
    "logical_and": ca.logic_and,
    "logical_or": ca.logic_or,
    "logical_not": ca.logic_not,
    "logical_xor": lambda a, b: ca.ne(ca.logic_not(a), ca.logic_not(b)),
    "signbit": lambda a: ca.copysign(1, a) < 0,
    "isfinite": lambda a: ca.fabs(a) < math.inf,
    "isinf": lambda a: ca.eq(ca.fabs(a), math.inf),
    "isnan": lambda a: ca.logic_not(a <= math.inf),  # CasADi would simplify a != a away
}

# What these ufuncs mean when every operand is a truth value.
ON_TRUTHS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
