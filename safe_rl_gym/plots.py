"""Pictures of a problem's safe set, and of one decision, as in the paper's Figure 1."""

import io
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linprog

from safe_rl_gym.control.decision import Decision, SafetyPlan
from safe_rl_gym.files import write_atomically
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.problem import Problem
from safe_rl_gym.safe_set.backup import Backup

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SAFE, _SAFETY, _PERFORMANCE, _LIMIT = "#4c78a8", "#7b3294", "#1b9e77", "#d62728"


def plot_problem(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Draw the limits, the goal and each safe set's shadow on pairs of states. The suffix picks the format."""
    figure, panels = _panels(problem)
    for axes, pair in panels:
        _draw_problem(axes, problem, pair)
    _finish(figure, "Safe sets, projected onto pairs of states", path)


def plot_decision(problem: Problem, decision: Decision, path: str | os.PathLike[str]) -> None:
    """Draw a decision's safety sets and performance trajectory (two standard deviations) over the safe sets."""
    figure, panels = _panels(problem)
    safety, performance = decision.safety, decision.performance
    for axes, pair in panels:
        _draw_problem(axes, problem, pair)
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
                _outlines(problem, safety, pair),
                _SAFETY,
                "safety trajectory",
            )
        axes.plot(*decision.state[pair], "ko", markersize=5, label="state")
    _finish(figure, f"One decision: {decision.status}", path)


def _panels(problem: Problem) -> tuple[Figure, list[tuple[Axes, list[int]]]]:
    n = problem.n_states
    pairs = [[i, i + 1] for i in range(0, n - 1, 2)] + [[0, n - 1]] * (n % 2)
    columns = min(len(pairs), 3)
    rows = -(-len(pairs) // columns)
    figure = Figure(figsize=(max(5.2 * columns, 8), 4.2 * rows + 0.6), layout="constrained")
    return figure, [(figure.add_subplot(rows, columns, k + 1), pair) for k, pair in enumerate(pairs)]


def _draw_problem(axes: Axes, problem: Problem, pair: list[int]) -> None:
    declared = problem.declared
    span = np.minimum(np.ptp(problem.operating_range, axis=0) / 2, problem.plant.scale[: problem.n_states])[
        pair
    ]
    for backup in problem.backups:
        outline = _safe_outline(backup, pair, span)
        axes.fill(*outline.T, facecolor=f"{_SAFE}33", edgecolor=_SAFE, label="safe set")
    sides: list[tuple[Any, Any, Any, int]] = [
        (axes.axvline, axes.set_xlim, axes.set_xlabel, pair[0]),
        (axes.axhline, axes.set_ylim, axes.set_ylabel, pair[1]),
    ]
    for line, set_view, name_axis, index in sides:
        for limit in filter(np.isfinite, (declared.state_low[index], declared.state_high[index])):
            line(limit, color=_LIMIT, label="limit")
        if not np.isnan(problem.goal[index]):
            line(problem.goal[index], color="k", linestyle=":", label="goal")
        # Along a symmetry without limits the set is endless, so show the part near the goal.
        near = problem.plant.anchor[index] + 6 * problem.plant.scale[index] * np.array([-1, 1])
        low, high = np.clip(problem.operating_range[:, index], *near)
        set_view(low - 0.08 * (high - low), high + 0.08 * (high - low))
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


def _safe_outline(backup: Backup, pair: list[int], span: Array) -> Array:
    """The set's shadow, found by pushing each edge of a polygon outwards until none moves."""
    rows = np.hstack([backup.state_rows, backup.setpoint_rows])

    def furthest(direction: Array) -> Array:
        cost = np.zeros(rows.shape[1])
        np.add.at(cost, pair, -direction / span)
        return linprog(cost, rows, backup.bounds, bounds=(None, None)).x[pair] / span

    def refined(start: Array, end: Array) -> list[Array]:
        outwards = np.array([end[1] - start[1], start[0] - end[0]])
        point = furthest(outwards)
        if outwards @ (point - start) <= 0.003 * np.linalg.norm(outwards):
            return [start]
        return refined(start, point) + refined(point, end)

    right, left = furthest(np.array([1.0, 0])), furthest(np.array([-1.0, 0]))
    return np.array(refined(right, left) + refined(left, right)) * span


def _outlines(problem: Problem, plan: SafetyPlan, pair: list[int]) -> list[Array]:
    outlines = []
    for shape, extents in zip(plan.shapes, plan.extents, strict=True):
        is_ellipsoid = shape.shape[0] == problem.n_states and np.allclose(np.diag(shape), extents**2, atol=0)
        corners = np.sign(_DIRECTIONS / extents[pair] @ shape[:, pair].T) @ shape[:, pair]
        outlines.append(_ellipse(shape, pair) if is_ellipsoid else corners)
    return outlines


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
