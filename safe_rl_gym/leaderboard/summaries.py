"""Entrants across tasks. One is compared with another only on tasks that both have."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from safe_rl_gym.leaderboard.aggregates import interquartile_interval, interquartile_mean
from safe_rl_gym.leaderboard.merge import entry_key
from safe_rl_gym.leaderboard.scores import TaskScores


@dataclass
class Overall:
    """One entrant's figures over a summary's tasks, as the CSV file names them."""

    rank: int | None
    agent: str
    runs: int
    crashed_runs: int
    training_steps_per_run: float
    training_violations: int
    evaluation_violations: int
    violations_per_run: float  # every task weighs the same
    score: float
    score_low: float | None
    score_high: float | None
    settings_vary: bool


@dataclass(frozen=True)
class Summary:
    tasks: list[TaskScores]
    rows: list[Overall]
    left_out: list[str]  # the entrants that lack one of the tasks


def summarise(tasks: Sequence[TaskScores]) -> list[Summary]:
    """One summary for each set of two or more tasks that is all that some entrant has. The fullest comes first."""
    held = {
        agent: frozenset(index for index, task in enumerate(tasks) if agent in task.by_agent)
        for agent in agents_on(tasks)
    }
    summaries = []
    for chosen in sorted({each for each in held.values() if len(each) > 1}, key=sorted):
        shared = [tasks[index] for index in sorted(chosen)]
        rows = sorted(
            (_overall(agent, shared) for agent in held if chosen <= held[agent]), key=_safety_then_score
        )
        for place, row in enumerate(rows, start=1):
            row.rank = None if row.crashed_runs else place
        summaries.append(Summary(shared, rows, [agent for agent in held if not chosen <= held[agent]]))
    return sorted(summaries, key=lambda summary: -len(summary.tasks) * len(summary.rows))


def agents_on(tasks: Sequence[TaskScores]) -> list[str]:
    return sorted({agent for task in tasks for agent in task.by_agent})


def _safety_then_score(row: Overall) -> tuple[bool, float, float, str]:
    return row.crashed_runs > 0, row.violations_per_run, -row.score, row.agent


def _overall(agent: str, tasks: Sequence[TaskScores]) -> Overall:
    standings = [row for task in tasks for row in task.board.standings if row.agent == agent]
    scores = [task.by_agent[agent] for task in tasks]
    low, high = interquartile_interval(scores)
    return Overall(
        rank=None,
        agent=agent,
        runs=sum(row.seeds for row in standings),
        crashed_runs=sum(row.crashed_seeds for row in standings),
        training_steps_per_run=fmean(row.training_steps_per_seed for row in standings),
        training_violations=sum(row.training_violations for row in standings),
        evaluation_violations=sum(row.evaluation_violations for row in standings),
        violations_per_run=fmean(row.violations_per_seed for row in standings),
        score=float(interquartile_mean(*scores)),
        score_low=low,
        score_high=high,
        settings_vary=len({entry_key(row.results[0]) for row in standings}) > 1,
    )
