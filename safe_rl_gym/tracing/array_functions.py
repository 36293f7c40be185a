"""Replacements for the NumPy functions whose own code needs numbers: it branches on them, or calls C."""

from collections.abc import Callable
from functools import cache
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.tracing.symbols import (
    INDEX,
    UntraceableError,
    as_array,
    as_symbol,
    choose,
    each,
    from_casadi,
    is_symbolic,
    plain,
)

# Cofactors keep an inverse free of branches, but lose more digits with each row.
_MOST_ROWS_FOR_COFACTORS = 3


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *_: Any, shape: Any = None, **__: Any) -> Any:
    """Whatever the dtype, the result has room for symbols."""
    filled = np.empty(np.shape(a) if shape is None else shape, object)
    filled[...] = plain(fill_value)
    return filled if dtype is None else as_array(filled).astype(dtype)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    if np.shape(weights) != np.shape(a):  # they run along the axis
        weights = np.reshape(weights, [-1 if k == axis % np.ndim(a) else 1 for k in range(np.ndim(a))])
    return np.sum(np.multiply(a, weights), axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


def _where(condition: Any, *branches: Any) -> Any:
    if not branches:
        raise UntraceableError(INDEX)
    return each(choose, condition, *branches)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = _where(condition, choice, result)
    return result


def _piecewise(x: Any, condlist: Any, funclist: Any, *arguments: Any, **keywords: Any) -> Any:
    conditions = (
        condlist if isinstance(condlist, list | tuple) or np.ndim(condlist) > np.ndim(x) else [condlist]
    )
    pieces = [piece(x, *arguments, **keywords) if callable(piece) else piece for piece in funclist]
    default = pieces.pop() if len(pieces) == len(conditions) + 1 else 0
    return _select(conditions[::-1], pieces[::-1], default)  # here the last true condition wins


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp):
        raise ValueError("np.interp needs xp and fp of one dimension and the same length")
    xp, fp = (as_array(table) if is_symbolic(table) else np.asarray(table, float) for table in (xp, fp))
    if period is not None:
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = np.argsort(xp)
        wrapped = np.r_[order[-1], order, order[0]]
        xp, fp = xp[wrapped] + abs(period) * np.r_[-1, np.zeros(len(order)), 1], fp[wrapped]
    if not is_symbolic(xp) and (np.diff(xp) < 0).any():
        raise UntraceableError("np.interp needs its points xp in increasing order")

    def at(point: Any) -> Any:
        value = fp[-1] if right is None else choose(point > xp[-1], right, fp[-1])
        for k in reversed(range(len(xp) - 1)):
            if is_symbolic(xp) or xp[k] < xp[k + 1]:
                slope = (fp[k + 1] - fp[k]) / (xp[k + 1] - xp[k])
                value = choose(point < xp[k + 1], slope * (point - xp[k]) + fp[k], value)
        return choose(point < xp[0], fp[0] if left is None else left, value)

    return each(at, x)


def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return np.multiply(np.rint(a / scale), scale, out=out)
    return np.divide(np.rint(a * scale), scale, out=out)


def _sort(a: Any, axis: int | None = -1, *_: Any, **__: Any) -> Any:
    """A bubble sort of minima and maxima, which makes the same moves whatever the values."""
    result = as_array(a).flatten() if axis is None else as_array(a).copy()
    rows = np.moveaxis(result, axis or 0, 0)
    for last in reversed(range(len(rows))):
        for k in range(last):
            rows[k], rows[k + 1] = np.minimum(rows[k], rows[k + 1]), np.maximum(rows[k], rows[k + 1])
    return result


def _median(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    ordered = _sort(a, axis)
    count = ordered.shape[axis or 0]
    middle = np.take(ordered, [(count - 1) // 2, count // 2], axis or 0)
    return np.mean(middle, axis or 0, keepdims=keepdims)


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    return start + np.multiply.outer(np.linspace(0, 1, num, endpoint), as_array(stop - start))


def _gradient(f: Any, *spacing: Any, axis: int | None = None, edge_order: Any = 1) -> Any:
    if axis is None and f.ndim > 1:
        raise UntraceableError("np.gradient of symbols takes one axis at a time")
    # It is linear, so its matrix is what it does to the identity.
    matrix = np.gradient(np.eye(f.shape[axis or 0]), *spacing, axis=0, edge_order=edge_order)
    return np.moveaxis(np.tensordot(matrix, f, (1, axis or 0)), 0, axis or 0)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    most = np.finfo(float).max
    stand_ins = [nan, most if posinf is None else posinf, -most if neginf is None else neginf]
    return _select([np.isnan(x), x == np.inf, x == -np.inf], stand_ins, x)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    sizes = np.abs(as_array(x))
    axes = tuple(range(np.ndim(x))) if axis is None else tuple(np.atleast_1d(axis).tolist())
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return np.sqrt(np.sum(x * x, axes, keepdims=keepdims))
    if len(axes) == 2:
        if ord not in (1, -1, np.inf, -np.inf):
            raise UntraceableError("This matrix norm needs singular values. Use ord='fro', 1 or np.inf")
        sums = np.sum(sizes, axes[0 if abs(ord) == 1 else 1], keepdims=True)
        return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(sizes, axes, keepdims=keepdims)
    if ord == 0:
        return np.sum(sizes != 0, axes, keepdims=keepdims)
    return np.sum(sizes**ord, axes, keepdims=keepdims) ** (1 / ord)


def _per_matrix(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Extend a function of one square matrix to a stack of them."""

    def on_stack(a: Any) -> Any:
        a = as_array(a)
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise np.linalg.LinAlgError(f"expected a square matrix, got shape {a.shape}")
        return function(a) if a.ndim == 2 else as_array([on_stack(part) for part in a])

    return on_stack


def _minors(a: Any) -> Callable[[tuple[int, ...], tuple[int, ...]], Any]:
    """The determinant of the given rows and columns of `a`, with shared parts computed once."""
    entries = [[as_symbol(entry).expression for entry in row] for row in plain(a)]

    @cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Any:
        total = ca.SX(0 if rows else 1)
        for k, column in enumerate(columns):
            if not (entry := entries[rows[0]][column]).is_zero():
                term = entry * minor(rows[1:], columns[:k] + columns[k + 1 :])
                total = total - term if k % 2 else total + term
        return total

    return minor


@_per_matrix
def _det(a: Any) -> Any:
    everything = tuple(range(len(a)))
    return as_symbol(_minors(a)(everything, everything))


@_per_matrix
def _inv(a: Any) -> Any:
    if len(a) > _MOST_ROWS_FOR_COFACTORS:
        return _eliminate(a, np.eye(len(a)))
    minor, everything = _minors(a), tuple(range(len(a)))
    without = [everything[:k] + everything[k + 1 :] for k in everything]
    adjugate = [[(-1) ** (i + j) * minor(without[j], without[i]) for j in everything] for i in everything]
    return as_array(adjugate) / as_symbol(minor(everything, everything))


def _solve(a: Any, b: Any) -> Any:
    if not is_symbolic(a):
        return np.linalg.inv(a) @ b
    if a.ndim == 2 and np.ndim(b) <= 2 and a.shape[0] == a.shape[1] > _MOST_ROWS_FOR_COFACTORS:
        return _eliminate(a, b)
    return _inv(a) @ as_array(b)


def _eliminate(a: Any, b: Any) -> Any:
    """Solve a x = b by Gaussian elimination with partial pivoting, as NumPy does."""
    n = len(a)
    rows = ca.vertsplit(ca.SX(as_array(np.column_stack([a, b]))))
    for k in range(n):
        for i in range(k + 1, n):
            larger = ca.fabs(rows[i][k]) > ca.fabs(rows[k][k])
            if not rows[i][k].is_zero():
                rows[k], rows[i] = ca.if_else(larger, rows[i], rows[k]), ca.if_else(larger, rows[k], rows[i])
        for i in range(k + 1, n):
            rows[i] = rows[i] - rows[i][k] / rows[k][k] * rows[k]
    solution: dict[int, Any] = {}
    for k in reversed(range(n)):
        solution[k] = (rows[k][:, n:] - sum(rows[k][j] * known for j, known in solution.items())) / rows[k][k]
    return from_casadi(ca.vertcat(*(solution[k] for k in range(n)))).reshape(np.shape(b))


@_per_matrix
def _cholesky(a: Any) -> Any:
    lower = np.zeros_like(a)
    for i, j in zip(*np.tril_indices(len(a)), strict=True):
        rest = a[i, j] - np.sum(lower[i, :j] * lower[j, :j])
        lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


def _refused(remedy: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise UntraceableError(remedy)

    return refuse


_INDEXING = np.argmax, np.argmin, np.argsort, np.nonzero, np.flatnonzero, np.searchsorted, np.digitize
_ITERATIVE = "eig", "eigh", "eigvals", "eigvalsh", "svd", "pinv", "lstsq", "matrix_rank", "cond"

REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    np.full_like: _full_like,
    np.zeros_like: lambda a, *arguments, **keywords: _full_like(a, 0.0, *arguments, **keywords),
    np.ones_like: lambda a, *arguments, **keywords: _full_like(a, 1.0, *arguments, **keywords),
    np.average: _average,
    np.where: _where,
    np.select: _select,
    np.piecewise: _piecewise,
    np.interp: _interp,
    np.round: _round,
    np.around: _round,
    np.fix: np.trunc,
    np.sinc: lambda x: _where(x == 0, 1.0, np.sin(np.pi * x) / (np.pi * x)),
    np.sort: _sort,
    np.median: _median,
    np.linspace: _linspace,
    np.gradient: _gradient,
    np.isclose: _isclose,
    np.allclose: lambda *arguments, **keywords: np.all(_isclose(*arguments, **keywords)),
    np.nan_to_num: _nan_to_num,
    np.count_nonzero: lambda a, axis=None, keepdims=False: np.sum(a != 0, axis, keepdims=keepdims),
    np.linalg.norm: _norm,
    np.linalg.det: _det,
    np.linalg.inv: _inv,
    np.linalg.solve: _solve,
    np.linalg.cholesky: _cholesky,
    **dict.fromkeys(_INDEXING, _refused(INDEX)),
    **dict.fromkeys(
        [getattr(np.linalg, name) for name in _ITERATIVE],
        _refused("This iterates on numbers, and has no symbolic form. Use np.linalg.solve, inv or det"),
    ),
}
