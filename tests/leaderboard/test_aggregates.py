"""The interquartile mean and its interval, against truths that share none of their code."""

import itertools

import numpy as np
import pytest
from scipy import stats

from safe_rl_gym.leaderboard.aggregates import interquartile_interval, interquartile_mean


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 1), (2, 1), (1, 3), (2, 2), (9, 3), (7, 5), (10, 10)])
def test_with_equal_seeds_it_is_scipys_trimmed_mean(tasks, seeds):
    scores = np.random.default_rng(0).random((tasks, seeds)).round(1)  # with ties
    assert interquartile_mean(*scores) == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_cases_worked_out_on_paper():
    assert interquartile_mean([0, 100, 3, 4], [-50, 5, 6, 7]) == 4.5
    # Six runs lose a weight of 1 at each end. Those of the first task weigh 1.5, and the others 0.75.
    assert interquartile_mean([0, 1], [2, 3, 4, 5]) == pytest.approx((1.5 * 1 + 0.75 * (2 + 3) + 0.5 * 4) / 4)


def test_more_seeds_on_an_easy_task_gain_nothing():
    assert interquartile_mean([1] * 30, [0] * 2) == pytest.approx(0.5)


def test_the_interval_is_that_of_every_resample_within_tasks():
    tasks = [[0.1, 0.35, 0.9], [0.2, 0.6, 0.7], [0.0, 0.45, 1.0]]
    resamples = itertools.product(*(itertools.product(task, repeat=3) for task in tasks))
    exact = stats.trim_mean(np.reshape(list(resamples), (-1, 9)), 0.25, axis=1)
    assert interquartile_interval(tasks) == pytest.approx(np.percentile(exact, [2.5, 97.5]), abs=0.011)
    assert interquartile_interval(tasks) == interquartile_interval(tasks)


def test_differences_between_tasks_do_not_widen_it():
    assert interquartile_interval([[0, 0], [0.5, 0.5], [1, 1]]) == pytest.approx((0.5, 0.5))


def test_a_task_with_one_seed_gives_no_interval():
    assert interquartile_interval([[0.1, 0.2], [0.3]]) == (None, None)


@pytest.mark.parametrize(("seeds", "least", "most"), [(3, 0.78, 0.92), (10, 0.88, 0.99)])
def test_coverage_in_simulation(seeds, least, most):
    """Nine tasks lie evenly about 0.5, so that is the truth. Few seeds cover less than the nominal 95%."""
    rng, centres = np.random.default_rng(0), np.linspace(0.3, 0.7, 9)[:, None]
    intervals = [interquartile_interval(list(rng.normal(centres, 0.1, (9, seeds)))) for _ in range(150)]
    assert least < np.mean([low < 0.5 < high for low, high in intervals]) < most
