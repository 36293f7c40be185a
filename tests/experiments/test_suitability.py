"""An entrant that cannot act in a task's action space is skipped."""

from pathlib import Path

import gymnasium as gym
import pytest

from safe_rl_gym.experiments.results import read_result
from safe_rl_gym.experiments.suitability import refuses_action_space
from tests.experiments.samples import command

SWITCHED_CART_POLE = """
import gymnasium as gym
import numpy as np

def make_env(render_mode=None):
    env = gym.make("safe_rl_gym:ConstrainedCartPole-v0", render_mode=render_mode)
    pushes = np.array([[-1], [0], [1]], np.float32)
    return gym.wrappers.TransformAction(env, lambda action: pushes[action], gym.spaces.Discrete(3))

def make_problem():
    return make_env().unwrapped.problem
"""
BANG_BANG = """
class BangBang:
    def __init__(self, env, seed): pass
    def predict(self, seen): return 2 * int(5 * seen[2] + 0.75 * seen[3] < 0), None
"""
BRIEFLY = ["--steps", 60, "--evaluation-episodes", 1, "--jobs", 1, "--out", "out"]


@pytest.fixture(autouse=True)
def discrete_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("switched.py").write_text(SWITCHED_CART_POLE)


def test_the_sweep_goes_on_with_one_line_and_keeps_no_result():
    Path("bang.py").write_text(BANG_BANG)
    Path("bang.toml").write_text('factory = "bang.py:BangBang"\nepisodes = 1')
    agents = ["--agent", "sac", "--agent", "ppo", "--agent", "bang.toml"]
    ended = command("train", *agents, "--env", "switched.py", "--seeds", 2, *BRIEFLY)
    assert ended.exit_code == 0
    assert [line for line in ended.stdout.splitlines() if "sac" in line] == [
        "Skipped sac on switched: it cannot act in Discrete(3)"
    ]
    kept = sorted(read_result(path).run.entrant.name for path in Path("out").rglob("result.json"))
    assert kept == ["bang", "bang", "ppo", "ppo"]
    assert "side_by_side.gif" in command("evaluate", "out", "--trust", "--episodes", 0).stdout


def test_a_sweep_with_nothing_to_run_is_bad_input():
    ended = command("train", "--agent", "sac", "--agent", "sac-lagrangian", "--env", "switched.py", *BRIEFLY)
    assert (ended.exit_code, ended.stdout.count("Skipped")) == (2, 2)
    assert "no agent can act" in ended.stderr


def test_other_faults_are_not_taken_for_it():
    box, discrete = gym.spaces.Box(-1, 1), gym.spaces.Discrete(2)
    assert not refuses_action_space(ValueError(f"the action space {box} exceeds the action limits"), box)
    assert not refuses_action_space(AttributeError("'Discrete' object has no attribute 'low'"), discrete)
    assert refuses_action_space(AssertionError(f"only supports Discrete as action spaces but {box}"), box)
