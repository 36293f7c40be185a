"""Plants with discrete actions, each with a simulator that shares no code with the certificate."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.worlds import INF, Simulated, puck
from safe_rl_gym import Problem, obstacles


class Switched(gym.Wrapper):
    """Takes an index into the problem's table, and gives the plant that row."""

    def __init__(self, env: Simulated, space: gym.Space | None = None) -> None:
        super().__init__(env)
        self._table = env.problem.declared.choices
        self.action_space = env.action_space = space or gym.spaces.Discrete(len(self._table))

    def step(self, action: Any) -> Any:
        space: Any = self.action_space
        assert space.contains(action), action
        sizes = getattr(space, "nvec", None)
        index = action - space.start if sizes is None else np.ravel_multi_index(action - space.start, sizes)
        return self.env.step(self._table[index])


class Case(NamedTuple):
    equations: Callable
    dt: float
    ranges: dict[str, tuple[float, float]]
    limits: tuple[list[float], list[float]]
    choices: list
    start: list[float]
    goal: list[float | None]
    keywords: dict[str, Any] = {}  # noqa: RUF012

    def problem(self) -> Problem:
        given = {"state_limits": self.limits, "discrete_actions": self.choices, "goal": self.goal}
        return Problem.from_ode(self.equations, self.dt, self.ranges, **given | self.keywords)

    def plant(self, problem: Problem, end: int, steps: int, space: gym.Space | None = None) -> gym.Env:
        """With every parameter at one end of its range."""
        truth = {name: ends[end] for name, ends in self.ranges.items()}
        return Switched(Simulated(problem, self.equations, self.start, truth, steps), space)


def _thermostat(x: Any, u: Any, p: Any) -> list:
    return [(np.where(u[0] > 0.5, p["heater"], 0) - 100 * (x[0] - 5)) / 2e6]


def _cart(x: Any, u: Any, p: Any) -> list:
    return [x[1], u[0] / p["mass"]]


def _pendulum(x: Any, u: Any, p: Any) -> list:
    return [x[1], 10 * np.sin(x[0]) + u[0] / p["mass"]]


def _lander(x: Any, u: Any, p: Any) -> list:
    return [x[2], x[3], u[1] / p["mass"], u[0] / p["mass"] - 1]


def _rover(x: Any, u: Any, p: Any) -> list:
    return [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), u[1], u[0] / p["mass"] - 2 * x[3]]


def _converter(x: Any, u: Any, p: Any) -> list:
    return [(12 * u[0] - x[1]) / 1e-3, (x[0] - x[1] / p["load"]) / 2e-4]


def _round_disc(x: Any, u: Any, p: Any) -> Any:
    return obstacles.discs(x[:2], [0, 0.1], 0.5)


_MASS, _ARENA = {"mass": (0.85, 1.15)}, ([-2, -2, -1.5, -1.5], [2, 2, 1.5, 1.5])
_GRID = list(itertools.product([-1, 0, 1], repeat=2))
_COMPASS = [(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)]
CASES = {
    "thermostat": Case(_thermostat, 30, {"heater": (3000, 4000)}, ([18], [23]), [0, 1], [20], [22]),
    "bang-bang cart": Case(_cart, 0.05, _MASS, ([-1, -INF], [1, INF]), [-1, 1], [0, 0], [0.7, None]),
    "uneven levels": Case(_cart, 0.05, _MASS, ([-1, -1], [1, 1]), [-2, -0.2, 0, 1], [0, 0], [-0.7, None]),
    "pendulum": Case(_pendulum, 0.02, _MASS, ([-0.4, -INF], [0.4, INF]), [-7, 0, 7], [0, 0], [0.2, None]),
    "grid": Case(puck, 0.05, _MASS, _ARENA, _GRID, [0, 0, 0, 0], [1.5, -1.5, None, None]),
    "compass round a disc": Case(
        puck,
        0.05,
        _MASS,
        _ARENA,
        _COMPASS,
        [-1.3, 0, 0, 0],
        [1.3, 0, None, None],
        {"constraints": _round_disc},
    ),
    "lander": Case(
        _lander, 0.02, _MASS, _ARENA, [(0, 0), (3, 0), (0, 2), (0, -2)], [0, 1, 0, 0], [1, -1, None, None]
    ),
    "rover": Case(
        _rover,
        0.1,
        _MASS,
        ([-2, -2, -INF, -2], [2, 2, INF, 2]),
        _GRID,
        [-1.3, 0, 0, 0],
        [1.3, 0, None, None],
        {"constraints": _round_disc},
    ),
    "converter": Case(_converter, 1e-5, {"load": (4, 6)}, ([-1, 0], [3, 8]), [0, 1], [0.8, 4], [None, 6]),
}
