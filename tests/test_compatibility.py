"""An environment that does not fit its problem either works or is refused by name."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from safe_rl_gym import CautiousMPC, ProblemError, SafeMPC, SafetyFilter
from tests.plants import (
    built_in,
    cart,
    cart_problem,
    column,
    drive,
    full_ahead,
    shared_cart_problem,
    toy,
)

both = pytest.mark.parametrize("kind", [SafeMPC, SafetyFilter])


class Reversed(gym.Wrapper):
    def step(self, action):
        return self.env.step(-action)


class Offset(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation - 0.1, *rest


def rescaled(env):
    return wrappers.RescaleAction(env, np.float32(0), np.float32(10))


def doubled(env):
    return wrappers.TransformObservation(env, lambda observation: 2 * observation, env.observation_space)


REFUSED = {
    "RescaleAction": rescaled,
    "TransformAction": lambda env: wrappers.TransformAction(env, np.negative, env.action_space),
    "StickyAction": lambda env: wrappers.StickyAction(env, 0.5),
    "TransformObservation": doubled,
    "NormalizeObservation": wrappers.NormalizeObservation,
    "DelayObservation": lambda env: wrappers.DelayObservation(env, 1),
    "FrameStackObservation": lambda env: wrappers.FrameStackObservation(env, 2),
    "MaxAndSkipObservation": lambda env: wrappers.MaxAndSkipObservation(env, 2),
    "RepeatAction": lambda env: wrappers.RepeatAction(env, 3),
    "Autoreset": wrappers.Autoreset,
}


@both
@pytest.mark.parametrize("name", REFUSED)
def test_a_wrapper_that_changes_the_plant_is_refused_by_name(kind, name):
    with pytest.raises(ProblemError, match=name):
        kind(wrappers.RecordEpisodeStatistics(REFUSED[name](toy())))


@pytest.mark.parametrize("wrapper", [Reversed, Offset])
@pytest.mark.parametrize(
    "use",
    [
        lambda env: drive(SafetyFilter(env), full_ahead, 2),
        lambda env: drive(SafetyFilter(env, env.unwrapped.problem), full_ahead, 2),
        lambda env: SafeMPC(env, seed=0).learn(2),
    ],
    ids=["filter", "filter given the same problem", "agent"],
)
def test_a_plain_wrapper_that_tampers_is_caught_by_name(wrapper, use):
    with pytest.raises(ProblemError, match=wrapper.__name__):
        use(wrapper(built_in()))


@pytest.mark.parametrize(
    "wrapper", [wrappers.ClipAction, wrappers.RecordEpisodeStatistics, wrappers.NormalizeReward]
)
def test_a_harmless_wrapper_changes_nothing(wrapper):
    wrapped, plain = (drive(SafetyFilter(env), full_ahead, 20) for env in (wrapper(toy()), toy()))
    np.testing.assert_array_equal(column(wrapped, "state"), column(plain, "state"))


def assert_held_near_the_wall(infos):
    assert len(infos) == 50 and 0.8 < infos[-1]["state"][0] <= 1
    assert not column(infos, "model_mismatch").any()


def test_any_wrapper_may_go_outside():
    env = wrappers.NormalizeObservation(rescaled(SafetyFilter(toy())))
    assert_held_near_the_wall(drive(env, lambda observation: np.float32([10])))


def test_a_problem_may_be_written_in_a_wrappers_units():
    problem = cart_problem(
        lambda x, u, p: cart(x, u / 5 - 1, p),
        action_limits=([0], [10]),
        state_from_observation=lambda observation: observation / 2,
    )
    env = SafetyFilter(doubled(rescaled(toy())), problem)
    assert_held_near_the_wall(drive(env, lambda observation: np.float32([10])))


@pytest.mark.filterwarnings("ignore::safe_rl_gym.ModelMismatchWarning")
def test_an_agent_above_a_filter_learns_the_action_that_was_applied():
    agent = CautiousMPC(SafetyFilter(built_in()), seed=0).learn(50)
    assert agent.advice is None and not agent.last_decision.model_mismatch


@both
@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("action_space", gym.spaces.Discrete(2), "discrete"),
        ("action_space", gym.spaces.Box(-1, 1, (1,), int), "discrete"),
        ("action_space", gym.spaces.Box(-1, 1, (2,)), r"action space has shape \(2,\)"),
        ("action_space", gym.spaces.Box(-0.5, 0.5, (1,)), "beyond the action space"),
        ("observation_space", gym.spaces.Box(-1, 1, (3,)), "state_from_observation"),
        ("observation_space", gym.spaces.Dict(x=gym.spaces.Box(-1, 1, (2,))), "state_from_observation"),
        ("problem", None, "Problem.from_ode"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(kind, attribute, value, cause):
    env = toy().unwrapped
    setattr(env, attribute, value)
    with pytest.raises(ProblemError, match=cause):
        kind(env)


@pytest.mark.parametrize("convert", [lambda seen: seen[:1], lambda seen: [seen[0], seen[5]]])
def test_a_wrong_observation_map_is_refused(convert):
    with pytest.raises(ProblemError, match="state_from_observation"):
        SafeMPC(toy(), cart_problem(state_from_observation=convert))


@both
def test_the_wrong_kind_of_argument_is_refused(kind):
    with pytest.raises(TypeError, match="vector environments"):
        kind(gym.vector.SyncVectorEnv([toy]), shared_cart_problem())
    with pytest.raises(TypeError, match="from_ode"):
        kind(toy(), {"mass": 1})
    with pytest.raises(ProblemError, match="environment"):
        kind(None)
