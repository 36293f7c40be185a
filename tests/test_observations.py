"""Observations that are no flat vector."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from safe_rl_gym import ProblemError, SafeMPC, SafetyFilter, VectorSafetyFilter
from safe_rl_gym.vec_env import VecSafetyFilter
from tests.plants import OdeEnv, cart_problem, column, drive, full_ahead, shared_cart_problem, toy


def box(*shape):
    return Box(-9, 9, shape, np.float64)


GOAL = np.array([0.9])
# The space, the observation of a state, and the way back.
FORMS = {
    "dict": (
        Dict(observation=box(2), achieved_goal=box(1), desired_goal=box(1)),
        lambda x: {"observation": x, "achieved_goal": x[:1], "desired_goal": GOAL},
        lambda seen: seen["observation"],
    ),
    "nested": (
        Dict(mode=Discrete(2), cart=Tuple([box(1), box(1)])),
        lambda x: {"mode": 1, "cart": (x[:1], x[1:])},
        lambda seen: np.concatenate(seen["cart"]),
    ),
    "tuple": (Tuple([box(2), Discrete(3)]), lambda x: (x, 2), lambda seen: seen[0]),
    "2-D": (box(3, 2), lambda x: np.array([x, 0 * x, -x]), lambda seen: -seen[2, :]),
}


class Reshaped(OdeEnv):
    def __init__(self, form):
        space, self.show, read = FORMS[form]
        super().__init__(cart_problem(state_from_observation=read))
        self.observation_space = space

    def reset(self, **keywords):
        return self.show(super().reset(**keywords)[0]), {}

    def step(self, action):
        state, *rest = super().step(action)
        return self.show(state), *rest

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired)[..., 0]


@pytest.mark.parametrize("form", FORMS)
def test_filters_and_agents_act_as_on_the_flat_state(form):
    env = Reshaped(form)
    expected = column(drive(SafetyFilter(toy()), full_ahead, 30), "applied_action")
    assert (column(drive(SafetyFilter(env), lambda seen: [1.0], 30), "applied_action") == expected).all()

    envs = VectorSafetyFilter(SyncVectorEnv([lambda: Reshaped(form)] * 2), env.problem)
    batch, _ = envs.reset()
    assert all((envs.step(np.ones((2, 1)))[-1]["applied_action"] == each).all() for each in expected)

    first = SafeMPC(problem=shared_cart_problem()).predict(env.start)[0]
    for agent in (SafeMPC(env), SafeMPC(problem=env.problem)):
        assert agent.predict(env.reset()[0])[0].tolist() == first.tolist()
        assert agent.predict(batch)[0].tolist() == [first.tolist()] * 2
    assert SafeMPC(env).learn(40).last_decision.state[0] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("vector", [False, True])
def test_hindsight_replay_works_through_the_filter(vector):
    plant, seen = gym.wrappers.TimeLimit(Reshaped("dict"), 30), []
    env = VecSafetyFilter(DummyVecEnv([lambda: plant])) if vector else SafetyFilter(plant)
    model = SAC(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=500, batch_size=16, seed=0
    )
    model.learn(120, callback=lambda names, _: seen.extend(names["infos"]) or True)
    assert not column(seen, "constraint_violation").any() and column(seen, "intervened").any()
    assert model.replay_buffer.sample(64).observations["desired_goal"].std() > 0.05  # relabelled


def test_an_observation_that_cannot_be_read_is_refused():
    with pytest.raises(ProblemError, match="give the problem a state_from_observation"):
        SafetyFilter(Reshaped("dict"), shared_cart_problem())
    with pytest.raises(ProblemError, match=r"KeyError\('state'\)"):
        SafetyFilter(Reshaped("dict"), cart_problem(state_from_observation=lambda seen: seen["state"]))
    with pytest.raises(ValueError, match="must be finite"):
        SafeMPC(Reshaped("dict")).predict(FORMS["dict"][1](np.array([np.nan, 0])))
