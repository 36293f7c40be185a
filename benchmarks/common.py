"""What the benchmarks share: the tasks, an agent's episode, and tables."""

import argparse
import runpy
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed

from benchmarks.plants import UNSEEN
from safe_rl_gym import Problem, envs
from safe_rl_gym.optimum import reference_costs

ROOT = Path(__file__).parents[1]
CART_POLE = "ConstrainedCartPole-v0"
# Those with one mean episode, and so with an optimum to compare with. `benchmarks.scenes` has the others.
ENV_IDS = [name for name in envs.ENV_IDS if gym.make(name).unwrapped.has_references]
TASKS = [*ENV_IDS, "mujoco_inverted_pendulum.py", "gymnasium_pendulum.py", *UNSEEN]


@cache
def _task_file(name: str) -> tuple[dict[str, Any], Problem]:
    functions = runpy.run_path(str(ROOT / "envs" / name))
    return functions, functions["make_problem"]()


def make(task: str, **plant: Any) -> tuple[gym.Env, Problem]:
    if task in UNSEEN:
        return UNSEEN[task].make_env(), UNSEEN[task].problem
    if task.endswith(".py"):
        functions, problem = _task_file(task)
        return functions["make_env"](), problem
    env = gym.make(task, **plant)
    return env, env.unwrapped.problem


def references(task: str) -> tuple[float, float]:
    """The optimum's cost, and that of standing still."""
    if task in UNSEEN:
        return UNSEEN[task].reference_costs()
    return (
        _task_file(task)[0]["reference_costs"]() if task.endswith(".py") else reference_costs(gym.make(task))
    )


def play(
    env: gym.Env, problem: Problem, agent: Any, seed: int, from_mean_start: bool = False
) -> tuple[Counter, dict]:
    """One episode's counts, and the seconds that each call took. An agent learns if it has `observe`."""
    start = getattr(env.unwrapped, "mean_start", None) if from_mean_start else None
    observation, _ = env.reset(seed=seed, options=None if start is None else {"state": start})
    agent.reset()
    counts, seconds, ended = Counter(), {"predict": [], "env.step": [], "observe": []}, False
    while not ended:
        action, _ = timed(seconds["predict"], agent.predict, observation)
        following, _, terminated, truncated, info = timed(seconds["env.step"], env.step, action)
        if hasattr(agent, "observe"):
            timed(seconds["observe"], agent.observe, observation, action, following, info, terminated)
            counts.update([agent.last_decision.status.value], mismatch=agent.last_decision.model_mismatch)
        state = info["state"] if "state" in info else problem.to_state(following)
        counts.update(cost=problem.task_cost(state, action), violations=problem.violates(state))
        observation, ended = following, terminated or truncated
    return counts, seconds


def timed(seconds: list[float], function: Callable, *arguments: Any, **keywords: Any) -> Any:
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    seconds.append(time.perf_counter() - start)
    return result


def plausible_plant(problem: Problem, rng: np.random.Generator) -> dict[str, float]:
    """Keywords for a built-in environment, within the declared ranges, and half the time on their ends."""
    values = problem.declared.draw_parameters(1, rng)[0]
    return dict(zip(problem.declared.parameter_names, values.tolist(), strict=True))


def in_parallel(function: Callable, cases: Iterable[tuple]) -> list:
    return Parallel(n_jobs=-1)(delayed(function)(*case) for case in cases)


def print_table(title: str, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def run_sections(sections: dict[str, Callable[[], None]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("section", nargs="?", choices=sections, help="run only this one")
    chosen = parser.parse_args().section
    for name, section in sections.items():
        if chosen in (None, name):
            section()
