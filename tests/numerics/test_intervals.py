"""Every range holds NumPy's own values, and is tight where `intervals` says that it is exact."""

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.numerics.arrays import FAR
from safe_rl_gym.numerics.graphs import nodes
from safe_rl_gym.numerics.intervals import _RULES, bound, evaluate_bounds
from safe_rl_gym.tracing.trace import trace
from tests.numerics.running import evaluate

BOXES, POINTS = 400, 24
TABLE = [0, 6, 7, 22, 23], [16, 16, 21, 19, 15]
UNARY = (
    *("abs", "sqrt", "log", "log1p", "exp", "expm1", "sin", "cos", "tan", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "floor", "ceil", "sign"),
)
FUNCTIONS = {
    "sum": lambda a, b: a + b,
    "difference": lambda a, b: a - b,
    "negative": lambda a, b: -a,
    "double": lambda a, b: 2 * a,
    "product": lambda a, b: a * b,
    "multiples": lambda a, b: -3 * a + 0.1 * b,
    "ratio": lambda a, b: a / b,
    "reciprocal": lambda a, b: 1 / a,
    "square": lambda a, b: a**2,
    "cube": lambda a, b: a**3,
    "root": lambda a, b: np.abs(a) ** 1.5,
    "power": lambda a, b: 0.5**a,
    "hypot": np.hypot,
    "arctan2": np.arctan2,
    "copysign": np.copysign,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "fmod": np.fmod,
    "fmod by a number": lambda a, b: np.fmod(a, 2.5),
    "fmod by a negative number": lambda a, b: np.fmod(a, -2.5),
    "remainder": lambda a, b: a % b,
    "remainder by a number": lambda a, b: a % 2.5,
    "remainder by a negative number": lambda a, b: a % -2.5,
    "less": lambda a, b: np.where(a < b, 1.0, 0.0),
    "at most": lambda a, b: np.where(a <= b, 1.0, 0.0),
    "equal": lambda a, b: np.where(a == b, 1.0, 0.0),
    "unequal": lambda a, b: np.where(a != b, 1.0, 0.0),
    "and": lambda a, b: np.where(np.logical_and(a < 1, b > 0), 1.0, -2.0),
    "or": lambda a, b: np.where(np.logical_or(a < 1, b > 0), 1.0, -2.0),
    "branches": lambda a, b: np.where(a < b, 3 * a, b * b),
    "bare branches": lambda a, b: np.where(a < b, a, b),
    "opposite branches": lambda a, b: np.where(a >= 1, 1 - a, np.exp(a)),
    "nested branches": lambda a, b: np.where(
        a < 1, np.where(a < 2, a + b, -a), np.where(b < a, b - 1, a * b)
    ),
    "a term in both branches": lambda a, b: np.where(a < 0, 3 * a + 1, -(3 * a)),
    "a term outside its branch": lambda a, b: np.where(a < 0, 3 * a, 0.0) + 3 * a,
    "an undefined branch": lambda a, b: np.where(a > 0, np.log(a), b),
    "clip": lambda a, b: np.clip(a, -1, 2),
    "table": lambda a, b: np.interp(a, *TABLE),
    "periodic table": lambda a, b: np.interp(a, *TABLE, period=24),
    **{name: lambda a, b, name=name: getattr(np, name)(a) for name in UNARY},
}
# (a function of the time, the span, the least and the most that it is there)
EXACT = {
    "clip": (lambda t: np.clip(0.1 * t - 1, 0, 2), (0, FAR), (0, 2)),
    "switch": (lambda t: np.where(t < 10, 3.0, 5.0), (0, FAR), (3, 5)),
    "switch that is past": (lambda t: np.where(t < 10, 3.0, 5.0), (10, FAR), (5, 5)),
    "switch to come": (lambda t: np.where(t < 10, 3.0, 5.0), (0, 9.9), (3, 3)),
    "ramp": (lambda t: np.where(t < 10, 2 * t + 1, 21.0), (0, FAR), (1, 21)),
    "table": (lambda t: np.interp(t, *TABLE), (0, FAR), (15, 21)),
    "part of a table": (lambda t: np.interp(t, *TABLE), (6.2, 6.6), (17, 19)),
    "end of a table": (lambda t: np.interp(t, *TABLE), (30, FAR), (15, 15)),
    "daily table": (lambda t: np.interp(t % 24, *TABLE), (0, FAR), (15, 21)),
    "hour": (lambda t: t % 24, (0, FAR), (0, 24)),
    "hour within a day": (lambda t: t % 24, (50, 60), (2, 12)),
    "hour across midnight": (lambda t: t % 24, (47, 49), (0, 24)),
    "wave": (lambda t: 2 + np.sin(t), (0, FAR), (1, 3)),
    "part of a wave": (lambda t: np.cos(t), (-1, 2), (np.cos(2), 1)),
    "decay": (lambda t: np.exp(-t), (1, FAR), (0, np.exp(-1))),
    "fading": (lambda t: 1 / (1 + t), (1, FAR), (0, 0.5)),
}


def traced(function, count):
    x = ca.SX.sym("x", count)
    return x, trace(lambda x: [function(*x)], "f", x)


def draw_boxes(rng):
    """(2, 2, BOXES): of all widths, many with an end on a kink, no width at all, or an open end."""
    shape = 2, 2, BOXES
    ends = rng.normal(size=shape[1:]) * 5 + rng.normal(size=shape) * 10 ** rng.uniform(-3, 2, shape[1:])
    ends = np.where(rng.random(shape) < 0.3, np.round(ends / 0.5) * 0.5, ends)
    return np.where(rng.random(shape) < 0.15, np.reshape([-FAR, FAR], (2, 1, 1)), np.sort(ends, axis=0))


def draw_points(rng, low, high):
    """The ends, zero, and points at every distance from an end."""
    shape = POINTS, *low.shape
    distance = np.where(
        rng.random(shape) < 0.5, rng.random(shape) * (high - low), 10 ** rng.uniform(-3, 3, shape)
    )
    kinds = [low, high, 0, low + distance, high - distance]
    return np.clip(np.choose(rng.choice(5, shape, p=[0.15, 0.15, 0.1, 0.3, 0.3]), kinds), low, high)


@pytest.mark.parametrize("known", [False, True], ids=["two ranges", "a range and a point"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_compiled_range_holds_numpys_values(name, known):
    """An end that is NaN claims nothing, and every check refuses it."""
    rng, (x, graph) = np.random.default_rng(0), traced(FUNCTIONS[name], 2)
    low, high = draw_boxes(rng)
    lows, highs = ca.SX.sym("low", 2), ca.SX.sym("high", 2)
    high[1] = low[1] if known else high[1]
    (found,) = bound(x, graph, lows, ca.vertcat(highs[0], lows[1]) if known else highs)
    least, most = evaluate([lows, highs], list(found), np.vstack([low, high]))
    points = draw_points(rng, low, high)
    with np.errstate(all="ignore"):
        values = FUNCTIONS[name](points[:, 0], points[:, 1])
        slack = 1e-9 * (1 + np.abs(values))
        outside = np.isfinite(values) & ((values < least - slack) | (values > most + slack))
    wrong = np.flatnonzero(outside.any(axis=0))
    assert not len(wrong), [(low[:, i], high[:, i], least[i], most[i]) for i in wrong[:3]]
    assert np.isfinite([least, most]).all(axis=0).mean() > 0.3


def test_every_rule_is_tested():
    used = {node.op() for function in FUNCTIONS.values() for node in nodes(traced(function, 2)[1])}
    assert _RULES.keys() - used <= {ca.OP_ERF, ca.OP_TWICE}  # NumPy has no erf, and CasADi may write 2 * a


@pytest.mark.parametrize("name", EXACT)
def test_a_timetable_gets_its_exact_range(name):
    function, span, expected = EXACT[name]
    np.testing.assert_allclose(evaluate_bounds(*traced(function, 1), *span).ravel(), expected, atol=1e-12)
