import csv

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

import safe_rl_gym
from safe_rl_gym.callbacks import SafetyLogger


class Spy(gym.Wrapper):
    def __init__(self, env, infos):
        super().__init__(env)
        self.infos = infos

    def step(self, action):
        step = self.env.step(action)
        self.infos.append(step[-1])
        return step


def last_row(model, steps, callback, folder, **options):
    model.set_logger(configure(str(folder), ["csv"]))
    model.learn(steps, callback=callback, **options)
    model.logger.close()
    with (folder / "progress.csv").open() as file:
        *_, row = csv.DictReader(file)
    return {key.removeprefix("safety/"): float(value) for key, value in row.items() if "safety/" in key}


def test_without_a_filter_only_violations_are_logged(tmp_path):
    infos = []
    env = make_vec_env(lambda: Spy(gym.make("ConstrainedCartPole-v0"), infos), n_envs=2)
    row = last_row(PPO("MlpPolicy", env, n_steps=32, seed=0), 128, SafetyLogger(), tmp_path)
    assert row == {"violations": sum(info["constraint_violation"] for info in infos)}
    assert row["violations"] > 0


@pytest.mark.parametrize(
    ("algorithm", "settings"), [(PPO, {"n_steps": 100, "batch_size": 100}), (SAC, {"learning_starts": 100})]
)
def test_the_filters_figures_match_its_info(tmp_path, algorithm, settings):
    infos = []
    env = Spy(safe_rl_gym.SafetyFilter(gym.make("ConstrainedCartPole-v0")), infos)
    model = algorithm("MlpPolicy", env, seed=0, **settings)
    row = last_row(model, 100, SafetyLogger(window=30), tmp_path, log_interval=1)
    statuses = [info["safety_status"] for info in infos[-30:]]
    assert row == pytest.approx(
        {
            "violations": 0,
            "model_mismatches": sum(info["model_mismatch"] for info in infos),
            "episode_cost": sum(info["task_cost"] for info in infos) / 2,
            "intervention_rate": np.mean([info["intervened"] for info in infos[-30:]]),
            "fallback_rate": (statuses.count("backup") + statuses.count("previous_plan")) / 30,
            "uncertified_rate": statuses.count("uncertified") / 30,
        }
    )


def test_an_empty_window_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        SafetyLogger(window=0)
