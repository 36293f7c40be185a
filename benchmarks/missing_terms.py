"""Plants with a term that is in no equation: python -m benchmarks.missing_terms [SECTION]"""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks import hostile
from benchmarks.common import in_parallel, play, print_table, run_sections
from benchmarks.worlds import Simulated
from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter

INF = np.inf
EPISODES, HOSTILE_STEPS = 8, 1000
WAYS = ("written in", "unmodelled", "model_error")


class Case(NamedTuple):
    equations: Callable  # of (x, u, p, whole)
    dt: float
    bound: list[float]  # on what the term adds to a step
    truth: dict[str, float]
    start: list[float]
    steps: int
    keywords: dict[str, Any]

    def problem(self, way: str, **changes: Any) -> Problem:
        keywords = self.keywords | ({way: self.bound} if way in WAYS[1:] else {}) | changes
        if way == "model_error":  # a declared one replaces the default
            keywords[way] = self.bound + self.problem("unmodelled", **changes).safeguards.bounds.model_error
        return Problem.from_ode(lambda x, u, p: self.equations(x, u, p, way == WAYS[0]), self.dt, **keywords)

    def plant(self, problem: Problem) -> gym.Env:
        return Simulated(
            problem, lambda x, u, p: self.equations(x, u, p, True), self.start, self.truth, self.steps
        )


def quadrotor(x, u, p, whole):
    _, vx, _, vz, theta, omega = x
    thrust, drag = 5 * (u[0] + u[1]), 0.04 * np.sqrt(vx**2 + vz**2 + 0.01) if whole else 0
    forces = -thrust * np.sin(theta) - drag * vx, thrust * np.cos(theta) - drag * vz
    return [vx, forces[0] / p["mass"], vz, forces[1] / p["mass"] - 9.82, omega, 50 * (u[1] - u[0])]


def cart(x, u, p, whole):
    return [x[1], (u[0] + (0.2 * np.sin(2 * np.pi * x[0] / 0.4) if whole else 0)) / p["mass"]]


def arm(x, u, p, whole):
    return [x[1], p["gain"] * u[0] - 0.2 * x[1] - (0.8 * np.cos(x[0]) if whole else 0)]


def oven(x, u, p, whole):
    radiated = 1.5e-12 * ((x[0] + 273) ** 4 - 293**4) if whole else 0
    return [p["heater"] * u[0] - 0.004 * (x[0] - 20) - radiated]


def pump(x, u, p, whole):
    return [
        x[1] - 0.5,
        2 * (p["flow"] * u[0] - x[1]) - (0.3 * u[0] * (1 - u[0]) * (1 + x[0]) if whole else 0),
    ]


CASES = {
    "Quadrotor, quadratic drag": Case(
        quadrotor, 0.05, [0.003, 0.11, 0.003, 0.11, 0, 0], {"mass": 0.5}, [-1.5, 0, 2, 0, 0, 0], 100,
        {
            "parameters": {"mass": (0.45, 0.65)},
            "state_limits": ([-3, -4, 0, -4, -0.8, -INF], [2, 4, 3, 4, 0.8, INF]),
            "action_limits": ([0, 0], [1, 1]),
            "goal": {0: 1.7, 2: 0.3},
            "state_weights": [1, 0, 1, 0, 0, 0],
        },
    ),
    "Cart, cogging": Case(
        cart, 0.05, [0.00035, 0.013], {"mass": 1.1}, [-0.8, 0], 100,
        {
            "parameters": {"mass": (0.8, 1.2)},
            "state_limits": ([-1, -2], [1, 2]),
            "action_limits": ([-1], [1]),
            "goal": [0.9, None],
            "state_weights": [1, 0],
        },
    ),
    # The rest played no part in choosing any constant.
    "Arm, gravity": Case(
        arm, 0.05, [0.0012, 0.045], {"gain": 3.5}, [-1, 0], 100,
        {
            "parameters": {"gain": (3, 4)},
            "state_limits": ([-1.5, -3], [1.5, 3]),
            "action_limits": ([-1], [1]),
            "goal": [1.3, None],
            "state_weights": [1, 0],
        },
    ),
    "Oven, radiation": Case(
        oven, 2.0, [0.45], {"heater": 2.2}, [100], 200,
        {"parameters": {"heater": (2, 2.5)}, "state_limits": ([20], [350]), "action_limits": ([0], [1]), "goal": [335]},
    ),
    "Pump, a bent curve": Case(
        pump, 0.1, [0.001, 0.016], {"flow": 1.1}, [0.2, 0.5], 100,
        {
            "parameters": {"flow": (1, 1.2)},
            "state_limits": ([0, 0], [1, 1.3]),
            "action_limits": ([0], [1]),
            "goal": [0.93, None],
            "state_weights": [1, 0],
        },
    ),
}  # fmt: skip


def learning(name: str, way: str, change: str) -> list[Any]:
    try:
        problem = CASES[name].problem(way, parameters_change=change)
    except ProblemError:
        return [name, f"`{change}`", way, "refused", "", "", ""]
    env, statuses = CASES[name].plant(problem), Counter()
    agent = SafeMPC(env, seed=0)
    with warnings.catch_warnings(action="ignore"):
        episodes = [play(env, problem, agent, seed)[0] for seed in range(EPISODES)]
    total = sum(episodes, statuses)
    costs = (f"{episodes[each]['cost']:.4g}" for each in (0, -1))
    return [name, f"`{change}`", way, total["violations"], total["uncertified"], *costs]


def costs() -> None:
    cases = [(name, way, change) for name in CASES for change in ("never", "reset") for way in WAYS]
    header = [
        "Plant",
        "Changes",
        "The term is",
        "Violations",
        "Uncertified",
        "Episode 1",
        f"Episode {EPISODES}",
    ]
    print_table("SafeMPC", header, in_parallel(learning, cases))


def attack(name: str) -> list[Any]:
    ours, bare, surprises = Counter(), Counter(), 0
    for change in ("never", "reset"):
        problem = CASES[name].problem("unmodelled", parameters_change=change)
        for seed, policy in enumerate(hostile.POLICIES):
            env = SafetyFilter(CASES[name].plant(problem))
            with warnings.catch_warnings(action="ignore"):
                ours += hostile.attack(env, problem, policy, HOSTILE_STEPS, seed)
            bare += hostile.attack(CASES[name].plant(problem), problem, policy, HOSTILE_STEPS, seed)
            surprises += env.core.learner.tracks[0].process.surprises
    counts = [
        f"{ours['violations']} ({bare['violations']:,})",
        ours["uncertified"],
        ours["missed"],
        surprises,
    ]
    return [name, f"{ours['steps']:,}", *counts, f"{ours['cost'] / ours['steps']:.3g}"]


def attacks() -> None:
    header = ["Plant", "Steps", "Violations (unfiltered)", "Uncertified", "Outside their bounds", "Surprises"]
    print_table(
        "Hostile policies", [*header, "Cost per step"], in_parallel(attack, [(name,) for name in CASES])
    )


if __name__ == "__main__":
    run_sections({"costs": costs, "attacks": attacks}, __doc__)
