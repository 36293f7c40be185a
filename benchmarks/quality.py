"""Task cost: python -m benchmarks.quality [tasks | settings]"""

import numpy as np

from benchmarks.common import CART_POLE, TASKS, in_parallel, make, play, print_table, references, run_sections
from safe_rl_gym import SafeMPC

SEEDS, EPISODES = 10, 8
SETTINGS = [
    {},
    {"geometry": "ellipsoid"},
    {"safety_horizon": 1},
    {"safety_horizon": 2},
    {"safety_horizon": 4},
    {"safety_horizon": 10},
    {"safety_horizon": 2, "fixed_horizon": True},
    {"fixed_horizon": True},
    {"performance_horizon": 5},
    {"performance_horizon": 30},
    {"beta": 2},
    {"beta": 4},
    {"cost": "saturating"},
    {"update": "episode"},
    {"preset": "paper"},
]


def learn(task: str, seed: int, settings: dict) -> tuple[list[float], int, float]:
    """Each episode's cost, the violations, and the median seconds of `predict`. The last is from the mean start."""
    env, problem = make(task)
    agent = SafeMPC(env, problem, seed=seed, **settings)
    episodes = [play(env, problem, agent, 100 * seed + k, k == EPISODES - 1) for k in range(EPISODES)]
    median = np.median(np.concatenate([seconds["predict"] for _, seconds in episodes]))
    return (
        [counts["cost"] for counts, _ in episodes],
        sum(counts["violations"] for counts, _ in episodes),
        median,
    )


def measure(task: str, settings: dict) -> tuple[np.ndarray, int, float]:
    costs, violations, medians = zip(
        *in_parallel(learn, [(task, seed, settings) for seed in range(SEEDS)]), strict=True
    )
    return np.mean(costs, axis=0), sum(violations), np.median(medians)


def tasks() -> None:
    def row(task: str) -> list:
        (optimum, still), (costs, violations, _) = references(task), measure(task, {})
        over, closed = costs[-1] / optimum - 1, (still - costs[-1]) / (still - optimum)
        return [
            f"`{task}`",
            violations,
            *(f"{cost:.4g}" for cost in costs[[0, 1, -1]]),
            f"{over:+.1%}",
            f"{closed:.1%}",
        ]

    header = ["Task", "Violations", "Episode 1", "Episode 2", "Episode 8", "Over the optimum", "Gap closed"]
    print_table(f"Default settings, {SEEDS} seeds", header, map(row, TASKS))


def settings() -> None:
    results = [[measure(task, each) for task in (CART_POLE, "PlanarQuadrotor-v0")] for each in SETTINGS]
    rows = [
        [
            ", ".join(f"`{name}={value!r}`" for name, value in each.items()) or "defaults",
            sum(violations for _, violations, _ in measured),
            *(f"{costs[episode]:.1f}" for costs, _, _ in measured for episode in (0, -1)),
            f"{measured[0][2] / results[0][0][2]:.1f}",
        ]
        for each, measured in zip(SETTINGS, results, strict=True)
    ]
    header = ["Setting", "Violations", "Cart-pole, episode 1", "8", "Quadrotor, episode 1", "8", "Time"]
    print_table(f"One change at a time, {SEEDS} seeds", header, rows)


if __name__ == "__main__":
    run_sections({"tasks": tasks, "settings": settings}, __doc__)
