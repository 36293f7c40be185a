import pytest

from benchmarks.common import CART_POLE, make, play
from safe_rl_gym import SafeMPC
from tests.plants import built_in, episode


@pytest.mark.parametrize("seed", range(6))
def test_the_papers_preset_gathers_the_data_that_lets_it_move(seed):
    env, problem = make(CART_POLE)
    agent = SafeMPC(env, seed=seed, preset="paper")
    episodes = [play(env, problem, agent, 100 * seed + k)[0] for k in range(4)]
    assert not any(counts["violations"] for counts in episodes)
    assert episodes[-1]["cost"] < 35


def test_the_saturating_cost_leads_to_the_goal_on_a_short_horizon():
    env = built_in()
    run = episode(SafeMPC(env, cost="saturating", performance_horizon=5), env)
    assert run.states[-1, 0] == pytest.approx(2.6, abs=0.2)
