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


class Stopwatch(gym.Wrapper):
    seconds = 0.0

    def step(self, action: np.ndarray) -> tuple:
        start = time.thread_time()
        result = self.env.step(action)
        self.seconds = time.thread_time() - start
        return result


def agent_steps(task: str, steps: int, **settings: float) -> tuple[np.ndarray, np.ndarray, Counter]:
    """A new SafeMPC's seconds in each `predict`, and in that and `observe` together."""
    env, counts, seconds, ended = gym.make(task), Counter(), [], True
    agent = SafeMPC(env, seed=0, **settings)
    for step in range(steps):
        if ended:
            observation, info = env.reset(seed=step)
            agent.reset(observation, info)
        start = time.thread_time()
        action, _ = agent.predict(observation)
        predicted = time.thread_time()
        following, _, terminated, truncated, info = env.step(action)
        stepped = time.thread_time()
        agent.observe(observation, action, following, info, terminated)
        seconds.append((predicted - start, predicted - start + time.thread_time() - stepped))
        counts.update([agent.last_decision.status.value], cost=info["task_cost"], violations=terminated)
        observation, ended = following, terminated or truncated
    return *np.transpose(seconds), counts


def filter_steps(task: str, steps: int, **settings: float) -> tuple[np.ndarray, np.ndarray, Counter]:
    """The seconds that a new filter adds to each step under random actions. They cannot be told apart."""
    inner, counts, seconds, ended = Stopwatch(gym.make(task)), Counter(), [], True
    env = SafetyFilter(inner, **settings)
    env.action_space.seed(0)
    for step in range(steps):
        if ended:
            env.reset(seed=step)
        action, start = env.action_space.sample(), time.thread_time()
        _, _, terminated, truncated, info = env.step(action)
        seconds.append(time.thread_time() - start - inner.seconds)
        counts.update([info["safety_status"]], cost=info["task_cost"], violations=terminated)
        ended = terminated or truncated
    return np.array(seconds), np.array(seconds), counts


def _row(task: str, run: Callable[..., tuple[np.ndarray, np.ndarray, Counter]], steps: int) -> list:
    _, whole, free = run(task, steps)
    median = float(np.median(whole))
    deciding, _, hurried = run(task, steps, deadline=2 * median)
    return [
        f"`{task}`",
        round(1e6 * median),
        f"{np.quantile(whole, 0.999) / median:.1f}",
        f"{np.mean(deciding > 2 * median):.2%}",
        f"{np.quantile(deciding, 0.999) / median:.1f}",
        f"{hurried['certified'] / steps:.0%} ({free['certified'] / steps:.0%})",
        f"{hurried['cost'] / free['cost']:.2f}",
        hurried["violations"] + hurried["uncertified"],
    ]


def _table(title: str, run: Callable[..., tuple[np.ndarray, np.ndarray, Counter]]) -> None:
    header = ["Task", "Median, us", "99.9%, in medians", "Overruns", "99.9% with the deadline"]
    header += ["Certified (without)", "Cost, against without", "Violations or uncertified"]
    print_table(title, header, (_row(task, run, STEPS) for task in envs.ENV_IDS))


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        sections = {
            "agent": lambda: _table("SafeMPC", agent_steps),
            "filter": lambda: _table("Filter", filter_steps),
        }
        run_sections(sections, __doc__)
