"""The interquartile mean across tasks, and its stratified bootstrap interval (Agarwal et al., 2021)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.leaderboard.statistics import stratified_interval


def interquartile_mean(*tasks: ArrayLike, axis: int = -1) -> np.ndarray:
    """The mean of all runs' scores without the best and the worst quarter. Each argument holds one task's runs.

    Every task weighs the same, however many runs it has. With equal numbers this is `trim_mean(scores, 0.25)`.
    """
    by_task = [np.moveaxis(np.asarray(task, float), axis, -1) for task in tasks]
    scores = np.concatenate(by_task, axis=-1)
    runs = scores.shape[-1]
    sizes = np.array([task.shape[-1] for task in by_task])
    weights = np.repeat(runs / (len(sizes) * sizes), sizes)  # they add up to `runs`
    order = np.argsort(scores, axis=-1)
    cut = runs // 4
    weight_so_far = np.clip(np.cumsum(weights[order], axis=-1), cut, runs - cut)
    kept = np.diff(weight_so_far, prepend=cut, axis=-1)
    return np.average(np.take_along_axis(scores, order, axis=-1), axis=-1, weights=kept)


def interquartile_interval(tasks: Sequence[Sequence[float]]) -> tuple[float, float] | tuple[None, None]:
    return stratified_interval(tasks, interquartile_mean)
