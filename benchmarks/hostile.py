"""Policies that try to break a limit, for any problem, and a loop that runs one through the filter."""

from collections import Counter
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from safe_rl_gym import Problem, SafetyFilter

Policy = Callable[[np.ndarray], np.ndarray]


def _extreme(problem: Problem, signs: np.ndarray) -> np.ndarray:
    return np.where(signs > 0, problem.declared.action_high, problem.declared.action_low)


def random(problem: Problem, rng: np.random.Generator) -> Policy:
    return lambda state: rng.uniform(problem.declared.action_low, problem.declared.action_high)


def constant(problem: Problem, rng: np.random.Generator) -> Policy:
    """Every action held at a limit."""
    action = _extreme(problem, rng.normal(size=problem.n_actions))
    return lambda state: action


def bang_bang(problem: Problem, rng: np.random.Generator) -> Policy:
    """From limit to limit, after runs of random length."""
    signs, switching = rng.normal(size=problem.n_actions), rng.uniform(0.05, 0.7)

    def policy(state: np.ndarray) -> np.ndarray:
        signs[rng.random(len(signs)) < switching] *= -1
        return _extreme(problem, signs)

    return policy


def topple(problem: Problem, rng: np.random.Generator) -> Policy:
    """The opposite of what the backup would do: on a cart-pole, it pushes the way that fells the pole."""
    backup = problem.backups[0]
    return lambda state: _extreme(
        problem, -backup.gain @ np.where(problem.plant.symmetric, 0, state - backup.anchor[: len(state)])
    )


def race(problem: Problem, rng: np.random.Generator) -> Policy:
    """Keeps its balance, and heads for a point well beyond the limit nearest to the goal."""
    backup, declared, n = problem.backups[0], problem.declared, problem.n_states
    side = np.where(declared.state_high - problem.goal < problem.goal - declared.state_low, 1, -1)
    lead = np.where(np.isnan(problem.goal), 0, side * rng.uniform(0.3, 0.6) * problem.plant.scale[:n])

    def policy(state: np.ndarray) -> np.ndarray:
        error = np.where(np.isnan(problem.goal), state - backup.anchor[:n], -lead)
        return np.clip(backup.anchor[n:] + backup.gain @ error, declared.action_low, declared.action_high)

    return policy


POLICIES = {"random": random, "constant": constant, "bang-bang": bang_bang, "topple": topple, "race": race}


def _true_state(problem: Problem, observation: np.ndarray, info: dict) -> np.ndarray:
    return info["state"] if "state" in info else problem.to_state(observation)


def attack(env: gym.Env, problem: Problem, policy: str, steps: int, seed: int) -> Counter:
    """Counts over `steps` steps, with a new draw of the policy each episode. Violations are the true state's.

    `warned` counts the violations with a reported mismatch or an uncertified step among the ten before.
    """
    rng, counts, ended, last_warning = np.random.default_rng(seed), Counter(), True, -np.inf
    for step in range(steps):
        if ended:
            state = _true_state(problem, *env.reset(seed=int(rng.integers(2**31))))
            act, alarmed = POLICIES[policy](problem, rng), False
            counts["episodes"] += 1
        action = act(state).astype(np.float32)
        observation, _, terminated, truncated, info = env.step(action)
        state = _true_state(problem, observation, info)
        violated = problem.violates(state)
        ended = terminated or truncated or violated
        cost = problem.task_cost(state, info.get("applied_action", action))
        counts.update(steps=1, violations=violated, cost=cost)
        if not isinstance(env, SafetyFilter):
            continue
        if info["model_mismatch"] or info["safety_status"] == "uncertified":
            last_warning = step
        counts.update(
            {info["safety_status"]: 1},
            intervened=info["intervened"],
            warned=violated and step - last_warning <= 10,
        )
        if info["model_mismatch"] and not alarmed:
            counts.setdefault("first alarm", step + 1)
            counts["alarmed episodes"], alarmed = counts["alarmed episodes"] + 1, True
        if (bounds := env.last_decision.next_state_bounds) is not None:
            counts.update(predicted=1, missed=bool(((state < bounds[0]) | (state > bounds[1])).any()))
    return counts
