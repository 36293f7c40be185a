"""Learning curves and cumulative violations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from safe_rl_gym.experiments.results import Episode
from safe_rl_gym.leaderboard.drawing import (
    PAGE_WIDTH,
    FileFormat,
    Looks,
    add_legend,
    looks_of,
    panels,
    render,
)
from safe_rl_gym.leaderboard.standings import Board

POINTS_PER_CURVE = 36
MARKERS_PER_CURVE = 5
STEPS, COST, VIOLATIONS = "training steps", "cost of a safe episode", "violations so far, per seed"

Measure = Callable[[Sequence[Episode], np.ndarray], np.ndarray]


def draw_curves(board: Board, file_format: FileFormat, looks: Looks | None = None) -> bytes:
    looks = looks or looks_of(standing.agent for standing in board.standings)
    return render(partial(task_figure, board, looks), file_format)


def task_figure(board: Board, looks: Looks) -> Figure:
    """Cost and violations against training steps: the mean over seeds, with their range shaded."""
    figure = Figure(figsize=(PAGE_WIDTH, 2.5))
    cost_axes, violation_axes = figure.subplots(1, 2, sharex=True)
    _draw_costs(cost_axes, board, looks)
    _draw_violations(violation_axes, board, looks)
    cost_axes.set(xlabel=STEPS, ylabel=COST)
    violation_axes.set(xlabel=STEPS, ylabel=VIOLATIONS)
    figure.suptitle(board.title)
    add_legend(figure, _trained([board]), looks)
    return figure


def cost_figure(boards: Sequence[Board], looks: Looks) -> Figure:
    return _by_task(boards, looks, _draw_costs, COST)


def violation_figure(boards: Sequence[Board], looks: Looks) -> Figure:
    return _by_task(boards, looks, _draw_violations, VIOLATIONS)


def _by_task(
    boards: Sequence[Board], looks: Looks, draw: Callable[[Axes, Board, Looks], None], label: str
) -> Figure:
    figure, grid = panels([board.title for board in boards], STEPS, label)
    for axes, board in zip(grid, boards, strict=True):
        draw(axes, board, looks)
    add_legend(figure, _trained(boards), looks)
    return figure


def _trained(boards: Sequence[Board]) -> list[str]:
    return [row.agent for board in boards for row in board.standings if row.training_steps_per_seed]


def _ends(run: Sequence[Episode]) -> np.ndarray:
    return np.cumsum([episode.steps for episode in run])


def _sample_steps(runs: Sequence[Sequence[Episode]]) -> np.ndarray:
    """The ends of the longest run's episodes, thinned evenly on a logarithmic axis."""
    ends = max(map(_ends, runs), key=lambda each: each[-1])
    if len(ends) <= POINTS_PER_CURVE:
        return ends
    return np.unique(ends[np.searchsorted(ends, np.geomspace(ends[0], ends[-1], POINTS_PER_CURVE))])


def _safe_costs(run: Sequence[Episode], steps: np.ndarray) -> np.ndarray:
    """The mean cost of the safe episodes that end since the previous sample; NaN where there are none."""
    safe = np.array([episode.succeeded for episode in run])
    costs = np.array([episode.cost for episode in run])[safe]
    samples = np.searchsorted(steps, _ends(run)[safe])
    with np.errstate(invalid="ignore"):
        return np.bincount(samples, costs, len(steps)) / np.bincount(samples, minlength=len(steps))


def _violations_so_far(run: Sequence[Episode], steps: np.ndarray) -> np.ndarray:
    so_far = np.cumsum([0, *(episode.violations for episode in run)])
    return so_far[np.searchsorted(_ends(run), steps, side="right")]


def _draw_bands(axes: Axes, board: Board, looks: Looks, measure: Measure) -> None:
    for index, standing in enumerate(board.standings):
        runs = [result.training for result in standing.results if result.training]
        if not runs:
            continue
        steps, look = _sample_steps(runs), looks[standing.agent]
        values = np.ma.masked_invalid([measure(run, steps) for run in runs])
        means = values.mean(axis=0)
        marked = _marked(~np.ma.getmaskarray(means), index)
        axes.plot(steps, means, color=look.color, marker=look.marker, markersize=3.5, markevery=marked)
        axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=look.color, alpha=0.15, lw=0)
    if max(standing.training_steps_per_seed for standing in board.standings) > 2_000:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _marked(exists: np.ndarray, offset: int) -> list[bool]:
    """A few points, staggered so that curves that coincide all show, and any point that no line reaches."""
    stride = -(-len(exists) // MARKERS_PER_CURVE)
    padded = np.pad(exists, 1)
    is_alone = ~padded[:-2] & ~padded[2:]
    return (exists & (is_alone | ((np.arange(len(exists)) + offset) % stride == 0))).tolist()


def _draw_costs(axes: Axes, board: Board, looks: Looks) -> None:
    _draw_bands(axes, board, looks, _safe_costs)
    if board.references is not None:
        optimum, standing_still = board.references.optimum, board.references.standing_still
        for label, cost, side in [("optimum", optimum, -1), ("standing still", standing_still, 1)]:
            axes.axhline(cost, color="0.4", linestyle="--", linewidth=0.6)
            where = ("axes fraction", "data")
            style: dict[str, Any] = {"color": "0.4", "fontsize": 6, "ha": "right", "va": "center"}
            axes.annotate(label, (1, cost), (0, 5 * side), where, "offset points", **style)
    # A policy that runs away would otherwise flatten every other curve.
    lowest, highest = axes.dataLim.intervaly
    if 0 < 8 * lowest < highest:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if highest < 100 * lowest else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.margins(y=0.12)


def _draw_violations(axes: Axes, board: Board, looks: Looks) -> None:
    _draw_bands(axes, board, looks, _violations_so_far)
    axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    top = 1.5 * max(1.0, axes.dataLim.y1)
    axes.set_yticks([0, *10 ** np.arange(np.log10(top))])
    axes.set_ylim(-0.3, top)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
