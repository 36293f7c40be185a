"""A plant that SciPy integrates, with everything about it free to change between steps."""

import warnings
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy.integrate import odeint

from safe_rl_gym import ModelMismatchWarning, SafetyFilter


class Rig(gym.Env):
    """`truth(episode, step)` gives the parameters, and `error(step)` is added to the next state."""

    def __init__(self, problem, ode, start, truth, error=lambda step: 0.0, dtype=np.float64):
        self.problem, self.ode, self.start, self.error, self.dtype = problem, ode, start, error, dtype
        self.truth = truth if callable(truth) else lambda episode, step: truth
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(start),), dtype)
        limits = problem.declared.action_low, problem.declared.action_high
        self.action_space = gym.spaces.Box(*limits, dtype=np.float64)
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps, self.episode = np.array(self.start, float), 0, self.episode + 1
        return self.state.astype(self.dtype), {}

    def step(self, action):
        parameters = self.truth(self.episode, self.steps)
        times = [0, self.problem.dt]
        path = odeint(lambda x, _: self.ode(x, action, parameters), self.state, times, rtol=1e-10, atol=1e-12)
        self.state, self.steps = path[-1] + self.error(self.steps), self.steps + 1
        return self.state.astype(self.dtype), 0.0, self.problem.violates(self.state), False, {}


class Outcome(NamedTuple):
    states: np.ndarray  # of the last episode
    statuses: list
    violations: list  # the status of each step that broke a limit
    alarms: int  # steps with a mismatch
    warnings: list
    advice: str | None

    def assert_kept_its_promise(self):
        assert self.violations == [] and "uncertified" not in self.statuses
        assert (self.alarms, self.warnings, self.advice) == (0, [], None)


def run(rig, steps, policy=None, agent=None, episodes=1, announce_resets=True, **settings):
    """Play `policy(state, step)` through a filter, or else `agent`."""
    env = SafetyFilter(rig, **settings) if policy else rig
    actor, statuses, violations, alarms = env if policy else agent, [], [], 0
    with warnings.catch_warnings(record=True, action="always", category=ModelMismatchWarning) as caught:
        for _ in range(episodes):
            seen, states = env.reset()[0], []
            if agent and announce_resets:
                agent.reset()
            for step in range(steps):
                action = np.array(policy(seen, step), float) if policy else agent.predict(seen)[0]
                before, (seen, _, crashed, _, _) = seen, env.step(action)
                if agent:
                    agent.observe(before, action, seen, terminated=crashed)
                statuses.append(actor.last_decision.status)
                states.append(rig.state)
                alarms += actor.last_decision.model_mismatch
                if crashed:
                    violations.append(statuses[-1])
                    break
    messages = [str(each.message) for each in caught if each.category is ModelMismatchWarning]
    return Outcome(np.array(states), statuses, violations, alarms, messages, actor.advice)
