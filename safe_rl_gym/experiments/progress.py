"""Carrying out a sweep in front of a user."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.text import Text

from safe_rl_gym.experiments.inputs import InputError, printable
from safe_rl_gym.experiments.limits import WORKER_TIMEOUT
from safe_rl_gym.experiments.results import RESULT_FILE, Result, Run
from safe_rl_gym.experiments.sweep import finished_result, reserving, run_folder, store
from safe_rl_gym.experiments.workers import ClusterError, run_locally, run_on_cluster


@dataclass(frozen=True)
class Placement:
    """Where a sweep runs and where its results go. None of this changes a result."""

    out: Path
    jobs: int | None = None
    scheduler: str | None = None
    overwrite: bool = False
    worker_timeout: float = WORKER_TIMEOUT


def say(console: Console, message: str, style: str = "") -> None:
    """One unbroken line of plain text, so that a path in it can be copied."""
    console.print(Text(printable(message), style=style), soft_wrap=True)


def format_cost(cost: float) -> str:
    return format(cost, ",.2f" if abs(cost) >= 1 else ".3g")


def run_sweep(runs: Sequence[Run], placement: Placement, console: Console) -> list[Result]:
    """Carry out the runs that the folder lacks, storing each as it ends. Returns all of the results."""
    out = placement.out
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # learn of a read-only folder now, not after the training
    with reserving(out, runs):
        return _run_missing(runs, placement, console)


def _run_missing(runs: Sequence[Run], placement: Placement, console: Console) -> list[Result]:
    out = placement.out
    earlier = [None if placement.overwrite else finished_result(out, run) for run in runs]
    results = [result for result in earlier if result is not None]
    to_do = [run for run, result in zip(runs, earlier, strict=True) if result is None]
    if results:
        say(console, f"{len(results)} of {len(runs)} runs are already in {out}; --overwrite would redo them.")

    columns = "Training", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.file.isatty())
    bar = progress.add_task("", total=len(to_do))

    def show(runs_done: float) -> None:
        progress.update(bar, completed=runs_done)

    if placement.scheduler is None:
        outcomes = run_locally(to_do, placement.jobs or joblib.cpu_count(), show)
    else:
        outcomes = run_on_cluster(
            to_do, placement.scheduler, show, partial(say, console, style="yellow"), placement.worker_timeout
        )
    skips: set[str] = set()
    try:
        with progress, closing(outcomes):
            for done, outcome in enumerate(outcomes, start=len(results) + 1):
                run = outcome.result.run
                if outcome.skipped is None:
                    store(out, outcome)
                    results.append(outcome.result)
                    _announce(console, outcome.result, f"[{done}/{len(runs)}]", out)
                elif (
                    skip := f"Skipped {run.entrant.name} on {run.task.name}: {outcome.skipped}"
                ) not in skips:
                    skips.add(skip)  # one line for all of its seeds
                    say(console, skip, "yellow")
    except KeyboardInterrupt:
        say(console, f"Stopped with {len(results)} of {len(runs)} runs saved.")
        say(console, f"To resume, repeat the command with --out {out}")
        raise
    except ClusterError as error:
        raise InputError(f"{error}. To resume, repeat the command with --out {out}") from error
    if skips and not results:
        raise InputError("no agent can act in the action space of any of these tasks; choose other agents")
    return results


def _announce(console: Console, result: Result, position: str, out: Path) -> None:
    if result.error is not None:
        say(console, f"{position} {result.run} crashed: {result.error}", "red")
        if result.traceback is not None:
            say(console, f"The traceback is in {run_folder(out, result.run) / RESULT_FILE}")
        return
    judged = result.evaluation or result.training[-1:]
    costs = [episode.cost for episode in judged if episode.succeeded]
    cost = f"final cost {format_cost(sum(costs) / len(costs))}" if costs else "no safe final episode"
    say(console, f"{position} {result.run}: {cost}, violations {result.violations:,}")
