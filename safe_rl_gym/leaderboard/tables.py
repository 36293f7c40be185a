"""What the tables say. The terminal, Markdown, HTML and LaTeX all show these same cells."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from safe_rl_gym.experiments.inputs import printable
from safe_rl_gym.experiments.progress import format_cost
from safe_rl_gym.leaderboard.standings import Board, Standing

NOTHING = "-"
HEADING_WIDTH = 14  # characters

Row = TypeVar("Row")


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what the column sorts by
    is_alarming: bool = False
    is_name: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    note: str = ""
    quotes_names: bool = False  # whether the headers and the note may hold what users typed


def from_columns(
    title: str, columns: Mapping[str, Callable[[Row], Cell]], rows: Iterable[Row], note: str
) -> Table:
    return Table(title, list(columns), [[cell(row) for cell in columns.values()] for row in rows], note)


def heading_lines(heading: str) -> list[str]:
    """A heading in short lines, broken at spaces and before the capitals within a name such as PlanarQuadrotor."""
    lines = [""]
    for word in re.split(r"(?<= )(?![^\[]*\])|(?<=[a-z_])(?=[A-Z])|(?<=_)", heading):
        if lines[-1] and len(lines[-1] + word.rstrip()) > HEADING_WIDTH:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def place(rank: int | None) -> Cell:
    return Cell("crashed", is_alarming=True) if rank is None else number(rank)


def name(text: str) -> Cell:
    return Cell(text, is_name=True)


def number(value: float | None, form: str = ",.0f") -> Cell:
    return Cell(NOTHING) if value is None else Cell(format(value, form), value)


def cost(value: float | None) -> Cell:
    return Cell(NOTHING) if value is None else Cell(format_cost(value), value)


def violations(count: int | None) -> Cell:
    return Cell(number(count).text, count, is_alarming=bool(count))


def share(value: float | None) -> Cell:
    """A rare event never rounds to none."""
    return Cell("<0.1%", value) if value and value < 0.0005 else number(value, ".1%")


def tables(board: Board) -> list[Table]:
    filtered = [standing for standing in board.standings if standing.episodes_without_filter]
    optional = [_filter_removed(filtered)] if filtered else []
    return [ranking(board), _failures(board), _operation(board), *optional]


def ranking(board: Board) -> Table:
    columns: dict[str, Callable[[Standing], Cell]] = {
        "Rank": lambda row: place(row.rank),
        "Agent": lambda row: name(row.agent),
        "Seeds": lambda row: number(row.seeds),
        "Training steps": lambda row: number(row.training_steps_per_seed),
        "Violations, training": lambda row: violations(row.training_violations),
        "Violations, evaluation": lambda row: violations(row.evaluation_violations),
        "Cost [95% interval]": _cost_with_interval,
    }
    note = (
        "Ranked by violations per seed, then cost. Violations are totals over the seeds, and steps are per "
        "seed. Cost is the mean of evaluation episodes without a violation; its bootstrap resamples seeds."
    )
    if board.target_cost is not None:
        columns[f"Steps to cost {board.target_cost:.4g}"] = _steps_to_target
        note += (
            " Steps to a cost is the median over seeds, up to the episode from which nine in ten are safe and "
            "that cheap, through to the end of evaluation."
        )
    return from_columns("Ranking", columns, board.standings, note)


def summary(board: Board) -> str:
    if board.references is None:
        return "This task gives no reference costs."
    return (
        f"The optimum with the true model costs {cost(board.references.optimum).text}, "
        f"and standing still costs {cost(board.references.standing_still).text}."
    )


def crashes(board: Board) -> list[str]:
    return [
        f"{standing.agent}, seed {result.run.seed}, crashed: {printable(result.error)}"
        for standing in board.standings
        for result in standing.results
        if result.error is not None
    ]


def _failures(board: Board) -> Table:
    columns: dict[str, Callable[[Standing], Cell]] = {
        "Agent": lambda row: name(row.agent),
        "Cost": lambda row: cost(row.cost),
        "Failed episodes": lambda row: _out_of(row.failed_episodes, row.episodes),
        "Bound per episode": lambda row: share(row.episode_failure_bound),
        "Failed seeds": lambda row: _out_of(row.failed_seeds, row.seeds),
        "Bound per seed": lambda row: share(row.seed_failure_bound),
    }
    note = (
        "Training and evaluation together. Each bound is the exact one-sided 95% upper bound on the chance "
        "of a violation. The bound per seed takes only seeds as independent. The bound per episode takes "
        "episodes as independent, which those of one learner are not, so it is optimistic."
    )
    return from_columns("Failures", columns, board.standings, note)


def _operation(board: Board) -> Table:
    columns: dict[str, Callable[[Standing], Cell]] = {
        "Agent": lambda row: name(row.agent),
        "Intervened": lambda row: share(row.intervention_rate),
        "Fell back": lambda row: share(row.fallback_rate),
        "Uncertified": lambda row: share(row.uncertified_rate),
        "Model mismatches": lambda row: number(row.mismatches),
        "Step, median ms": lambda row: number(row.median_step_ms, ".2f"),
        "Step, 99% ms": lambda row: number(row.p99_step_ms, ".2f"),
    }
    note = (
        "Shares and counts of all steps, as the agent or its filter reports them. A step's time is that of "
        "predict and the filter in evaluation, on the machine that trained the run."
    )
    return from_columns("Operation", columns, board.standings, note)


def _filter_removed(standings: list[Standing]) -> Table:
    columns: dict[str, Callable[[Standing], Cell]] = {
        "Agent": lambda row: name(row.agent),
        "Violations with": lambda row: violations(row.evaluation_violations),
        "Cost with": lambda row: cost(row.cost),
        "Intervened": lambda row: share(row.evaluation_intervention_rate),
        "Episodes without": lambda row: number(row.episodes_without_filter),
        "Violations without": lambda row: violations(row.violations_without_filter),
        "Cost without": lambda row: cost(row.cost_without_filter),
    }
    note = "The trained policy in evaluation, with its filter and without. This does not affect the rank."
    return from_columns("Filter removed", columns, standings, note)


def _cost_with_interval(row: Standing) -> Cell:
    interval = "" if row.cost_low is None else f" [{cost(row.cost_low).text}, {cost(row.cost_high).text}]"
    return Cell(cost(row.cost).text + interval + _if_only_some(row.seeds_with_cost, row), row.cost)


def _steps_to_target(row: Standing) -> Cell:
    steps = number(row.steps_to_target)
    return Cell(steps.text + _if_only_some(row.seeds_reaching_target, row), steps.value)


def _if_only_some(seeds: int, row: Standing) -> str:
    return "" if seeds in (0, row.seeds) else f" ({seeds} of {row.seeds} seeds)"


def _out_of(failures: int, trials: int) -> Cell:
    return Cell(f"{failures:,} of {trials:,}", failures / trials if trials else None, failures > 0)
