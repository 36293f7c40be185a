import pytest

from benchmarks.common import CART_POLE, make, play
from safe_rl_gym import SafeMPC


@pytest.mark.parametrize("seed", range(6))
def test_the_papers_preset_gathers_the_data_that_lets_it_move(seed):
    env, problem = make(CART_POLE)
    agent = SafeMPC(env, seed=seed, preset="paper")
    episodes = [play(env, problem, agent, 100 * seed + k)[0] for k in range(4)]
    assert not any(counts["violations"] for counts in episodes)
    assert episodes[-1]["cost"] < 35
