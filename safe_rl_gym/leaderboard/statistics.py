"""The intervals and summaries on the leaderboard."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats

from safe_rl_gym.experiments.results import Episode

CONFIDENCE = 0.95


def failure_bound(failures: int, trials: int) -> float | None:
    """Clopper and Pearson's one-sided upper bound on the chance that an independent trial fails."""
    if not trials:
        return None
    return stats.binomtest(failures, trials, alternative="less").proportion_ci(CONFIDENCE).high


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    """The percentile interval of the mean. One value gives none."""
    if len(values) < 2:
        return None, None
    generator = np.random.default_rng(0)  # the same results always print the same table
    interval = stats.bootstrap(
        (values,), np.mean, confidence_level=CONFIDENCE, method="percentile", random_state=generator
    ).confidence_interval
    return float(interval.low), float(interval.high)


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist."""
    present = [value for value in values if value is not None]
    return float(np.mean(present)) if present else None


def mean_cost(episodes: Iterable[Episode]) -> float | None:
    return mean(episode.cost for episode in episodes if episode.succeeded)


def steps_to_reach(episodes: Iterable[Episode], cost: float) -> float:
    """The steps taken by the end of the first whole, safe episode that cost no more; infinite if none did."""
    steps = 0
    for episode in episodes:
        steps += episode.steps
        if episode.succeeded and episode.cost <= cost:
            return steps
    return math.inf


def total(episodes: Iterable[Episode], count: str) -> int:
    return sum(getattr(episode, count) for episode in episodes)
