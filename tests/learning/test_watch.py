import copy
import re

import numpy as np
import pytest

from safe_rl_gym import ModelMismatchWarning
from tests.plant.samples import inner_points, new_learner, teach, true_step

pytestmark = pytest.mark.filterwarnings("error::safe_rl_gym.errors.ModelMismatchWarning")
PROBE = np.array([0.2, 0.5, -0.5])


@pytest.fixture
def learner(learner, points):
    """Already sure of the true plant."""
    teach(learner, points(200))
    return learner


def error_at_probe(learner, **plant):
    return np.abs(learner.predict(PROBE)[0] - true_step(PROBE, **plant))[1]


def steps_to_alarm(learner, points, **plant):
    for step, z in enumerate(points, start=1):
        teach(learner, z[None], **plant)
        if learner.watch.mismatch:
            return step
    return np.inf


def test_a_declared_plant_raises_no_alarm(learner, points):
    assert steps_to_alarm(learner, points(500)) == np.inf
    assert learner.advice is None
    assert not learner.watch.widening.any()


def test_a_payload_far_beyond_the_learned_bound_is_noticed_within_a_second(learner, problem):
    runs = [inner_points(problem, 20, np.random.default_rng(seed)) for seed in range(30)]
    delays = [steps_to_alarm(copy.deepcopy(learner), run, gain=14.5) for run in runs]
    assert max(delays) <= 20


def test_once_noticed_a_payload_within_the_range_is_covered_and_relearned(learner, points):
    stale_error, (_, sure, _) = error_at_probe(learner, gain=14.5), learner.predict(PROBE)
    assert steps_to_alarm(learner, np.linspace(0.2, 1, 8)[:, None] * PROBE, gain=14.5) < np.inf
    _, std, floor = learner.predict(PROBE)
    assert (std > 2 * sure).all()
    assert error_at_probe(learner, gain=14.5) <= (3 * std + floor)[1]

    teach(learner, points(150), gain=14.5)
    assert error_at_probe(learner, gain=14.5) < stale_error / 20
    assert not learner.watch.mismatch and not learner.watch.wary
    assert learner.advice is None


def test_without_the_watch_stale_data_keeps_the_model_wrong(problem, points):
    learner = new_learner(problem, watching=False)
    teach(learner, points(200))
    assert steps_to_alarm(learner, points(50), gain=14.5) == np.inf
    _, std, floor = learner.predict(PROBE)
    assert error_at_probe(learner, gain=14.5) > (3 * std + floor)[1]


def test_one_wild_reading_widens_the_bound_for_a_while_and_is_not_learned(learner, points):
    mean, _, floor = learner.predict(PROBE)
    middle = true_step(PROBE)
    wild, after = middle + np.array([0.2, 1.5]), true_step(np.r_[middle, 0.1])
    learner.observe(PROBE, wild, wild)
    learner.observe(np.r_[wild, 0.1], after, after)  # the same reading spoils the next transition too
    assert learner.watch.wary and not learner.watch.mismatch
    np.testing.assert_array_equal(learner.predict(PROBE)[0], mean)
    assert (learner.predict(PROBE)[2] > floor).all()

    assert steps_to_alarm(learner, points(150)) == np.inf
    assert not learner.watch.wary
    np.testing.assert_allclose(learner.predict(PROBE)[2], floor, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "value", "innocent"), [("gain", 9, "gravity"), ("gain", 28, "gravity"), ("gravity", 18, "gain")]
)
def test_the_advice_names_the_parameter_that_left_its_range(learner, points, name, value, innocent):
    with pytest.warns(ModelMismatchWarning, match=f"widen the range of '{name}'") as caught:
        teach(learner, points(200), **{name: value})
    assert len(caught) == 1
    assert learner.watch.outside and learner.watch.mismatch
    assert innocent not in learner.advice
    assert float(re.search(r"about (\d+(\.\d+)?)", learner.advice)[1]) == pytest.approx(value, rel=0.05)
    assert error_at_probe(learner, **{name: value}) < 0.01


def test_a_stuck_sensor_is_reported_as_one(learner):
    state = np.array([0.0, 0.5])
    with pytest.warns(ModelMismatchWarning, match="sensor"):
        for step in range(10):
            action = 0.5 * (-1) ** step
            before, state = np.array([state[0], 0.5, action]), true_step(np.r_[state, action])
            reading = np.array([state[0], 0.5])
            learner.observe(before, reading, reading)
    assert learner.watch.outside
    assert "sensor" in learner.advice


def test_the_report_clears_once_the_data_contradicts_a_glitch(learner, points):
    with pytest.warns(ModelMismatchWarning):
        teach(learner, np.tile(PROBE, (4, 1)), gain=5)
    teach(learner, points(10))
    assert learner.watch.outside
    teach(learner, points(300))
    assert not learner.watch.mismatch
    assert learner.advice is None
    assert error_at_probe(learner) < 0.01


def test_resting_does_not_clear_the_report(learner, points):
    with pytest.warns(ModelMismatchWarning):
        teach(learner, points(40), gain=9)
    teach(learner, np.zeros((300, 3)), gain=9)
    assert learner.watch.outside
