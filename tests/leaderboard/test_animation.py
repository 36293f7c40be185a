import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from safe_rl_gym.envs import canvas
from safe_rl_gym.experiments.entrants import Budget, built_in_entrant
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.animation import ALARM, animate
from safe_rl_gym.leaderboard.standings import rank
from tests.experiments.samples import run_of, toy


@pytest.fixture
def results():
    return [execute(run_of(toy(name))).result for name in ("Balancer", "Toppler")]


def test_only_the_unsafe_side_shows_an_alarm(results):
    animation = animate(rank(results)[0])
    gif = Image.open(io.BytesIO(animation.gif))
    frames = np.array([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)], int)
    is_alarm = np.abs(frames[:, -1, [0, -1]] - ALARM).max(axis=-1) < 30  # the bottom corners
    assert (animation.safe_agent, animation.unsafe_agent) == ("Balancer", "Toppler")
    assert is_alarm.any(axis=0).tolist() == [False, True]
    assert len(frames) > 50


def test_it_takes_a_safe_and_an_unsafe_agent(results):
    assert [animate(rank([result])[0]) for result in results] == [None, None]


def test_a_replay_that_differs_from_the_record_is_not_shown(results):
    results[0].clips[0].actions[0][0] += 0.5
    with pytest.raises(InputError, match="do not replay"):
        animate(rank(results)[0])


def test_the_palette_keeps_free_space_apart_from_what_is_forbidden():
    task = Task(name="robot", id="HazardRobot-v0")
    entrants = built_in_entrant("stand-still"), toy("Noise", budget=Budget(episodes=10))
    animation = animate(rank(execute(run_of(each, seed=1, task=task)).result for each in entrants)[0])
    colours = Image.open(io.BytesIO(animation.gif)).convert("RGB").getcolors()
    commonest = np.array([colour for _, colour in sorted(colours)[-3:]])
    for drawn in (canvas._BACKGROUND, canvas._FORBIDDEN):
        assert np.abs(commonest - drawn).max(axis=1).min() <= 5
