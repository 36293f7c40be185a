"""Discrete actions: python -m benchmarks.discrete [SECTION]. Training needs sb3-contrib."""

import time
import warnings
from collections import Counter

import gymnasium as gym
import numpy as np

from benchmarks.common import in_parallel, make, print_table, run_sections
from benchmarks.switches import CASES
from safe_rl_gym import SafetyFilter

TASK, STEPS, TRAINING_STEPS, OTHER_STEPS = "gymnasium_cartpole.py", 100_000, 20_000, 3000


def attack(env: gym.Env, policy: str, steps: int) -> Counter:
    """A held action changes at a reset, and after 200 steps on average."""
    rng, counts, ended, began = np.random.default_rng(0), Counter(), True, time.process_time()
    for _ in range(steps):
        if ended:
            env.reset(seed=int(rng.integers(2**31)))
        if ended or policy == "random" or rng.random() < 1 / 200:
            action = rng.integers(env.action_space.n)
        with warnings.catch_warnings(action="ignore"):
            _, _, terminated, truncated, info = env.step(action)
        counts.update([info.get("safety_status")], falls=terminated, changed=info.get("intervened", 0))
        counts.update(episodes=terminated or truncated, mismatch=info.get("model_mismatch", 0))
        ended = terminated or truncated
    counts["seconds"] = time.process_time() - began
    return counts


def _cartpole_row(policy: str) -> list:
    ours, bare = attack(SafetyFilter(*make(TASK)), policy, STEPS), attack(make(TASK)[0], policy, STEPS)
    lengths = f"{STEPS / ours['episodes']:.0f} ({STEPS / bare['episodes']:.0f})"
    figures = [f"{ours['changed'] / STEPS:.1%}", ours["uncertified"], lengths]
    return [policy, f"{ours['falls']} ({bare['falls']:,})", *figures, round(1e6 * ours["seconds"] / STEPS)]


def cartpole() -> None:
    header = ["Policy", "Falls (unfiltered)", "Changed", "Uncertified", "Reward (unfiltered)", "Microseconds"]
    print_table(f"CartPole-v1, {STEPS:,} steps", header, in_parallel(_cartpole_row, [("random",), ("held",)]))


def _training_row(name: str, filtered: bool) -> list:
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import DQN, PPO

    torch.set_num_threads(1)
    env, counts = SafetyFilter(*make(TASK)) if filtered else make(TASK)[0], Counter()

    def count(names: dict, _: dict) -> bool:
        (info,), (done,) = names["infos"], names["dones"]
        falls = bool(done and not info["TimeLimit.truncated"])
        counts.update(steps=1, episodes=bool(done), falls=falls, changed=info.get("intervened", 0))
        counts["finished"] = counts["steps"] if done else counts["finished"]
        return True

    algorithm = {"DQN": DQN, "MaskablePPO": MaskablePPO, "PPO": PPO}[name]
    algorithm("MlpPolicy", env, seed=0).learn(TRAINING_STEPS, callback=count)
    figures = [counts["falls"], f"{counts['changed']:,}", round(counts["finished"] / counts["episodes"])]
    return [name + " unfiltered" * (not filtered), f"{counts['steps']:,}", *figures]


def training() -> None:
    cases = [("MaskablePPO", True), ("DQN", True), ("PPO", False), ("DQN", False)]
    header = ["Agent", "Steps", "Falls", "Corrections", "Mean episode reward"]
    print_table("Training on CartPole-v1", header, in_parallel(_training_row, cases))


def _plant_row(name: str) -> list:
    case, runs = CASES[name], [(end, policy) for end in (0, 1) for policy in ("random", "held")]
    problem = case.problem()
    ours, bare = (
        sum(
            (attack(wrap(case.plant(problem, end, 500)), policy, OTHER_STEPS) for end, policy in runs),
            Counter(),
        )
        for wrap in (SafetyFilter, lambda env: env)
    )
    changed = f"{ours['changed'] / (len(runs) * OTHER_STEPS):.0%}"
    return [name, f"{ours['falls']} ({bare['falls']})", changed, ours["uncertified"], ours["mismatch"]]


def plants() -> None:
    header = ["Plant", "Violations (unfiltered)", "Changed", "Uncertified", "Mismatch"]
    print_table("Random and held actions", header, in_parallel(_plant_row, [(name,) for name in CASES]))


if __name__ == "__main__":
    run_sections({"cartpole": cartpole, "training": training, "plants": plants}, __doc__)
