import numpy as np
import pytest

from tests.plant.samples import inner_points, new_learner, teach, true_step


def bound_usage(learner, points, **plant):
    """The share of the three-sigma bound that the true step takes, (N, n)."""
    mean, std, floor = map(np.array, zip(*map(learner.predict, points), strict=True))
    return np.abs(true_step(points, **plant) - mean) / (3 * std + floor)


@pytest.mark.parametrize("gravity", [8, 9, 11])
@pytest.mark.parametrize("gain", [14, 20])
def test_the_bound_holds_on_the_whole_box_before_and_after_learning(
    problem, learner, points, rng, gravity, gain
):
    everywhere = inner_points(problem, 300, rng, share=1)
    for count in 0, 10, 500:
        teach(learner, points(count), gravity=gravity, gain=gain)
        assert bound_usage(learner, everywhere, gravity=gravity, gain=gain).max() <= 1
    assert not learner.watch.mismatch


def test_data_shrinks_the_error_and_the_uncertainty_but_not_the_floor(learner, points):
    z = np.array([0.3, 0.5, -0.5])
    mean, std, floor = learner.predict(z)
    teach(learner, points(100))
    new_mean, new_std, new_floor = learner.predict(z)
    assert (np.abs(new_mean - true_step(z)) < np.abs(mean - true_step(z)) / 10).all()
    assert (new_std < std / 5).all()
    np.testing.assert_array_equal(new_floor, floor)


def test_thousands_of_noiseless_duplicates_give_no_false_confidence_elsewhere(learner, points):
    teach(learner, np.tile([0.3, 0.5, -0.5], (4000, 1)))
    assert learner.samples == 4000
    assert bound_usage(learner, points(200)).max() <= 1


def test_a_deferred_learner_learns_the_same_but_only_when_the_episode_ends(problem, learner, points):
    deferred, seen = new_learner(problem, deferred=True), points(30)
    teach(learner, seen)
    teach(deferred, seen)
    np.testing.assert_array_equal(deferred.gp.mean, problem.error_model.mean)
    deferred.end_episode()
    np.testing.assert_allclose(deferred.gp.mean, learner.gp.mean)
    np.testing.assert_allclose(deferred.gp.root, learner.gp.root)


@pytest.mark.parametrize(
    "z",
    [[0.79, 2.0, 0.0], [0.85, -2.0, 0.0], [0.0, 0.0, 1.5]],
    ids=["into a limit", "from outside", "too hard"],
)
def test_a_step_on_which_the_model_does_not_hold_teaches_nothing(problem, learner, z):
    teach(learner, np.array([z]))
    assert learner.samples == 0
    np.testing.assert_array_equal(learner.gp.mean, problem.error_model.mean)


def test_only_the_target_is_learned_and_never_the_next_state(problem, points):
    first, second = new_learner(problem), new_learner(problem)
    z = points(1)[0]
    first.observe(z, true_step(z), true_step(z))
    second.observe(z, true_step(z, gain=16), true_step(z))
    np.testing.assert_array_equal(first.gp.mean, second.gp.mean)
    assert (first.gp.mean != problem.error_model.mean).any()


@pytest.mark.parametrize(("gain", "plausible"), [(10, False), (14, True), (20, True), (25, False)])
def test_plausibility_follows_the_declared_range_whatever_was_learned(learner, points, gain, plausible):
    z = np.array([0.0, 0.5, 0.8])
    teach(learner, points(50))
    assert learner.is_plausible(z, true_step(z, gain=gain)) is plausible
