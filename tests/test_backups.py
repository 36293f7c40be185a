"""Each kind of backup keeps a plant within its limits, and lets it move, on default settings."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym import Problem, SafeMPC, SafetyFilter
from safe_rl_gym.backups.backup import Kind
from tests.hard_plants import BATTERY, CASES, MOTOR, PENDULUM, either_way, filtered, hostile, planned

pytestmark = pytest.mark.filterwarnings("error")

# The backup that most plans end in under the hostile policy, and a state with a size to which that policy takes it.
EXPECTED = {
    "reactor": (Kind.REGULATOR, 1, 390),
    "loose-reactor": (Kind.CONSTANT, 1, 400),
    "arm": (Kind.REGULATOR, 1, 2.3),
    "robot": (Kind.BRAKE, 0, 2.4),
    "steered-robot": (Kind.BRAKE, 0, 2.4),
    "fast-robot": (Kind.BRAKE, 0, 2.3),
    "own-brake": (Kind.OWN, 0, 2.4),
    "battery": (Kind.CONSTANT, 1, 41),
    "tanks": (Kind.REGULATOR, 1, 1.05),
    "pendulum": (Kind.BRAKE, 1, 5.5),
    "own-damper": (Kind.OWN, 1, 5.5),
    "motor": (Kind.REGULATOR, 1, 25),
    "quadrotor": (Kind.REGULATOR, 2, 3.8),
}


def assert_safe(run):
    assert run.violations == 0
    assert not any(each.status == "uncertified" or each.model_mismatch for each in run.decisions)
    assert run.actor.advice is None


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.ode is not PENDULUM.ode])
def test_the_planner_reaches_the_goal(name):
    case = CASES[name]
    run = planned(case)
    assert_safe(run)
    assert case.miss(run.states[-1]) < case.tolerance


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.policy])
def test_the_filter_lets_a_sensible_policy_reach_the_goal(name):
    case = CASES[name]
    run = filtered(case, case.policy)
    assert_safe(run)
    assert case.miss(run.states[-1]) < case.tolerance


@pytest.mark.parametrize("name", CASES)
def test_a_hostile_policy_gets_far_but_breaks_no_limit(name):
    case, (kind, state, size) = CASES[name], EXPECTED[name]
    run = filtered(case, hostile(case))
    assert_safe(run)
    assert any(each.intervened for each in run.decisions)
    assert np.abs(run.states[:, state]).max() > size
    kinds = [each.safety.backup.kind for each in run.decisions if each.safety]
    assert kinds.count(kind) > len(kinds) / 2


def test_the_arm_has_gains_for_many_set_points():
    gains = np.array([backup.gain for backup in CASES["arm"].problem.backups])
    assert np.ptp(gains, axis=0).max() > 0.1 * np.abs(gains).max()


@pytest.mark.parametrize("wanted", [0.3, 0.7, 1])
def test_a_motor_that_is_planned_in_strides_speeds_up_for_any_wanted_voltage(wanted):
    run = filtered(MOTOR, lambda state, step: [wanted])
    assert MOTOR.problem.stride > 1
    assert_safe(run)
    assert run.states[-1, 1] > 50


@pytest.mark.parametrize(
    ("case", "states", "low", "high"),
    [(PENDULUM, either_way(np.inf, np.inf), -7, 7), (BATTERY, ([0, -np.inf], [0.95, 60]), 15, 45)],
    ids=["speed", "temperature"],
)
def test_a_declared_operating_range_is_reported_and_kept(case, states, low, high):
    case = replace(case, states=states, options={"operating_range": ([-np.inf, low], [np.inf, high])})
    assert f"[{low}, {high}]" in case.problem.report()
    run = filtered(case, hostile(case))
    assert_safe(run)
    assert low <= run.states[:, 1].min() and run.states[:, 1].max() <= high
    assert np.abs(run.states[:, 1]).max() > 0.9 * high


@pytest.mark.parametrize("push", [-1, 1])
def test_a_constant_push_on_a_noisy_plant_is_corrected_calmly(push):
    env = SafetyFilter(gym.make("NoisyCartPole-v0"))
    env.reset(seed=0)
    steps = [env.step(np.full(1, push, np.float32)) for _ in range(50)]
    assert not any(terminated for _, _, terminated, _, _ in steps)
    assert np.abs(np.diff([info["applied_action"][0] for *_, info in steps])).mean() < 0.2


def test_a_double_pendulum_moves_under_a_finer_default_error_which_the_report_names():
    env = gym.make("InvertedDoublePendulum-v5", reset_noise_scale=0.01)
    cart, rod = env.unwrapped.model.body_mass[1:3]
    inertia = env.unwrapped.model.body_inertia[2].max()

    def equations(x, u, p):
        """The second angle is measured from the first. Each rod is 0.6 m long."""
        angles, rates = np.array([x[1], x[1] + x[2]]), np.array([x[4], x[4] + x[5]])
        moments, coupling = rod * np.array([0.9, 0.3]), 0.18 * rod
        lean, (low, high) = moments * np.cos(angles), moments * np.sin(angles)
        across, along = coupling * np.sin(x[2]), coupling * np.cos(x[2])
        masses = np.array(
            [
                [cart + 2 * rod, lean[0], lean[1]],
                [lean[0], inertia + 0.45 * rod, along],
                [lean[1], along, inertia + 0.09 * rod],
            ]
        )
        forces = [
            500 * u[0] - 0.05 * x[3] + low * rates[0] ** 2 + high * rates[1] ** 2,
            9.81 * low + across * rates[1] ** 2 - 0.05 * (x[4] - x[5]),
            9.81 * high - across * rates[0] ** 2 - 0.05 * x[5],
        ]
        push, first, second = np.linalg.solve(masses, np.array(forces))
        return [*x[3:], push, first, second - first]

    limits = np.array([0.9, 0.6, 0.8, 10, 10, 10])
    problem = Problem.from_ode(
        equations,
        0.05,
        state_limits=(-limits, limits),
        action_limits=([-1], [1]),
        goal={0: 0.5},
        state_from_observation=lambda seen: np.r_[seen[0], np.arctan2(seen[1:3], seen[3:5]), seen[5:8]],
    )
    agent = SafeMPC(env, problem, seed=0).learn(100)
    assert "times smaller than usual" in problem.report()
    assert agent.last_decision.status == "certified" and agent.advice is None
    assert agent.last_decision.state[0] == pytest.approx(0.5, abs=0.02)
