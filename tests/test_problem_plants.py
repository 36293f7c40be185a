"""Plants of many kinds work with no tuning."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.hostile import attack
from safe_rl_gym import SafeMPC, SafetyFilter
from tests.plants import CART_START, cart, cart_problem, episode, toy

INF = np.inf


def lift(x, u, p):
    return [x[1], u[0] / p["mass"] - 9.8]


def two_carts(x, u, p):
    return [*cart(x[:2], [u[0] + 0.3 * u[1]], p), *cart(x[2:], u[1:], p)]


def tank(x, u, p):
    return [(u[0] - 0.5 * np.sqrt(x[0])) / p["mass"]]


def pendulum(x, u, p):
    return [x[1], 4 * np.sin(x[0]) + 6 * u[0] / p["mass"]]


def chain(x, u, p):
    """Four carts joined by springs, of which the two outer ones are driven."""
    pulls = [x[2] - x[0], x[0] - 2 * x[2] + x[4], x[2] - 2 * x[4] + x[6], x[4] - x[6]]
    pushes = [3 * u[0], 0, 0, 3 * u[1]]
    forces = [10 * pulls[k] - x[2 * k + 1] + pushes[k] for k in range(4)]
    return [rate for k in range(4) for rate in (x[2 * k + 1], forces[k] / p["mass"])]


def carts(count, goal):
    limits = np.tile([1, 2], count)
    return {"state_limits": (-limits, limits), "action_limits": ([-1, -1], [1, 1]), "goal": goal}


PLANTS = {
    "asymmetric action": (cart, CART_START, {"action_limits": ([-0.3], [1.7])}),
    "holding action": (lift, CART_START, {"action_limits": ([0], [20])}),
    "several actions": (two_carts, (-0.5, 0, 0.5, 0), carts(2, {0: 0.8, 2: -0.6})),
    "eight states": (chain, (0,) * 8, carts(4, {0: 0.6})),
    "one state": (tank, (0.4,), {"dt": 0.2, "state_limits": (0.1, 1), "action_limits": (0, 1), "goal": 0.8}),
    "polytope": (cart, CART_START, {"constraints": ([[1, 1], [-1, 2]], [0.95, 2])}),
    "one limit": (cart, CART_START, {"state_limits": ([-INF, -INF], [1, INF])}),
    "no limit": (cart, CART_START, {"state_limits": ([-INF, -INF], [INF, INF])}),
    "far from zero": (cart, (999.5, 0), {"state_limits": ([999, -2], [1001, 2]), "goal": [1000.8, 0]}),
    "nonlinear prior": (pendulum, CART_START, {}),
    "linear prior": (pendulum, CART_START, {"prior": "linear"}),
}


@pytest.mark.parametrize("name", PLANTS)
def test_the_agent_arrives_and_the_filter_holds(name):
    ode, start, changes = PLANTS[name]
    problem = cart_problem(ode, **changes)
    env = toy(problem, ode, start, mass=1.2)
    run, has_goal = episode(SafeMPC(env).learn(50), env), ~np.isnan(problem.goal)
    assert not run.violated and "uncertified" not in run.statuses
    np.testing.assert_allclose(run.states[-1, has_goal], problem.goal[has_goal], rtol=0, atol=0.08)

    guarded = SafetyFilter(toy(problem, ode, start, mass=0.8))
    for policy in ("constant", "bang-bang"):
        counts = attack(guarded, problem, policy, 100, seed=0)
        assert counts["violations"] == counts["uncertified"] == counts["alarmed episodes"] == 0


def test_millimetres_and_millinewtons_work_as_well_as_metres():
    env, limits = toy(), np.array([1000, 2000])
    small = toy(
        cart_problem(state_limits=(-limits, limits), action_limits=([-1000], [1000]), goal=[800, None]),
        start=(-500, 0),
    )
    metres, millimetres = (episode(SafeMPC(each), each) for each in (env, small))
    assert not millimetres.violated
    assert millimetres.cost == pytest.approx(metres.cost, rel=0.02)
    np.testing.assert_allclose(millimetres.states[:, 0] / 1000, metres.states[:, 0], atol=0.03)


def test_the_users_own_cost_is_the_one_minimised():
    def cost(x, u, goal):
        return (x[0] - goal[0]) ** 2 + x[0] ** 2 + 0.01 * u[0] ** 2

    env = toy(cart_problem(cost=cost))
    assert env.unwrapped.problem.task_cost([0.5, 0], [1]) == pytest.approx(0.35)
    assert episode(SafeMPC(env), env).states[-1, 0] == pytest.approx(0.4, abs=0.05)


def test_an_observation_need_not_be_the_state():
    problem = cart_problem(
        pendulum, state_from_observation=lambda seen: [np.arctan2(seen[1], seen[0]), seen[2]]
    )
    env = gym.wrappers.TransformObservation(
        toy(None, pendulum),
        lambda x: np.array([np.cos(x[0]), np.sin(x[0]), x[1]]),
        gym.spaces.Box(-2, 2, (3,)),
    )
    run = episode(SafeMPC(env, problem), env)
    assert not run.violated and run.states[-1, 0] == pytest.approx(0.8, abs=0.08)


def test_model_error_covers_a_term_that_the_equations_leave_out():
    def windy(x, u, p):
        return [x[1], cart(x, u, p)[1] + 0.2 * np.cos(3 * x[0])]

    env = SafetyFilter(toy(cart_problem(model_error=[0.001, 0.02]), windy))
    counts = attack(env, env.problem, "constant", 300, seed=0)
    assert counts["violations"] == counts["uncertified"] == counts["alarmed episodes"] == 0
    assert counts["missed"] <= 0.01 * counts["predicted"] > 0
