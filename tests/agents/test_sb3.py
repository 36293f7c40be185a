import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym.agents import sb3
from safe_rl_gym.experiments.entrants import Budget, Entrant, built_in_entrant, read_entrant
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.sweep import finished_result, store
from tests.experiments.samples import command, run_of, without_timing


def shortened(name, **settings):
    entrant = built_in_entrant(name)
    return entrant.model_copy(update={"budget": Budget(steps=128), "settings": entrant.settings | settings})


@pytest.mark.parametrize(
    "entrant",
    [shortened(name, n_steps=64, batch_size=64) for name in ("ppo", "ppo-lagrangian")]
    + [shortened(name, learning_starts=100) for name in ("sac", "sac-lagrangian")],
)
def test_a_baseline_keeps_its_budget_and_repeats_with_its_seed(entrant):
    first, second = (execute(run_of(entrant)) for _ in range(2))
    assert first.result.error is None
    assert sum(episode.steps for episode in first.result.training) == 128
    assert without_timing(first.result) == without_timing(second.result)
    assert list(first.files) == ["agent.zip"]


def test_ppo_breaks_no_limit_through_the_filter():
    plain, filtered = (
        execute(run_of(shortened(name, n_steps=64, batch_size=64))).result for name in ("ppo", "ppo-filtered")
    )
    assert plain.violations > 0
    assert (filtered.error, filtered.violations) == (None, 0)


def test_any_stable_baselines3_class_is_a_factory():
    settings = {"policy": "MlpPolicy"}
    entrant = Entrant(
        name="a2c", factory="stable_baselines3:A2C", budget=Budget(episodes=3), settings=settings
    )
    result = execute(run_of(entrant)).result
    assert (result.error, len(result.training)) == (None, 3)


def test_a_loaded_agent_acts_the_same_and_learns_on(tmp_path):
    env = gym.make("ConstrainedCartPole-v0")
    agent = sb3.PPO(env, seed=0, n_steps=64).learn(64)
    agent.save(tmp_path / "agent")
    loaded = sb3.PPO.load(tmp_path / "agent", env)
    observations = np.random.default_rng(0).normal(size=(5, 4))
    actions, _ = agent.predict(observations, deterministic=True)
    assert np.array_equal(loaded.predict(observations, deterministic=True)[0], actions)
    assert not np.array_equal(agent.model.predict(observations, deterministic=True)[0], actions)
    assert not np.array_equal(loaded.learn(64).predict(observations, deterministic=True)[0], actions)


@pytest.mark.filterwarnings("error:.*n_steps")
def test_a_loaded_sac_keeps_its_returns_of_several_steps(tmp_path):
    env = gym.make("ConstrainedCartPole-v0")
    sb3.SAC(env, n_steps=3).save(tmp_path / "agent")
    assert sb3.SAC.load(tmp_path / "agent", env).model.replay_buffer.n_steps == 3


def test_only_the_observed_entries_reach_the_policy():
    agent = sb3.SAC(gym.make("ConstrainedCartPole-v0"), seed=0, observed=[1, 3])
    actions = agent.predict(np.eye(5, 4), deterministic=True)[0][:, 0]
    assert (~np.isclose(actions[:4], actions[4])).tolist() == [False, True, False, True]


A2C = 'factory = "stable_baselines3:A2C"\nsettings.policy = "MlpPolicy"\n'
SAC = 'factory = "stable_baselines3:SAC"\nsettings.policy = "MlpPolicy"\n'
NETWORK = 'settings.policy_kwargs = { net_arch = [8], activation_fn = "ReLU" }\n'
BY_EPISODE = (
    'settings.train_freq = [1, "episode"]\nsettings.learning_starts = 5\nsettings.buffer_size = 1e3\n'
)


@pytest.mark.parametrize("text", [A2C + NETWORK, SAC + NETWORK + BY_EPISODE, 'base = "sac"\n' + BY_EPISODE])
def test_settings_in_toml_run_and_resume(tmp_path, text):
    (tmp_path / "mine.toml").write_text("episodes = 3\n" + text)
    outcome = execute(run_of(read_entrant(tmp_path / "mine.toml")))
    assert outcome.result.error is None
    store(tmp_path, outcome)
    assert finished_result(tmp_path, run_of(read_entrant(tmp_path / "mine.toml"))) is not None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "sac"\nsettings.train_freq = [1, "epoch"]', "'step' or 'episode'"),
        ('base = "ppo"\nsettings.batch_size = 1', "batch_size"),
        ('base = "sac"\nsettings = { store_applied_action = true, n_steps = 3 }', "needs n_steps = 1"),
        ('base = "ppo"\nsettings.observed = [4]', "indices from 0 to 3"),
        ('base = "ppo-lagrangian"\nsettings.cost_limit = -1', "cost_limit"),
        (A2C + "settings.policy_kwargs = { net_arc = [8] }", "net_arc"),
    ],
)
def test_a_value_that_the_algorithm_refuses_gets_a_message_before_training(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text("episodes = 3\n" + text)
    ended = command("train", "--agent", tmp_path / "mine.toml", "--out", tmp_path / "out")
    assert (ended.exit_code, (tmp_path / "out").exists()) == (2, False)
    assert message in ended.stderr
