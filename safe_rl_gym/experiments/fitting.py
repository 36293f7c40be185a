"""The `fit` command: from a log to a task file, the steps that it reads, and a picture of the fit."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.log_columns import Columns, Steps, find_column, read_steps
from safe_rl_gym.experiments.progress import say
from safe_rl_gym.files import write_atomically
from safe_rl_gym.identification.deriving import derive
from safe_rl_gym.identification.figure import draw_fit
from safe_rl_gym.identification.fitting import fit_log
from safe_rl_gym.identification.stand_in import calm_start, save_steps
from safe_rl_gym.problem import Problem

_KEYWORDS = (
    "In this command, limits are --limit, `angles` is --angle, `delay` is --delay and `discrete_actions` is "
    "--discrete. Rows are counted from 0, at the first row of numbers."
)
# Whatever comes from the log is filled in as a Python literal, and never into a comment or a docstring.
_TASK = '''"""A task that `safe-rl-gym fit` wrote from a log. Building its problem fits the model again."""

from functools import cache
from math import inf  # noqa: F401
from pathlib import Path

from safe_rl_gym import Problem
from safe_rl_gym.identification.stand_in import load_steps, stand_in

LOG = {log}
ACTION_NAMES = {action_names}
STEPS = Path(__file__).with_name({steps})


@cache
def make_problem():
    return Problem.from_data(
        *load_steps(STEPS, digest={digest}),
{keywords}
    )


def make_env(render_mode=None):
    """NOT YOUR PLANT: this simulates the fitted model, so it cannot show that the fit is wrong.

    Return your own environment here. Its observation must be the state, in the order of state_names.
    """
    return stand_in(make_problem(), start={start})
'''


@dataclass(frozen=True)
class Wishes:
    """What the user says of the plant, by the names of its columns."""

    limits: Sequence[tuple[str, float, float]] = ()
    goals: Sequence[tuple[str, float]] = ()
    angles: Sequence[str] = ()
    delay: int = 0
    discrete: bool = False


def fit(
    log: Path, columns: Columns, wishes: Wishes, out: Path | None, overwrite: bool, console: Console
) -> None:
    task = out or log.with_name(f"{log.stem}_task.py")
    if task.suffix != ".py":
        raise InputError(f"{task}: a task file is Python, so --out must end in .py")
    files = _, data, picture = task, task.with_suffix(".npz"), task.with_suffix(".png")
    _require_room(files, log, overwrite)
    steps = read_steps(log, columns)
    keywords = _keywords(steps, wishes)
    for line in _on_columns(steps, keywords, wishes):
        say(console, line)

    arrays, options = (steps.states, steps.actions, steps.next_states), dict(keywords)
    dt, goal, limits = options.pop("dt"), options.pop("goal", None), options.pop("state_limits")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fit leaves out")  # the report says the same
            found, declared = fit_log(arrays, dt, limits, options.pop("action_limits"), options)  # type: ignore[arg-type]
    except ProblemError as error:
        raise ProblemError(f"{error}.\n{_KEYWORDS}") from None
    figure = draw_fit(found, declared, steps.action_names, log.name)
    try:
        problem = derive(Problem, found, declared, goal)
    except ProblemError as error:
        refused = task.with_name(f"{task.stem}_refused.png")
        if not os.path.lexists(refused):
            write_atomically(refused, figure)
            say(console, f"Saved {refused}")
        raise ProblemError(f"{error}\n{_KEYWORDS}") from None

    for line in ["", *problem.report().splitlines(), ""]:
        say(console, line)
    start = calm_start(problem, found)
    _require_room(files, log, overwrite)  # again, as fitting takes a while
    literals = {"log": log.name, "action_names": steps.action_names, "steps": data.name, "start": start}
    literals["digest"] = save_steps(data, *arrays)
    lines = "\n".join(f"        {name}={value!r}," for name, value in keywords.items())
    text = _TASK.format(keywords=lines, **{name: repr(value) for name, value in literals.items()})
    write_atomically(task, text.encode())
    write_atomically(picture, figure)
    for path in files:
        say(console, f"Saved {path}")
    say(
        console,
        "The task's environment is the fitted model, not your plant, until you edit its make_env.",
        "bold",
    )


def _require_room(files: Sequence[Path], log: Path, overwrite: bool) -> None:
    for path in filter(os.path.lexists, files):
        if path.exists() and path.samefile(log):
            raise InputError(f"{path} is the log itself: choose another name with --out")
        if path.is_dir():
            raise InputError(f"{path} is a folder: choose another name with --out")
        if not overwrite:
            raise InputError(f"{path} exists: choose another name with --out, or replace it with --overwrite")


def _keywords(steps: Steps, wishes: Wishes) -> dict[str, Any]:
    """Of `Problem.from_data`, as plain Python values."""
    names, n = [*steps.state_names, *steps.action_names], len(steps.state_names)
    actions = steps.actions[np.isfinite(steps.actions).all(axis=1)]
    if not len(actions):
        raise InputError(f"no row has a number for each of {', '.join(map(repr, steps.action_names))}")
    low, high = [-math.inf] * n + actions.min(axis=0).tolist(), [math.inf] * n + actions.max(axis=0).tolist()
    for name, least, most in wishes.limits:
        if not least < most:
            raise InputError(f"--limit {name} needs LOW < HIGH, got {least:g} and {most:g}")
        column = find_column(name, names, "--limit, among the states and actions")
        low[column], high[column] = least, most
    for j in (j for j in range(n, len(names)) if low[j] == high[j]):
        raise InputError(
            f"the log excites too little: {names[j]!r} is {low[j]:g} in every row. Log steps that vary it"
        )
    if not all(math.isfinite(value) for _, value in wishes.goals):
        raise InputError("each --goal must be a finite number")
    optional = {
        "goal": {
            find_column(name, names[:n], "--goal, among the states"): value for name, value in wishes.goals
        },
        "angles": sorted(
            {find_column(name, names[:n], "--angle, among the states") for name in wishes.angles}
        ),
        "delay": wishes.delay,
        "discrete_actions": np.unique(actions, axis=0).tolist() if wishes.discrete else None,
    }
    return {
        "dt": steps.dt,
        "state_names": steps.state_names,
        "state_limits": (low[:n], high[:n]),
        "action_limits": (low[n:], high[n:]),
    } | {name: value for name, value in optional.items() if value}


def _on_columns(steps: Steps, keywords: dict[str, Any], wishes: Wishes) -> list[str]:
    names, n = [*steps.state_names, *steps.action_names], len(steps.state_names)
    limited = {find_column(name, names, "--limit") for name, *_ in wishes.limits}
    actions = ", ".join(f"u[{j}] is {name!r}" for j, name in enumerate(steps.action_names))
    lines = [
        f"Read {len(steps.states):,} rows, {keywords['dt']:g} s apart.",
        f"States: {', '.join(map(repr, steps.state_names))}. Actions: {actions}.",
    ]
    for these, what in [
        (steps.unused_names, "Not used"),
        (
            [names[j] for j in range(n) if j not in limited],
            "With no --limit, and so held only to where the data reach",
        ),
        (
            [names[j] for j in range(n, len(names)) if j not in limited],
            "With no --limit, and so held to the logged range",
        ),
    ]:
        lines += [f"{what}: {', '.join(map(repr, these))}."] * bool(these)
    return lines
