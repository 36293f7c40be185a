"""An agent or filter that cannot move says so once, with the cause. One that can says nothing."""

import numpy as np
import pytest

from safe_rl_gym import CautiousMPC, SafeMPC, SafetyFilter, StandStill, StuckWarning
from tests.plants import built_in, cart_problem, drive, episode, full_ahead, toy

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("kind", [SafeMPC, SafetyFilter])
def test_a_deadline_that_always_passes_is_named_once(kind):
    actor = kind(toy(), deadline=1e-9)
    with pytest.warns(StuckWarning, match="deadline of 1e-09 s") as caught:
        for _ in range(3):
            actor.learn(50) if kind is SafeMPC else drive(actor, full_ahead)
    assert len(caught) == 1 and "deadline" in actor.advice and actor.advice in actor.report()


def test_an_episode_that_never_ends_is_judged_in_stretches():
    env = toy().unwrapped
    with pytest.warns(StuckWarning, match="deadline"):
        episode(SafeMPC(env, deadline=1e-9), env, steps=45)


def test_a_start_outside_the_safe_set_is_named():
    env = SafetyFilter(toy(start=(0.9, 1.9)))
    with pytest.warns(StuckWarning, match=r"outside the safe set.*upper limit of x\[0\]"):
        drive(env, full_ahead)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sensor_noise": [0.15, 0]}, r"sensor_noise on x\[0\]"),
        ({"model_error": [0.06, 0]}, r"model_error of x\[0\]"),
    ],
)
def test_an_agent_that_is_held_off_its_goal_names_the_limit_and_the_cause(changes, cause):
    env = toy(cart_problem(**changes, goal=[0.99, None])).unwrapped
    agent = SafeMPC(env)
    with pytest.warns(StuckWarning, match=rf"towards its goal.*upper limit of x\[0\].*{cause}"):
        episode(agent, env, start=[0, 0], steps=400)
    agent.set_goal([0, None])
    episode(agent, env, start=[0.5, 0])
    agent.reset()
    assert agent.advice is None


def test_a_range_that_blocks_is_named():
    def windy(x, u, p):
        return [x[1], 3 * u[0] / p["mass"] + p["wind"]]

    ranges = {"mass": (0.99, 1.01), "wind": (-2.6, 2.6)}
    problem = cart_problem(windy, parameters=ranges, goal=[0.99, None])
    env = toy(problem, windy, mass=1.0, wind=0.0).unwrapped
    agent, (state, _) = SafeMPC(env), env.reset()
    with pytest.warns(StuckWarning, match="because of the range of 'wind'"):
        for _ in range(400):  # it is never told what happened, so it learns nothing
            state = env.step(agent.predict(state)[0])[0]


def test_leaning_on_a_wall_after_moving_is_not_being_stuck():
    env = SafetyFilter(toy().unwrapped)
    drive(env, full_ahead, 700)
    env.reset()
    assert env.advice is None


@pytest.mark.parametrize("kind", [SafeMPC, CautiousMPC, StandStill])
@pytest.mark.parametrize(
    "task", ["ConstrainedCartPole", "NoisyCartPole", "ConstrainedPendulum", "PlanarQuadrotor"]
)
def test_ordinary_runs_say_nothing(kind, task):
    assert kind(built_in(task), seed=0).learn(150).advice is None


@pytest.mark.parametrize(
    "task", ["ConstrainedCartPole", "NoisyCartPole", "ConstrainedPendulum", "PlanarQuadrotor"]
)
def test_a_random_policy_is_not_stuck(task):
    env, rng = SafetyFilter(built_in(task)), np.random.default_rng(0)
    for seed in range(5):
        drive(env, lambda _: rng.uniform(env.action_space.low, env.action_space.high), 500, seed)
    assert env.advice is None
