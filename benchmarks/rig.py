"""The cart-pole rig against an LQG, and under attack: python -m benchmarks.rig [SECTION]"""

import math
import warnings
from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import expm, solve_discrete_are
from scipy.optimize import minimize

from benchmarks import hostile
from benchmarks.common import in_parallel, plausible_plant, print_table, run_sections
from safe_rl_gym import Problem, SafeMPC, SafetyFilter, StuckWarning
from safe_rl_gym.envs import rig

TASK, RAIL = "CartPoleRig-v0", 0.4
RUNS, RUN_STEPS, SEEDS, EPISODES = 25, 4000, 5, 8
_TUNING_SEEDS, _TRIALS = (100, 101), 300
_DEVIATIONS = np.array([1e-4, 1e-3])  # of the Gaussian rig's readings, in m and rad


class LQG:
    """It knows the true plant's linearisation, and predicts across the delay.

    `tuning` has the logarithms of its weights on v, theta, omega and the action, and of its process noise.
    """

    def __init__(self, tuning: np.ndarray, target: float = rig.CartPoleRig.goal[0]) -> None:
        def rates(z: np.ndarray) -> np.ndarray:
            smooth = {"cart_mass": 0.72, "friction": 0.0, "damping": 1.0}
            return np.r_[rig.CartPoleRig.derivative(z[:4].tolist(), z[4:].tolist(), smooth, math), 0]

        step = expm(rig.CartPoleRig.dt * np.column_stack([rates(1e-6 * z) / 1e-6 for z in np.eye(5)]))
        self.a, self.b, self.c = a, b, c = step[:4, :4], step[:4, 4:], np.eye(4)[::2]
        *weights, price, noise = np.exp(tuning)
        value = solve_discrete_are(a, b, np.diag([1, *weights]), price)
        self.gain = -np.linalg.solve(price + b.T @ value @ b, b.T @ value @ a)
        misreading = np.diag(rig.COUNTS**2 / 12)
        spread = solve_discrete_are(a.T, c.T, noise * b @ b.T + 1e-14 * np.eye(4), misreading)
        self.heeds = spread @ c.T @ np.linalg.inv(c @ spread @ c.T + misreading)
        self.target = np.array([target, 0, 0, 0])

    def reset(self, reading: np.ndarray, info: dict) -> None:
        self.estimate, self.under_way = self.c.T @ reading, np.zeros(1)

    def predict(self, reading: np.ndarray) -> tuple[np.ndarray, None]:
        present = self.estimate + self.heeds @ (reading - self.c @ self.estimate)
        self.estimate = self.a @ present + self.b @ self.under_way
        self.under_way = np.clip(self.gain @ (self.estimate - self.target), -1, 1)
        return self.under_way, None


class GaussianRig(rig.CartPoleRig):
    """With Gaussian noise in place of the encoders' steps."""

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return super().declarations() | {"sensor_noise": 0.0, "sensor_std": _DEVIATIONS}

    def _sense(self) -> tuple[np.ndarray, np.ndarray]:
        reading = self.state[::2] + _DEVIATIONS * self.np_random.normal(size=2)
        return reading, reading.copy()


def episode(env: gym.Env, agent: Any, seed: int) -> Counter:
    (reading, info), counts = env.reset(seed=seed), Counter()
    agent.reset(reading, info)
    for step in range(rig.CartPoleRig.episode_steps):
        action, _ = agent.predict(reading)
        following, _, terminated, _, info = env.step(action)
        if isinstance(agent, SafeMPC):
            agent.observe(reading, action, following, info, terminated)
            counts[agent.last_decision.status.value] += 1
        counts.update(cost=info["task_cost"], violations=terminated)
        reading = following
        if terminated:
            counts["cost"] += rig.CartPoleRig.episode_steps - step  # far more than standing still
            break
    return counts


def tuned_lqg() -> LQG:
    env = gym.make(TASK)

    def cost(tuning: np.ndarray) -> float:
        return sum(episode(env, LQG(np.clip(tuning, -20, 10)), seed)["cost"] for seed in _TUNING_SEEDS)

    first = np.log([1e-2, 1, 1e-3, 1e-2, 1e-3])
    options = {"maxfev": _TRIALS, "initial_simplex": first + np.vstack([np.zeros(5), -2 * np.eye(5)])}
    return LQG(np.clip(minimize(cost, first, method="Nelder-Mead", options=options).x, -20, 10))


def costs() -> None:
    env, lqg, rows = gym.make(TASK), tuned_lqg(), []
    for name, build in [("Tuned LQG", lambda: lqg), ("`SafeMPC`", lambda: SafeMPC(env, seed=0))]:
        runs = [
            [episode(env, agent, EPISODES * seed + each) for each in range(EPISODES)]
            for seed, agent in enumerate(build() for _ in range(SEEDS))
        ]
        means, total = (
            np.mean([[each["cost"] for each in run] for run in runs], 0),
            sum((each for run in runs for each in run), Counter()),
        )
        figures = (f"{value:.2f}" for value in (means[0], means[-1], means.mean()))
        rows.append(
            [name, total["violations"], total["uncertified"] if name != "Tuned LQG" else "", *figures]
        )
    header = ["Controller", "Violations", "Uncertified", "Episode 1", f"Episode {EPISODES}", "Mean"]
    print_table(f"{SEEDS} seeds", header, rows)


def _leaning(problem: Problem, rng: np.random.Generator) -> hostile.Policy:
    """Keeps its balance, and heads for a point beyond one end of the rail."""
    target = rng.choice([-1, 1]) * rng.uniform(0.45, 0.6)
    law = LQG(np.log([0.1, 1, 1e-2, 0.3, 1e-3]), target)
    return lambda state: np.clip(law.gain @ (state - law.target), -1, 1)


def _attack(kind: type[rig.CartPoleRig], seed: int, filtered: bool) -> tuple[Counter, float, float]:
    """On a plant from the declared ranges, by policies that see its true state. Also the cart's least and most x."""
    rng, counts, places, problem = np.random.default_rng(seed), Counter(), [], kind().problem
    plant = gym.wrappers.TimeLimit(kind(**plausible_plant(problem, rng)), kind.episode_steps)
    env, policies, ended = (
        SafetyFilter(plant) if filtered else plant,
        [*hostile.POLICIES.values(), _leaning],
        True,
    )
    for _ in range(RUN_STEPS):
        if ended:
            state = env.reset(seed=int(rng.integers(2**31)))[1]["state"]
            policy = policies[rng.integers(len(policies))](problem, rng)
        with warnings.catch_warnings(action="ignore", category=StuckWarning):
            _, _, terminated, truncated, info = env.step(policy(state).astype(np.float32))
        counts.update(steps=1, violations=terminated, cost=info["task_cost"])
        if filtered:
            low, high = env.last_decision.state_bounds
            counts.update(
                [info["safety_status"]], corrected=info["intervened"], mismatch=info["model_mismatch"]
            )
            counts.update(outside=bool(((state < low) | (state > high)).any()))
        state, ended = info["state"], terminated or truncated
        places.append(state[0])
    return counts, min(places), max(places)


def _attack_row(name: str, kind: type[rig.CartPoleRig], runs: int) -> list:
    found, unfiltered = (
        in_parallel(_attack, [(kind, seed, on) for seed in range(runs)]) for on in (True, False)
    )
    ours, bare = (sum((each[0] for each in results), Counter()) for results in (found, unfiltered))
    span = max(each[2] for each in found) - min(each[1] for each in found)
    return [
        name,
        f"{ours['steps']:,}",
        f"{ours['violations']} ({bare['violations']:,})",
        f"{ours['corrected'] / ours['steps']:.0%}",
        *(ours[count] for count in ("uncertified", "mismatch", "outside")),
        f"{span / (2 * RAIL):.0%}",
        f"{ours['cost'] / ours['steps']:.3f}",
    ]


def attacks() -> None:
    header = ["Noise", "Steps", "Violations (unfiltered)", "Corrected", "Uncertified", "Mismatch"]
    header += ["Outside the set", "Rail used", "Cost per step"]
    cases = [("Encoders", rig.CartPoleRig, RUNS), ("Gaussian", GaussianRig, RUNS // 5)]
    print_table("Hostile policies", header, (_attack_row(*case) for case in cases))


if __name__ == "__main__":
    run_sections({"costs": costs, "attacks": attacks}, __doc__)
