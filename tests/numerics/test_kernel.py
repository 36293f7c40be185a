import itertools

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.numerics.vector_code import OPERATIONS
from tests.numerics.running import evaluate

GRAPHS = {
    "arithmetic": lambda a, b: [a + b, a - b, a * b, a / b, -a, a**2, 2 * a, 1 / b],
    "powers": lambda a, b: [ca.sqrt(a), a**b, a**2.5, ca.exp(a), ca.log(b), ca.log1p(a), ca.expm1(a)],
    "angles": lambda a, b: [ca.tan(a), ca.asin(a), ca.acos(a), ca.atan(a), ca.atan2(a, b), ca.hypot(a, b)],
    "hyperbolic": lambda a, b: [
        f(a) for f in (ca.sinh, ca.cosh, ca.tanh, ca.asinh, ca.acosh, ca.atanh, ca.erf)
    ],
    "waves": lambda a, b: [ca.sin(a), ca.cos(a)],
    "kinks": lambda a, b: [ca.fabs(a), ca.sign(a), ca.fmin(a, b), ca.fmax(ca.sqrt(a), b), ca.copysign(a, b)],
    "jumps": lambda a, b: [ca.floor(a), ca.ceil(a), ca.fmod(a, b), ca.remainder(a, b)],
    "logic": lambda a, b: [a < b, a <= b, a == b, a != b, ca.logic_and(a, b), ca.logic_or(a, b)],
    "branches": lambda a, b: [ca.if_else(a > b, a, ca.sqrt(b)), ca.logic_not(a)],
    "constants and copies": lambda a, b: [3.5, a, a, b],
}
SPECIAL = [0.0, 1.0, -1.0, 1e-300, -1e-9, 709.7, 710.0, -700.0, -1000.0, np.inf, -np.inf, np.nan]


def function_of(graph):
    x = ca.SX.sym("x", 2)
    return ca.Function("graph", [x], [ca.vertcat(*GRAPHS[graph](x[1], x[0]))])


def assert_as_casadi(function, points):
    x = ca.SX.sym("x", 2)
    np.testing.assert_allclose(
        evaluate([x], [function(x)], points), function(points).full(), rtol=1e-13, atol=1e-15
    )


@pytest.mark.parametrize("graph", GRAPHS)
def test_values_and_nans_are_casadis_own(graph):
    rng = np.random.default_rng(0)
    assert_as_casadi(function_of(graph), rng.normal(size=(2, 4000)) * 10 ** rng.uniform(-3, 3, 4000))


@pytest.mark.parametrize("graph", GRAPHS)
def test_so_are_the_edge_cases(graph):
    assert_as_casadi(function_of(graph), np.array(list(itertools.product(SPECIAL, repeat=2))).T)


def test_every_operation_is_tried_in_this_file():
    functions = [function_of(graph) for graph in GRAPHS]
    used = {each.instruction_id(k) for each in functions for k in range(each.n_instructions())}
    assert OPERATIONS.keys() - used <= {ca.OP_ASSIGN, ca.OP_TWICE}  # CasADi writes these only on occasion
