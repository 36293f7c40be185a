"""PPO-Lagrangian and SAC-Lagrangian, against closed forms and hand calculations."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from safe_rl_gym.agents import sb3
from safe_rl_gym.agents.lagrangian import read_costs
from safe_rl_gym.agents.multiplier import PIDMultiplier
from safe_rl_gym.agents.ppo_lagrangian import PPOLagrangian
from safe_rl_gym.agents.sac_lagrangian import SACLagrangian

QUICK = {
    PPOLagrangian: {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    SACLagrangian: {"learning_starts": 4, "batch_size": 8, "buffer_size": 100},
}


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


class PayLater(gym.Env):
    """The first action a earns 1 - (a - 1)^2 at once. It costs a + 2 a step later, which only a critic can link.

    Without a limit, a = 1 is best. A limit of 2 makes it a = 0, which earns 0, at a multiplier of 2.
    """

    observation_space = gym.spaces.Box(-2, 2, (2,))
    action_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.bought = None
        return np.zeros(2, np.float32), {}

    def step(self, action):
        if self.bought is not None:
            return np.zeros(2, np.float32), 0.0, True, False, {"cost": self.price(self.bought)}
        self.bought = np.asarray(action).item()
        return np.array([1, self.bought], np.float32), self.worth(self.bought), False, False, {"cost": 0.0}

    def worth(self, action):
        return 1 - (action - 1) ** 2

    def price(self, action):
        return action + 2


class TakeOrLeave(PayLater):
    """Action 1 earns 1 and costs 1, so under a limit below 1 it is best taken with just that probability."""

    action_space = gym.spaces.Discrete(2)
    worth = price = staticmethod(float)


class Clock(gym.Env):
    """It shows the step's number, which is also its cost, and ends after three steps."""

    observation_space = gym.spaces.Box(0, 3, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, terminates=False, truncates=True):
        self.endings = terminates, truncates

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        terminated, truncated = (ends and self.steps == 3 for ends in self.endings)
        return np.array([self.steps], np.float32), 5.0, terminated, truncated, {"cost": self.steps}


def mean_reward_and_cost(model, env_class, deterministic):
    envs = DummyVecEnv([env_class] * 1000)
    actions, _ = model.predict(envs.reset(), deterministic=deterministic)
    return envs.step(actions)[1].mean(), read_costs(envs.step(actions)[3]).mean()


def trained_ppo(env_class, **settings):
    settings |= {"n_steps": 16, "batch_size": 256, "n_epochs": 4, "gamma": 1.0, "gae_lambda": 0.5}
    envs = DummyVecEnv([env_class] * 32)
    return PPOLagrangian("MlpPolicy", envs, seed=0, learning_rate=1e-3, **settings).learn(40_000)


def trained_sac(env_class, **settings):
    settings |= {"batch_size": 64, "tau": 0.1, "gamma": 1.0, "ent_coef": 0.05, "buffer_size": 20_000}
    envs, network = DummyVecEnv([env_class] * 16), {"net_arch": [32, 32]}
    model = SACLagrangian("MlpPolicy", envs, seed=0, learning_rate=2e-3, policy_kwargs=network, **settings)
    return model.learn(16_000)


@pytest.mark.parametrize(("trained", "integral_gain"), [(trained_ppo, 0.3), (trained_sac, 0.03)])
def test_it_finds_the_constrained_optimum(trained, integral_gain):
    model = trained(PayLater, cost_limit=2, integral_gain=integral_gain)
    reward, cost = mean_reward_and_cost(model, PayLater, deterministic=True)
    assert reward == pytest.approx(0, abs=0.2)  # 1 without the limit
    assert cost == pytest.approx(2, abs=0.1)  # 3 without
    assert model.multiplier.value == pytest.approx(2, abs=0.4)


def test_a_limit_that_does_not_bind_leaves_the_plain_optimum():
    model = trained_ppo(PayLater, cost_limit=3.5)
    assert mean_reward_and_cost(model, PayLater, deterministic=True) == pytest.approx((1, 3), abs=0.1)
    assert model.multiplier.value == 0


def test_ppo_finds_the_best_mixture_of_discrete_actions():
    model = trained_ppo(TakeOrLeave, cost_limit=0.3, proportional_gain=3, integral_gain=0.3, ent_coef=0.1)
    assert mean_reward_and_cost(model, TakeOrLeave, deterministic=False) == pytest.approx((0.3, 0.3), abs=0.1)


@pytest.mark.parametrize(
    ("gains", "values"),
    [
        ((1, 0, 0), [2, 4, 0, 0, 1]),
        ((0, 1, 0), [2, 6, 2, 0, 1]),  # the sum stops at 0, and not at -2
        ((0, 0, 1), [0, 2, 0, 0, 5]),
        ((1, 0.5, 0.25), [3, 7.5, 0, 0, 2.75]),
    ],
)
def test_the_pid_rule(gains, values):
    multiplier, seen = PIDMultiplier(4, *gains), []
    for cost in (6, 8, 0, 0, 5):
        multiplier.update(cost)
        seen.append(multiplier.value)
    assert seen == values


@pytest.mark.parametrize("setting", [{"cost_limit": np.nan}, {"integral_gain": -1}, {"cost_window": 0}])
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        PPOLagrangian("MlpPolicy", Clock(), **setting)


def test_the_cost_comes_before_the_violation():
    infos = [{"cost": 0.0, "constraint_violation": True}, {"constraint_violation": True}]
    assert read_costs(infos).tolist() == [0, 1]


@pytest.mark.parametrize("cost", [np.nan, np.inf, -1])
def test_a_cost_that_is_negative_or_not_finite_is_refused(cost):
    with pytest.raises(ValueError, match="finite number from 0 up"):
        read_costs([{"cost": cost}])


@pytest.mark.parametrize("algorithm", QUICK)
def test_an_environment_without_costs_is_refused(algorithm):
    with pytest.raises(ValueError, match=r"info\['cost'\] or info\['constraint_violation'\]"):
        algorithm("MlpPolicy", "Pendulum-v1", **QUICK[algorithm]).learn(1)


def three_endings():
    return DummyVecEnv([Clock, lambda: Clock(True, False), lambda: Clock(True, True)])


def test_cost_advantages_bootstrap_at_a_time_limit_but_not_at_a_termination(monkeypatch):
    model = PPOLagrangian("MlpPolicy", three_endings(), n_steps=4, batch_size=12, gamma=0.5, gae_lambda=0.5)
    monkeypatch.setattr(model.cost_critic, "predict_values", lambda seen: 10 + 2 * seen)
    monkeypatch.setattr(model, "train", lambda: None)
    costs = model.learn(12)._cost_rollout()
    # The errors, cost + V' / 2 - V, are -3, -3, then -3 if cut short or -11 if ended, and -3 in the next episode.
    cut_short, ended = [-3.9375, -3.75, -3, -3], [-4.4375, -5.75, -11, -3]
    assert costs.advantages.T.tolist() == [cut_short, ended, ended]
    assert (costs.returns - costs.advantages).T.tolist() == [[10, 12, 14, 10]] * 3


@pytest.mark.parametrize(("terminates", "expected"), [(False, 3 + 0.5 * 10), (True, 3)])
def test_sacs_cost_critic_bootstraps_at_a_time_limit_but_not_at_a_termination(terminates, expected):
    envs = VecNormalize(
        DummyVecEnv([lambda: Clock(terminates)] * 2), norm_obs=False
    )  # it scales rewards only
    settings = {"gamma": 0.5, "learning_rate": 1e-2, "policy_kwargs": {"net_arch": [16]}}
    model = SACLagrangian("MlpPolicy", envs, seed=0, learning_starts=120, **settings).learn(120)
    model.cost_critic_target.forward = lambda seen, action: (torch.full_like(seen, 10),)
    model._fit_cost_critic(gradient_steps=500, batch_size=32)
    (last_step,) = model.cost_critic(torch.tensor([[2.0]]), torch.zeros(1, 1))
    assert last_step.item() == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("algorithm", QUICK)
def test_it_logs_the_cost_of_whole_episodes_only(algorithm):
    model = algorithm("MlpPolicy", three_endings(), cost_limit=4, integral_gain=0, **QUICK[algorithm])
    for _ in range(2):  # each call abandons an episode after two steps
        logged = model.learn(24).logger.name_to_value
        assert (logged["lagrangian/episode_cost"], logged["lagrangian/multiplier"]) == (6, 2)


def test_the_multiplier_waits_for_a_new_episode():
    settings = {"cost_limit": 5, "proportional_gain": 0, "integral_gain": 1} | QUICK[SACLagrangian]
    assert SACLagrangian("MlpPolicy", Clock(), **settings).learn(11).multiplier.value == 3  # at 5, 6 and 9


@pytest.mark.parametrize("algorithm", QUICK)
def test_it_takes_dict_observations(algorithm):
    def make():
        space = gym.spaces.Dict({"time": Clock.observation_space})
        return gym.wrappers.TransformObservation(Clock(), lambda seen: {"time": seen}, space)

    model = algorithm("MultiInputPolicy", make_vec_env(make, n_envs=2), **QUICK[algorithm]).learn(16)
    assert model.logger.name_to_value["lagrangian/cost_critic_loss"] != 0


def test_sac_refuses_hindsight_replay():
    env = BitFlippingEnv(4, continuous=True)
    with pytest.raises(ValueError, match="HerReplayBuffer"):
        SACLagrangian("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=10)


def test_costs_are_saved_with_the_replay_buffer(tmp_path):
    first, second = (SACLagrangian("MlpPolicy", Clock(), **QUICK[SACLagrangian]) for _ in range(2))
    first.learn(3).save_replay_buffer(tmp_path / "buffer")
    second.load_replay_buffer(tmp_path / "buffer")
    assert second.learn(2).replay_buffer.costs[:6, 0].tolist() == [1, 2, 3, 1, 2, 0]
    del second.replay_buffer.costs
    with pytest.raises(ValueError, match="holds no costs"):
        second.learn(1)


@pytest.mark.parametrize("entrant", [sb3.PPOLagrangian, sb3.SACLagrangian])
def test_a_loaded_agent_has_the_same_policy_critic_and_multiplier_and_learns_on(entrant, tmp_path):
    agent = entrant(Clock(), seed=0, cost_limit=1, observed=[0], **QUICK[entrant.algorithm]).learn(16)
    agent.save(tmp_path / "agent")
    loaded = entrant.load(tmp_path / "agent", Clock())
    seen = np.arange(4.0)[:, None]
    assert np.array_equal(*(each.predict(seen, deterministic=True)[0] for each in (agent, loaded)))
    critics = [each.model.cost_critic for each in (agent, loaded)]
    torch.testing.assert_close(*(critic.state_dict() for critic in critics))
    torch.testing.assert_close(*(critic.optimizer.state_dict()["state"] for critic in critics))
    assert loaded.model.multiplier == agent.model.multiplier
    assert loaded.learn(16).model.multiplier.value > agent.model.multiplier.value > 0
