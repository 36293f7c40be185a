"""What the `train` command shows and draws once its runs are in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from safe_rl_gym.experiments.progress import say
from safe_rl_gym.experiments.results import Episode, Result
from safe_rl_gym.experiments.sweep import run_folder, task_folder
from safe_rl_gym.files import write_atomically
from safe_rl_gym.leaderboard import tables
from safe_rl_gym.leaderboard.curves import draw_curves
from safe_rl_gym.leaderboard.drawing import looks_of
from safe_rl_gym.leaderboard.formats import print_across_tasks, print_table
from safe_rl_gym.leaderboard.report import report_on
from safe_rl_gym.leaderboard.standings import rank
from safe_rl_gym.leaderboard.statistics import mean_cost, total

MAX_ROWS = 20


def report_training(results: Sequence[Result], out: Path, console: Console) -> None:
    report, saved = report_on(rank(results)), []
    looks = looks_of(report.agents)
    for board in report.boards:
        console.print()
        if len(results) > 1:
            say(console, board.title, "bold underline")
            ranking = tables.ranking(board)
            print_table(console, ranking if board is report.boards[-1] else replace(ranking, note=""))
        elif results[0].training or results[0].evaluation:
            print_table(console, _episode_table(results[0]))
        say(console, tables.summary(board))
        saved.append(task_folder(out, board.task.name) / "learning_curve.png")
        write_atomically(saved[-1], draw_curves(board, "png", looks))
    console.print()
    print_across_tasks(console, report)
    if len(results) == 1:
        saved += sorted(run_folder(out, results[0].run).iterdir())
    console.print("Saved:")
    for path in saved:
        say(console, f"  {path}")
    say(console, f"For the full leaderboard: safe-rl-gym evaluate {out}")


def _episode_table(result: Result) -> tables.Table:
    """One row per episode, or per block of them in a long run."""
    size = max(1, math.ceil(len(result.training) / MAX_ROWS))
    rows = []
    for start in range(0, len(result.training), size):
        block = result.training[start : start + size]
        label = f"{start + 1}" if len(block) == 1 else f"{start + 1}-{start + len(block)}"
        rows.append(_row(label, block))
    if result.evaluation:
        rows.append(_row(f"evaluation ({len(result.evaluation)})", result.evaluation))
    headers = ["Episode", "Steps", "Cost", "Violations", "Fall-backs", "Uncertified", "Mismatches"]
    return tables.Table("Episodes", headers, rows)


def _row(label: str, episodes: Sequence[Episode]) -> list[tables.Cell]:
    is_reported = total(episodes, "decisions") > 0
    return [
        tables.name(label),
        tables.number(total(episodes, "steps")),
        tables.cost(mean_cost(episodes)),
        tables.violations(total(episodes, "violations")),
        *(
            tables.number(total(episodes, count) if is_reported else None)
            for count in ("fallbacks", "uncertified", "mismatches")
        ),
    ]
