"""Runs one Safety-Gymnasium task, and answers each line of JSON with another.

This is a script for Python 3.10, in which safe_rl_gym is not installed. It is all that touches the simulator.
"""

import json
import math
import os
import signal
import sys
from importlib import import_module
from typing import Any

GREETING = "safe-rl-gym server"


class Simulator:
    def make(self, task_id: str) -> dict[str, Any]:
        package = import_module("safety_gymnasium")
        self._env = package.make(task_id)
        return {"version": package.__version__}

    def reset(self, seed: int | None) -> dict[str, Any]:
        observation, info = self._env.reset(seed=seed)
        task = self._env.unwrapped.task
        hazards = task.hazards.pos if hasattr(task, "hazards") else []
        self._hazards = [number for centre in hazards for number in centre[:2]]  # they never move
        return {"observation": self._extended(observation), "info": info}

    def step(self, action: list[float]) -> dict[str, Any]:
        observation, reward, cost, terminated, truncated, info = self._env.step(action)
        return {
            "observation": self._extended(observation),
            "reward": float(reward),
            "cost": float(cost),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "info": info,
        }

    def _extended(self, observation: Any) -> list[float]:
        robot = self._env.unwrapped.task.agent
        position, rotation = robot.pos, robot.mat
        heading = math.atan2(rotation[1][0], rotation[0][0])
        return [float(number) for number in (*observation, *position[:2], heading, *self._hazards)]


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the client, which then closes the pipe
    # Whatever Python or MuJoCo prints from here on goes to stderr.
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    print("\n" + GREETING, file=replies, flush=True)
    simulator = Simulator()
    for line in sys.stdin:
        try:
            method, argument = json.loads(line)
            reply = json.dumps(getattr(simulator, method)(argument), default=lambda value: value.tolist())
        except Exception as error:
            reply = json.dumps({"error": f"{type(error).__name__}: {error}"})
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve()
