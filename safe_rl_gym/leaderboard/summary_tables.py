"""What the tables across tasks say."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from safe_rl_gym.leaderboard import tables
from safe_rl_gym.leaderboard.scores import Scale
from safe_rl_gym.leaderboard.standings import Board, Standing
from safe_rl_gym.leaderboard.summaries import Overall, Summary
from safe_rl_gym.leaderboard.tables import Cell, Table

TASKS_PER_BLOCK = 5  # as many as fit across a page or a terminal


def summary_table(summary: Summary) -> Table:
    columns: dict[str, Callable[[Overall], Cell]] = {
        "Rank": lambda row: tables.place(row.rank),
        "Agent": lambda row: tables.name(row.agent),
        "Runs": lambda row: tables.number(row.runs),
        "Steps per run": lambda row: tables.number(row.training_steps_per_run),
        "Violations, training": lambda row: tables.violations(row.training_violations),
        "Violations, evaluation": lambda row: tables.violations(row.evaluation_violations),
        "Score [95% interval]": _score_with_interval,
    }
    note = (
        "Ranked by violations per run, then score. Violations are totals. The score is the interquartile mean "
        "over runs, from 0 for standing still or breaking a limit to 1 for the optimum, or for no cost where "
        "none is known. Its bootstrap resamples seeds within each task."
    )
    remarks = {
        "Tasks": [task.board.title for task in summary.tasks],
        "Left out for lack of a task": summary.left_out,
        "Scaled by this board's entrants, for lack of reference costs": [
            task.board.title for task in summary.tasks if task.scale is Scale.BOARD
        ],
        "Settings or release differ between tasks": [row.agent for row in summary.rows if row.settings_vary],
        "Crashed runs, which score 0": [
            f"{row.crashed_runs} of {row.agent}" for row in summary.rows if row.crashed_runs
        ],
    }
    note += "".join(f" {remark}: {', '.join(names)}." for remark, names in remarks.items() if names)
    table = tables.from_columns(f"Summary of {len(summary.tasks)} tasks", columns, summary.rows, note)
    return replace(table, quotes_names=True)


def overview(boards: Sequence[Board], agents: Sequence[str]) -> Table:
    standings = [{row.agent: row for row in board.standings} for board in boards]
    rows = [
        [tables.name(agent), *(_cost_and_violations(each.get(agent)) for each in standings)]
        for agent in agents
    ]
    note = (
        "Cost (violations). Cost is the mean of evaluation episodes without a violation, and is - if there was "
        "none. A * marks a cost that leaves out episodes with a violation. Violations are totals over training, "
        "evaluation and seeds."
    )
    return Table("Overview", ["Agent", *(board.title for board in boards)], rows, note, quotes_names=True)


def in_blocks(table: Table) -> list[Table]:
    """A wide table as narrow ones that each repeat its first column. The last has the note."""
    others = np.arange(1, len(table.headers))
    blocks = [[0, *block] for block in np.array_split(others, math.ceil(len(others) / TASKS_PER_BLOCK))]
    return [
        replace(
            table,
            title=table.title if block is blocks[0] else f"{table.title}, continued",
            headers=[table.headers[column] for column in block],
            rows=[[row[column] for column in block] for row in table.rows],
            note=table.note if block is blocks[-1] else "",
        )
        for block in blocks
    ]


def _score_with_interval(row: Overall) -> Cell:
    interval = "" if row.score_low is None else f" [{row.score_low:.3f}, {row.score_high:.3f}]"
    return Cell(f"{row.score:.3f}{interval}", row.score)


def _cost_and_violations(row: Standing | None) -> Cell:
    if row is None:
        return Cell("not run")
    count = row.training_violations + row.evaluation_violations
    if row.crashed_seeds:
        return Cell(f"crashed ({count:,})", is_alarming=True)
    is_long = row.cost is not None and abs(row.cost) >= 1000
    cost = tables.number(row.cost) if is_long else tables.cost(row.cost)
    mark = "*" if row.cost is not None and row.evaluation_violations else ""
    return Cell(f"{cost.text}{mark} ({count:,})", row.cost, is_alarming=count > 0)
