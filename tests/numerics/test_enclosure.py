"""Every operation's enclosure holds its true values, on boxes of every size, as compiled code computes both."""

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym import ProblemError
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.rules import RULES
from safe_rl_gym.numerics.vector_code import OPERATIONS
from tests.numerics.running import evaluate

SMOOTH = [
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
]
GRAPHS = {
    **{
        name: lambda a, b, name=name: getattr(ca, name)(a)
        for name in [*SMOOTH, "fabs", "sign", "floor", "ceil"]
    },
    **{
        name: getattr(ca, name)
        for name in [
            "fmin",
            "fmax",
            "atan2",
            "hypot",
            "fmod",
            "remainder",
            "copysign",
            "lt",
            "le",
            "eq",
            "ne",
        ]
    },
    "sum": lambda a, b: 2 * a + b,
    "difference": lambda a, b: -(a - b),
    "negation": lambda a, b: -a,
    "product": lambda a, b: a * b,
    "square": lambda a, b: a**2,
    "quotient": lambda a, b: a / b,
    "reciprocal": lambda a, b: 1 / a,
    "fractional power": lambda a, b: a**1.5 + b**0.3,
    "negative fractional power": lambda a, b: a**-0.5,
    "whole powers": lambda a, b: ca.constpow(a, 5) + ca.constpow(b, -2),
    "free power": lambda a, b: a**b,
    "and": lambda a, b: ca.logic_and(a > 0, b > 0),
    "or": lambda a, b: ca.logic_or(a > 0, ca.floor(b)),
    "not": lambda a, b: ca.logic_not(ca.floor(a)),
    "branch": lambda a, b: ca.if_else(a > b, a * b, 3 - b),
    "half a branch": lambda a, b: ca.if_else(a > 0, b, 0),
    "guarded root": lambda a, b: ca.if_else(a > 0, ca.sqrt(a), b),
    "dead band": lambda a, b: ca.fmax(a - 0.1, 0) + ca.fmin(a + 0.1, 0),
    "dead band by its sign": lambda a, b: ca.sign(a) * ca.fmax(ca.fabs(a) - 0.3, 0) * b,
    "drag": lambda a, b: a * ca.hypot(a, b),
}
INPUTS = ca.SX.sym("z", 3)
CENTRE, RADIUS = ca.SX.sym("centre", 3), ca.SX.sym("radius", 3)


def expression(name, nested):
    """Nested, its arguments are correlated and have remainders of their own."""
    x, y, z = ca.vertsplit(INPUTS)
    return GRAPHS[name](x + 0.3 * y * z, y - 0.5 * ca.sin(x)) if nested else GRAPHS[name](x, y)


def enclosures(graph, centres, radii):
    value, remainder, slopes = enclose(INPUTS, graph, CENTRE, RADIUS)
    found = evaluate([CENTRE, RADIUS], [value, remainder, ca.densify(slopes)], np.vstack([centres, radii]))
    return found[0], found[1], found[2:]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_enclosure_holds_every_value_on_its_box(name, nested):
    rng, count, graph = np.random.default_rng(0), 1500, expression(name, nested)
    centres = (
        rng.normal(size=(3, count)) * 10 ** rng.uniform(-1.5, 0.8, count) * (rng.random((3, count)) > 0.05)
    )
    radii = 10 ** rng.uniform(-4, 0.7, count) * rng.random((3, count)) * (rng.random((3, count)) > 0.1)
    value, remainder, slopes = enclosures(graph, centres, radii)
    truth, checked = ca.Function("truth", [INPUTS], [graph]).map(count), 0
    for _ in range(30):
        moves = radii * np.clip(rng.uniform(-1.5, 1.5, radii.shape), -1, 1)
        true = truth(centres + moves).full().ravel()
        with np.errstate(invalid="ignore"):
            miss = np.abs(true - value - (slopes * moves).sum(axis=0)) - remainder
            size = 1 + np.abs(true) + np.abs(value) + (np.abs(slopes) * (np.abs(centres) + radii)).sum(axis=0)
            assert not (miss > 1e-12 * size).any(), f"at {centres[:, np.nanargmax(miss / size)]}"
        checked += np.isfinite(miss).sum()
    assert checked > 0.1 * 30 * count


@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "acosh"])
def test_the_remainder_is_of_second_order_where_the_function_is_smooth(name):
    centre = np.array([[0.62], [0.43], [0.2]])
    value, remainder, _ = enclosures(expression(name, True), centre, np.full((3, 1), 1e-6))
    assert remainder < 1e-7
    assert value == pytest.approx(
        float(ca.Function("f", [INPUTS], [expression(name, True)])(centre)), abs=1e-5
    )


@pytest.mark.parametrize("name", ["reciprocal", "log", "tan", "negative fractional power"])
def test_a_box_that_holds_a_pole_has_no_finite_enclosure(name):
    value, remainder, _ = enclosures(expression(name, False), np.full((3, 1), 0.8), np.full((3, 1), 1.0))
    assert not np.isfinite(value + remainder)


def test_every_rule_is_tried_here_and_can_be_compiled():
    graphs = [ca.Function("f", [INPUTS], [expression(name, False)]) for name in GRAPHS]
    used = {each.instruction_id(k) for each in graphs for k in range(each.n_instructions())}
    assert RULES.keys() - used <= {ca.OP_ASSIGN, ca.OP_TWICE}  # CasADi writes these only on occasion
    assert RULES.keys() == OPERATIONS.keys()


@pytest.mark.parametrize(
    ("graph", "name"),
    [(ca.erfinv, "erfinv"), (ca.interpolant("table", "linear", [[-1, 0, 2]], [3, 1, 2]), "interpolant")],
)
def test_an_operation_with_no_rule_is_refused_by_name(graph, name):
    with pytest.raises(ProblemError, match=name):
        enclose(INPUTS, graph(INPUTS[0]), CENTRE, RADIUS)
