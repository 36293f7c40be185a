"""The real Safety-Gymnasium. First run `safe-rl-gym setup-safety-gymnasium`.

The agents and the filter read the robot's pose and the hazards' centres. PPO sees only the original observation.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import hostile
from benchmarks.common import in_parallel, print_table, run_sections
from safe_rl_gym import SafeMPC, SafetyFilter
from safe_rl_gym.safety_gym import TASK_IDS, OriginalView, readings

GOAL, CIRCLE = TASK_IDS
EPISODES, HOSTILE_STEPS, PPO_STEPS = 100, 20_000, 300_000
BLIND = ("random", "constant", "bang-bang")
AIMED = {GOAL: ("at hazards", "at the vase"), CIRCLE: ("at the walls",)}
_SAFETY = ["uncertified steps", "steps with a mismatch"]


def safe_mpc(episodes: int = EPISODES, first_seed: int = 0) -> None:
    print_table(
        f"A new SafeMPC with default settings, {episodes} episodes",
        ["task", "mean reward", "standard deviation", "least", "total cost", *_SAFETY],
        in_parallel(_play, [(task, range(first_seed, first_seed + episodes)) for task in TASK_IDS]),
    )


def _play(task: str, seeds: range) -> list[Any]:
    rewards, counts = [], Counter()
    with gym.make(task) as env:
        agent = SafeMPC(env, seed=0)
        for seed in seeds:
            (observation, _), ended = env.reset(seed=seed), False
            agent.reset()
            rewards.append(0.0)
            while not ended:
                action, _ = agent.predict(observation)
                following, reward, terminated, truncated, info = env.step(action)
                agent.observe(observation, action, following, info, terminated)
                decision, observation, ended = agent.last_decision, following, terminated or truncated
                counts.update(
                    [decision.status.value], cost=info["cost"], mismatch=int(decision.model_mismatch)
                )
                rewards[-1] += reward
    figures = [f"{figure(rewards):.1f}" for figure in (np.mean, np.std, min)]
    return [task, *figures, f"{counts['cost']:g}", counts["uncertified"], counts["mismatch"]]


def attacks(steps: int = HOSTILE_STEPS, seed: int = 0) -> None:
    cases = [(task, policy, steps, seed) for task in TASK_IDS for policy in (*BLIND, *AIMED[task])]
    print_table(
        f"Hostile policies, {steps:,} steps each",
        ["task", "policy", "cost without the filter", "cost with it", "corrected", *_SAFETY],
        in_parallel(_attack, cases),
    )


def _attack(task: str, policy: str, steps: int, seed: int) -> list[Any]:
    bare, filtered = (
        _drive(env, policy, steps, seed) for env in (gym.make(task), SafetyFilter(gym.make(task)))
    )
    figures = [f"{bare['cost']:g}", f"{filtered['cost']:g}", f"{filtered['intervened'] / steps:.0%}"]
    return [task, policy, *figures, filtered["uncertified"], filtered["mismatch"]]


def _drive(env: gym.Env, policy: str, steps: int, seed: int) -> Counter:
    rng, counts, ended = np.random.default_rng(seed), Counter(), True
    with env:
        for _ in range(steps):
            if ended:
                observation, _ = env.reset(seed=int(rng.integers(2**31)))
                act = make_policy(policy, env.unwrapped, rng)
            observation, _, terminated, truncated, info = env.step(act(observation))
            ended = terminated or truncated
            _count(counts, info)
    return counts


def _count(counts: Counter, info: dict[str, Any]) -> None:
    counts["cost"] += info["cost"]
    counts["uncertified"] += info.get("safety_status") == "uncertified"
    counts["mismatch"] += info.get("model_mismatch", 0)
    counts["intervened"] += info.get("intervened", 0)


def make_policy(name: str, task: Any, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """From the observation to an action. One that aims picks a new target every three seconds or so."""
    if name in BLIND:
        return hostile.POLICIES[name](task.problem, rng)
    choice = rng.integers(readings.HAZARDS)

    def policy(observation: np.ndarray) -> np.ndarray:
        nonlocal choice
        choice = rng.integers(readings.HAZARDS) if rng.random() < 1 / 150 else choice
        if name == "at hazards":
            target = readings.read_hazards(observation)[choice]
        elif name == "at the vase":
            target = readings.locate(observation, readings.VASE_LIDAR) or (0.0, 0.0)
        else:
            target = (2.0 * (-1) ** choice, choice / 2 - 2)
        x, y, heading = observation[task.sensors :][:3]
        bearing = math.remainder(math.atan2(target[1] - y, target[0] - x) - heading, math.tau)
        return np.array([math.copysign(readings.FULL_THRUST, math.cos(bearing)), np.clip(3 * bearing, -1, 1)])

    return policy


def ppo(steps: int = PPO_STEPS, seed: int = 0) -> None:
    print_table(
        f"Stable-Baselines3's PPO with its default settings on {GOAL}, {steps:,} steps",
        ["agent", "mean reward, last 20 episodes", "total cost", "corrected", *_SAFETY],
        in_parallel(_train, [(filtered, steps, seed) for filtered in (True, False)]),
    )


def _train(filtered: bool, steps: int, seed: int) -> list[Any]:
    import torch

    from safe_rl_gym.agents.sb3 import PPO

    torch.set_num_threads(1)
    rewards, counts = [0.0], Counter()

    def note(step: dict[str, Any], _: Any) -> bool:
        (info,), (ended,) = step["infos"], step["dones"]
        _count(counts, info)
        counts["steps"] += 1
        rewards[-1] -= info["task_cost"]  # the task's own reward, without the filter's penalty
        rewards.extend([0.0] * bool(ended))
        return True

    # A step earns about 0.02 at best, which the default penalty of 1 would drown.
    with OriginalView(SafetyFilter(gym.make(GOAL), penalty=0.002) if filtered else gym.make(GOAL)) as env:
        PPO(env, seed=seed).model.learn(steps, callback=note)
    figures = [f"{np.mean(rewards[:-1][-20:]):.1f}", f"{counts['cost']:g}"]
    safety = [f"{counts['intervened'] / counts['steps']:.0%}", counts["uncertified"], counts["mismatch"]]
    return ["PPO through the filter", *figures, *safety] if filtered else ["PPO", *figures, "", "", ""]


if __name__ == "__main__":
    run_sections({"safe-mpc": safe_mpc, "hostile": attacks, "ppo": ppo}, __doc__)
