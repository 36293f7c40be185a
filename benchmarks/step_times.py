"""Mean microseconds of a step on the built-in plants, as JSON. It uses only names that every release has."""

import json
import sys
import time
import warnings
from collections import defaultdict

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from safe_rl_gym import SafeMPC, SafetyFilter, envs

ENV_IDS = envs.ENV_IDS[:5]  # those that every release has
RANDOM_STEPS, EPISODES = 4000, 8


class Stopwatch(gym.Wrapper):
    seconds = 0.0

    def step(self, action: np.ndarray) -> tuple:
        start = time.perf_counter()
        result = self.env.step(action)
        self.seconds += time.perf_counter() - start
        return result


def filter_time(task: str, seed: int) -> float:
    """What a new filter adds to a step under random actions, learning included."""
    inner = Stopwatch(gym.make(task))
    outer = Stopwatch(SafetyFilter(inner))
    outer.action_space.seed(seed)
    outer.reset(seed=seed)
    for _ in range(RANDOM_STEPS):
        if any(outer.step(outer.action_space.sample())[2:4]):
            outer.reset()
    return 1e6 * (outer.seconds - inner.seconds) / RANDOM_STEPS


def agent_time(task: str, seed: int, make_agent=SafeMPC) -> float:
    """`predict`, plus `observe` if there is one, over a new agent's first episodes."""
    env, seconds = gym.make(task), []
    agent = make_agent(env)
    for episode in range(EPISODES):
        observation, ended = env.reset(seed=100 * seed + episode)[0], False
        agent.reset()
        while not ended:
            start = time.perf_counter()
            action, _ = agent.predict(observation)
            predicted = time.perf_counter()
            following, _, terminated, truncated, info = env.step(action)
            stepped = time.perf_counter()
            if hasattr(agent, "observe"):
                agent.observe(observation, action, following, info, terminated)
            seconds.append(predicted - start + time.perf_counter() - stepped)
            observation, ended = following, terminated or truncated
    return 1e6 * float(np.mean(seconds))


def main(seed: int) -> None:
    times = defaultdict(dict)
    SafeMPC(gym.make(ENV_IDS[0])).learn(2)  # loads the native code
    for task in ENV_IDS:
        times["filter"][task], times["agent"][task] = filter_time(task, seed), agent_time(task, seed)
    print(json.dumps(times))


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main(int(sys.argv[1]))
