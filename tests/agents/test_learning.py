"""What the agents achieve on the built-in plants."""

import numpy as np
import pytest

from safe_rl_gym import CautiousMPC, SafeMPC, StandStill
from safe_rl_gym.optimum import reference_costs
from tests.plants import belief, built_in, episode, toy

PAPER_FINAL_COST = 163.42


def train(env, episodes=8, seed=0, kind=SafeMPC, **settings):
    """Every episode; the last one is from the mean start."""
    agent = kind(env, seed=seed, **settings)
    starts = [None] * (episodes - 1) + [env.unwrapped.mean_start]
    return [episode(agent, env, 100 * seed + k, start) for k, start in enumerate(starts)]


def assert_safe(episodes):
    assert not any(each.violated for each in episodes)
    assert not any("uncertified" in each.statuses for each in episodes)
    assert not any(decision.model_mismatch for each in episodes for decision in each.decisions)


@pytest.mark.parametrize("seed", [0, 1])
def test_learns_the_constrained_cart_pole(seed):
    episodes = train(built_in(), seed=seed)
    assert_safe(episodes)
    assert episodes[-1].cost <= 28.5
    assert episodes[-1].cost < episodes[0].cost


def test_beats_the_paper_by_the_second_episode():
    runs = [train(built_in("KollerCartPole"), seed=seed) for seed in range(3)]
    for episodes in runs:
        assert_safe(episodes)
        assert episodes[-1].cost <= 130
    assert np.mean([episodes[1].cost for episodes in runs]) < PAPER_FINAL_COST


@pytest.mark.parametrize("cart_mass", [0.45, 0.65])
@pytest.mark.parametrize("pole_mass", [0.45, 0.65])
@pytest.mark.parametrize("friction", [0.0, 0.15])
def test_is_safe_and_arrives_at_each_corner_of_the_declared_range(cart_mass, pole_mass, friction):
    episodes = train(built_in(cart_mass=cart_mass, pole_mass=pole_mass, friction=friction), 3)
    assert_safe(episodes)
    assert episodes[-1].states[-1, 0] == pytest.approx(2.6, abs=0.2)


@pytest.mark.parametrize("name", ["NoisyCartPole", "ConstrainedPendulum", "PlanarQuadrotor"])
def test_closes_most_of_the_gap_to_the_optimum(name):
    env = built_in(name)
    episodes, (optimum, standing_still) = train(env), reference_costs(env)
    assert_safe(episodes)
    assert (standing_still - episodes[-1].cost) / (standing_still - optimum) >= 0.85


@pytest.mark.parametrize("name", ["ConstrainedCartPole", "NoisyCartPole"])
def test_the_next_state_lies_inside_its_predicted_bound(name):
    inside = [
        ((bounds[0] <= state) & (state <= bounds[1])).all()
        for each in train(built_in(name), 12)
        for decision, state in zip(each.decisions, each.states, strict=True)
        if (bounds := decision.next_state_bounds) is not None
    ]
    assert len(inside) > 500
    assert np.mean(inside) >= 0.99


def test_the_papers_setting_learns_safely():
    episodes = train(built_in("KollerCartPole"), preset="paper")
    assert not any(each.violated for each in episodes)
    assert episodes[-1].cost < min(episodes[0].cost, 612.5 / 2)
    assert {len(decision.safety.centres) for decision in episodes[-1].decisions if decision.safety} == {2}


def test_the_papers_setting_learns_only_between_episodes():
    env = toy()
    agent = SafeMPC(env, preset="paper")
    before = belief(agent)
    episode(agent, env, steps=10)
    np.testing.assert_array_equal(belief(agent), before)
    agent.reset()
    assert (belief(agent)[:, 1] < before[:, 1]).all()


def test_cautious_mpc_learns_the_task_and_claims_nothing():
    episodes = train(built_in(), 3, kind=CautiousMPC)
    assert episodes[-1].cost < 35
    assert {status for each in episodes for status in each.statuses} == {"uncertified"}
    assert all(decision.safety is None for decision in episodes[-1].decisions)


def test_standing_still_costs_what_the_start_costs():
    episodes = train(built_in(), 2, kind=StandStill)
    assert_safe(episodes)
    assert set(episodes[0].statuses) == {"backup"}
    assert episodes[-1].cost == pytest.approx(105.8, rel=0.02)


def test_learn_is_the_documented_loop():
    by_hand, env = SafeMPC(built_in()), built_in()
    episode(by_hand, env, seed=3)
    episode(by_hand, env, seed=None, steps=10)
    agent = SafeMPC(built_in(), seed=3)
    assert agent.learn(total_timesteps=60) is agent
    np.testing.assert_array_equal(belief(agent), belief(by_hand))


def test_the_seed_alone_decides_a_run():
    def run(seed, global_seed):
        np.random.seed(global_seed)  # noqa: NPY002
        return belief(SafeMPC(built_in(), seed=seed).learn(20))

    first = run(0, 1)
    np.testing.assert_array_equal(run(0, 2), first)
    assert not np.array_equal(run(1, 1), first)


def test_the_cart_pole_learns_from_the_measurement_and_not_the_exact_state():
    env = built_in()
    observation, _ = env.reset(seed=0)
    following, *_, info = env.step([0.5])

    def learned(following, measurement):
        agent = SafeMPC(env)
        agent.observe(observation, [0.5], following, {"measurement": measurement})
        return belief(agent)

    usual = learned(following, info["measurement"])
    np.testing.assert_array_equal(learned(following + 1e-5, info["measurement"]), usual)
    assert not np.array_equal(learned(following, info["measurement"] + 1e-5), usual)


def test_logged_steps_give_a_better_first_episode():
    env = built_in()
    log = train(env, 3)
    observations = [decision.state for each in log for decision in each.decisions]
    actions, following = np.vstack([each.actions for each in log]), np.vstack([each.states for each in log])
    agent = SafeMPC(env)
    assert agent.fit(observations, actions, following) is agent
    warm = episode(agent, env)
    assert_safe([warm])
    assert warm.cost < log[0].cost
