"""Three plants that played no part in choosing any default. Each task was fixed before its first run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import casadi
import gymnasium as gym
import numpy as np

from safe_rl_gym import Problem
from safe_rl_gym.optimum import solve_reference_costs
from safe_rl_gym.tracing.trace import trace


def crane(x, u, p):
    """An overhead crane: [position, speed, sway, sway rate], and the force on its trolley."""
    _, speed, sway, rate = x
    sin, cos = np.sin(sway), np.cos(sway)
    force = u[0] - p["friction"] * speed + p["load"] * sin * (p["rope"] * rate**2 + 9.81 * cos)
    acceleration = force / (p["trolley"] + p["load"] * sin**2)
    return [speed, acceleration, rate, -(acceleration * cos + 9.81 * sin) / p["rope"]]


def buck_converter(x, u, p):
    """An averaged buck converter: [current, voltage], and the duty cycle."""
    current, voltage = x
    return [
        (u[0] * p["supply"] - voltage - 0.05 * current) / p["inductance"],
        (current - voltage / p["load"]) / p["capacitance"],
    ]


def spacecraft(x, u, p):
    """A rigid body: three Euler angles and three body rates, and three torques."""
    roll, pitch, _, wx, wy, wz = x
    turn = wy * np.sin(roll) + wz * np.cos(roll)
    return [
        wx + turn * np.tan(pitch),
        wy * np.cos(roll) - wz * np.sin(roll),
        turn / np.cos(pitch),
        (u[0] + (p["jy"] - p["jz"]) * wy * wz) / p["jx"],
        (u[1] + (p["jz"] - p["jx"]) * wz * wx) / p["jy"],
        (u[2] + (p["jx"] - p["jy"]) * wx * wy) / p["jz"],
    ]


@dataclass(eq=False)
class Task:
    ode: Callable
    dt: float
    steps: int
    parameters: dict[str, tuple[float, float, float]]  # lowest, true and highest
    start: list[float]
    goal: list[float | None]
    limits: dict
    noise: dict = field(default_factory=dict)

    @cached_property
    def problem(self) -> Problem:
        ranges = {name: (low, high) for name, (low, _, high) in self.parameters.items()}
        return Problem.from_ode(
            self.ode, self.dt, ranges, goal=self.goal, state_weights=1, **self.limits, **self.noise
        )

    @cached_property
    def true_step(self) -> casadi.Function:
        x, u = casadi.SX.sym("x", len(self.start)), casadi.SX.sym("u", len(self.limits["action_limits"][0]))
        rate = trace(
            self.ode, "the plant", x, u, {name: true for name, (_, true, _) in self.parameters.items()}
        )
        step = casadi.simpleRK(casadi.Function("rate", [x, u], [rate]), 10).expand()
        return casadi.Function("step", [x, u], [step(x, u, self.dt)])

    def make_env(self) -> gym.Env:
        return gym.wrappers.TimeLimit(Simulator(self), self.steps)

    def reference_costs(self) -> tuple[float, float]:
        def cost(x):
            return sum((x[i] - goal) ** 2 for i, goal in enumerate(self.goal) if goal is not None)

        return solve_reference_costs(
            self.true_step, start=self.start, stage_cost=cost, steps=self.steps, **self.limits
        )


class Simulator(gym.Env):
    def __init__(self, task: Task) -> None:
        self.task = task
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(task.start),), np.float64)
        self.action_space = gym.spaces.Box(*np.array(task.limits["action_limits"], float), dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.state = np.array(self.task.start, float)
        return self._noisy(self.state, "sensor_noise"), {}

    def step(self, action: np.ndarray) -> tuple:
        self.state = self.task.true_step(self.state, self._noisy(action, "disturbance")).full().ravel()
        broken = self.task.problem.violates(self.state)
        return self._noisy(self.state, "sensor_noise"), 0.0, broken, False, {"state": self.state}

    def _noisy(self, values: np.ndarray, kind: str) -> np.ndarray:
        return values + self.task.noise.get(kind, 0) * self.np_random.uniform(-1, 1, len(values))


_ATTITUDES = np.array([0.6, 0.6, 1.0, 0.05, 0.05, 0.05])
UNSEEN = {
    "crane": Task(
        crane,
        dt=0.2,
        steps=100,
        parameters={
            "trolley": (900, 1060, 1100),
            "load": (300, 400, 700),
            "rope": (4.5, 5.3, 5.5),
            "friction": (50, 80, 200),
        },
        start=[0, 0, 0, 0],
        goal=[9.5, None, None, None],
        limits={
            "state_limits": ([-1, -2, -0.15, -np.inf], [10, 2, 0.15, np.inf]),
            "action_limits": ([-2000], [2000]),
        },
    ),
    "buck converter": Task(
        buck_converter,
        dt=2e-5,
        steps=100,
        parameters={
            "supply": (22, 23, 26),
            "inductance": (9e-5, 10.5e-5, 11e-5),
            "capacitance": (1.8e-4, 2e-4, 2.6e-4),
            "load": (4, 5, 8),
        },
        start=[1, 5],
        goal=[None, 12],
        limits={"state_limits": ([-1, 0], [5, 13]), "action_limits": ([0], [1])},
        noise={"sensor_noise": 0.02, "disturbance": 0.005},
    ),
    "spacecraft": Task(
        spacecraft,
        dt=1.0,
        steps=80,
        parameters={"jx": (9, 10.6, 11), "jy": (13, 13.8, 17), "jz": (18, 21.2, 22)},
        start=[-0.2, 0.2, -0.5, 0, 0, 0],
        goal=[0.5, -0.4, 0.92, None, None, None],
        limits={"state_limits": (-_ATTITUDES, _ATTITUDES), "action_limits": ([-0.1] * 3, [0.1] * 3)},
    ),
}
