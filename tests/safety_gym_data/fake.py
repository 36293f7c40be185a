"""Stands in for the package `safety_gymnasium`. Some thrusts make it fail."""

import os
import random
from types import SimpleNamespace

__version__ = "1.0.0"
print("noise on import")


class Env:
    def __init__(self, task_id):
        self.unwrapped, self.sensors, self.rng = self, 60 if "Goal" in task_id else 28, random.Random()
        self.task = SimpleNamespace(agent=SimpleNamespace(pos=[0.5, -0.5, 0.1], mat=[[0, -1], [1, 0]]))
        if "Goal" in task_id:
            self.task.hazards = SimpleNamespace(pos=[[i, 2, 0] for i in range(8)])

    def reset(self, seed):
        if seed is not None:
            self.rng.seed(seed)
        self.steps = 0
        return [self.rng.random()] + [0.0] * (self.sensors - 1), {}

    def step(self, action):
        os.write(1, b'{"noise": "from C"}\n' * 5000)  # more than a pipe holds
        if action[0] == -0.25:
            raise RuntimeError("unstable")
        if action[0] == -0.5:
            os.write(2, b"last words")
            os._exit(3)
        self.steps += 1
        cost = float(action[0] > 0.5)
        return action + [0.0] * (self.sensors - 2), 0.25, cost, False, self.steps == 3, {"cost_sum": cost}


make = Env
