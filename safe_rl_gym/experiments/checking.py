"""The `check` command: what was derived from a task's problem, before anything trains on it."""

from pathlib import Path

from rich.console import Console

from safe_rl_gym.compatibility import resolve_problem
from safe_rl_gym.experiments.catalogue import find_tasks
from safe_rl_gym.experiments.progress import say
from safe_rl_gym.experiments.sweep import task_folder
from safe_rl_gym.plots import plot_problem


def check(name: str, out: Path, console: Console) -> None:
    for task in find_tasks([name]):
        with task.make_env() as env:
            problem = resolve_problem(env, task.problem(env))
        say(console, task.name, "bold")
        for line in problem.report().splitlines():
            say(console, line)
        picture = task_folder(out, task.name) / "problem.png"
        picture.parent.mkdir(parents=True, exist_ok=True)
        plot_problem(problem, picture)
        say(console, f"Saved {picture}")
