"""Pictures of a problem's safe set, and of one decision, as in the paper's Figure 1."""

import io
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from safe_rl_gym.decision import Decision
from safe_rl_gym.files import write_atomically
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.problem import Problem

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_REFINEMENTS = 3  # how often the cells on a region's boundary are halved
_CELLS, _CELLS_AMONG_OBSTACLES, _OBSTACLE_CELLS = 8, 20, 40  # along each side of a slice
_VIEW, _MARGIN = 3, 0.06  # scales on either side of the goal, and the share that is added around them
_SAFE, _SAFETY, _PERFORMANCE, _LIMIT, _FORBIDDEN = "#4c78a8", "#7b3294", "#1b9e77", "#d62728", "#f6dad6"


def plot_problem(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Draw the limits, the goal and slices of the safe set through pairs of states. The suffix picks the format."""
    figure, panels = _panels(problem)
    rest, moment = problem.plant.anchor[: problem.n_states], Moment(problem.declared.world.context)
    for axes, pair in panels:
        _draw_problem(axes, problem, pair, rest[None], rest, moment)
    _finish(figure, "The safe set, for the declared ranges, with the other states at rest", path)


def plot_decision(
    problem: Problem,
    decision: Decision,
    path: str | os.PathLike[str],
    *,
    time: float = 0.0,
    context: Mapping[str, ArrayLike] | None = None,
) -> None:
    """Draw a decision's tube as boxes, and its performance trajectory (two standard deviations), over the safe set.

    Obstacles and the goal are drawn as they are at `time`, in seconds since the reset, and in `context`, such as
    `agent.context`.
    """
    figure, panels = _panels(problem)
    around = problem.declared.world.context.changed(context or {}, "plot_decision()")
    moment = Moment(around, round(time / problem.dt))
    # An agent that has learned goes where the declared ranges allow nothing, and slices there would be empty.
    is_inside = problem.safeguards.certifies(decision.state[None], moment=moment)[0]
    through = decision.state if is_inside else problem.plant.anchor[: problem.n_states]
    safety, performance = decision.safety, decision.performance
    shown, sensed = [decision.state[None]], problem.declared.sensors is not None
    if safety is not None:
        shown += [safety.centres - safety.extents, safety.centres + safety.extents]
    if performance is not None:
        shown.append(performance.states)
    for axes, pair in panels:
        _draw_problem(axes, problem, pair, np.vstack(shown), through, moment)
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
        if sensed:
            box = decision.state[pair] + _CORNERS * np.asarray(decision.state_error)[pair]
            axes.fill(*box.T, fill=False, edgecolor="k", linewidth=0.8, label="possible states")
        axes.plot(*decision.state[pair], "ko", markersize=5, label="estimate" if sensed else "state")
    slices = f"for the declared ranges, with the other states {'as they are' if is_inside else 'at rest'}"
    _finish(figure, f"One decision: {decision.status}. The safe set is {slices}", path)


def _panels(problem: Problem) -> tuple[Figure, list[tuple[Axes, list[int]]]]:
    n = problem.n_states
    pairs = [[i, i + 1] for i in range(0, n - 1, 2)] + [[0, n - 1]] * (n % 2)
    columns = min(len(pairs), 3)
    rows = -(-len(pairs) // columns)
    figure = Figure(figsize=(max(5.2 * columns, 9), 4.2 * rows + 0.6), layout="constrained")
    return figure, [(figure.add_subplot(rows, columns, k + 1), pair) for k, pair in enumerate(pairs)]


def _draw_problem(
    axes: Axes, problem: Problem, pair: list[int], shown: Array, through: Array, moment: Moment
) -> None:
    """The view holds every row of `shown`. The states that are not in the pair are those of `through`."""
    declared, goal = problem.declared, problem.aim.at([moment.step * problem.dt], moment.context)[0]
    view = _view(problem, shown, goal)[:, pair]
    _draw_regions(axes, problem, pair, view, through, moment)
    sides: list[tuple[Any, Any, Any, int]] = [
        (axes.axvline, axes.set_xlim, axes.set_xlabel, pair[0]),
        (axes.axhline, axes.set_ylim, axes.set_ylabel, pair[1]),
    ]
    for line, set_view, name_axis, index in sides:
        for limit in filter(np.isfinite, (declared.state_low[index], declared.state_high[index])):
            line(limit, color=_LIMIT, label="limit")
        if not np.isnan(goal[index]):
            for turn in (-2 * np.pi, 0, 2 * np.pi) if declared.angles[index] else (0,):
                line(goal[index] + turn, color="k", linestyle=":", label="goal")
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


def _view(problem: Problem, shown: Array, goal: Array) -> Array:
    """(2, n): the lows and the highs of the axes."""
    # Along a symmetry without limits the set is endless, so show the part near the goal, or one turn.
    reach = np.where(problem.declared.angles, np.pi, np.inf).clip(
        max=_VIEW * problem.plant.scale[: problem.n_states]
    )
    near = problem.plant.anchor[: problem.n_states] + np.outer([-1, 1], reach)
    held = np.vstack([np.clip(problem.operating_range, *near), shown, goal])
    view = np.array([np.nanmin(held, axis=0), np.nanmax(held, axis=0)])
    return view + np.outer([-_MARGIN, _MARGIN], view[1] - view[0])


def _draw_regions(
    axes: Axes, problem: Problem, pair: list[int], view: Array, through: Array, moment: Moment
) -> None:
    """Where a way back is certified, and where `constraints(x, u, p)` is broken whatever the action."""
    declared, time = problem.declared, moment.step * problem.dt
    has_obstacles = declared.fence_reads[: declared.n_own_fences, pair].any()

    def is_safe(states: Array) -> np.ndarray:
        return problem.safeguards.certifies(states, moment=moment)

    def is_forbidden(states: Array) -> np.ndarray:
        return np.array(
            [declared.broken_fences(state, None, moment.context, time).size > 0 for state in states]
        )

    safe = _slice(is_safe, pair, view, through, _CELLS_AMONG_OBSTACLES if has_obstacles else _CELLS)
    axes.contourf(*safe, levels=[0.5, 1.5], colors=[f"{_SAFE}33"])
    axes.fill([], [], facecolor=f"{_SAFE}33", label="safe set")
    if has_obstacles and (forbidden := _slice(is_forbidden, pair, view, through, _OBSTACLE_CELLS))[2].any():
        axes.contourf(*forbidden, levels=[0.5, 1.5], colors=[_FORBIDDEN])
        axes.contour(*forbidden, levels=[0.5], colors=[_LIMIT], linewidths=1)
        axes.fill([], [], facecolor=_FORBIDDEN, edgecolor=_LIMIT, label="forbidden")


def _slice(
    holds: Callable[[Array], np.ndarray], pair: list[int], view: Array, through: Array, cells: int
) -> tuple[Array, Array, np.ndarray]:
    """A grid over two states, and where on it something holds.

    Only the cells on the boundary are refined, so an island smaller than a first cell can be missed.
    """
    size = cells * 2**_REFINEMENTS + 1
    xs, ys = np.linspace(view[0], view[1], size).T
    inside = np.zeros((size, size), bool)

    def ask(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        states = np.tile(through, (len(rows), 1))
        states[:, pair[1]], states[:, pair[0]] = ys[rows], xs[columns]
        return holds(states)

    step = 2**_REFINEMENTS
    rows, columns = np.mgrid[:size:step, :size:step].reshape(2, -1)
    inside[rows, columns] = ask(rows, columns)
    while step > 1:
        rows, columns = np.mgrid[: size : step // 2, : size : step // 2].reshape(2, -1)
        new = (rows % step > 0) | (columns % step > 0)
        rows, columns = rows[new], columns[new]
        around = [
            (rows // step * step, -(-rows // step) * step),
            (columns // step * step, -(-columns // step) * step),
        ]
        votes = np.array([inside[row, column] for row, column in itertools.product(*around)])
        unsure = votes.any(axis=0) & ~votes.all(axis=0)
        inside[rows, columns] = votes[0]
        inside[rows[unsure], columns[unsure]] = ask(rows[unsure], columns[unsure])
        step //= 2
    return xs, ys, inside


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
