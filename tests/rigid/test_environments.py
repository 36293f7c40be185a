"""Environments made safe from their models alone, and judged on MuJoCo's own state."""

import pickle

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from benchmarks.mujoco_models import CASES, PlainEnv, attack, range_used
from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter
from tests.rigid.models import declared, pendulum

SERVO = '<position joint="pivot" kp="60" kv="3" ctrlrange="-2 2" forcerange="-10 10"/>'


def environment(folder, model, kind=PlainEnv):
    mujoco.mj_saveLastXML(str(folder / "model.xml"), model)
    return gym.wrappers.TimeLimit(kind(folder / "model.xml", 2), 100)


def check_safe_and_free(env, problem, steps, share=0.0):
    record = attack(SafetyFilter(env, problem), problem, steps, share)
    assert record.counts["violations"] == record.counts["uncertified"] == record.counts["mismatches"] == 0
    assert range_used(env.unwrapped.model, record)[0] > 0.8
    assert attack(env, problem, steps, share).counts["violations"] > 0


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("InvertedPendulum-v5", 0),
        ("InvertedPendulum-v5", 0.05),
        ("InvertedDoublePendulum-v5", 0),
        ("Reacher-v5", 0.1),
    ],
)
def test_two_lines_make_an_environment_safe_without_freezing_it(name, share):
    env = CASES[name][0]()
    check_safe_and_free(env, Problem.from_mujoco(env, uncertainty=share), 1250, share)


def test_a_saturating_servo_is_kept_off_its_stops(tmp_path):
    env = environment(tmp_path, pendulum(option='integrator="implicitfast"', actuator=SERVO))
    check_safe_and_free(env, Problem.from_mujoco(env), 1000)


def test_servos_that_saturate_within_a_small_share_of_their_range_are_held():
    env = CASES["scara"][0]()
    check_safe_and_free(env, Problem.from_mujoco(env), 1000)


def test_the_state_is_read_from_the_observation_and_the_environment_is_left_alone():
    env = gym.make("Reacher-v5")
    observation, _ = env.reset(seed=0)
    before, draws = env.unwrapped.state_vector(), env.np_random.bit_generator.state
    problem = pickle.loads(pickle.dumps(Problem.from_mujoco(env)))
    assert (env.unwrapped.state_vector() == before).all()
    assert env.np_random.bit_generator.state == draws
    assert problem.to_state(observation) == pytest.approx(before[[0, 1, 4, 5]])
    assert problem.declared.state_names == ("joint0", "joint1", "joint0 speed", "joint1 speed")
    estimates = " ".join(problem.report().split("searched or estimated")[1].split())
    assert "The model error is sampled" in estimates
    assert "target_x, target_y" in estimates


def test_a_scaled_and_clipped_reading_bounds_the_operating_range(tmp_path):
    class Scaled(PlainEnv):
        def state_vector(self):
            return np.r_[np.clip(self.data.qvel / 4, -1, 0.5), 1 + self.data.qpos].astype(np.float32)

    found = declared(environment(tmp_path, pendulum(), Scaled))
    assert found.state_from_observation([0.25, 1.3]) == pytest.approx([0.3, 1], abs=1e-6)
    assert -4 < found.operating_low[1] < -3.8
    assert 1.8 < found.operating_high[1] < 2


def test_an_environment_that_hides_a_state_or_changes_its_actions_is_refused(tmp_path):
    class Blind(PlainEnv):
        def state_vector(self):
            return self.data.qpos.copy()

    class Halved(PlainEnv):
        def step(self, action):
            return super().step(action / 2)

    class Wrapping(PlainEnv):
        def state_vector(self):
            return np.r_[np.sin(self.data.qpos), np.cos(self.data.qpos), self.data.qvel]

    for kind, message in [
        (Blind, "shows pivot speed"),
        (Halved, "scale its actions"),
        (Wrapping, "whole turns"),
    ]:
        with pytest.raises(ProblemError, match=message):
            declared(environment(tmp_path, pendulum('range="-400 400"'), kind))


def test_a_file_and_the_other_keywords_give_an_agent_that_reaches_its_goal(tmp_path):
    env = environment(tmp_path, pendulum())
    problem = Problem.from_mujoco(
        tmp_path / "model.xml",
        dt=0.02,
        uncertainty=0.1,
        goal={0: 0.8},
        constraints=([[0, 1]], [1.0]),
        model_error=[0, 1e-3],
    )
    assert problem.declared.model_error[1] > 1e-3
    agent, (state, _), speeds = SafeMPC(env, problem), env.reset(seed=0), []
    for _ in range(100):
        action, _ = agent.predict(state)
        following = env.step(action)[0]
        agent.observe(state, action, following)
        state, speeds = following, [*speeds, following[1]]
    assert state[0] == pytest.approx(0.8, abs=0.02)
    assert 0.8 < max(speeds) <= 1
