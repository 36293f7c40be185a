"""Ready-made values for `constraints=g(x, u, p)`: one for each obstacle, which is at most 0 outside it.

Near an obstacle's edge, a value is the depth inside it. Each argument may be numbers, or come from `x` and `p`.
The certificate judges such values along the whole path between two instants, so nothing tunnels through.
"""

from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.graphs import behind_jumps
from safe_rl_gym.tracing.symbols import as_array, holds, is_symbolic
from safe_rl_gym.tracing.traced_call import as_column


def discs(position: Any, centres: Any, radii: Any) -> Any:
    """Discs, or balls in any dimension d. Add a robot's own radius to theirs.

    Args:
        position: (d,)
        centres: (count, d), or (d,) for one.
        radii: Positive, (count,) or one for all.
    """
    offsets = _rows(centres, position, "centres") - _vector(position)
    radii = _each(radii, len(offsets), "radii")
    if not is_symbolic(radii) and not (radii > 0).all():
        raise ValueError(f"radii must be positive, got {radii}")
    return (radii * radii - np.sum(offsets * offsets, axis=1)) / (2 * np.abs(radii))


def boxes(position: Any, lows: Any, highs: Any, clearance: Any = 0.0) -> Any:
    """Boxes along the axes, each between two opposite corners, (count, d) or (d,). `clearance` widens every side."""
    first, second = _rows(lows, position, "lows"), _rows(highs, position, "highs")
    if first.shape != second.shape:
        raise ValueError(f"lows and highs must have the same shape, got {first.shape} and {second.shape}")
    lows, highs, position = np.minimum(first, second), np.maximum(first, second), _vector(position)
    depths = np.min(np.minimum(position - lows, highs - position), axis=1)
    return depths + _each(clearance, len(depths), "clearance")


def polygons(position: Any, corners: Any, clearance: Any = 0.0) -> Any:
    """Polygons in the plane. `clearance` widens every side.

    Args:
        position: (2,)
        corners: A list of polygons, each (corners, 2) in order, either way round; or one polygon. One of a fixed
            shape may be concave, and may move. One whose corners are in the context must be declared convex: should
            it become concave, its hollows are forbidden too.
    """
    position = _vector(position)
    several = np.ndim(corners[0][0]) > 0
    shapes = [_rows(each, position, "a polygon's corners") for each in (corners if several else [corners])]
    if len(position) != 2 or min(map(len, shapes)) < 3:
        raise ValueError("polygons need a position of two numbers, and at least three corners each")
    depths = []
    for shape in shapes:
        parts = _convex_parts(_fixed(shape - shape[0]))
        depths.append(np.max(_as_array([_depth(position - shape[0], part) for part in parts])))
    return _as_array(depths) + _each(clearance, len(depths), "clearance")


def _fixed(outline: Any) -> Any:
    """In numbers, if the polygon only moves along. Otherwise its corners would seem to move against each other."""
    if not is_symbolic(outline):
        return outline
    column = as_column(outline)
    symbols = ca.vcat([ca.SX(0, 1), *ca.symvar(column)])
    if not ca.jacobian(column, symbols).is_zero() or behind_jumps(column, [symbols]).any():
        return outline
    numbers = (
        ca.Function("outline", [symbols], [column])(np.zeros(symbols.numel())).full().reshape(outline.shape)
    )
    return numbers if np.isfinite(numbers).all() else outline


def _depth(position: Any, corners: Any) -> Any:
    """Any direction bounds the polygon on both sides, so neither its turning nor its shape is assumed."""
    edges = np.roll(corners, -1, axis=0) - corners
    lengths = np.hypot(edges[:, 0], edges[:, 1])
    # A repeated corner, which pads a polygon to a context's shape, makes an edge with no direction.
    normals = np.stack([np.where(lengths > 0, edges[:, 1], 1.0), -edges[:, 0]], axis=1)
    normals = normals / np.where(lengths > 0, lengths, 1.0)[:, None]
    normals = np.vstack(
        [normals, [-normals[0, 1], normals[0, 0]]]
    )  # so that a point or a line is bounded too
    extents, along = normals @ corners.T, normals @ position
    return np.min(np.minimum(np.max(extents, axis=1) - along, along - np.min(extents, axis=1)))


def _convex_parts(corners: Any) -> list[Any]:
    """The polygon, if it is convex or not given in numbers. Otherwise triangles, cut off one ear at a time."""
    if is_symbolic(corners):
        return [corners]
    given, corners = corners, corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)]
    fault = ValueError("a polygon's edges must not cross: list its corners in order")
    if _crosses_itself(corners):
        raise fault
    if len(corners) < 3 or not _area(corners):
        return [given]
    left = list(corners[:: 1 if _area(corners) > 0 else -1])
    parts: list[Any] = []
    while True:
        triples = [np.array([left[i - 2], left[i - 1], left[i]]) for i in range(len(left))]
        if all(_area(triple) >= 0 for triple in triples):
            if not parts:
                return [given]
            return [*parts, np.array(left)] if _area(np.array(left)) > 0 else parts
        ear = next((i for i, triple in enumerate(triples) if _is_ear(triple, left)), None)
        if ear is None:
            raise fault
        parts.append(triples[ear])
        del left[ear - 1]


def _area(corners: Any) -> float:
    """Positive if the corners run anticlockwise."""
    x, y = (corners - corners[:1]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _is_ear(triangle: Any, corners: list[Any]) -> bool:
    def covers(point: Any) -> bool:
        return all(_area(np.array([triangle[i - 1], triangle[i], point])) >= 0 for i in range(3))

    others = [point for point in corners if not (point == triangle).all(axis=1).any()]
    return _area(triangle) > 0 and not any(map(covers, others))


def _crosses_itself(corners: Any) -> bool:
    def parts(edge: Any, other: Any) -> bool:
        return _area(np.array([*edge, other[0]])) * _area(np.array([*edge, other[1]])) < 0

    edges = list(zip(corners, np.roll(corners, 1, axis=0), strict=True))
    return any(parts(one, other) and parts(other, one) for i, one in enumerate(edges) for other in edges[:i])


def _vector(position: Any) -> Any:
    position = _as_array(position)
    if position.ndim != 1:
        raise ValueError(f"position must be a vector, such as x[:2], got shape {position.shape}")
    return position


def _rows(value: Any, position: Any, name: str) -> Any:
    rows, size = _as_array(value), len(_vector(position))
    if rows.ndim not in (1, 2) or rows.shape[-1] != size:
        raise ValueError(f"{name} must have shape (count, {size}), like the position, got {rows.shape}")
    return rows.reshape(-1, size)


def _each(value: Any, count: int, name: str) -> Any:
    amounts = _as_array(value)
    if amounts.shape not in ((), (1,), (count,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {count} obstacles, got {amounts.shape}"
        )
    return amounts


def _as_array(value: Any) -> Any:
    return as_array(value) if holds(value, is_symbolic) else np.asarray(value, float)
