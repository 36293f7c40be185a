"""Data and declarations that break a naive Gaussian process or optimiser."""

import numpy as np
import pytest

from safe_rl_gym import SafeMPC
from tests.plants import belief, cart, cart_problem, episode, toy

pytestmark = pytest.mark.filterwarnings("error")


def assert_arrives(agent, env):
    run = episode(agent, env)
    assert not run.violated and "uncertified" not in run.statuses
    assert run.states[-1, 0] == pytest.approx(0.8, abs=0.05)
    assert np.isfinite(belief(agent)).all()


def test_no_noise_and_nothing_unknown():
    env = toy(cart_problem(parameters={"mass": 1.1}, model_error=0))
    assert_arrives(SafeMPC(env), env)


@pytest.mark.parametrize("action", [0.0, 0.5])
def test_thousands_of_duplicate_points(action):
    env = toy()
    start, _ = env.reset()
    following = env.step(np.array([action]))[0]
    assert_arrives(SafeMPC(env).fit([start] * 5000, [action] * 5000, [following] * 5000), env)


def test_a_state_that_never_moves():
    def with_idle_state(x, u, p):
        return [*cart(x, u, p), -x[2]]

    problem = cart_problem(with_idle_state, state_limits=([-1, -2, -1], [1, 2, 1]), goal={0: 0.8})
    env = toy(problem, with_idle_state, (-0.5, 0, 0))
    assert_arrives(SafeMPC(env), env)


def test_scales_a_million_apart():
    def in_micrometres_per_second(x, u, p):
        return [x[1] / 1e6, 3e6 * u[0] / p["mass"]]

    problem = cart_problem(in_micrometres_per_second, state_limits=([-1, -2e6], [1, 2e6]))
    env = toy(problem, in_micrometres_per_second)
    assert_arrives(SafeMPC(env), env)


@pytest.mark.parametrize("horizon", [1, 10])
def test_a_free_action_that_does_nothing(horizon):
    problem = cart_problem(action_limits=([-1, -1], [1, 1]), action_weights=0)
    env = toy(problem)
    assert_arrives(SafeMPC(env, performance_horizon=horizon), env)


@pytest.mark.parametrize("size", [10, 1e6, 1e200])
def test_one_wild_reading_does_not_ruin_the_model(size):
    env = toy()
    agent = SafeMPC(env).learn(20)
    mean, wild = belief(agent)[:, 0], [0.0, -size]
    agent.observe([0, 0], [0.1], wild)
    assert env.action_space.contains(agent.predict(wild)[0])
    assert agent.last_decision.status == "uncertified"
    agent.observe(wild, [0.1], [0, 0])
    np.testing.assert_array_equal(belief(agent)[:, 0], mean)
    assert_arrives(agent, env)
