"""How far a step's time strays from its median, in CPU time: python -m benchmarks.latency [SECTION]"""

import time
import warnings
from collections import Counter
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table, run_sections
from safe_rl_gym import SafeMPC, SafetyFilter, envs

STEPS = 5000
Times = tuple[np.ndarray, np.ndarray, Counter]  # the seconds to decide, those to decide and learn, and counts


class Stopwatch(gym.Wrapper):
    entered = left = 0.0

    def step(self, action: np.ndarray) -> tuple:
        self.entered = time.thread_time()
        result = self.env.step(action)
        self.left = time.thread_time()
        return result


def agent_steps(task: str, steps: int, **settings: float) -> Times:
    """Of a new SafeMPC."""
    env, counts, seconds, ended = Stopwatch(gym.make(task)), Counter(), [], True
    agent = SafeMPC(env, seed=0, **settings)
    for step in range(steps):
        if ended:
            observation, info = env.reset(seed=step)
            agent.reset(observation, info)
        start = time.thread_time()
        action, _ = agent.predict(observation)
        following, _, terminated, truncated, info = env.step(action)
        agent.observe(observation, action, following, info, terminated)
        seconds.append((env.entered - start, time.thread_time() - env.left))
        counts.update([agent.last_decision.status.value], cost=info["task_cost"], violations=terminated)
        observation, ended = following, terminated or truncated
    return *np.cumsum(seconds, axis=1).T, counts


def filter_steps(task: str, steps: int, **settings: float) -> Times:
    """Of a new filter, under random actions."""
    inner, counts, seconds, ended = Stopwatch(gym.make(task)), Counter(), [], True
    env = SafetyFilter(inner, **settings)
    env.action_space.seed(0)
    for step in range(steps):
        if ended:
            env.reset(seed=step)
        action, start = env.action_space.sample(), time.thread_time()
        _, _, terminated, truncated, info = env.step(action)
        seconds.append((inner.entered - start, time.thread_time() - inner.left))
        counts.update([info["safety_status"]], cost=info["task_cost"], violations=terminated)
        ended = terminated or truncated
    return *np.cumsum(seconds, axis=1).T, counts


def row(task: str, run: Callable[..., Times], steps: int = STEPS) -> list:
    _, whole, free = run(task, steps)
    median = float(np.median(whole))
    deciding, hurried_whole, hurried = run(task, steps, deadline=2 * median)
    ample = run(task, steps, deadline=5 * median)[2]
    return [
        f"`{task}`",
        round(1e6 * median),
        f"{np.quantile(whole, 0.999) / median:.1f}",
        f"{np.quantile(hurried_whole, 0.999) / median:.1f}",
        f"{np.mean(deciding > 2 * median):.2%}",
        f"{hurried['certified'] / steps:.0%} ({free['certified'] / steps:.0%})",
        *(f"{counts['cost'] / steps:.3g}" for counts in (free, hurried, ample)),
        sum(counts["violations"] + counts["uncertified"] for counts in (free, hurried, ample)),
    ]


def _table(title: str, run: Callable[..., Times]) -> None:
    header = ["Task", "Median, us", "99.9%, in medians", "With the deadline", "Overruns"]
    header += [
        "Certified (without)",
        "Cost per step",
        "With the deadline",
        "With one of 5 medians",
        "Violations or uncertified",
    ]
    print_table(title, header, (row(task, run) for task in envs.ENV_IDS))


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        run_sections(
            {
                "agent": lambda: _table("SafeMPC", agent_steps),
                "filter": lambda: _table("Filter", filter_steps),
            },
            __doc__,
        )
