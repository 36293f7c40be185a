import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

from safe_rl_gym import SafetyFilter
from safe_rl_gym.agents import sb3
from safe_rl_gym.agents.replay_buffers import (
    AppliedActionDictReplayBuffer,
    AppliedActionHerReplayBuffer,
    AppliedActionReplayBuffer,
)


class Overrule(gym.Wrapper):
    """A filter that always applies one action."""

    def __init__(self, env, applied):
        super().__init__(env)
        self.applied = applied

    def step(self, action):
        *outcome, info = self.env.step(self.applied)
        return *outcome, info | {"proposed_action": action, "applied_action": self.applied}


def lopsided_pendulum():
    env = gym.make("Pendulum-v1")
    env.action_space = gym.spaces.Box(-2, 6, (1,))
    return Overrule(env, np.array([0.0]))


def bits():
    return Overrule(BitFlippingEnv(4), 2)


@pytest.mark.parametrize(
    ("algorithm", "policy", "make_env", "buffer", "stored"),
    [
        (TD3, "MlpPolicy", lopsided_pendulum, AppliedActionReplayBuffer, -0.5),
        (DQN, "MultiInputPolicy", bits, AppliedActionDictReplayBuffer, 2),
        (DQN, "MultiInputPolicy", bits, AppliedActionHerReplayBuffer, 2),
    ],
)
def test_samples_hold_the_applied_action(algorithm, policy, make_env, buffer, stored):
    envs = make_vec_env(make_env, n_envs=2, seed=0)
    model = algorithm(policy, envs, replay_buffer_class=buffer, buffer_size=100, learning_starts=20).learn(24)
    assert model.replay_buffer.sample(50).actions.tolist() == [[stored]] * 50


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gym.make("Pendulum-v1"), "SafetyFilter"),
        (lambda: gym.wrappers.RescaleAction(lopsided_pendulum(), *np.float32([[-1], [1]])), "units"),
    ],
)
def test_an_action_that_is_missing_or_in_other_units_is_refused(make_env, message):
    model = SAC("MlpPolicy", make_env(), replay_buffer_class=AppliedActionReplayBuffer, seed=0)
    with pytest.raises(ValueError, match=message):
        model.learn(5)


@pytest.mark.parametrize(("setting", "key"), [(True, "applied_action"), (False, "proposed_action")])
def test_the_entrants_setting_chooses_what_is_stored(setting, key):
    env, infos = SafetyFilter(gym.make("ConstrainedCartPole-v0")), []
    model = sb3.SAC(env, seed=0, store_applied_action=setting).model
    model.learn(50, callback=lambda step, _: infos.extend(step["infos"]) or True)
    assert any(info["intervened"] for info in infos)
    stored = model.policy.unscale_action(model.replay_buffer.actions[:50, 0])
    assert stored == pytest.approx(np.array([info[key] for info in infos]), abs=1e-5)
