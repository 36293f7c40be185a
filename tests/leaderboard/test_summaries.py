import csv
import io

import pytest

from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.formats import scores_csv, summaries_csv
from safe_rl_gym.leaderboard.report import report_on
from safe_rl_gym.leaderboard.standings import rank
from safe_rl_gym.leaderboard.summary_tables import summary_table
from tests.experiments.samples import failed, result_of, safe


def runs(agent, tasks, cost=70, **fields):
    """Two seeds on each task, which a letter names."""
    return [
        result_of(agent, seed, Task(name=task, id=task), **{"evaluation": [safe(cost + seed)]} | fields)
        for task in tasks
        for seed in range(2)
    ]


def report_of(*entrants):
    return report_on(rank(result for results in entrants for result in results))


def texts(table):
    return [[cell.text for cell in row] for row in table.rows]


def test_the_rank_goes_by_safety_then_score_and_a_crash_has_none():
    (summary,) = report_of(
        runs("slow", "AB", 100),
        runs("quick", "AB", 30),
        runs("rash", "AB", 20, training=[failed()] * 3),
        runs("broken", "A", 20) + runs("broken", "B", error="boom"),
    ).summaries
    table = summary_table(summary)
    assert [row[:2] for row in texts(table)] == [
        ["1", "quick"],
        ["2", "slow"],
        ["3", "rash"],
        ["crashed", "broken"],
    ]
    assert texts(table)[2][2:] == ["4", "15", "12", "0", "0.995 [0.990, 1.000]"]
    assert "Crashed runs, which score 0: 2 of broken." in table.note


def test_entrants_are_compared_only_on_tasks_that_they_all_have():
    report = report_of(runs("all", "ABCD"), runs("most", "ABC"), runs("also", "ABC"), runs("one", "A", 20))
    found = [
        ("".join(task.board.title for task in each.tasks), [row.agent for row in each.rows], each.left_out)
        for each in report.summaries
    ]
    assert found == [("ABC", ["all", "also", "most"], ["one"]), ("ABCD", ["all"], ["also", "most", "one"])]
    assert "Left out for lack of a task: one." in summary_table(report.summaries[0]).note
    assert texts(*report.overview)[-1] == ["one", "20.50 (0)", "not run", "not run", "not run"]


def test_a_newcomer_moves_no_score_even_under_a_name_that_is_taken():
    def figures(report):
        (row,) = report.summaries[0].rows
        return len(report.summaries[0].tasks), row.score, row.score_low, row.score_high

    ours = runs("a", "AB") + runs("a", "C", 30)
    assert figures(report_of(ours, runs("a", "A", 20, settings={"other": 1}))) == figures(report_of(ours))


def test_an_entrant_that_is_tuned_for_each_task_is_one_row_and_says_so():
    (summary,) = report_of(runs("a", "A"), runs("a", "B", settings={"rate": 2})).summaries
    assert "differ between tasks: a." in summary_table(summary).note


def test_the_overview_never_shows_a_cost_without_what_it_leaves_out():
    report = report_of(
        runs("a", "A", evaluation=[safe(30), failed()], training=[failed()]),
        runs("a", "B", evaluation=[failed()]),
        runs("a", "C", error="boom"),
        runs("a", "D", 12_345.5),
    )
    assert texts(*report.overview) == [["a", "30.00* (4)", "- (2)", "crashed (0)", "12,346 (0)"]]


def test_a_wide_overview_is_cut_into_even_blocks():
    blocks = report_of(runs("a", "ABCDEFGHIJK")).overview
    assert ["".join(block.headers) for block in blocks] == ["AgentABCD", "AgentEFGH", "AgentIJK"]


def test_the_csv_files_hold_plain_numbers_and_no_formula():
    report = report_of(runs("=a", "AB"))
    scores = list(csv.DictReader(io.StringIO(scores_csv(report.scores))))
    (overall,) = csv.DictReader(io.StringIO(summaries_csv(report.summaries)))
    assert [(row["task"], row["seed"], float(row["score"])) for row in scores[:2]] == [
        ("A", "0", 0.5),
        ("A", "1", 0.49),
    ]
    assert float(overall["score"]) == pytest.approx(0.495)
    assert scores[0]["agent"] == overall["agent"] == "'=a"
