import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.numerics.batched import Batched

GRAPHS = {
    "arithmetic": lambda a, b: [a + b, a - b, a * b, a / b, -a, a**2, 2 * a, 1 / b],
    "powers": lambda a, b: [ca.sqrt(a), a**b, a**2.5, ca.exp(a), ca.log(b)],
    "angles": lambda a, b: [ca.sin(a), ca.cos(a), ca.tan(a), ca.tanh(a), ca.atan(a), ca.atan2(a, b)],
    "kinks": lambda a, b: [ca.fabs(a), ca.sign(a), ca.fmin(a, b), ca.fmax(ca.sqrt(a), b)],
    "constants and copies": lambda a, b: [3.5, a, a, b],
    "outside the table": lambda a, b: [ca.erf(a) + b, ca.if_else(a > b, a, ca.sinh(b))],
}


def function_of(graph):
    x, y = ca.SX.sym("x", 2), ca.SX.sym("y")
    return ca.Function("graph", [x, y], [ca.vertcat(*GRAPHS[graph](x[1], x[0] * y))])


@pytest.mark.parametrize("count", [1, 2, 9000])
@pytest.mark.parametrize("graph", GRAPHS)
def test_values_and_nans_are_casadis_own(graph, count):
    function, rng = function_of(graph), np.random.default_rng(0)
    x, y = rng.normal(size=(2, count)), rng.normal(size=(1, count))
    np.testing.assert_allclose(Batched(function)(x, y), function(x, y).full(), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("graph", ["arithmetic", "outside the table"])
def test_no_points_give_no_columns(graph):
    function = function_of(graph)
    assert Batched(function)(np.zeros((2, 0)), np.zeros((1, 0))).shape == (function.numel_out(0), 0)
