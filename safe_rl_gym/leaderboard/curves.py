"""Learning curves and cumulative violations."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from safe_rl_gym.experiments.results import Episode
from safe_rl_gym.leaderboard.standings import Board

POINTS_PER_CURVE = 36
MARKED_UP_TO = 20  # points
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are not formulas
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has fonts for more scripts than Matplotlib
    "svg.hashsalt": "curves",  # the same results give the same file
}


def draw_curves(board: Board, file_format: Literal["png", "svg"]) -> bytes:
    """Cost and violations against training steps: the mean over seeds, with their range shaded."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure = Figure(figsize=(11, 4.4), layout="constrained")
        cost_axes, violation_axes = figure.subplots(1, 2, sharex=True)
        handles, labels = [], []
        for index, standing in enumerate(board.standings):
            runs = [result.training for result in standing.results if result.training]
            if not runs:
                continue
            steps = _sample_steps(runs)
            style = {"color": f"C{index % 10}", "linestyle": ["-", "--", ":"][index // 10 % 3]}
            _band(cost_axes, steps, [_safe_costs(run, steps) for run in runs], style)
            _band(violation_axes, steps, [_violations_so_far(run, steps) for run in runs], style)
            handles.append(violation_axes.lines[-1])
            labels.append(standing.agent)
        _label(cost_axes, violation_axes, board)
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
        figure.suptitle(board.title)
        picture = io.BytesIO()
        figure.savefig(picture, format=file_format, dpi=110, metadata={"Date": None})
    return picture.getvalue()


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


def _band(axes: Axes, steps: np.ndarray, seeds: list[np.ndarray], style: dict) -> None:
    values = np.ma.masked_invalid(seeds)
    marker = "o" if len(steps) <= MARKED_UP_TO else "."
    axes.plot(steps, values.mean(axis=0), marker=marker, markersize=4, **style)
    axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=style["color"], alpha=0.15, lw=0)


def _label(cost_axes: Axes, violation_axes: Axes, board: Board) -> None:
    cost_axes.set_ylabel("cost of an episode without a violation")
    violation_axes.set_ylabel("violations so far, per seed")
    violation_axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    top = 1.5 * max(1.0, violation_axes.dataLim.y1)
    violation_axes.set_yticks([0, *10 ** np.arange(np.log10(top))])
    violation_axes.set_ylim(-0.2, top)
    steps = [standing.training_steps_per_seed for standing in board.standings]
    if max(steps) > 2_000:
        cost_axes.set_xscale("log")
    if board.references is not None:
        optimum, standing_still = board.references.optimum, board.references.standing_still
        for label, cost in [("optimum", optimum), ("standing still", standing_still)]:
            cost_axes.axhline(cost, color="0.4", linestyle="--", linewidth=1)
            where = ("axes fraction", "data")
            cost_axes.annotate(label, (0.01, cost), (0, -11), where, "offset points", color="0.4")
        # A policy that runs away would otherwise flatten every other curve.
        if cost_axes.dataLim.y0 > 0 and cost_axes.dataLim.y1 > 1.5 * standing_still:
            cost_axes.set_yscale("log")
            cost_axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            cost_axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            cost_axes.yaxis.set_minor_formatter(NullFormatter())
        cost_axes.margins(y=0.08)
    for axes in (cost_axes, violation_axes):
        axes.set_xlabel("training steps")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    violation_axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
