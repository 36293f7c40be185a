"""A plant that has only so many actions, its *choices*, and how a backup makes do with them.

A law still wants an action between the choices. It sends the choice nearest to what it wants plus what it still owes,
and owes the difference: a sigma-delta modulator. So the action is off by owed_before - owed_after, which sums to
almost nothing. This module bounds what is owed.
"""

import itertools
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection, QhullError

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Symbolic, as_numbers
from safe_rl_gym.numerics.graphs import behind_jumps, reads
from safe_rl_gym.plant.arguments import Limits, as_limits, refuse_beyond
from safe_rl_gym.plant.sizes import MAX_CHOICES

_MOST_AXES = 4  # of choices that are no grid
_SHARES = (0.95, 0.8, 0.5)  # of the largest box among them. What is owed grows with it
_ROUNDS, _SLACK, _DIRECTIONS = 100, 1.02, 24
_ROUNDING = 1e-9


class Modulation(NamedTuple):
    usable: Array  # (2, m) the box to which a law's wanted action is clipped
    ripple: Array  # (m,) the most that it then ever owes


def as_choices(value: Any) -> Array:
    """(*shape, m): the action for each index, or tuple of indices."""
    table = as_numbers(value, "discrete_actions, with one action vector for each index,", ProblemError)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim < 2 or not table.size or not np.isfinite(table).all():
        raise ProblemError(f"discrete_actions must list a finite action vector for each index, got {value!r}")
    rows = table.reshape(-1, table.shape[-1])
    refuse_beyond(len(rows), MAX_CHOICES, "discrete_actions")
    for j in np.flatnonzero(np.ptp(rows, axis=0) == 0):
        raise ProblemError(
            f"entry {j} is the same in all discrete_actions: write it into the equations instead"
        )
    if not _is_grid(rows) and (
        rows.shape[1] > _MOST_AXES or np.linalg.matrix_rank(rows - rows[0]) < rows.shape[1]
    ):
        raise ProblemError(
            f"discrete_actions must hold every combination of their entries' values, or else have at most {_MOST_AXES} "
            "entries of which none follows from the others. For a one-hot code, leave one entry out"
        )
    return table


def limits_of(choices: Array | None, given: Limits | None) -> tuple[Array, Array]:
    if choices is None:
        if given is None:
            raise ProblemError("give action_limits, or discrete_actions")
        return as_limits(given, "action_limits")
    rows = choices.reshape(-1, choices.shape[-1])
    low, high = (rows.min(axis=0), rows.max(axis=0)) if given is None else as_limits(given, "action_limits")
    if len(low) != rows.shape[1] or (rows < low).any() or (rows > high).any():
        raise ProblemError("discrete_actions must lie within action_limits, which may be left out")
    return rows.min(axis=0), rows.max(axis=0)


def straightened(result: Symbolic, u: Symbolic, choices: Array, disturbance: Array) -> Symbolic:
    """The same on each choice, but a straight line along each entry that has two values, as a switch does.

    A disturbance takes the plant off its choices, so an entry that has one stays as it is.
    """
    for j, values in enumerate(map(np.unique, choices.reshape(-1, u.numel()).T)):
        bent = reads(ca.densify(ca.jacobian(result, u[j])), [u[j]]) | behind_jumps(result, [u[j]])
        if len(values) == 2 and bent.any() and not disturbance[j]:
            low, high = (ca.substitute(result, u[j], ca.SX(value)) for value in values)
            result = low + (u[j] - values[0]) / (values[1] - values[0]) * (high - low)
    return result


def modulate_among(rows: Array, holding: Array) -> Modulation:
    """For a law that mostly wants about the `holding` action. Distances are in half-ranges."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    if _is_grid(rows):  # each entry is rounded by itself
        gaps = np.array([np.diff(np.unique(column)).max() for column in rows.T])
        return Modulation(np.array([low, high]), gaps / 2 * (1 + _ROUNDING))
    middle, half = (high + low) / 2, (high - low) / 2
    points = np.unique((rows - middle) / half, axis=0)
    faces = ConvexHull(points).equations
    centres = np.array([(holding - middle) / half, points.mean(axis=0)])
    sizes = (-(centres @ faces[:, :-1].T + faces[:, -1]) / np.abs(faces[:, :-1]).sum(axis=1)).min(axis=1)
    centre, size = (centres[0], sizes[0]) if sizes[0] > sizes[1] / 4 else (centres[1], sizes[1])
    for share in _SHARES:
        if (owed := _most_owed(points - centre, share * size, faces[:, :-1])) is not None:
            return Modulation(middle + half * (centre + share * size * np.array([[-1], [1]])), half * owed)
    raise ProblemError("no blend of these discrete_actions is shown to stay bounded: add those between them")


def _is_grid(rows: Array) -> bool:
    return len(np.unique(rows, axis=0)) == np.prod([len(np.unique(column)) for column in rows.T], dtype=float)


def _most_owed(points: Array, size: float, faces: Array) -> Array | None:
    """Grows a polytope until what is owed cannot leave it, whatever is wanted within `size` of zero on each axis."""
    m = points.shape[1]
    signs = np.array([each for each in itertools.product((-1, 0, 1), repeat=m) if any(each)])
    others = np.random.default_rng(0).normal(size=(_DIRECTIONS * (m - 1), m))
    directions = np.vstack([np.eye(m), -np.eye(m), signs, faces, others, -others])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    wanted, reach = size * np.abs(directions).sum(axis=1), np.zeros(len(directions))
    around_all = _SLACK * (directions @ points.T).max(axis=1)  # so that each choice is inside its own cell
    for _ in range(_ROUNDS):
        outer, owed = np.column_stack([directions, -np.maximum(reach + wanted, around_all)]), []
        for point in points:
            rivals = points[(points != point).any(axis=1)]
            nearest = np.column_stack([rivals - point, (point @ point - (rivals**2).sum(axis=1)) / 2])
            try:
                owed.append(HalfspaceIntersection(np.vstack([outer, nearest]), point).intersections - point)
            except QhullError:
                return None
        following = (directions @ np.vstack(owed).T).max(axis=1)
        if (following + _ROUNDING <= reach).all():
            return np.maximum(reach[:m], reach[m : 2 * m])
        reach = np.maximum(reach, following + (_SLACK - 1) * size)
    return None
