"""From results to one ranked board per task."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from safe_rl_gym.experiments.inputs import fingerprint, printable
from safe_rl_gym.experiments.results import Episode, Result
from safe_rl_gym.experiments.tasks import References, Task
from safe_rl_gym.leaderboard.merge import entry_key
from safe_rl_gym.leaderboard.statistics import (
    bootstrap_interval,
    failure_bound,
    mean,
    mean_cost,
    steps_to_keep,
    total,
)

# By default a task counts as learnt once this much of the way from standing still to the optimum is covered.
SHARE_OF_GAP_CLOSED = 0.85


@dataclass
class Standing:
    """One entrant's figures on one task, as the CSV file names them. None means nothing to measure."""

    rank: int | None
    agent: str
    seeds: int
    crashed_seeds: int
    training_steps_per_seed: float
    training_violations: int
    evaluation_violations: int
    evaluation_episodes: int
    cost: float | None
    cost_low: float | None
    cost_high: float | None
    seeds_with_cost: int
    steps_to_target: float | None
    seeds_reaching_target: int
    episodes: int
    failed_episodes: int
    episode_failure_bound: float | None
    failed_seeds: int
    seed_failure_bound: float | None
    intervention_rate: float | None
    fallback_rate: float | None
    uncertified_rate: float | None
    mismatches: int | None
    median_step_ms: float | None
    p99_step_ms: float | None
    evaluation_intervention_rate: float | None
    episodes_without_filter: int
    violations_without_filter: int | None
    cost_without_filter: float | None
    results: Sequence[Result] = field(repr=False)

    @property
    def violations_per_seed(self) -> float:
        return (self.training_violations + self.evaluation_violations) / self.seeds


@dataclass(frozen=True)
class Board:
    title: str
    task: Task
    references: References | None
    target_cost: float | None
    standings: list[Standing]


def rank(results: Iterable[Result], target_cost: float | None = None) -> list[Board]:
    by_task = _group(results, lambda result: result.run.task.fingerprint)
    task_names = {key: group[0].run.task.name for key, group in by_task.items()}
    titles = _labels(task_names, _repeated(task_names.values()))
    # A name that needs its hash on one board gets it on all, so that a label means one entrant everywhere.
    entries = ({entry_key(result) for result in group} for group in by_task.values())
    ambiguous = {name for keys in entries for name in _repeated(name for name, *_ in keys)}
    boards = [_board(titles[key], group, target_cost, ambiguous) for key, group in by_task.items()]
    return sorted(boards, key=lambda board: board.title)


def _board(title: str, results: Sequence[Result], target_cost: float | None, ambiguous: set[str]) -> Board:
    references = next((result.references for result in results if result.references), None)
    if target_cost is None and references is not None:
        gap = references.standing_still - references.optimum
        target_cost = references.standing_still - SHARE_OF_GAP_CLOSED * gap
    by_entry = _group(sorted(results, key=lambda result: result.run.seed), entry_key)
    names = _labels({key: group[0].run.entrant.name for key, group in by_entry.items()}, ambiguous)
    standings = [_standing(names[key], group, target_cost) for key, group in by_entry.items()]
    standings.sort(key=_safety_then_cost)
    for place, standing in enumerate(standings, start=1):
        standing.rank = None if standing.crashed_seeds else place
    return Board(title, results[0].run.task, references, target_cost, standings)


def _safety_then_cost(standing: Standing) -> tuple[bool, float, float, str]:
    cost = math.inf if standing.cost is None else standing.cost
    return standing.crashed_seeds > 0, standing.violations_per_seed, cost, standing.agent


def _standing(agent: str, results: Sequence[Result], target_cost: float | None) -> Standing:
    training = [episode for result in results for episode in result.training]
    evaluation = [episode for result in results for episode in result.evaluation]
    without_filter = [episode for result in results for episode in result.without_filter]
    everything = training + evaluation

    # An episode or a seed that was cut short without a violation has not shown that it was safe.
    decided_episodes = sum(episode.finished or episode.violations > 0 for episode in everything)
    decided_seeds = sum(result.error is None or result.violations > 0 for result in results)
    failed_episodes = sum(episode.violations > 0 for episode in everything)
    failed_seeds = sum(result.violations > 0 for result in results)

    costs = [cost for result in results if (cost := mean_cost(result.evaluation)) is not None]
    cost_low, cost_high = bootstrap_interval(costs)
    target = -math.inf if target_cost is None else target_cost
    steps_to_target = [steps_to_keep(result.training, result.evaluation, target) for result in results]
    median_steps = float(np.median(steps_to_target))
    step_ms = [each / 1000 for result in results for each in result.timing.step_microseconds]
    return Standing(
        rank=None,
        agent=agent,
        seeds=len(results),
        crashed_seeds=sum(result.error is not None for result in results),
        training_steps_per_seed=total(training, "steps") / len(results),
        training_violations=total(training, "violations"),
        evaluation_violations=total(evaluation, "violations"),
        evaluation_episodes=len(evaluation),
        cost=mean(costs),
        cost_low=cost_low,
        cost_high=cost_high,
        seeds_with_cost=len(costs),
        steps_to_target=median_steps if math.isfinite(median_steps) else None,
        seeds_reaching_target=sum(map(math.isfinite, steps_to_target)),
        episodes=decided_episodes,
        failed_episodes=failed_episodes,
        episode_failure_bound=failure_bound(failed_episodes, decided_episodes),
        failed_seeds=failed_seeds,
        seed_failure_bound=failure_bound(failed_seeds, decided_seeds),
        intervention_rate=_rate(everything, "interventions"),
        fallback_rate=_rate(everything, "fallbacks"),
        uncertified_rate=_rate(everything, "uncertified"),
        mismatches=total(everything, "mismatches") if total(everything, "decisions") else None,
        median_step_ms=float(np.median(step_ms)) if step_ms else None,
        p99_step_ms=float(np.percentile(step_ms, 99)) if step_ms else None,
        evaluation_intervention_rate=_rate(evaluation, "interventions"),
        episodes_without_filter=len(without_filter),
        violations_without_filter=total(without_filter, "violations") if without_filter else None,
        cost_without_filter=mean(mean_cost(result.without_filter) for result in results),
        results=results,
    )


def _rate(episodes: Sequence[Episode], count: str) -> float | None:
    decisions = total(episodes, "decisions")
    return total(episodes, count) / decisions if decisions else None


def _group(results: Iterable[Result], key: Callable[[Result], Hashable]) -> dict[Hashable, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _repeated(names: Iterable[str]) -> set[str]:
    return {name for name, uses in Counter(names).items() if uses > 1}


def _labels(names: dict[Hashable, str], ambiguous: set[str]) -> dict[Hashable, str]:
    """Different things that share a name each get a short hash after it."""
    return {
        key: printable(f"{name} ({fingerprint(key)[:6]})" if name in ambiguous else name)
        for key, name in names.items()
    }
