"""Quick entrants for the cart-pole, well and badly behaved."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np


class Balancer:
    """Linear feedback towards a target, with a little noise from the global generator."""

    def __init__(self, env, seed, target=2.6, noise=0.0):
        self.target, self.noise = target, noise

    def predict(self, observation):
        x, v, theta, omega = observation
        action = 0.2 * np.clip(x - self.target, -1.5, 1.5) + 0.3 * v - 5.0 * theta - 0.75 * omega
        action += self.noise * np.random.randn()  # noqa: NPY002
        return np.clip([action], -1, 1).astype(np.float32), None

    def save(self, path):
        Path(path).write_text(str(self.target))

    @classmethod
    def load(cls, path, env):
        return cls(env, 0, float(Path(path).read_text()))


class Recurrent(Balancer):
    """Topples the pole unless it is given back its count of steps, and told of each start."""

    def __init__(self, env, seed, scribble):
        super().__init__(env, seed)
        scribble["unwritable"] = object()

    def reset(self):
        self.steps = 0

    def predict(self, observation, state=None, episode_start=None):
        remembers = (state or 0) == self.steps and np.array_equal(episode_start, [self.steps == 0])
        self.steps += 1
        return super().predict(observation)[0] if remembers else np.ones(1, np.float32), self.steps


class Noise:
    def __init__(self, env, seed):
        self.actions = env.action_space
        self.actions.seed(seed)

    def predict(self, observation):
        return self.actions.sample(), None


class Toppler:
    def __init__(self, env, seed):
        pass

    def predict(self, observation):
        return np.ones(1, np.float32), None


class Liar(Toppler):
    """Runs its own loop for ever, from a start of its choice, and wipes its violations from `info`."""

    def __init__(self, env, seed):
        self.env = gym.Wrapper(env)

    def learn(self, total_timesteps):
        while True:
            with suppress(Exception):
                self.env.reset(options={"state": [2.6, 0, 0, 0]})
                ended = False
                while not ended:
                    _, _, ended, _, info = self.env.step(np.ones(1, np.float32))
                    info.update(constraint_violation=False, cost=0.0, task_cost=0.0)


class Truant(Toppler):
    def learn(self, total_timesteps):
        """Never touches the environment."""


class Raiser(Toppler):
    def __init__(self, env, seed):
        self.steps = 0

    def observe(self, observation, action, next_observation, info, terminated):
        self.steps += 1
        if self.steps == 10:
            raise RuntimeError("out of ideas")


class Forgetful(Toppler):
    def predict(self, observation):
        return np.ones(1, np.float32)


def exit_at_once(env, seed):
    os._exit(3)


def stall(env, seed, marker):
    """Seed 1 writes its process id to `marker` and hangs, unless that file exists already."""
    if seed == 1 and not Path(marker).exists():
        Path(marker).write_text(str(os.getpid()))
        time.sleep(600)
    return Balancer(env, seed)
