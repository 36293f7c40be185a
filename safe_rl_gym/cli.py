"""The `safe-rl-gym` command. Each subcommand imports what it needs, so that `--help` is quick."""

import io
import math
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safe_rl_gym import __version__
from safe_rl_gym.errors import FileFormatError, ProblemError
from safe_rl_gym.experiments import limits

if TYPE_CHECKING:
    from rich.console import Console

    from safe_rl_gym.experiments.results import Result, Run

RUN_CRASHED, BAD_INPUT, INTERRUPTED = 1, 2, 130
PIPE_WIDTH = 160  # characters
HELP_OPTIONS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
FOLDER = click.Path(file_okay=False, path_type=Path)
SEEDS = click.IntRange(1, limits.MAX_SEEDS)
EVALUATION_EPISODES = click.IntRange(0, limits.MAX_EVALUATION_EPISODES)


class _Command(click.Command):
    """Ends with a message and an exit code, not a traceback, for whatever a user can put right."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.context_settings = HELP_OPTIONS  # train.py and evaluate.py run outside the group

    def invoke(self, context: click.Context) -> Any:
        try:
            from safe_rl_gym.experiments.inputs import InputError, printable

            try:
                return super().invoke(context)
            except BrokenPipeError:
                raise  # click ends quietly
            except (InputError, FileFormatError, ProblemError, OSError) as error:
                click.echo("Error: " + "\n".join(map(printable, str(error).splitlines())), err=True)
                context.exit(BAD_INPUT)
        except KeyboardInterrupt:
            context.exit(INTERRUPTED)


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


@main.command(cls=_Command)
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

        report_training(results, out, _console())


@main.command(cls=_Command)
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
    with _dying_on_interrupt():
        from safe_rl_gym.leaderboard import evaluation

        evaluation.evaluate(folders, out, _console(), **options)


@main.command(cls=_Command)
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
    with _dying_on_interrupt():
        from safe_rl_gym.experiments import checking

        checking.check(task, out, _console())


@main.command("paper-table", cls=_Command)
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
        report_paper(results, out, _console())


@main.command("setup-safety-gymnasium", cls=_Command)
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
    results = run_sweep(runs, Placement(out, **placement), _console())
    yield results, out
    if any(result.error is not None for result in results):
        sys.exit(RUN_CRASHED)


@contextmanager
def _dying_on_interrupt() -> Iterator[None]:
    """CasADi swallows KeyboardInterrupt. Files are written atomically, so dying on the spot loses none."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _console() -> "Console":
    from rich.console import Console

    class ConsoleWithCursor(Console):
        """A progress bar would hide the cursor, and a process that a signal ends cannot bring it back."""

        def show_cursor(self, show: bool = True) -> bool:
            return False

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    return ConsoleWithCursor(width=None if sys.stdout.isatty() else PIPE_WIDTH, highlight=False)
