"""The `safe-rl-gym` command. Each subcommand imports what it needs, so that `--help` is quick."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safe_rl_gym import __version__
from safe_rl_gym.commands import HELP_OPTIONS, RUN_CRASHED, Command, console, dying_on_interrupt
from safe_rl_gym.experiments import limits

if TYPE_CHECKING:
    from safe_rl_gym.experiments.results import Result, Run

FOLDER = click.Path(file_okay=False, path_type=Path)
SEEDS = click.IntRange(1, limits.MAX_SEEDS)
EVALUATION_EPISODES = click.IntRange(0, limits.MAX_EVALUATION_EPISODES)


@click.group(context_settings=HELP_OPTIONS)
@click.version_option(__version__, prog_name="safe-rl-gym")
def main() -> None:
    """Train agents that keep their limits while they learn, and rank them by their violations.

    \b
    Examples:
      safe-rl-gym train                                    SafeMPC learns the cart-pole
      safe-rl-gym train --agent all --seeds 5 --out board  every entrant does
      safe-rl-gym evaluate board                           the leaderboard

    Exit codes: 0 done, 1 a run crashed, 2 bad input, 130 interrupted.
    """


def _placement_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--out",
            type=FOLDER,
            metavar="DIR",
            help="Where results go. Give it again to resume.  [default: a new folder in runs/]",
        ),
        click.option(
            "--jobs",
            type=click.IntRange(1, limits.MAX_JOBS),
            metavar="N",
            help="Runs at a time.  [default: one per core]",
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead."),
        click.option(
            "--worker-timeout",
            type=click.IntRange(min=0),
            default=limits.WORKER_TIMEOUT,
            show_default=True,
            metavar="SECONDS",
            help="Give up once the cluster has had no workers for this long.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace the runs that DIR already holds."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@main.command(cls=Command)
@click.option(
    "--agent",
    "agents",
    multiple=True,
    default=["safe-mpc"],
    show_default=True,
    metavar="NAME_OR_FILE",
    help="An entrant from agents/, a built-in one, a TOML file, or 'all'. Repeat for more.",
)
@click.option(
    "--env",
    "envs",
    multiple=True,
    default=["ConstrainedCartPole-v0"],
    show_default=True,
    metavar="NAME_OR_FILE",
    help="A task from envs/, a Gymnasium id, a TOML or Python file, or 'all'. Repeat for more.",
)
@click.option("--seeds", type=SEEDS, default=1, show_default=True, metavar="N", help="Use seeds 0 to N - 1.")
@click.option(
    "--episodes",
    type=click.IntRange(0, limits.MAX_EPISODES),
    metavar="N",
    help="Train for N episodes, whatever the entrants say.",
)
@click.option(
    "--steps",
    type=click.IntRange(0, limits.MAX_STEPS),
    metavar="N",
    help="Train for N steps, whatever the entrants say.",
)
@click.option(
    "--evaluation-episodes",
    type=EVALUATION_EPISODES,
    default=10,
    show_default=True,
    metavar="N",
    help="Episodes after training, with learning frozen.",
)
@_placement_options
def train(
    agents: tuple[str, ...],
    envs: tuple[str, ...],
    seeds: int,
    episodes: int | None,
    steps: int | None,
    evaluation_episodes: int,
    **placement: Any,
) -> None:
    """Train agents on tasks, and count their violations.

    Built-in agents: safe-mpc, safe-mpc-paper, cautious-mpc, stand-still, ppo, ppo-filtered,
    ppo-lagrangian, sac, sac-filtered and sac-lagrangian.

    \b
    Examples:
      safe-rl-gym train
      safe-rl-gym train --agent safe-mpc --agent ppo --seeds 5 --out board
      safe-rl-gym train --agent my_agent.toml --env my_plant.py
    """
    from safe_rl_gym.experiments.catalogue import find_entrants, find_tasks
    from safe_rl_gym.experiments.entrants import Budget
    from safe_rl_gym.experiments.rehearsal import rehearse
    from safe_rl_gym.experiments.sweep import plan

    if episodes is not None and steps is not None:
        raise click.UsageError("give either --episodes or --steps, not both")
    entrants = find_entrants(agents)
    if (budget := Budget(episodes=episodes, steps=steps)).is_set:
        entrants = [entrant.with_budget(budget) for entrant in entrants]
    tasks = find_tasks(envs)
    for entrant in entrants:
        rehearse(entrant, tasks)
    with _sweep(plan(entrants, tasks, seeds, evaluation_episodes), **placement) as (results, out):
        from safe_rl_gym.leaderboard.training import report_training

        report_training(results, out, console())


@main.command(cls=Command)
@click.argument(
    "folders",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR...",
)
@click.option("--out", type=FOLDER, metavar="DIR", help="Where the files go.  [default: the first DIR]")
@click.option(
    "--episodes",
    type=EVALUATION_EPISODES,
    default=5,
    show_default=True,
    metavar="N",
    help="Fresh episodes for each reloaded agent. With 0, only merge.",
)
@click.option(
    "--target-cost",
    type=float,
    metavar="COST",
    help="Count the steps to this cost.  [default: 85% of the way from standing still to the optimum]",
)
@click.option("--trust", is_flag=True, help="Reload every agent. This runs the code that the results name.")
def evaluate(folders: tuple[Path, ...], out: Path | None, **options: Any) -> None:
    """Try saved agents afresh, and write the leaderboard.

    Merges every result beneath the folders into leaderboard.md, leaderboard.csv and leaderboard.html,
    and puts figures and LaTeX tables in paper/. Without --trust it reloads only this package's MPC agents
    on its own environments, so it runs no code of whoever made the results.

    \b
    Examples:
      safe-rl-gym evaluate board
      safe-rl-gym evaluate mine theirs --out merged --target-cost 35
    """
    if options["target_cost"] is not None and not math.isfinite(options["target_cost"]):
        raise click.BadParameter("must be a finite number", param_hint="--target-cost")
    with dying_on_interrupt():
        from safe_rl_gym.leaderboard import evaluation

        evaluation.evaluate(folders, out, console(), **options)


@main.command(cls=Command)
@click.argument("task")
@click.option(
    "--out", type=FOLDER, default="runs", show_default=True, metavar="DIR", help="Where the picture goes."
)
def check(task: str, out: Path) -> None:
    """Report and draw what is derived from a task's problem, and play an episode.

    \b
    Examples:
      safe-rl-gym check ConstrainedCartPole-v0
      safe-rl-gym check my_plant.py --out pictures
    """
    with dying_on_interrupt():
        from safe_rl_gym.experiments import checking

        checking.check(task, out, console())


@main.command(cls=Command)
@click.argument("log", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--state", "states", multiple=True, metavar="NAME", help="A state's column.  [default: all the others]"
)
@click.option(
    "--action", "actions", multiple=True, metavar="NAME", help="An action's.  [default: u, action, u0, ...]"
)
@click.option("--ignore", "ignored", multiple=True, metavar="NAME", help="A column that is neither.")
@click.option("--time", metavar="NAME", help="The column of seconds.  [default: time or t]")
@click.option(
    "--episode", metavar="NAME", help="One that changes at a reset.  [default: episode, run or trial]"
)
@click.option("--dt", type=float, metavar="SECONDS", help="Per step.  [default: from the time]")
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the file leaves it open."
)
@click.option(
    "--limit", "bounds", type=(str, float, float), multiple=True, metavar="NAME LOW HIGH", help="Or inf."
)
@click.option("--goal", "goals", type=(str, float), multiple=True, metavar="NAME VALUE", help="For a state.")
@click.option("--angle", "angles", multiple=True, metavar="NAME", help="A state that wraps at 2 pi.")
@click.option(
    "--delay", type=click.IntRange(min=0), default=0, metavar="STEPS", help="Until an action takes effect."
)
@click.option("--discrete", is_flag=True, help="The logged actions are the only ones.")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE.py", help="[default: LOG_task.py]")
@click.option("--overwrite", is_flag=True, help="Replace FILE.py, FILE.npz and FILE.png.")
def fit(log: Path, out: Path | None, overwrite: bool, **options: Any) -> None:
    """Fit a model to a log, write a task file, and draw the fit.

    LOG is a UTF-8 table of at most 50 MB, with a header. Each row has a state and the action taken from it.
    Options that name a column may be repeated.

    \b
    Example:
      safe-rl-gym fit cart.csv --action force --limit position -1 1 --goal position 0.8
    """
    if options["dt"] is not None and not 0 < options["dt"] < math.inf:
        raise click.BadParameter("must be a positive number", param_hint="--dt")
    with dying_on_interrupt():
        from safe_rl_gym.experiments import fitting, log_columns

        wishes = fitting.Wishes(*map(options.pop, ("bounds", "goals", "angles", "delay", "discrete")))
        fitting.fit(log, log_columns.Columns(**options), wishes, out, overwrite, console())


@main.command("paper-table", cls=Command)
@click.option("--seeds", type=SEEDS, default=10, show_default=True, metavar="N", help="Use seeds 0 to N - 1.")
@_placement_options
def paper_table(seeds: int, **placement: Any) -> None:
    """Measure the paper's Table I beside its published figures.

    \b
    Example:
      safe-rl-gym paper-table --out paper
    """
    from safe_rl_gym.leaderboard.paper import paper_runs, report_paper

    with _sweep(paper_runs(seeds), **placement) as (results, out):
        report_paper(results, out, console())


@main.command("setup-safety-gymnasium", cls=Command)
@click.option("--python", metavar="PATH", help="A Python 3.10.  [default: one from the PATH or pyenv]")
def setup_safety_gymnasium(python: str | None) -> None:
    """Install Safety-Gymnasium in $SAFE_RL_GYM_CACHE, or else ~/.cache/safe-rl-gym."""
    from safe_rl_gym.safety_gym import TASK_IDS, installation

    installation.set_up(TASK_IDS[0], python, click.echo)


@contextmanager
def _sweep(runs: list["Run"], out: Path | None, **placement: Any) -> Iterator[tuple[list["Result"], Path]]:
    """Carry out the runs, let the caller report them, then set the exit code."""
    from safe_rl_gym.experiments.progress import Placement, run_sweep
    from safe_rl_gym.experiments.sweep import new_folder

    out = out or new_folder()
    results = run_sweep(runs, Placement(out, **placement), console())
    yield results, out
    if any(result.error is not None for result in results):
        sys.exit(RUN_CRASHED)
