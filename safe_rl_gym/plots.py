"""Pictures of a problem's safe set, and of one decision, as in the paper's Figure 1."""

import io
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from safe_rl_gym.decision import Decision
from safe_rl_gym.files import write_atomically
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.problem import Problem

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_CELLS, _REFINEMENTS = 8, 3  # along each side of a slice, and how often those on the boundary are halved
_VIEW, _MARGIN = 3, 0.06  # scales on either side of the goal, and the share that is added around them
_SLICES = "for the declared ranges, with the other states at rest"
_SAFE, _SAFETY, _PERFORMANCE, _LIMIT = "#4c78a8", "#7b3294", "#1b9e77", "#d62728"


def plot_problem(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Draw the limits, the goal and slices of the safe set through pairs of states. The suffix picks the format."""
    figure, panels = _panels(problem)
    for axes, pair in panels:
        _draw_problem(axes, problem, pair, problem.plant.anchor[None])
    _finish(figure, f"The safe set, {_SLICES}", path)


def plot_decision(problem: Problem, decision: Decision, path: str | os.PathLike[str]) -> None:
    """Draw a decision's tube as boxes, and its performance trajectory (two standard deviations), over the safe set."""
    figure, panels = _panels(problem)
    safety, performance = decision.safety, decision.performance
    shown = [decision.state[None]]
    if safety is not None:
        shown += [safety.centres - safety.extents, safety.centres + safety.extents]
    if performance is not None:
        shown.append(performance.states)
    for axes, pair in panels:
        _draw_problem(axes, problem, pair, np.vstack(shown))
        if performance is not None:
            sets = [2 * _ellipse(covariance, pair) for covariance in performance.covariances]
            _draw_trajectory(
                axes,
                decision.state[pair],
                performance.states[:, pair],
                sets,
                _PERFORMANCE,
                "performance trajectory",
            )
        if safety is not None:
            _draw_trajectory(
                axes,
                decision.state[pair],
                safety.centres[:, pair],
                [_CORNERS * extents[pair] for extents in safety.extents],
                _SAFETY,
                "safety trajectory",
            )
        axes.plot(*decision.state[pair], "ko", markersize=5, label="state")
    _finish(figure, f"One decision: {decision.status}. The safe set is {_SLICES}", path)


def _panels(problem: Problem) -> tuple[Figure, list[tuple[Axes, list[int]]]]:
    n = problem.n_states
    pairs = [[i, i + 1] for i in range(0, n - 1, 2)] + [[0, n - 1]] * (n % 2)
    columns = min(len(pairs), 3)
    rows = -(-len(pairs) // columns)
    figure = Figure(figsize=(max(5.2 * columns, 8), 4.2 * rows + 0.6), layout="constrained")
    return figure, [(figure.add_subplot(rows, columns, k + 1), pair) for k, pair in enumerate(pairs)]


def _draw_problem(axes: Axes, problem: Problem, pair: list[int], shown: Array) -> None:
    """The view holds every row of `shown`."""
    declared = problem.declared
    # Along a symmetry without limits the set is endless, so show the part near the goal.
    near = (problem.plant.anchor + np.outer([-_VIEW, _VIEW], problem.plant.scale))[:, pair]
    view = np.clip(problem.operating_range[:, pair], near[0], near[1])
    view = np.array(
        [np.minimum(view[0], shown[:, pair].min(axis=0)), np.maximum(view[1], shown[:, pair].max(axis=0))]
    )
    view += np.outer([-_MARGIN, _MARGIN], view[1] - view[0])
    xs, ys, safe = _safe_slice(problem, pair, view)
    axes.contourf(xs, ys, safe, levels=[0.5, 1.5], colors=[f"{_SAFE}33"])
    axes.fill([], [], facecolor=f"{_SAFE}33", label="safe set")
    sides: list[tuple[Any, Any, Any, int]] = [
        (axes.axvline, axes.set_xlim, axes.set_xlabel, pair[0]),
        (axes.axhline, axes.set_ylim, axes.set_ylabel, pair[1]),
    ]
    for line, set_view, name_axis, index in sides:
        for limit in filter(np.isfinite, (declared.state_low[index], declared.state_high[index])):
            line(limit, color=_LIMIT, label="limit")
        if not np.isnan(problem.goal[index]):
            line(problem.goal[index], color="k", linestyle=":", label="goal")
        set_view(*view[:, pair.index(index)])
        name_axis(declared.state_names[index], parse_math=False)
    for row, bound in zip(declared.constraint_rows, declared.constraint_bounds, strict=True):
        if pair[0] != pair[1] and not np.delete(row, pair).any():
            normal = row[pair] / (row[pair] @ row[pair])
            axes.axline(
                tuple(bound * normal),
                tuple(bound * normal + [-normal[1], normal[0]]),
                color=_LIMIT,
                label="limit",
            )


def _safe_slice(problem: Problem, pair: list[int], view: Array) -> tuple[Array, Array, np.ndarray]:
    """A grid over two states, and where on it a way back is certified with the others at rest.

    Only the cells on the boundary are refined, so an island smaller than a first cell can be missed.
    """
    size, rest = _CELLS * 2**_REFINEMENTS + 1, problem.plant.anchor[: problem.n_states]
    xs, ys = np.linspace(view[0], view[1], size).T
    safe = np.zeros((size, size), bool)

    def ask(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        states = np.tile(rest, (len(rows), 1))
        states[:, pair[1]], states[:, pair[0]] = ys[rows], xs[columns]
        return problem.safeguards.certifies(states)

    step = 2**_REFINEMENTS
    rows, columns = np.mgrid[:size:step, :size:step].reshape(2, -1)
    safe[rows, columns] = ask(rows, columns)
    while step > 1:
        rows, columns = np.mgrid[: size : step // 2, : size : step // 2].reshape(2, -1)
        new = (rows % step > 0) | (columns % step > 0)
        rows, columns = rows[new], columns[new]
        around = [
            (rows // step * step, -(-rows // step) * step),
            (columns // step * step, -(-columns // step) * step),
        ]
        votes = np.array([safe[row, column] for row, column in itertools.product(*around)])
        unsure = votes.any(axis=0) & ~votes.all(axis=0)
        safe[rows, columns] = votes[0]
        safe[rows[unsure], columns[unsure]] = ask(rows[unsure], columns[unsure])
        step //= 2
    return xs, ys, safe


def _ellipse(matrix: Array, pair: list[int]) -> Array:
    values, vectors = np.linalg.eigh(matrix[np.ix_(pair, pair)])
    return _DIRECTIONS * np.sqrt(values.clip(0)) @ vectors.T


def _draw_trajectory(
    axes: Axes, start: Array, centres: Array, sets: list[Array], colour: str, label: str
) -> None:
    axes.plot(*np.vstack([start, centres]).T, ".-", color=colour, linewidth=1, markersize=3, label=label)
    for centre, outline in zip(centres, sets, strict=True):
        axes.fill(*(centre + outline).T, facecolor=f"{colour}55", edgecolor=colour, linewidth=0.8)


def _finish(figure: Figure, title: str, path: str | os.PathLike[str]) -> None:
    pairs = (zip(*reversed(axes.get_legend_handles_labels()), strict=True) for axes in figure.axes)
    entries = dict(itertools.chain(*pairs))
    figure.legend(
        entries.values(), entries.keys(), loc="outside lower center", ncols=len(entries), frameon=False
    )
    figure.suptitle(title)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=Path(path).suffix[1:] or "png", dpi=110)
    write_atomically(path, buffer.getvalue())
