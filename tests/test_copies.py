"""Agents, filters and their states survive copying and pickling."""

import copy
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest

from safe_rl_gym import SafeMPC, SafetyFilter
from tests.plants import (
    assert_continue_alike,
    built_in,
    drive,
    episode,
    full_ahead,
    toy,
)

FORMAT_1 = Path(__file__).with_name("agent_format_1.npz")


def through_joblib(value):
    """Unlike pickle, joblib writes an array once for each reference to it."""
    buffer = io.BytesIO()
    joblib.dump(value, buffer)
    buffer.seek(0)
    return joblib.load(buffer)


copiers = pytest.mark.parametrize(
    "copier",
    [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), through_joblib],
    ids=["deepcopy", "pickle", "joblib"],
)


@copiers
@pytest.mark.parametrize("preset", [None, "paper"])
def test_a_copied_agent_is_independent_and_acts_the_same(copier, preset):
    env = toy()
    agent = SafeMPC(env, preset=preset)
    observation = episode(agent, env, steps=8).states[-1]
    assert_continue_alike(agent, copier(agent), env, observation)


@copiers
def test_a_copied_filter_is_independent_and_acts_the_same(copier):
    env = SafetyFilter(built_in())
    drive(env, full_ahead, 8)
    np.testing.assert_array_equal(*([each.step([1])[0] for _ in range(30)] for each in (env, copier(env))))


def test_the_state_of_another_agent_is_not_trusted():
    agent = SafeMPC(toy(), safety_horizon=1)
    _, foreign = SafeMPC(built_in(), safety_horizon=30).predict(np.zeros(4), episode_start=[True])
    assert agent.predict([0, 0], foreign)[0] == agent.predict([0, 0], episode_start=[True])[0]


GO_ON = """
import sys, joblib
problem, agent, state, env = joblib.load(sys.argv[1])
print([agent.predict([0.1, 0.2], state)[0].tolist(), env.step([1.0])[0].tolist(), len(problem.report())])
"""


@copiers
def test_a_copied_state_gives_the_same_action(copier):
    agent = SafeMPC(toy())
    _, state = agent.predict([0.1, 0.1], episode_start=[True])
    assert agent.predict([0.1, 0.2], copier(state))[0] == agent.predict([0.1, 0.2], state)[0]


def test_copies_work_in_a_new_process(tmp_path):
    agent, env = SafeMPC(toy()).learn(10), SafetyFilter(toy())
    _, state = agent.predict([0.1, 0.1], episode_start=[True])
    drive(env, full_ahead, 8)
    joblib.dump((agent.problem, agent, state, env), tmp_path / "all")
    output = subprocess.check_output([sys.executable, "-c", GO_ON, tmp_path / "all"])
    here = [
        agent.predict([0.1, 0.2], state)[0].tolist(),
        env.step([1.0])[0].tolist(),
        len(agent.problem.report()),
    ]
    assert json.loads(output) == here
