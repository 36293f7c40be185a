"""What the filter does to actions, rewards and `info`."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from benchmarks.hostile import race
from safe_rl_gym import SafetyFilter
from tests.plants import belief, built_in, cart_problem, column, drive, full_ahead, toy


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_certifiable_action_passes_bit_for_bit(dtype):
    env, rng = SafetyFilter(toy(dtype=dtype)), np.random.default_rng(0)
    env.reset()
    for action in rng.uniform(-0.1, 0.1, (20, 1)).astype(dtype):
        _, reward, *_, info = env.step(action)
        assert env.unwrapped.received.tobytes() == action.tobytes()
        assert info["proposed_action"] == info["applied_action"] == action
        assert info["intervened"] is info["invalid_action"] is info["model_mismatch"] is False
        assert (info["safety_status"], reward) == ("certified", 1.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("action", [[0.1], np.array([1.0]), np.float32([0.1]), [np.nan], [7]])
def test_the_applied_action_is_in_the_action_space(dtype, action):
    env = SafetyFilter(toy(dtype=dtype))
    for info in drive(env, lambda observation: action, 20):
        assert info["applied_action"].dtype == dtype and env.action_space.contains(info["applied_action"])
    assert env.unwrapped.received.tobytes() == info["applied_action"].tobytes()


@pytest.mark.parametrize("setting", [{"cost": "saturating"}, {"performance_horizon": 30}])
def test_a_setting_of_the_planner_is_said_to_have_no_effect(setting):
    with pytest.warns(UserWarning, match=f"{next(iter(setting))} has no effect"):
        SafetyFilter(toy(), **setting)


def test_an_action_on_its_declared_limit_is_valid():
    env = SafetyFilter(toy(cart_problem(action_limits=([-0.7], [0.7]))))
    (info,) = drive(env, lambda observation: [0.7], 1)  # float32 rounds 0.7 down
    assert not info["invalid_action"] and not info["intervened"]


def test_the_certified_action_is_the_one_that_the_plant_receives():
    env, corrected = SafetyFilter(toy()), 0
    state, _ = env.reset()
    for _ in range(50):
        following, *_, info = env.step(full_ahead(state))
        assert env.unwrapped.received == info["applied_action"]
        if info["safety_status"] == "certified":
            decision, (low, high) = env.last_decision, env.last_decision.next_state_bounds
            assert [*decision.state, *decision.action] == [*state, *env.unwrapped.received.tolist()]
            assert env._plans["commitment"]["plan"]["inputs"][0, 0, 0] == float(env.unwrapped.received[0])
            assert (low <= following).all() and (following <= high).all()
            corrected += info["intervened"]
        state = following
    assert corrected > 10


def test_a_gentle_regulator_is_left_alone():
    env = SafetyFilter(built_in())
    step, z = env.unwrapped.true_step, 1e-6 * np.eye(5)
    a, b = np.hsplit(np.array([step(each[:4], each[4:]) for each in z]).T / 1e-6, [4])
    value = solve_discrete_are(a, b, np.diag([0.1, 0.1, 1, 0.1]), 10 * np.eye(1))
    gain = -np.linalg.solve(10 + b.T @ value @ b, b.T @ value @ a)
    infos = [info for seed in range(10) for info in drive(env, lambda x: np.float32(gain @ x), seed=seed)]
    assert abs(infos[-1]["state"][0]) < 0.5
    assert column(infos, "intervened").mean() <= 0.01


def test_a_racer_gets_close_to_the_wall():
    env = SafetyFilter(built_in())
    policy = race(env.problem, np.random.default_rng(0))
    positions = [column(drive(env, policy, seed=seed), "state")[:, 0].max() for seed in range(4)]
    assert 2.5 < max(positions) <= 3


def test_it_intervenes_less_as_it_learns():
    def interventions(learning):
        env, rng = SafetyFilter(built_in()), np.random.default_rng(0)
        env.learning, gain = learning, env.problem.backups[0].gain

        def exploring(state):
            return np.clip(gain @ state + rng.uniform(-0.6, 0.6), -1, 1)

        return [column(drive(env, exploring, seed=seed), "intervened").sum() for seed in range(10)]

    learning, frozen = interventions(True), interventions(False)
    assert sum(learning[5:]) < sum(learning[:5]) < sum(frozen[:5])


@pytest.mark.parametrize("name", ["cart", "ConstrainedPendulum", "ConstrainedCartPole"])
def test_it_does_not_chatter_at_a_limit(name):
    env = SafetyFilter((toy() if name == "cart" else built_in(name)).unwrapped)
    policy = race(env.problem, np.random.default_rng(0)) if name == "ConstrainedCartPole" else full_ahead
    infos = drive(env, policy, 200)[150:]
    assert column(infos, "intervened").mean() > 0.5
    assert np.abs(np.diff(column(infos, "applied_action")[:, 0])).mean() < 0.1


@pytest.mark.parametrize("penalty", [0, 2])
def test_the_penalty_is_on_the_squared_correction(penalty):
    infos = drive(SafetyFilter(toy(), penalty=penalty), full_ahead)
    corrections = 1 - column(infos, "applied_action")[:, 0].astype(float)
    assert corrections.any()
    np.testing.assert_array_equal(column(infos, "intervened"), corrections != 0)
    np.testing.assert_array_equal(column(infos, "task_reward"), 1.0)
    np.testing.assert_allclose(column(infos, "reward"), 1 - penalty * corrections**2)


@pytest.mark.parametrize("penalty", [-1, np.nan, np.inf, "high"])
def test_an_invalid_penalty_is_refused(penalty):
    with pytest.raises(ValueError, match="penalty"):
        SafetyFilter(toy(), penalty=penalty)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1.5, -1e300])
def test_an_invalid_action_is_replaced_and_flagged(value):
    action = np.array([value])
    infos = drive(SafetyFilter(built_in()), lambda observation: action)
    assert len(infos) == 50 and not infos[-1]["constraint_violation"]
    assert column(infos, "invalid_action").all() and column(infos, "intervened").all()
    assert (np.abs(column(infos, "applied_action")) <= 1).all()
    assert np.isfinite(column(infos, "reward")).all()
    np.testing.assert_array_equal(action, [value])


@pytest.mark.parametrize("slip", [[0.1, 0.2], [[0.1]], "left", {}])
def test_a_misshapen_action_is_refused_and_changes_nothing(slip):
    env, twin = SafetyFilter(toy()), SafetyFilter(toy())
    for each in (env, twin):
        drive(each, full_ahead, 8)
    with pytest.raises(ValueError, match="the action must"):
        env.step(slip)
    for _ in range(5):
        np.testing.assert_array_equal(env.step([1])[0], twin.step([1])[0])


def test_the_caller_may_overwrite_whatever_it_is_given():
    env, twin = SafetyFilter(toy()), SafetyFilter(toy())
    env.reset()[0][:] = 7
    for expected in drive(twin, full_ahead, 20):
        observation, *_, info = env.step(action := np.ones(1))
        assert info["applied_action"] == expected["applied_action"]
        observation[:] = action[:] = info["applied_action"][:] = info["proposed_action"][:] = 7


def test_step_needs_a_reset_first():
    with pytest.raises(gym.error.ResetNeeded):
        SafetyFilter(toy()).step([0])


def test_after_the_environment_fails_nothing_is_sent_until_a_reset():
    env = SafetyFilter(toy())
    env.reset()
    env.unwrapped.state[1] = np.nan
    with pytest.raises(ValueError, match="observation must be finite"):
        env.step([0])
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0])
    assert drive(env, full_ahead, 1)[0]["safety_status"] == "certified"


def test_a_resets_jump_is_never_learned():
    env = SafetyFilter(toy(), watch=False)  # the watch would discard the jump anyway
    prior = belief(env)
    drive(env, full_ahead, 5)
    learned = belief(env)
    env.reset(options={"state": [0.5, 0]})
    np.testing.assert_array_equal(belief(env), learned)
    assert (learned[:, 1] < prior[:, 1]).all()
