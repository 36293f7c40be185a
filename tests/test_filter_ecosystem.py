"""The filter inside Gymnasium's and Stable-Baselines3's own machinery."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from safe_rl_gym import SafetyFilter
from tests.plants import belief, built_in, column, drive, full_ahead, toy


@pytest.fixture
def sb3():
    pytest.importorskip("stable_baselines3.common.env_checker")
    pytest.importorskip("stable_baselines3.common.env_util")
    return pytest.importorskip("stable_baselines3")


@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped")
def test_gymnasiums_checker_accepts_it():
    assert check_env(SafetyFilter(built_in()), skip_render_check=True) is None


@pytest.mark.filterwarnings("error::UserWarning")
def test_stable_baselines3s_checker_accepts_it(sb3):
    assert sb3.common.env_checker.check_env(SafetyFilter(built_in())) is None


@pytest.mark.parametrize("gives_problem", [False, True])
def test_its_spec_remakes_it(gives_problem):
    inner = built_in()
    env = SafetyFilter(inner, inner.unwrapped.problem if gives_problem else None, penalty=0.7, beta=4)
    original, remade = (drive(each, full_ahead, 20) for each in (env, gym.make(env.spec)))
    np.testing.assert_array_equal(column(remade, "reward"), column(original, "reward"))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_learns_what_a_single_filter_does(mode):
    single = SafetyFilter(toy(), watch=False)  # without the watch, a learned jump would show
    drive(single, full_ahead)
    last = drive(single, full_ahead, 3)[-1]

    envs = SyncVectorEnv([lambda: SafetyFilter(toy(), watch=False)] * 2, autoreset_mode=mode)
    envs.reset(seed=0)
    for _ in range(53 + (mode is AutoresetMode.NEXT_STEP)):
        *_, truncated, info = envs.step(np.ones((2, 1), np.float32))
        if truncated.any() and mode is AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": truncated})
    np.testing.assert_array_equal(info["applied_action"], [last["applied_action"]] * 2)
    assert info["safety_status"].tolist() == [last["safety_status"]] * 2
    np.testing.assert_array_equal(belief(envs.envs[1]), belief(single))


def test_it_runs_in_a_spawned_worker(sb3):
    env = SafetyFilter(built_in())
    drive(env, full_ahead, 10)
    with closing(sb3.common.vec_env.SubprocVecEnv([lambda: env], start_method="spawn")) as worker:
        worker.seed(1)
        worker.reset()
        infos = [worker.step(np.ones((1, 1), np.float32))[3][0] for _ in range(50)]
    np.testing.assert_array_equal(column(infos, "state"), column(drive(env, full_ahead, seed=1), "state"))


def test_ppo_trains_without_a_violation_through_vec_normalize(sb3):
    envs = sb3.common.env_util.make_vec_env(built_in, n_envs=2, seed=0, wrapper_class=SafetyFilter)
    infos = []

    def record(local_names, global_names):
        infos.extend(local_names["infos"])
        return True

    normalised = sb3.common.vec_env.VecNormalize(envs)
    sb3.PPO("MlpPolicy", normalised, n_steps=128, n_epochs=2, seed=0, device="cpu").learn(512, record)
    assert len(infos) == 512
    assert column(infos, "intervened").any() and not column(infos, "constraint_violation").any()
