import numpy as np
import pytest

from safe_rl_gym.experiments.prediction import EpisodePolicy


def counting(observation, state=None, episode_start=None):
    return state or 0, (state or 0) + 1


@pytest.mark.parametrize(
    ("predict", "actions"),
    [
        (counting, [0, 1, 2]),
        (lambda observation, state: counting(observation, state), [0, 1, 2]),
        (lambda observation, **keywords: counting(observation, **keywords), [0, 1, 2]),
        (lambda observation, episode_start: (episode_start.tolist(), None), [[True], [False], [False]]),
        (lambda observation, **keywords: (keywords, None), [{}] * 3),
        (lambda state, deterministic=False: (deterministic, 1), [True] * 3),
        (lambda state, **keywords: (keywords, 1), [{}] * 3),
    ],
)
def test_predict_gets_back_what_it_takes(predict, actions):
    policy = EpisodePolicy(predict, deterministic=True, carries_state=True)
    assert [policy(np.zeros(4)) for _ in actions] == actions
