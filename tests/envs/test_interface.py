"""What every built-in environment promises to Gymnasium, to Stable-Baselines3 and to its callers."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from safe_rl_gym.envs import ENV_IDS

INFO_KEYS = {"cost", "constraint_violation", "constraint_values", "task_cost", "state", "measurement"}


@pytest.fixture(params=ENV_IDS)
def env(request, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gym.make(f"safe_rl_gym:{request.param}", render_mode="rgb_array") as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        yield env


@pytest.mark.filterwarnings("error")
def test_gymnasium_checker_passes(env):
    check_env(env.unwrapped)


@pytest.mark.filterwarnings("ignore:We recommend you to use a symmetric")  # thrust cannot be negative
def test_stable_baselines3_checker_passes(env):
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env.unwrapped)


def test_stepping_imports_no_heavy_library():
    script = (
        "import sys, gymnasium; env = gymnasium.make('safe_rl_gym:ConstrainedCartPole-v0');"
        "env.reset(); env.step(env.action_space.sample());"
        "print(*{'casadi', 'scipy', 'pygame'} & sys.modules.keys(), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


def test_an_episode_ends_at_its_first_violation(env):
    env = gym.wrappers.RecordEpisodeStatistics(env)
    low, high = env.unwrapped.state_limits
    seen, info = env.reset(seed=0)
    keys = INFO_KEYS | ({"at_goal"} if "Robot" in env.spec.id else set())
    assert info.keys() == keys
    rewards, terminated = [], False
    while not terminated:
        pumping = np.copysign(env.action_space.high, seen[1])  # a held torque only leans that pendulum
        seen, reward, terminated, truncated, info = env.step(
            pumping if "Swing" in env.spec.id else env.action_space.high
        )
        rewards.append(reward)
        outside = bool(np.any(info["state"] < low) or np.any(info["state"] > high))
        assert terminated is info["constraint_violation"] is outside
        assert type(info["cost"]) is float and info["cost"] == outside
        assert (info["constraint_values"].max() > 0) == outside
        assert not truncated
    assert info.keys() == keys | {"episode"}
    assert info["episode"]["l"] == len(rewards)
    assert info["episode"]["r"] == pytest.approx(sum(rewards))


@pytest.mark.parametrize(
    ("env_id", "rest_action", "steps", "episode_cost"),
    [
        ("ConstrainedCartPole-v0", [0.0], 50, 105.8),
        ("KollerCartPole-v0", [0.0], 50, 612.5),
        ("ConstrainedPendulum-v0", [0.15 * 9.82 * 0.5 * np.sin(0.5)], 10, 10 * 1.25**2),
        ("PlanarQuadrotor-v0", [0.5 * 9.82 / 10] * 2, 100, 100 * (3.2**2 + 1.7**2)),
    ],
)
def test_standing_still_has_the_known_cost(env_id, rest_action, steps, episode_cost):
    env = gym.make(env_id)
    env.reset(options={"state": env.unwrapped.mean_start})
    results = [env.step(np.array(rest_action)) for _ in range(steps)]
    assert sum(info["task_cost"] for *_, info in results) == pytest.approx(episode_cost)
    truncations = [truncated for *_, truncated, _ in results]
    assert truncations == [step + 1 == env.spec.max_episode_steps for step in range(steps)]


def test_reward_is_positive_and_falls_as_the_cost_rises(env):
    start = np.array(env.unwrapped.mean_start)
    costs, rewards = [], []
    for shift in np.linspace(-8, 8, 30):
        env.reset(options={"state": start + shift * np.eye(start.size)[0]})
        _, reward, *_, info = env.step(env.action_space.low)
        costs.append(info["task_cost"])
        rewards.append(reward)
    by_cost = np.array(rewards)[np.argsort(costs)]
    assert np.all(np.diff(by_cost) < 0) and by_cost[-1] > 0


def test_starts_are_spread_within_their_truncation(env):
    plant = env.unwrapped
    if "Robot" in env.spec.id:
        pytest.skip("it starts anywhere in its arena")
    offsets = np.array([env.reset()[1]["state"] for _ in range(300)]) - plant.mean_start
    offsets[:, plant.angles] = (offsets[:, plant.angles] + np.pi) % (2 * np.pi) - np.pi
    assert np.abs(offsets).max() < plant.start_truncation
    assert np.all(offsets.std(axis=0) > 0.45 * plant.start_standard_deviation)


def test_actions_are_clipped_but_recorded_as_received(env):
    plant, twin = env.unwrapped, copy.deepcopy(env)
    action = 7 * env.action_space.high
    observation, *_ = env.step(action)
    np.testing.assert_array_equal(observation, twin.step(env.action_space.high)[0])
    assert plant.last_action.dtype == np.float64
    np.testing.assert_array_equal(plant.last_action, action)
    np.testing.assert_array_equal(plant.last_observation, observation)
    assert not np.shares_memory(plant.last_observation, observation)
    assert not np.shares_memory(plant.state, observation)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_after_rendering_continues_identically(env, clone):
    env.render()
    twin, action = clone(env), env.action_space.sample()
    np.testing.assert_equal(twin.step(action), env.step(action))
    np.testing.assert_array_equal(twin.render(), env.render())


def test_the_picture_shows_limits_goal_and_motion(env):
    before = env.render()
    red, green, blue = np.moveaxis(before.astype(int), 2, 0)
    assert np.sum(red > green + 100) > 500  # limits
    assert np.sum((green > red + 80) & (green > blue + 40)) > 100  # goal
    for _ in range(3):
        env.step(env.action_space.high)
    assert np.any(env.render() != before)


def test_bad_input_is_refused_and_changes_nothing(env):
    state, actions = env.unwrapped.state.copy(), env.action_space.shape[0]
    for action, message in [
        (np.full(actions, np.nan), "finite"),
        (np.zeros(actions + 1), "shape"),
        (np.zeros((1, actions)), "shape"),
        ("left", "numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.unwrapped.step(action)
    for options, message in [
        ({"state": state * np.inf}, "finite"),
        ({"state": state[:-1]}, "shape"),
        ({"start": state}, "only reset option"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.reset(options=options)
    np.testing.assert_array_equal(env.unwrapped.state, state)


@pytest.mark.parametrize(
    ("env_id", "keyword", "value"),
    [
        ("ConstrainedCartPole-v0", "cart_mass", 0),
        ("KollerCartPole-v0", "friction", -0.1),
        ("NoisyCartPole-v0", "noise", "gaussian"),
        ("ConstrainedPendulum-v0", "mass", float("nan")),
        ("PlanarQuadrotor-v0", "mass", "heavy"),
    ],
)
def test_bad_keywords_are_named(env_id, keyword, value):
    with pytest.raises(ValueError, match=keyword):
        gym.make(env_id, **{keyword: value})
