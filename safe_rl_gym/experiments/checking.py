"""The `check` command: what was derived from a task's problem, before anything trains on it."""

import copy
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from rich.console import Console

from safe_rl_gym.agents.safe_mpc import SafeMPC
from safe_rl_gym.compatibility import resolve_problem
from safe_rl_gym.decision import Status
from safe_rl_gym.errors import ModelMismatchWarning, StuckWarning
from safe_rl_gym.estimation.senses import Senses
from safe_rl_gym.experiments.catalogue import find_tasks
from safe_rl_gym.experiments.progress import say
from safe_rl_gym.experiments.sweep import task_folder
from safe_rl_gym.explanations.wording import numbers
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plots import plot_problem
from safe_rl_gym.problem import Problem

_MOST_TICKS = 1000  # for an episode that never ends
_MOVED = 0.01  # in scales


def check(name: str, out: Path, console: Console) -> None:
    for task in find_tasks([name]):
        with task.make_env() as env:
            problem = resolve_problem(env, task.problem(env))
            say(console, task.name, "bold")
            for line in [*problem.report().splitlines(), ""]:
                say(console, line)
            for line in _play(env, problem):
                say(console, line)
            if notice := getattr(env.unwrapped, "stands_in", None):
                say(console, notice, "bold")
        picture = task_folder(out, task.name) / "problem.png"
        picture.parent.mkdir(parents=True, exist_ok=True)
        plot_problem(problem, picture)
        say(console, f"Saved {picture}")


def _play(env: gym.Env, problem: Problem) -> list[str]:
    """One episode of a new SafeMPC, and whether the plant can move."""
    if not problem.aim.exists and problem.declared.cost is None:
        return [
            "The problem has no goal and no cost, so it serves a SafetyFilter, and SafeMPC plays no episode."
        ]
    agent, (observation, info) = SafeMPC(env, problem, seed=0), env.reset(seed=0)
    agent.reset(observation, info)
    track, sensed = agent.core.learner.tracks[0], problem.declared.sensors is not None
    states, statuses = [agent.core.perception.state(track, problem.to_reading(observation))], []
    broke = not sensed and problem.declared.violates(states[0], is_reading=True)
    costs = [problem.task_cost(states[0], context=agent.context)]
    with warnings.catch_warnings():  # the advice below says the same
        warnings.simplefilter("ignore", StuckWarning)
        warnings.simplefilter("ignore", ModelMismatchWarning)
        for _ in range(_MOST_TICKS * problem.stride):
            before, (action, _) = copy.deepcopy(observation), agent.predict(observation)
            observation, _, terminated, truncated, info = env.step(action)
            senses = agent.core.perception.senses(track) if sensed else None  # which an episode's end drops
            agent.observe(before, action, observation, info, terminated=terminated)
            states.append(senses.estimate[0].copy() if senses else problem.to_state(observation))
            broke |= _is_beyond(problem, senses, states[-1], info)
            statuses.append(agent.last_decisions[0].status)
            costs.append(
                problem.task_cost(states[-1], time=len(statuses) * problem.dt, context=agent.context)
            )
            if terminated or truncated:
                break
        agent.reset()
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in Status if status in statuses)
    lines = [
        f"One episode of SafeMPC, {len(statuses)} steps: {counts}",
        f"It went from {numbers(states[0])} to {numbers(states[-1])}, and the task cost of a step from "
        f"{costs[0]:.3g} to {costs[-1]:.3g}.",
    ]
    if broke:
        lines.append("It broke a limit.")
    if agent.core.learner.advice:
        return [*lines, agent.core.learner.advice]
    if agent.advice:
        return [*lines, f"The plant cannot move freely. {agent.advice}"]
    if (np.ptp(states, axis=0) > _MOVED * problem.plant.scale[: problem.n_states]).any():
        return [*lines, "The plant can move."]
    return [
        *lines,
        "The plant stayed where it started, though nothing held it back: is it already at its goal?",
    ]


def _is_beyond(problem: Problem, senses: Senses | None, state: Array, info: Mapping[str, Any]) -> bool:
    """Whether a limit is surely broken. An estimate may lie beyond one that the plant keeps."""
    declared = problem.declared
    if senses is None:
        return declared.violates(state, is_reading=True)
    if "constraint_violation" in info:
        return bool(info["constraint_violation"])
    if np.shape(info.get("state", ())) == state.shape:
        return declared.violates(np.asarray(info["state"], float))
    radius, rows = senses.estimate[1], declared.constraint_rows
    outside = np.r_[
        state - declared.state_high, declared.state_low - state, rows @ state - declared.constraint_bounds
    ]
    return bool((outside > np.r_[radius, radius, np.abs(rows) @ radius]).any())
