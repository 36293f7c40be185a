"""The estimator's own looseness must not end the promise, and a set that is lost must not end the plan."""

import numpy as np
import pytest

from safe_rl_gym import SafeMPC, SafetyFilter
from safe_rl_gym.guard import Request
from safe_rl_gym.guarded_step import BACKUP, Plans
from tests.hardware import ENCODER, Bench, Device, control, record


def two_masses(x, u, p):
    spring = 2.5 * (x[2] - x[0]) + 0.6 * (x[3] - x[1])
    return [x[1], p["gain"] * u[0] - 0.3 * x[1] + spring, x[3], -0.3 * x[3] - spring]


SLOW = Device(
    two_masses,
    {"gain": 1.8},
    (0, 0, 0, 0),
    {
        "dt": 0.008,
        "parameters": {"gain": (1.6, 1.9)},
        "state_limits": ([-1.5, -2, -1, -1], [1.5, 2, 1, 1]),
        "action_limits": ([-1], [1]),
        "goal": {2: 0.4},
        "sensors": lambda x, p: [x[2]],
        "sensor_noise": 3e-4,
        "model_error": 3e-5,
        "start": (np.full(4, -0.005), np.full(4, 0.005)),
    },
)


def test_the_set_of_a_slow_plant_with_hidden_states_settles():
    run = control(SafeMPC(bench := Bench(SLOW)), bench, 600)
    run.assert_sound()
    assert run.radii[-1].max() < 0.05 and abs(run.states[-1, 2] - 0.4) < 0.05


@pytest.mark.filterwarnings("ignore::safe_rl_gym.StuckWarning")
def test_the_last_plan_is_followed_while_the_set_is_a_guess():
    filtered = SafetyFilter(bench := Bench(ENCODER))

    def step(seen):
        if bench.steps == 10:  # at full speed
            filtered.core.learner.tracks[0].senses.points[:] = np.nan
        following, _, violated, _, _ = filtered.step([1.0])
        return filtered.last_decision, following, violated

    run = record(bench, filtered.reset(seed=0)[0], 90, step)
    assert not run.violated and run.safe[:11].all() and run.safe[-10:].all()
    guessed = run.decisions[11:55]
    assert all(each.status == "uncertified" and each.safety is None for each in guessed)
    assert np.isinf([each.state_bounds for each in guessed]).all() and abs(run.states[54, 1]) < 0.05


def test_the_report_says_that_a_guessed_set_is_trusted():
    assert "a new one is guessed" in ENCODER.problem.report()


def test_a_batch_that_wants_nothing_gets_the_backup_as_one_request_does():
    guard = SafeMPC(problem=ENCODER.problem).core.guard
    request = Request(ENCODER.problem.plant.declared_box.copy(), np.array([0.2, 0.5]), None)
    status, _, numbers = guard.decide(Plans.new(), request)
    answers = guard.decide_all(Plans.new(2), [0, 1], [request] * 2)
    assert status == BACKUP and [(each[0], each[2][0]) for each in answers] == [(status, numbers[0])] * 2
