"""Table I of Koller et al., measured here beside the published figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import JsonValue
from rich.console import Console

from safe_rl_gym.experiments.entrants import Entrant, built_in_entrant
from safe_rl_gym.experiments.progress import say
from safe_rl_gym.experiments.results import Result, Run
from safe_rl_gym.experiments.sweep import plan
from safe_rl_gym.experiments.tasks import registered_task
from safe_rl_gym.files import write_atomically
from safe_rl_gym.leaderboard import tables
from safe_rl_gym.leaderboard.formats import markdown_table, print_table
from safe_rl_gym.leaderboard.standings import Standing, rank
from safe_rl_gym.leaderboard.statistics import mean, mean_cost

TASK = "KollerCartPole-v0"

# By entrant and performance horizon: the share of failed episodes, and the final episode's cost.
PUBLISHED = {
    ("cautious-mpc", 5): ("87.5%", "281.88"),
    ("cautious-mpc", 10): ("10.4%", "164.26"),
    ("cautious-mpc", 15): ("18.7%", "153.16"),
    ("safe-mpc-paper", 5): ("0.0%", "over 1000"),
    ("safe-mpc-paper", 10): ("0.0%", "661.04"),
    ("safe-mpc-paper", 15): ("0.0%", "163.42"),
}


def paper_runs(seeds: int) -> list[Run]:
    entrants = [_variant(base, horizon) for base, horizon in PUBLISHED]
    entrants += [_quadratic(), built_in_entrant("safe-mpc")]
    return plan(entrants, [registered_task(TASK)], seeds, evaluation_episodes=0)


def report_paper(results: Sequence[Result], out: Path, console: Console) -> None:
    (board,) = rank(results)
    standings = {standing.agent: standing for standing in board.standings}
    shown = [_table_one(standings), _exploration(standings)]
    console.print()
    for table in shown:
        print_table(console, table)
    say(console, tables.summary(board))
    parts = [f"## {table.title}\n\n{markdown_table(table)}" for table in shown]
    write_atomically(out / "paper_table.md", "\n".join([*parts, tables.summary(board) + "\n"]).encode())
    say(console, f"Saved {out / 'paper_table.md'}")


def _variant(base: str, horizon: int, suffix: str = "", **settings: JsonValue) -> Entrant:
    entrant = built_in_entrant(base)
    settings = entrant.settings | {"performance_horizon": horizon} | settings
    return entrant.model_copy(update={"name": f"{base}-H{horizon}{suffix}", "settings": settings})


def _quadratic() -> Entrant:
    return _variant("safe-mpc-paper", 15, "-quadratic", cost="quadratic")


def _table_one(standings: dict[str, Standing]) -> tables.Table:
    published = {_variant(*key).name: figures for key, figures in PUBLISHED.items()}
    published["safe-mpc"] = (tables.NOTHING, tables.NOTHING)
    rows = []
    for name, (failures, cost) in published.items():
        row = standings[name]
        failed_share = row.failed_episodes / row.episodes if row.episodes else None
        rows.append(
            [
                _name(row),
                tables.share(failed_share),
                tables.Cell(failures),
                _cost_in(row, 8),
                tables.Cell(cost),
            ]
        )
    headers = ["Agent", "Failures", "Failures, published", "Final cost", "Final cost, published"]
    note = (
        f"{TASK}, {standings['safe-mpc'].seeds} seeds. Failures are a share of all episodes. The final cost "
        "is the eighth episode's, over the seeds on which it kept the limits. The last row is our default."
    )
    return tables.Table("Table I", headers, rows, note)


def _exploration(standings: dict[str, Standing]) -> tables.Table:
    rows = []
    for name in (_variant("safe-mpc-paper", 15).name, _quadratic().name):
        row = standings[name]
        spreads = [result.observation_spread for result in row.results if result.observation_spread]
        _, *moving = np.mean(spreads, axis=0).tolist() if spreads else [None] * 4
        costs = [_cost_in(row, episode) for episode in (1, 2, 8)]
        violations = tables.violations(row.training_violations)
        rows.append([_name(row), *(tables.number(spread, ".3f") for spread in moving), *costs, violations])
    headers = ["Agent", "v, m/s", "theta, rad", "omega, rad/s", "Cost 1", "Cost 2", "Cost 8", "Violations"]
    note = (
        "The paper's settings with the saturating and with the quadratic cost: the standard deviation of the "
        "states visited in training, and the cost of episodes 1, 2 and 8. More exploration is a wider spread."
    )
    return tables.Table("Exploration", headers, rows, note)


def _name(row: Standing) -> tables.Cell:
    return tables.name(f"{row.agent} ({row.crashed_seeds} crashed)" if row.crashed_seeds else row.agent)


def _cost_in(row: Standing, episode: int) -> tables.Cell:
    return tables.cost(mean(mean_cost(result.training[episode - 1 : episode]) for result in row.results))
