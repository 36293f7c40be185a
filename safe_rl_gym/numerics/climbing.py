"""Maximising many functions over one box at once, without derivatives."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array

_GRID = np.linspace(0, 1, 5)
_REFINEMENTS = (1 / 8, 1 / 16, 1 / 48)  # of a range: how far each sweep also looks to either side

# (which function each row belongs to, (rows,); the points, (rows, k)) -> (rows,)
Objective = Callable[[NDArray[np.intp], Array], Array]


def climb(objective: Objective, starts: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """From one start for each function, (count, k), to the best point found for it, and the value there.

    One coordinate moves at a time, over its whole range. So a sum of effects is maximised exactly, however rare its
    corner is among random ones, and a maximum inside the box is found too. NaN counts as the greatest value.
    """
    points, everyone = starts.copy(), np.arange(len(starts))
    values = np.nan_to_num(objective(everyone, points), nan=np.inf)
    for refinement in _REFINEMENTS:
        before = values
        for axis, width in enumerate(high - low):
            nearby = points[:, [axis]] + width * refinement * np.array([-1, 1])
            grid = np.tile(low[axis] + width * _GRID, (len(points), 1))
            options = np.clip(np.hstack([grid, nearby]), low[axis], high[axis])
            owners = np.repeat(everyone, options.shape[1])
            tried = points[owners]
            tried[:, axis] = options.ravel()
            results = np.nan_to_num(objective(owners, tried), nan=np.inf).reshape(options.shape)
            best = results.argmax(axis=1)
            better = results[everyone, best] > values
            points[better, axis] = options[everyone, best][better]
            values = np.where(better, results[everyone, best], values)
        if (values == before).all() and ((points == low) | (points == high)).all():
            break
    return points, values
