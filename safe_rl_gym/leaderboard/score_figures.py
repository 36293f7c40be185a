"""The score with its interval, and the score against violations."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from safe_rl_gym.leaderboard.drawing import COLUMN_WIDTH, Look, Looks, add_legend, label_of, panels
from safe_rl_gym.leaderboard.scores import TaskScores
from safe_rl_gym.leaderboard.summaries import Summary, agents_on

ROW_HEIGHT = 0.17  # inches
TRAINING_COLUMN, LAST_COLUMN = 32, 58  # points from the axes to the counts' right edges
SCORE_VIEW = (-0.06, 1.06)
SAFE_BAND = 0.36  # the share of a panel's width that stands for no violation at all
ALARM = "#b92c22"


class Point(NamedTuple):
    agent: str
    violations: float
    score: float
    low: float | None
    high: float | None


def summary_figure(summary: Summary, looks: Looks) -> Figure:
    """A row for each entrant, in the order of rank: its score and interval, then its counts of violations."""
    figure = Figure(figsize=(COLUMN_WIDTH, ROW_HEIGHT * len(summary.rows) + 0.75))
    axes = figure.subplots()

    def write(text: str, side: int, y: float, offset: tuple[int, int], colour: str = "black") -> None:
        """Beside the axes' left or right side, at an offset in points."""
        style: dict[str, Any] = {"ha": "right", "va": "center", "color": colour, "annotation_clip": False}
        axes.annotate(text, (side, y), offset, ("axes fraction", "data"), "offset points", **style)

    for y, row in enumerate(summary.rows):
        look = looks[row.agent]
        if row.score_low is not None and row.score_high is not None:
            axes.hlines(y, row.score_low, row.score_high, color=look.color, linewidth=1.6)
        axes.plot(row.score, y, color=look.color, marker=look.marker, markersize=4)
        write(label_of(row.agent, row.crashed_runs > 0), 0, y, (-3, 0))
        for count, x in [
            (row.training_violations, TRAINING_COLUMN),
            (row.evaluation_violations, LAST_COLUMN),
        ]:
            write(f"{count:,}", 1, y, (x, 0), ALARM if count else "black")
    write("violations in", 1, -0.6, (LAST_COLUMN, 13))
    write("training", 1, -0.6, (TRAINING_COLUMN, 4))
    write("eval.", 1, -0.6, (LAST_COLUMN, 4))
    axes.set(xlim=SCORE_VIEW, ylim=(len(summary.rows) - 0.4, -0.6), yticks=[], xticks=[0, 0.5, 1])
    axes.set_xticks(np.arange(0, 1, 0.1), minor=True)
    axes.grid(which="both")
    axes.set_xlabel(f"IQM score on {len(summary.tasks)} tasks")
    axes.spines["left"].set_visible(False)
    return figure


def tradeoff_figure(summary: Summary, looks: Looks) -> Figure:
    figure, (axes,) = panels([""], "violations per run", f"IQM score on {len(summary.tasks)} tasks")
    points = [
        Point(row.agent, row.violations_per_run, row.score, row.score_low, row.score_high)
        for row in summary.rows
    ]
    _scatter(axes, points, _decades(points), looks)
    crashed = [row.agent for row in summary.rows if row.crashed_runs]
    add_legend(figure, (row.agent for row in summary.rows), looks, crashed)
    return figure


def tradeoff_by_task_figure(tasks: Sequence[TaskScores], looks: Looks) -> Figure:
    """The mean over seeds, with a line from the worst to the best."""
    figure, grid = panels([task.board.title for task in tasks], "violations per run", "score")
    by_task = [_points(task) for task in tasks]
    decades = _decades([point for points in by_task for point in points])
    for axes, points in zip(grid, by_task, strict=True):
        _scatter(axes, points, decades, looks)
    add_legend(figure, agents_on(tasks), looks)
    return figure


def _points(task: TaskScores) -> list[Point]:
    pairs = ((row, task.by_agent[row.agent]) for row in task.board.standings)
    # A run that crashed early had no time to break a limit, which is not to be drawn as safe.
    return [
        Point(row.agent, row.violations_per_seed, fmean(scores), min(scores), max(scores))
        for row, scores in pairs
        if row.violations_per_seed or not row.crashed_seeds
    ]


def _decades(points: Sequence[Point]) -> range:
    """The powers of ten that span every count but zero."""
    powers = [math.log10(point.violations) for point in points if point.violations]
    return range(math.floor(min([0.0, *powers])), math.ceil(max([1.0, *powers])) + 1)


def _scatter(axes: Axes, points: Sequence[Point], decades: range, looks: Looks) -> None:
    """Counts on a logarithmic axis. Entrants with none stand side by side in a band, or they would hide each other."""

    def position(power: float) -> float:
        return float(np.interp(power, [decades[0], decades[-1]], [SAFE_BAND + 0.06, 0.96]))

    safe = sorted((point.agent for point in points if not point.violations), key=list(looks).index)
    for point in points:
        if point.violations:
            x = position(math.log10(point.violations))
        else:
            x = SAFE_BAND * (safe.index(point.agent) + 0.5) / len(safe)
        _mark(axes, x, point, looks[point.agent])
    axes.axvspan(0, SAFE_BAND, color="0.95", linewidth=0, zorder=0)
    labelled = decades[:: math.ceil(len(decades) / 6)]
    labels = [EngFormatter(sep="")(10**power) if power >= 0 else f"{10**power:g}" for power in labelled]
    axes.set_xticks([SAFE_BAND / 2, *map(position, labelled)], ["none", *labels])
    axes.get_xgridlines()[0].set_visible(False)
    axes.set(xlim=(0, 1), ylim=SCORE_VIEW)


def _mark(axes: Axes, x: float, point: Point, look: Look) -> None:
    if point.low is not None and point.high is not None:
        axes.vlines(x, point.low, point.high, color=look.color)
    axes.plot(x, point.score, color=look.color, marker=look.marker)
