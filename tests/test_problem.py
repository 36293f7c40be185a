"""Describing a plant: the ways to write it, and each refusal."""

import math

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym import Problem, ProblemError, SafeMPC
from tests.plants import CART, cart, cart_problem, episode, shared_cart_problem, toy

A, B = np.array([[0.0, 1], [0, 0]]), np.array([[0.0], [3]])


def unpacking(state, action, p):
    (_, speed), (force,) = state, action
    return speed, 3 * force / p["mass"]


WAYS = {
    "unpacking": unpacking,
    "array": lambda x, u, p: np.array([x[1], 3 * u[0] / p["mass"]]),
    "whole action": lambda x, u, p: [x[-1], 3 * u / p["mass"]],
    "matrices": lambda x, u, p: A @ x + B @ u / p["mass"],
    "dot": lambda x, u, p: A.dot(x) + np.dot(B, u) / p["mass"],
    "concatenate": lambda x, u, p: np.concatenate([x[1:], 3 * u / p["mass"]]),
    "NumPy": lambda x, u, p: [x[1], 3 * np.arctan(np.tan(u[0] / 2)) * 2 / np.sqrt(p["mass"] ** 2)],
    "clip": lambda x, u, p: [x[1], 3 * np.clip(u[0], -5, 5) / np.maximum(np.abs(p["mass"]), 0.1)],
    "CasADi": lambda x, u, p: ca.vertcat(x[1], ca.if_else(x[1] > 50, 0, 3 * u[0] / p["mass"])),
}


def assert_is_the_cart(problem):
    following = problem.plant.step.step_many(np.array([0.2, 1, 0.5]), problem.plant.nominal)
    np.testing.assert_allclose(following, [0.3075, 1.15])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", WAYS)
def test_equations_may_be_written_in_any_usual_way(way):
    mode = ca.GlobalOptions.getNumpyMode()
    assert_is_the_cart(cart_problem(WAYS[way]))
    assert ca.GlobalOptions.getNumpyMode() == mode


def test_a_discrete_model_drives_the_same_plant():
    a, b = np.array([[1, 0.1], [0, 1]]), np.array([[0.015], [0.3]])
    problem = Problem.from_step(lambda x, u, p: a @ x + b @ u / p["mass"], **CART)
    assert_is_the_cart(problem)
    env = toy(problem)
    assert episode(SafeMPC(env), env).states[-1, 0] == pytest.approx(0.8, abs=0.05)


def test_building_twice_derives_the_same():
    assert cart_problem(goal={0: 0.8}).report() == shared_cart_problem().report()


def test_the_callers_arrays_are_not_kept():
    limits, goal = np.array(CART["state_limits"], float), np.array([0.8, np.nan])
    problem = cart_problem(state_limits=limits, goal=goal)
    limits[:] = goal[:] = 0
    assert problem.goal[0] == 0.8 and not problem.violates([0.5, 0.5])


def test_the_report_says_what_the_guarantee_rests_on():
    report = cart_problem(state_names=["position", "speed"]).report()
    for words in ("position", "mass in [0.8, 1.2]", "Backup 1", "not proved", "sampling instants"):
        assert words in report


def test_violations_and_cost():
    problem = cart_problem(constraints=([1, 1], [2]), state_weights=[2, 5])
    states = [[1, 1], [1.01, 0], [0, -2.01], [0.5, 1.6], [np.nan, 0]]
    assert [problem.violates(state) for state in states] == [False, True, True, True, True]
    assert problem.task_cost([0.3, 1]) == pytest.approx(2 * 0.5**2)


def test_the_default_model_error_is_not_zero():
    assert (shared_cart_problem().safeguards.bounds.model_error > 0).all()


def test_overrides_are_used_as_given():
    problem = cart_problem(backup_gain=[-1, -1.5], operating_range=([-0.9, -1], [1, 1]))
    np.testing.assert_allclose(problem.backups[0].gain, [[-1, -1.5]])
    assert (np.abs(problem.operating_range[:, 1]) <= 1).all()


def fills_an_array(x, u, p):
    rate = np.zeros(2)
    rate[0], rate[1] = cart(x, u, p)
    return rate


REFUSALS = [
    ("np.sin", {"ode": lambda x, u, p: [x[1], u[0] + math.sin(x[0])]}),
    ("if_else", {"ode": lambda x, u, p: [x[1], u[0] if x[1] > 0 else 2 * u[0]]}),
    ("np.maximum", {"ode": lambda x, u, p: [x[1], max(u[0], 0)]}),
    ("return a list", {"ode": fills_an_array}),
    ("indices", {"ode": lambda x, u, p: [x[2], u[0]]}),
    ("'weight'.*not declared", {"ode": lambda x, u, p: [x[1], u[0] / p["weight"]]}),
    ("returns 1 values.*2 states", {"ode": lambda x, u, p: [u[0]]}),
    ("not stabilisable", {"ode": lambda x, u, p: [u[0], x[1]]}),
    ("no equilibrium.*widen action_limits", {"ode": lambda x, u, p: [x[1], u[0] - 9.8]}),
    ("too stiff", {"ode": lambda x, u, p: [x[1], 1e5 * (u[0] - x[1])]}),
    ("not finite at the equilibrium", {"parameters": {"mass": (0, 1)}}),
    (
        "not finite on most.*operating_range",
        {"ode": lambda x, u, p: [x[1], u[0] + np.sqrt(0.1 - u[0] ** 2) / 9]},
    ),
    (
        "too wide.*Narrow",
        {"ode": lambda x, u, p: [x[1], p["gain"] * u[0]], "parameters": {"gain": (-1, 3)}},
    ),
    ("safe set is empty.*noise", {"disturbance": 2}),
    ("safe set is empty.*model_error", {"model_error": 0.5}),
    ("backup_gain does not stabilise", {"backup_gain": [1, 1]}),
    (r"backup_gain.*\(1, 2\)", {"backup_gain": [1, 1, 1]}),
    ("goal.*outside its state_limits.*move", {"goal": [1.5, None]}),
    ("goal.*outside its operating_range", {"operating_range": ([-1, -2], [0.5, 2])}),
    ("goal is outside row 0", {"constraints": ([1, 0], [0.5])}),
    *[("goal must have 2 entries", {"goal": goal}) for goal in ([0], [None, None], [np.inf, 0])],
    ("goal's keys", {"goal": {"x": 0}}),
    *[("dt must", {"dt": dt}) for dt in (0, np.nan, "0.1")],
    ("state_limits needs low < high", {"state_limits": ([1, -2], [-1, 2])}),
    ("state_limits.*equal length", {"state_limits": ([-1, -2], [1])}),
    ("state_limits must be a pair", {"state_limits": [[-1, 1]] * 3}),
    ("action_limits must be finite", {"action_limits": ([-np.inf], [1])}),
    *[("parameter 'mass'", {"parameters": {"mass": bad}}) for bad in ((2, 1), (1, np.inf), (1, 2, 3), "x")],
    ("500 states.*limit", {"state_limits": ([-1] * 500, [1] * 500)}),
    ("500 actions.*limit", {"action_limits": ([-1] * 500, [1] * 500)}),
    ("500 uncertain parameters.*limit", {"parameters": {f"p{k}": (0, 1) for k in range(500)}}),
    ("500 rows.*limit", {"constraints": (np.ones((500, 2)), np.ones(500))}),
    ("constraints must be", {"constraints": ([[0, 0]], [1])}),
    ("constraints must be", {"constraints": ([[1, 0, 0]], [1])}),
    ("bounds d", {"constraints": ([[1, 0]], [1, 2])}),
    ("sensor_noise must not be negative", {"sensor_noise": -0.1}),
    (r"model_error must have shape \(2,\)", {"model_error": [0, 0, 0]}),
    ("declare its bound as sensor_noise", {"measurement_noise": 0.1}),
    ("operating_range must", {"operating_range": ([2, -1], [3, 1])}),
    ("prior must", {"prior": "quadratic"}),
    ("prior_parameters names 'size'", {"prior_parameters": {"size": 1}}),
    ("state_names", {"state_names": ["x"]}),
    ("state_weights is zero", {"state_weights": [0, 1]}),
    ("not both", {"state_weights": 1, "cost": lambda x, u, goal: x[0] ** 2}),
    ("one number", {"cost": lambda x, u, goal: (x - goal) ** 2}),
]


@pytest.mark.parametrize(("cause", "changes"), REFUSALS, ids=[cause for cause, _ in REFUSALS])
def test_a_refusal_names_its_cause(cause, changes):
    with pytest.raises(ProblemError, match=cause):
        cart_problem(**changes)


def test_a_misspelt_option_is_named_beside_the_right_ones():
    with pytest.raises(TypeError, match=r"'sensor_nosie'.*sensor_noise"):
        cart_problem(sensor_nosie=0.1)
