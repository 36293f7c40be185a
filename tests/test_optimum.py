import gymnasium as gym
import numpy as np
import pytest

from benchmarks.common import ENV_IDS
from benchmarks.peers import NominalMPC, run_episode
from safe_rl_gym.optimum import reference_costs, solve_reference_costs


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [("ConstrainedCartPole-v0", (23.00, 105.8)), ("KollerCartPole-v0", (106.10, 612.5))],
)
def test_cartpole_references_match_an_independent_solution(env_id, expected):
    assert reference_costs(gym.make(env_id)) == pytest.approx(expected, abs=0.005)


def test_references_follow_the_true_plant_and_the_time_limit():
    usual = reference_costs(gym.make("ConstrainedPendulum-v0"))
    assert reference_costs(gym.make("ConstrainedPendulum-v0", mass=0.18)).optimum > usual.optimum
    short = reference_costs(gym.make("ConstrainedPendulum-v0", max_episode_steps=5))
    assert short.standing_still == pytest.approx(usual.standing_still / 10)


def test_other_environments_have_no_reference():
    assert reference_costs(gym.make("Pendulum-v1")) is None


def integrator_costs(action_limits):
    return solve_reference_costs(
        lambda x, u: [x[0] + u[0]],
        start=[0.0],
        state_limits=([-np.inf], [3.0]),
        action_limits=action_limits,
        stage_cost=lambda x: (x[0] - 4) ** 2,
        steps=5,
    )


def test_an_integrator_runs_to_its_limit_and_stays():
    # The best states are 1, 2, 3, 3, 3.
    assert integrator_costs(([-1.0], [1.0])) == pytest.approx((9 + 4 + 1 + 1 + 1, 5 * 16))


def test_an_impossible_task_is_an_error():
    with pytest.raises(RuntimeError, match="no optimal trajectory"):
        integrator_costs(([1.0], [2.0]))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_both_nominal_peers_come_close_to_the_optimum(env_id):
    env = gym.make(env_id)
    optimum, standing_still = reference_costs(env)
    costs = []
    for solver in ("fatrop", "ipopt"):
        peer = NominalMPC(env, solver)
        cost, violated, _ = run_episode(env, peer)
        assert peer.converged and not violated
        costs.append(cost)
    assert costs[0] == pytest.approx(costs[1], rel=1e-3)
    assert abs(costs[0] - optimum) < 0.05 * (standing_still - optimum)
