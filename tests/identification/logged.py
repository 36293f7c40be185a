"""Plants that the fit sees only through a log. Their own equations are the truth that the tests compare with."""

from collections import Counter
from functools import cache

import gymnasium as gym
import numpy as np

from safe_rl_gym import Problem

LIMITS = ([-1, -2], [1, 2])


def cart(x, u):
    speed = x[1] + 0.05 * (2 * u[0] - 0.5 * x[1] - np.sin(2 * x[0]))
    return np.array([x[0] + 0.05 * speed, speed])


def spring(x, u):
    speed = x[1] + 0.05 * (2 * u[0] - 0.5 * x[1] - 2 * x[0])
    return np.array([x[0] + 0.05 * speed, speed])


class Plant(gym.Env):
    def __init__(self, step, noise=0.0, start=(0, 0)):
        self.advance, self.noise, self.start = step, np.array(noise), np.array(start, float)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start
        return self._read(), {}

    def step(self, action):
        self.state = self.advance(self.state, action)
        return self._read(), 0.0, False, False, {}

    def _read(self):
        return self.state + self.noise * self.np_random.normal(size=2)


def record(step, steps=2000, size=1.0, hold=6, seed=0, **keywords):
    """States, actions and next states, under random actions that are held for a while."""
    env, rng, rows = Plant(step, **keywords), np.random.default_rng(seed), []
    for count in range(steps):
        if count % 100 == 0:
            state = env.reset(seed=int(rng.integers(2**31)))[0]
        if count == 0 or rng.random() * hold < 1:
            action = rng.uniform(-size, size, 1)
        rows.append((state, action, state := env.step(action)[0]))
    return [np.array(column) for column in zip(*rows, strict=True)]


def fitted(log, state_limits=LIMITS, **keywords):
    return Problem.from_data(*log, dt=0.05, state_limits=state_limits, action_limits=([-1], [1]), **keywords)


@cache
def gently_logged_spring():
    return fitted(record(spring, size=0.2), goal=[0.8, None])


def shake(env, steps):
    """Full actions, from side to side. Returns the true states, and a count of the statuses and mismatches."""
    rng, states, counts = np.random.default_rng(1), [], Counter()
    env.reset(seed=0)
    for count in range(steps):
        if count == 0 or rng.random() < 0.04:
            action = rng.choice([-1.0, 1.0], 1)
        info = env.step(action)[4]
        states.append(env.unwrapped.state)
        counts.update({info.get("safety_status"): 1}, mismatch=info.get("model_mismatch", 0))
    return np.array(states), counts


def model_misses(problem, step, z):
    """Of the fitted model against the truth, at rows of [state, action]."""
    model = problem.declared.coverage.model
    return np.abs([model(each).full().ravel() - step(each[:2], each[2:]) for each in z])


def region(face):
    """(2, 3) the box in which an agent or a filter trusts its model now."""
    return face.problem.declared.coverage.extent(face.core.learner.tracks[0].situation.context)
