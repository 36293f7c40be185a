"""Problems whose surroundings change, as a user would write them, and a simulator for any of them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import expm
from scipy.optimize import linprog

from safe_rl_gym import Problem, obstacles

INF = np.inf
HOUR, ROOM_DT, ROOM_STEPS, ROOM_START = 3600.0, 900.0, 288, (19.0, 17.0)
ROOM_TRUTH = {"loss": 90.0, "heater": 5000.0}  # W/K and W
_HOURS, _SUBSTEPS = np.arange(97.0), 4


class Simulated(gym.Env):
    """`equations` with the true parameters, by RK4 unless they are a step. `path` has every state on the way.

    `signals(step, rng)` gives their true values. `context` may be changed at any time.
    """

    def __init__(
        self,
        problem: Problem,
        equations: Callable,
        start: Any,
        truth: dict[str, float],
        steps: int,
        signals: Callable[[int, np.random.Generator], dict] = lambda step, rng: {},
    ) -> None:
        self.problem, self._equations, self._start, self._truth = problem, equations, start, truth
        self._length, self._signals, declared = steps, signals, problem.declared
        self.context = dict(declared.world.context.by_name)
        self.observation_space = gym.spaces.Box(-INF, INF, (len(start),), float)
        self.action_space = gym.spaces.Box(declared.action_low, declared.action_high, dtype=float)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.steps = np.array(self._start, float), 0
        self.path = [self.state]
        return self.state.copy(), {"context": dict(self.context)}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        problem, x, time = self.problem, self.state, self.steps * self.problem.dt
        p = self._truth | self.context | self._signals(self.steps, self.np_random)
        broken = problem.violates(x, action, time=time, context=self.context)

        def f(x: np.ndarray, time: float) -> np.ndarray:
            return np.array(self._equations(x, action, p | {"time": time}), float)

        h = problem.dt / _SUBSTEPS
        for t in time + h * np.arange(_SUBSTEPS if problem.declared.continuous else 1):
            if problem.declared.continuous:
                k2 = f(x + h / 2 * (k1 := f(x, t)), t + h / 2)
                k4 = f(x + h * (k3 := f(x + h / 2 * k2, t + h / 2)), t + h)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4) if problem.declared.continuous else f(x, t)
            self.path.append(x)
        self.state, self.steps = (
            np.where(problem.declared.angles, (x + np.pi) % (2 * np.pi) - np.pi, x),
            self.steps + 1,
        )
        now = {"time": self.steps * problem.dt, "context": self.context}
        broken |= problem.violates(self.state, **now)
        info = {"constraint_violation": broken, "task_cost": problem.task_cost(self.state, action, **now)}
        return (
            self.state.copy(),
            0.0,
            broken,
            self.steps >= self._length,
            info | {"context": dict(self.context)},
        )


def puck(x: Any, u: Any, p: Any) -> list:
    """A point mass in the plane."""
    return [x[2], x[3], u[0] / p["mass"], u[1] / p["mass"]]


def puck_problem(dt: float = 0.05, **keywords: Any) -> Problem:
    limits = {"state_limits": ([-5, -5, -2, -2], [5, 5, 2, 2]), "action_limits": ([-2, -2], [2, 2])}
    return Problem.from_ode(puck, dt, {"mass": (0.7, 1.4)}, **limits, **keywords)


@cache
def among_discs(count: int, radius: float) -> Problem:
    return puck_problem(
        context={"centres": np.full((count, 2), 10.0)},
        constraints=lambda x, u, p: obstacles.discs(x[:2], p["centres"], radius),
    )


def room(x: Any, u: Any, p: Any) -> list:
    """The temperatures of the air and of the walls."""
    outside, exchange = np.interp(p["time"] / HOUR, _HOURS, p["forecast"]), 400 * (x[1] - x[0])
    return [
        (p["heater"] * u[0] + exchange + 30 * (outside - x[0])) / 1.5e6,
        (p["loss"] * (outside - x[1]) - exchange) / 1e7,
    ]


def least_temperature(time: Any) -> Any:
    hour = time / HOUR % 24
    return np.where((hour >= 7) & (hour < 22), 20.0, 16.0)


def forecast(seed: int) -> np.ndarray:
    """Degrees outside, for each hour of four days."""
    drift = np.cumsum(np.random.default_rng(seed).normal(0, 0.3, len(_HOURS)))
    return 4 - 4 * np.cos(2 * np.pi * (_HOURS - 3) / 24) + drift


@cache
def room_problem() -> Problem:
    return Problem.from_ode(
        room,
        ROOM_DT,
        {"loss": (70, 110), "heater": (4500, 5500)},
        state_limits=([10, 5], [25, 30]),
        action_limits=([0], [1]),
        context={"forecast": forecast(0)},
        constraints=lambda x, u, p: [least_temperature(p["time"]) - x[0]],
        cost=lambda x, u, goal: u[0],
    )


def least_energy(outside: np.ndarray) -> float:
    """The sum of the actions of a controller that knows the true room and all three days, by linear programming."""
    truth, origin = ROOM_TRUTH | {"time": 0.0}, np.zeros(2)
    columns = [room(each, [0], truth | {"forecast": 0 * outside}) for each in np.eye(2)]
    columns += [
        room(origin, [1], truth | {"forecast": 0 * outside}),
        room(origin, [0], truth | {"forecast": outside**0}),
    ]
    step = expm(ROOM_DT * np.vstack([np.array(columns).T, np.zeros((2, 4))]))[:2]
    free, effects, rows, bounds = np.array(ROOM_START), np.zeros((2, ROOM_STEPS)), [], []
    for k in range(ROOM_STEPS):
        free = step[:, :2] @ free + step[:, 3] * np.interp((k + 0.5) * ROOM_DT / HOUR, _HOURS, outside)
        effects = step[:, :2] @ effects
        effects[:, k] = step[:, 2]
        rows.append(-effects[0])
        bounds.append(free[0] - least_temperature((k + 1) * ROOM_DT))
    return float(linprog(np.ones(ROOM_STEPS), rows, bounds, bounds=(0, 1)).fun)


def arm(x: Any, u: Any, p: Any) -> Any:
    """Gymnasium's Reacher-v5, whose inertia is nearly all its motors'."""
    coupling, sway = 2.2e-4 * p["load"] * np.array([np.cos(x[1]), np.sin(x[1])])
    inertia = np.array([[1.0012 + 2 * coupling, 1.7e-4 + coupling], [1.7e-4 + coupling, 1.00017]])
    forces = (
        200 * p["gear"] * u
        - p["damping"] * x[2:]
        + sway * np.array([2 * x[2] * x[3] + x[3] ** 2, -(x[2] ** 2)])
    )
    return np.concatenate([x[2:], np.linalg.solve(inertia, forces)])


def reacher_problem() -> Problem:
    """The elbow keeps clear of its stops at 3 rad, and the shoulder turns freely."""
    return Problem.from_ode(
        arm,
        0.02,
        {"load": (0.8, 1.2), "gear": (0.9, 1.1), "damping": (0.8, 1.2)},
        state_limits=([-INF, -2.8, -INF, -INF], [INF, 2.8, INF, INF]),
        action_limits=([-1, -1], [1, 1]),
        angles=[0],
        state_from_observation=lambda seen: np.r_[np.arctan2(seen[2:4], seen[:2]), seen[6:8]],
    )
