"""The normalised score, which puts every task's cost on one scale.

An episode scores (standing still - cost) / (standing still - best), clipped to [0, 1], and 0 if it broke a limit.
So no violation scores more than any safe episode would have. A run scores the mean of its evaluation episodes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from statistics import fmean
from typing import Any

import gymnasium as gym

from safe_rl_gym.experiments.limits import MAX_EPISODE_STEPS
from safe_rl_gym.experiments.recorder import Phase, episode_seed
from safe_rl_gym.experiments.results import Episode, Result
from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.standings import Board
from safe_rl_gym.leaderboard.statistics import mean_cost

STAND_STILL = "safe_rl_gym:StandStill"

# From an episode's seed and steps to the costs that score 0 and 1.
Ends = Callable[[int, int], tuple[float, float]]


class Scale(StrEnum):
    """Where a task's 0 and 1 come from."""

    REFERENCES = "references"
    START = "start"
    BOARD = "board"  # the only one that another entrant can move


@dataclass(frozen=True)
class TaskScores:
    board: Board
    scale: Scale
    by_agent: dict[str, list[float]]  # one score for each of a standing's results


def score(board: Board) -> TaskScores:
    known = board.references
    if known is not None and known.optimum < known.standing_still:
        return _scores(board, Scale.REFERENCES, lambda seed, steps: (known.standing_still, known.optimum))
    if (env := _built_in_env(board.task)) is not None:
        with env:
            return _scores(board, Scale.START, cache(partial(_ends_from_start, env.unwrapped)))
    ends = _ends_on(board)
    return _scores(board, Scale.BOARD, lambda seed, steps: ends)


def _scores(board: Board, scale: Scale, ends: Ends) -> TaskScores:
    by_agent = {row.agent: [_run_score(result, ends) for result in row.results] for row in board.standings}
    return TaskScores(board, scale, by_agent)


def _run_score(result: Result, ends: Ends) -> float:
    judged = _judged_episodes(result)
    if result.error is not None or not judged:
        return 0.0
    return fmean(
        _share_of_the_way(episode.cost, *ends(seed, episode.steps)) if episode.succeeded else 0.0
        for seed, episode in judged.items()
    )


def _share_of_the_way(cost: float, standing_still: float, best: float) -> float:
    if cost >= standing_still:
        return 0.0
    return 1.0 if cost <= best else (standing_still - cost) / (standing_still - best)


def _judged_episodes(result: Result) -> dict[int, Episode]:
    """By their seeds: the evaluation, or without one the last training episode that the budget let end."""
    run, recorded = result.run, result.run.evaluation_episodes
    phases = {Phase.EVALUATION: result.evaluation[:recorded], Phase.FRESH: result.evaluation[recorded:]}
    evaluation = {
        episode_seed(run.seed, phase, index): episode
        for phase, episodes in phases.items()
        for index, episode in enumerate(episodes)
    }
    ended = [(index, each) for index, each in enumerate(result.training) if each.finished or each.violations]
    return evaluation or {episode_seed(run.seed, Phase.TRAINING, index): each for index, each in ended[-1:]}


def _built_in_env(task: Task) -> gym.Env | None:
    try:
        return task.make_env() if task.is_built_in else None
    except Exception:  # someone else's result may give it arguments that this release refuses
        return None


def _ends_from_start(plant: Any, seed: int, steps: int) -> tuple[float, float]:
    """From what this very episode would cost if the state stayed where it starts, to no cost."""
    plant.reset(seed=seed)
    start, cost = plant.state.tolist(), 0.0
    for _ in range(min(steps, MAX_EPISODE_STEPS)):
        plant.steps_taken += 1  # a goal may move on
        cost += plant.task_cost(start)
    return cost, 0.0


def _ends_on(board: Board) -> tuple[float, float]:
    """The last resort: from `StandStill`, or else the dearest safe episode, to no cost or the lowest below it."""
    results = [result for row in board.standings for result in row.results]
    costs = [each.cost for result in results for each in _judged_episodes(result).values() if each.succeeded]
    standing_still = mean_cost(
        episode
        for result in results
        if result.run.entrant.factory == STAND_STILL
        for episode in _judged_episodes(result).values()
    )
    return max(costs, default=0.0) if standing_still is None else standing_still, min([0.0, *costs])
