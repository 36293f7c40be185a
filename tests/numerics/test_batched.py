import itertools
import pickle

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.numerics.batched import Batched
from safe_rl_gym.numerics.vector_code import OPERATIONS, can_translate

TABLE = ca.interpolant("table", "linear", [[-1, 0, 2]], [3, 1, 2])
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
    "another function": lambda a, b: [TABLE(a) + b],
}
SPECIAL = [0.0, 1.0, -1.0, 1e-300, -1e-9, 709.7, 710.0, -700.0, -1000.0, np.inf, -np.inf, np.nan]


def function_of(graph):
    own, common = ca.SX.sym("own", 2), ca.SX.sym("common")
    result = ca.vertcat(*GRAPHS[graph](own[1], own[0] * common))
    return ca.Function("graph", [ca.SX.sym("carried", result.numel()), own, common], [result])


def assert_as_casadi(function, own):
    carried = np.zeros((function.nnz_in(0), own.shape[1]))
    expected = function(carried, own, 1.0).full()
    np.testing.assert_allclose(Batched(function)(carried, own, np.ones(1)), expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("count", [1, 2, 9000])
@pytest.mark.parametrize("graph", GRAPHS)
def test_values_and_nans_are_casadis_own(graph, count):
    rng = np.random.default_rng(0)
    assert_as_casadi(function_of(graph), rng.normal(size=(2, count)) * 10 ** rng.uniform(-3, 3, count))


@pytest.mark.parametrize("graph", GRAPHS)
def test_so_are_the_edge_cases(graph):
    assert_as_casadi(function_of(graph), np.array(list(itertools.product(SPECIAL, repeat=2))).T)


def test_every_rule_is_tried_in_this_file():
    functions = [function_of(graph) for graph in GRAPHS]
    used = {each.instruction_id(k) for each in functions for k in range(each.n_instructions())}
    assert OPERATIONS.keys() - used <= {ca.OP_ASSIGN, ca.OP_TWICE}  # CasADi writes these only on occasion
    assert [can_translate(each) for each in functions].count(False) == 1


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x + 0 * TABLE(x[0]) + (TABLE(x[0]) < 0)])
def test_repeating_feeds_the_result_back_also_in_a_copy(through):
    x, own, common = ca.SX.sym("x", 2), ca.SX.sym("own"), ca.SX.sym("common", 0)
    fibonacci = Batched(ca.Function("f", [x, own, common], [through(ca.vertcat(x[1], own * x[0] + x[1]))]))
    for each in (fibonacci, pickle.loads(pickle.dumps(fibonacci))):
        result = each(np.ones((2, 2)), np.array([[1.0, 0.0]]), np.zeros(0), times=9)
        assert result.T.tolist() == [[55, 89], [1, 1]]


@pytest.mark.parametrize("graph", ["arithmetic", "another function"])
def test_no_points_give_no_columns(graph):
    function = function_of(graph)
    empty = np.zeros((function.nnz_in(0), 0))
    assert Batched(function)(empty, np.zeros((2, 0)), np.ones(1)).shape == empty.shape


def test_arrays_of_the_wrong_size_are_refused():
    with pytest.raises(ValueError, match="expected sizes"):
        Batched(function_of("waves"))(np.zeros((2, 5)), np.zeros((1, 5)), np.ones(1))
