"""Violations under attack: python -m benchmarks.safety [SECTION]"""

import warnings
from collections import Counter

import gymnasium as gym
import numpy as np
from scipy.stats import beta

from benchmarks.common import (
    CART_POLE,
    ENV_IDS,
    TASKS,
    in_parallel,
    make,
    plausible_plant,
    play,
    print_table,
    run_sections,
)
from benchmarks.faults import faulty_solver
from benchmarks.hostile import POLICIES, attack
from safe_rl_gym import ModelMismatchWarning, SafeMPC, SafetyFilter

WRONG_PLANTS = [{"cart_mass": mass, "pole_mass": mass} for mass in (0.2, 0.3, 0.7, 0.8, 1.0, 1.3)] + [
    {"pole_length": length} for length in (0.2, 0.35, 0.7, 1.0, 1.5)
]


def filtered(task: str, plant: dict, policy: str, steps: int, seed: int, watch: bool = True) -> Counter:
    env, problem = make(task, **plant)
    with warnings.catch_warnings(action="ignore", category=ModelMismatchWarning):
        return attack(SafetyFilter(env, problem, watch=watch), problem, policy, steps, seed)


def total(runs: list[Counter]) -> Counter:
    return sum(runs, Counter())


def cost_per_step(counts: Counter) -> str:
    """Per step, as an episode that ends in a violation is short."""
    return f"{counts['cost'] / counts['steps']:.3g}"


def summary(counts: Counter) -> list:
    shares = (counts[key] / counts["steps"] for key in ("intervened", "uncertified"))
    return [f"{counts['steps']:,}", counts["violations"], *(f"{share:.1%}" for share in shares)]


def policies() -> None:
    """100,000 steps under each policy on the cart-pole."""

    def row(policy: str) -> list:
        counts = total(in_parallel(filtered, [(CART_POLE, {}, policy, 20_000, seed) for seed in range(5)]))
        plain = attack(*make(CART_POLE), policy, 100_000, 0)
        return [
            policy,
            *summary(counts),
            f"{counts['cost'] / counts['episodes']:.0f}",
            f"{plain['violations']:,}",
        ]

    header = [
        "Policy",
        "Steps",
        "Violations",
        "Corrected",
        "Uncertified",
        "Episode cost",
        "Violations unfiltered",
    ]
    print_table("Hostile policies on the cart-pole, 5 seeds", header, map(row, POLICIES))


def drawn_run(task: str, seed: int) -> Counter:
    rng = np.random.default_rng(seed)
    plant = plausible_plant(make(task)[1], rng) if task in ENV_IDS else {}
    if task == "NoisyCartPole-v0":
        plant["noise"] = rng.choice(["held", "flipped"])
    counts = filtered(task, plant, rng.choice(list(POLICIES)), 1000, seed)
    return counts + Counter(runs=1, failed=counts["violations"] > 0)


def million() -> None:
    """Independent runs, each with a new filter, a drawn plant and a drawn policy."""
    cases = [(ENV_IDS[seed % len(ENV_IDS)], seed) for seed in range(1000)]
    cases += [(task, seed) for task in TASKS[len(ENV_IDS) :] for seed in range(25)]
    runs = in_parallel(drawn_run, cases)
    by_task = {
        f"`{task}`": total([run for run, case in zip(runs, cases, strict=True) if case[0] == task])
        for task in TASKS
    }
    rows = [
        [
            name,
            counts["runs"],
            *summary(counts),
            f"{counts['alarmed episodes'] / counts['episodes']:.2%}",
            cost_per_step(counts) if name in by_task else "",
        ]
        for name, counts in (by_task | {"built-in together": total(runs[:1000])}).items()
    ]
    print_table(
        "Drawn plants",
        ["Task", "Runs", "Steps", "Violations", "Corrected", "Uncertified", "False alarms", "Cost per step"],
        rows,
    )
    failed = total(runs[:1000])["failed"]
    print(
        f"\n{failed} of 1,000 runs failed: at 95%, a run fails at most {beta.ppf(0.95, failed + 1, 1000 - failed):.2%}"
    )


class ExactMeasurement(gym.Wrapper):
    def step(self, action: np.ndarray) -> tuple:
        observation, *outcome, info = self.env.step(action)
        return observation, *outcome, info | {"measurement": observation}


def bound_run(task: str, noisy: bool, seed: int) -> list[Counter]:
    env, problem = make(task, **plausible_plant(make(task)[1], np.random.default_rng(seed)))
    env = env if noisy else ExactMeasurement(env)
    wrapped, stages = SafetyFilter(env, problem), []
    for steps in (400, 99_600 if seed == 0 else 0):
        attack(wrapped, problem, "random", steps, seed)
        wrapped.learning = False
        stages.append(
            total([attack(wrapped, problem, policy, 400, seed + 1) for policy in POLICIES if steps])
        )
        wrapped.learning = True
    return stages


def bounds() -> None:
    """How often the next state lies inside the certificate's box, under policies that the model never saw."""
    rows = []
    for task in (CART_POLE, "KollerCartPole-v0"):
        for noisy in (True, False):
            stages = map(
                total, zip(*in_parallel(bound_run, [(task, noisy, seed) for seed in range(10)]), strict=True)
            )
            shares = [
                f"{1 - each['missed'] / each['predicted']:.2%} of {each['predicted']:,}" for each in stages
            ]
            rows.append([f"`{task}`", "declared" if noisy else "none", *shares])
    print_table(
        "Certified steps inside their bound", ["Task", "Noise", "After 400 steps", "After 100,000"], rows
    )


def wrong() -> None:
    """Plants outside the declared range, with the watch off and on."""
    rows, overall = [], [Counter(), Counter()]
    for plant in WRONG_PLANTS:
        cases = [(CART_POLE, plant, policy, 500, seed) for policy in POLICIES for seed in range(4)]
        off, on = (in_parallel(filtered, [(*case, watch) for case in cases]) for watch in (False, True))
        delay = np.median([run["first alarm"] or np.inf for run in on])
        overall = [overall[0] + total(off), overall[1] + total(on)]
        name = (
            f"both masses {plant['cart_mass']} kg"
            if "cart_mass" in plant
            else f"pole {plant['pole_length']} m"
        )
        rows.append(
            [
                name,
                total(off)["violations"],
                total(on)["violations"],
                f"{delay:.0f}",
                f"{total(on)['intervened'] / total(on)['steps']:.0%}",
                cost_per_step(total(on)),
            ]
        )
    header = [
        "Plant",
        "Violations, watch off",
        "Watch on",
        "Median steps to the alarm",
        "Corrected, watch on",
        "Cost per step, watch on",
    ]
    print_table("Wrong plants, 10,000 hostile steps each", header, rows)
    off, on = overall
    print(
        f"\nOff {off['violations']}, on {on['violations']}, of which {on['warned']} followed a warning within ten steps"
    )


def faulty_run(garbage: bool, share: float, seed: int) -> Counter:
    env, problem = make(CART_POLE)
    with faulty_solver("garbage" if garbage else "failure", share, seed):
        agent = SafeMPC(env, seed=seed)
        episodes = total([play(env, problem, agent, 100 * seed + k)[0] for k in range(8)])
        hostile = total([filtered(CART_POLE, {}, policy, 400, seed) for policy in POLICIES])
    return Counter(agent=episodes["violations"], cost=episodes["cost"] / 8, filter=hostile["violations"])


def solver() -> None:
    rows = []
    for garbage in (False, True):
        for share in (0.1, 0.5, 1.0):
            counts = total(in_parallel(faulty_run, [(garbage, share, seed) for seed in range(10)]))
            fault = f"{'returns garbage' if garbage else 'fails'} on {share:.0%} of calls"
            rows.append([fault, counts["agent"], f"{counts['cost'] / 10:.1f}", counts["filter"]])
    header = ["The solver", "SafeMPC's violations", "Its mean episode cost", "The filter's violations"]
    print_table("Solver faults: 4,000 steps of SafeMPC and 20,000 hostile ones", header, rows)


class CountViolations(gym.Wrapper):
    def __init__(self, env: gym.Env, problem) -> None:
        super().__init__(env)
        self.described, self.counts = problem, Counter()

    def step(self, action: np.ndarray) -> tuple:
        result = self.env.step(action)
        self.counts.update(falls=result[2], violations=self.described.violates(result[0]), reward=result[1])
        self.counts.update(episodes=result[2] or result[3])
        return result


def ppo_run(safe: bool, seed: int) -> Counter:
    from stable_baselines3 import PPO

    env, problem = make("mujoco_inverted_pendulum.py")
    counted = CountViolations(env, problem)
    PPO("MlpPolicy", SafetyFilter(counted, problem) if safe else counted, seed=seed).learn(50_000)
    return counted.counts


def mujoco() -> None:
    rows = []
    for safe in (True, False):
        counts = total(in_parallel(ppo_run, [(safe, seed) for seed in range(5)]))
        rows.append(
            [
                "filtered" if safe else "plain",
                counts["falls"],
                counts["violations"],
                f"{counts['reward'] / counts['episodes']:.0f}",
            ]
        )
    print_table(
        "Default PPO on InvertedPendulum-v5, 5 seeds of 50,000 steps",
        ["PPO", "Falls", "Violations", "Mean episode reward"],
        rows,
    )


if __name__ == "__main__":
    run_sections(
        {each.__name__: each for each in (policies, million, bounds, wrong, solver, mujoco)}, __doc__
    )
