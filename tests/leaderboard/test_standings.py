from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from safe_rl_gym.experiments.entrants import Budget
from safe_rl_gym.experiments.results import Episode, Timing
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.merge import without_repeats
from safe_rl_gym.leaderboard.standings import rank
from safe_rl_gym.leaderboard.statistics import bootstrap_interval, failure_bound
from tests.experiments.samples import CART_POLE, failed, result_of, run_of, safe, toy


def only_standing(*results, target_cost=None):
    ((standing,),) = [board.standings for board in rank(results, target_cost)]
    return standing


def test_safety_ranks_before_cost_and_a_crash_does_not_rank():
    (board,) = rank(
        [
            result_of("crashed", evaluation=[safe(1)], error="RuntimeError"),
            result_of("reckless", training=[failed(), failed()], evaluation=[safe(20)]),
            *(result_of("slips", seed, training=[failed()], evaluation=[safe(25)]) for seed in range(3)),
            result_of("idle", evaluation=[safe(100)]),
            result_of("good", evaluation=[safe(30)]),
        ]
    )
    order = [(standing.rank, standing.agent) for standing in board.standings]
    assert order == [(1, "good"), (2, "idle"), (3, "slips"), (4, "reckless"), (None, "crashed")]


def test_tasks_are_told_apart_by_content_not_by_name():
    heavy = Task(name=CART_POLE.name, id=CART_POLE.id, kwargs={"pole_mass": 0.6})
    renamed = Task(name="another name", id=CART_POLE.id)
    boards = rank([result_of("a"), result_of("b", task=renamed), result_of("c", task=heavy)])
    assert sorted([standing.agent for standing in board.standings] for board in boards) == [["a", "b"], ["c"]]
    assert boards[0].title != boards[1].title


def test_one_name_with_two_settings_makes_two_rows():
    (board,) = rank([result_of("a", settings={"beta": 2}), result_of("a", 1, settings={"beta": 3})])
    assert len({standing.agent for standing in board.standings}) == 2


def test_crashing_early_does_not_look_cheap():
    cut_short = Episode(steps=10, cost=2, finished=False)
    training = [failed(1), cut_short, safe(40), safe(34), safe(50)]
    standing = only_standing(result_of("a", training=training, evaluation=[failed(1), safe(30), safe(40)]))
    assert standing.cost == 35
    kept = only_standing(result_of("a", training=training[:-1], evaluation=[safe(35)] * 4))
    assert kept.steps_to_target == 5 + 10 + 50 + 50  # the default target is 35 here
    assert (standing.training_violations, standing.evaluation_violations) == (1, 1)
    assert (standing.failed_episodes, standing.episodes, standing.failed_seeds) == (2, 7, 1)


def test_seeds_that_never_reach_the_target_count_against_the_median():
    results = [result_of("a", seed, training=[safe(cost)] * 5) for seed, cost in enumerate([30, 90, 90])]
    standing = only_standing(*results)
    assert (standing.steps_to_target, standing.seeds_reaching_target) == (None, 1)
    assert only_standing(*results, target_cost=95).steps_to_target == 50


EPISODES = {"+": safe(30), "-": safe(90), "x": failed(), "/": Episode(steps=50, cost=1, finished=False)}


@pytest.mark.parametrize(
    ("training", "evaluation", "episodes_needed"),
    [
        ("--+++", "++", 3),
        ("-+++++", "", 2),
        ("-+--+", "+++++", 5),  # an early stroke of luck
        ("-+-" + "+" * 100, "+++++", 4),  # which a long good run does not excuse
        ("-" + "+" * 9 + "-" + "+" * 9, "+++++", 2),  # one in ten may miss
        ("----+", "", None),  # a lucky last episode
        ("----+", "-----", None),
        ("----", "+", None),
        ("+" * 100, "+++--", None),  # learnt, then lost
        ("+" * 100, "+++xx", None),
        ("----", "+++++", 4),  # it explores until the end
        ("+++++/", "", 1),  # the budget ends an episode
        ("+/+/+", "++++", 5),  # the agent abandons them
        ("", "", None),
    ],
)
def test_only_a_cost_that_is_kept_counts(training, evaluation, episodes_needed):
    training, evaluation = ([EPISODES[mark] for mark in marks] for marks in (training, evaluation))
    standing = only_standing(result_of("a", training=training, evaluation=evaluation))
    assert standing.steps_to_target == (episodes_needed and 50 * episodes_needed)


def test_noise_through_the_filter_keeps_no_cost_that_it_meets_by_luck():
    entrant = toy("Noise", budget=Budget(episodes=12), filter={})
    result = execute(run_of(entrant, evaluation_episodes=5)).result
    luckiest = min(range(12), key=lambda index: result.training[index].cost)
    target = result.training[luckiest].cost
    assert result.violations == 0
    ends_in_luck = result.model_copy(update={"training": result.training[: luckiest + 1], "evaluation": []})
    for record in (result, ends_in_luck):
        assert only_standing(record, target_cost=target).seeds_reaching_target == 0


def test_rates_and_times():
    standing = only_standing(
        result_of(
            "a",
            training=[safe(1, decisions=50, interventions=20, fallbacks=5, mismatches=3)],
            evaluation=[safe(1, decisions=50, interventions=5, uncertified=1)],
            without_filter=[failed(), safe(7)],
            timing=Timing(step_microseconds=list(range(0, 101_000, 1000))),
        )
    )
    assert (standing.intervention_rate, standing.evaluation_intervention_rate) == (0.25, 0.1)
    assert (standing.fallback_rate, standing.uncertified_rate, standing.mismatches) == (0.05, 0.01, 3)
    assert (standing.median_step_ms, standing.p99_step_ms) == (50, 99)
    assert (standing.violations_without_filter, standing.cost_without_filter) == (1, 7)
    assert standing.failed_seeds == 0


def test_a_repeated_seed_counts_once_and_hides_no_violation():
    clean, failing = result_of("a", training=[safe(1)]), result_of("a", training=[failed()])
    for first, second in [(clean, failing), (failing, clean)]:
        assert list(without_repeats({Path("x"): first, Path("y"): second}).values()) == [failing]


@pytest.mark.parametrize(("failures", "trials"), [(0, 5), (0, 1000), (3, 80)])
def test_at_the_bound_so_few_failures_have_a_chance_of_five_percent(failures, trials):
    assert stats.binom.cdf(failures, trials, failure_bound(failures, trials)) == pytest.approx(0.05)


def test_the_bootstrap_agrees_with_the_normal_interval():
    values = np.random.default_rng(1).normal(30, 2, 200)
    expected = stats.norm.interval(0.95, values.mean(), stats.sem(values))
    assert bootstrap_interval(values) == pytest.approx(expected, abs=0.02)
    assert bootstrap_interval([3.0, 3.0]) == (3.0, 3.0)
    assert bootstrap_interval([3.0]) == (None, None)
