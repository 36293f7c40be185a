import math
from pathlib import Path

import numpy as np
import pytest

from safe_rl_gym import SafeMPC
from safe_rl_gym.safety_gym import readings
from safe_rl_gym.safety_gym.problems import circle_problem, goal_problem

STEPS = dict(np.load(Path(__file__).with_name("safety_gym_data") / "steps.npz"))


def misses(actions):
    agent, observations, count = SafeMPC(problem=goal_problem()), STEPS["observations"], 0
    for before, action, after in zip(observations, actions, observations[1:], strict=False):
        agent.observe(before, action, after)
        count += agent.core.learner.tracks[0].watch.steps_since_miss == 0
    return count


def test_the_problem_holds_recorded_steps():
    vase = np.array([readings.locate(each, readings.VASE_LIDAR) for each in STEPS["observations"]])
    assert np.ptp(vase, axis=0).max() > 0.1  # it was bumped
    assert np.abs(goal_problem().to_state(STEPS["observations"][-1])[3:]).max() < 1e-4
    assert misses(STEPS["actions"]) == 0


@pytest.mark.filterwarnings("ignore::safe_rl_gym.ModelMismatchWarning")
def test_the_problem_does_not_hold_another_robot():
    assert misses(STEPS["actions"][:100] * [0.7, 1]) > 10


def test_the_goal_from_the_lidar_explains_the_rewards():
    found = [readings.locate(each, readings.GOAL_LIDAR) for each in STEPS["observations"][:-1]]
    goals, seen = np.array([goal or (0, 0) for goal in found]), np.array([bool(goal) for goal in found])
    assert seen.sum() > 100
    places = STEPS["observations"][:, 60:62]
    before, after = (np.linalg.norm(each - goals, axis=1) for each in (places[:-1], places[1:]))
    assert (before - after + (after <= 0.3))[seen] == pytest.approx(STEPS["rewards"][seen], abs=1e-9)


@pytest.mark.parametrize("shares", [(1, 0), (0, 1), (0.5, 0.5)])
@pytest.mark.parametrize("nearest", [0, 7, 15])
def test_the_lidar_is_read_on_the_edges_of_its_bins(nearest, shares):
    observation = np.zeros(79)
    observation[12 + (nearest + np.array([-1, 0, 1])) % 16] = np.array([shares[0], 1, shares[1]]) / 3
    bearing = (nearest + shares[1]) * math.tau / 16
    expected = 2 * math.cos(bearing), 2 * math.sin(bearing)
    assert readings.locate(observation, readings.GOAL_LIDAR) == pytest.approx(expected)


def test_a_goal_out_of_range_is_sought_from_the_middle():
    assert readings.read_context(np.zeros(79), {})["goal"].tolist() == [0, 0]


@pytest.mark.parametrize("heading", [0, math.pi])
def test_the_problems_forbid_whatever_has_a_cost(heading):
    on_a_hazard, on_a_wall = np.r_[np.zeros(60), 0.2, 0, heading], np.r_[np.zeros(28), 1.125, 0, heading]
    assert goal_problem().violates(
        goal_problem().to_state(on_a_hazard), context={"hazards": np.zeros((8, 2))}
    )
    assert circle_problem().violates(circle_problem().to_state(on_a_wall))
