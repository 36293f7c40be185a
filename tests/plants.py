"""Small plants as a user would write them, an environment for them, and the loops that the tests share."""

import copy
from functools import cache
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from safe_rl_gym import Decision, Problem

CART = {
    "dt": 0.1,
    "parameters": {"mass": (0.8, 1.2)},
    "state_limits": ([-1, -2], [1, 2]),
    "action_limits": ([-1], [1]),
    "goal": [0.8, None],
}
CART_START = (-0.5, 0.0)


def cart(x, u, p):
    return [x[1], 3 * u[0] / p["mass"]]


def cart_problem(ode=cart, **changes):
    return Problem.from_ode(ode, **CART | changes)


shared_cart_problem = cache(cart_problem)


class OdeEnv(gym.Env):
    """Integrates `ode` on plain numbers, so that it shares no code with the agent's model."""

    def __init__(self, problem, ode=cart, start=CART_START, dtype=np.float32, **parameters):
        self.problem, self.ode, self.start = problem, ode, start
        self.parameters = {"mass": 1.1} | parameters
        self.observation_space = gym.spaces.Box(-1e12, 1e12, (len(start),), np.float64)
        limits = np.array([problem.declared.action_low, problem.declared.action_high], dtype)
        self.action_space = gym.spaces.Box(*limits, dtype=dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array((options or {}).get("state", self.start), float)
        return self.state.copy(), {}

    def step(self, action):
        self.received = np.array(action)
        assert (self.action_space.low <= action).all() and (action <= self.action_space.high).all()
        self.state = self.advance(self.state, self.received.astype(float))
        violated = self.problem.violates(self.state)
        info = {"state": self.state.copy(), "task_cost": self.problem.task_cost(self.state)}
        return self.state.copy(), 1.0, violated, False, info | {"constraint_violation": violated}

    def advance(self, x, u):
        def rate(x):
            return np.array(self.ode(x, u, self.parameters), float)

        h = self.problem.dt / 2
        for _ in range(2):
            k1 = rate(x)
            k2 = rate(x + h / 2 * k1)
            k3 = rate(x + h / 2 * k2)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + h * k3))
        return x


def toy(problem=None, *arguments, **keywords):
    """By default the cart, in episodes of 50 steps."""
    return gym.wrappers.TimeLimit(OdeEnv(problem or shared_cart_problem(), *arguments, **keywords), 50)


def built_in(name="ConstrainedCartPole", **keywords):
    return gym.make(f"safe_rl_gym:{name}-v0", **keywords)


class Episode(NamedTuple):
    decisions: list[Decision]
    states: np.ndarray  # the true state after each step
    cost: float
    violated: bool

    @property
    def actions(self):
        return np.array([decision.action for decision in self.decisions])

    @property
    def statuses(self):
        return [decision.status for decision in self.decisions]


def play(agent, env, observation, steps=50):
    """Act and learn from `observation` on, to the episode's end at most."""
    decisions, infos = [], []
    for _ in range(steps):
        action, _ = agent.predict(observation)
        following, _, terminated, truncated, info = env.step(action)
        agent.observe(observation, action, following, info, terminated=terminated)
        decisions.append(agent.last_decision)
        infos.append(info)
        observation = following
        if terminated or truncated:
            break
    states = np.array([info["state"] for info in infos])
    return Episode(decisions, states, sum(info["task_cost"] for info in infos), info["constraint_violation"])


def episode(agent, env, seed=0, start=None, steps=50):
    observation, _ = env.reset(seed=seed, options=None if start is None else {"state": start})
    agent.reset()
    return play(agent, env, observation, steps)


def drive(env, policy, steps=50, seed=0):
    """The infos of one episode under `policy`, each with its step's reward."""
    observation, _ = env.reset(seed=seed)
    infos = []
    for _ in range(steps):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        infos.append(info | {"reward": reward})
        if terminated or truncated:
            break
    return infos


def column(infos, key):
    return np.array([info[key] for info in infos])


def full_ahead(observation):
    return np.ones(1, np.float32)


def belief(agent_or_filter):
    """What has been learned: a row for each coefficient, with its estimate and the width of its range."""
    low, high, estimate = agent_or_filter.core.learner.remaining
    return np.column_stack([estimate, high - low])


def assert_continue_alike(first, second, env, observation):
    """For the rest of this episode, and through the next."""
    actions = [
        np.vstack([play(agent, own, observation).actions, episode(agent, own, steps=10).actions])
        for agent, own in [(first, copy.deepcopy(env)), (second, copy.deepcopy(env))]
    ]
    np.testing.assert_array_equal(*actions)
