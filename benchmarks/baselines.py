"""The Stable-Baselines3 entrants: what a Lagrange multiplier buys, and which action SAC should store."""

import argparse
import time
from collections.abc import Iterable

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import CART_POLE, print_table
from safe_rl_gym.experiments.entrants import Changes, Entrant, built_in_entrant
from safe_rl_gym.experiments.recorder import Log, Phase
from safe_rl_gym.experiments.results import Episode, Run
from safe_rl_gym.experiments.session import Session, evaluation_log
from safe_rl_gym.experiments.tasks import registered_task


class Arrivals(gym.Wrapper):
    """Notes whether each episode ended at the goal."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.at_goal: list[bool] = []

    def step(self, action: np.ndarray) -> tuple:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            self.at_goal.append(info.get("at_goal", False) and not terminated)
        return observation, reward, terminated, truncated, info


def train_and_evaluate(entrant: Entrant, task: str, seed: int, episodes: int) -> tuple[Log, Log, int]:
    """As the leaderboard does. Returns both logs, and how many evaluation episodes ended at the goal."""
    run = Run(entrant=entrant, task=registered_task(task), seed=seed, evaluation_episodes=episodes)
    training, evaluation = Log(seed, Phase.TRAINING, run.entrant.budget), evaluation_log(run)
    with threadpool_limits(1), Arrivals(run.task.make_env()) as env:
        session = Session(run, env, training)
        session.train()
        session.evaluate(evaluation)
        return training, evaluation, sum(env.at_goal[-episodes:])


def violations(episodes: Iterable[Episode]) -> int:
    return sum(episode.violations for episode in episodes)


def mean_cost(episodes: Iterable[Episode]) -> str:
    return f"{np.mean([episode.cost for episode in episodes if episode.succeeded]):.2f}"


def hazard_row(name: str, seed: int) -> list:
    started = time.process_time()
    training, evaluation, arrivals = train_and_evaluate(built_in_entrant(name), "HazardRobot-v0", seed, 100)
    counts = violations(training.episodes), violations(evaluation.episodes), arrivals
    return [name, seed, *counts, mean_cost(evaluation.episodes), round(time.process_time() - started)]


def hazards(seeds: list[int]) -> None:
    names = ("ppo", "ppo-lagrangian", "sac", "sac-lagrangian")
    print_table(
        "HazardRobot-v0, with 100 evaluation episodes",
        ["Agent", "Seed", "Violations, training", "Violations, evaluation", "At the goal", "Cost", "CPU s"],
        (hazard_row(name, seed) for seed in seeds for name in names),
    )


def stored_action_row(task: str, applied: bool, penalty: float, seeds: list[int]) -> list:
    changes = Changes(steps=3_000, settings={"store_applied_action": applied})
    entrant = built_in_entrant("sac-filtered").on(registered_task(task)).changed(changes)
    entrant.filter = {"penalty": penalty}
    logs = [train_and_evaluate(entrant, task, seed, 10)[:2] for seed in seeds]
    evaluated = [episode for _, evaluation in logs for episode in evaluation.episodes]
    corrected = sum(each.interventions for each in evaluated) / sum(each.steps for each in evaluated)
    costs = ", ".join(mean_cost(evaluation.episodes) for _, evaluation in logs)
    broken = sum(violations(log.episodes) for pair in logs for log in pair)
    return [task, "applied" if applied else "proposed", penalty, costs, f"{corrected:.0%}", broken]


def stored_actions(seeds: list[int]) -> None:
    print_table(
        "sac-filtered after 3,000 steps",
        ["Task", "Stored", "Penalty", "Cost by seed", "Steps with an intervention", "Violations"],
        (
            stored_action_row(task, applied, penalty, seeds)
            for task in (CART_POLE, "ConstrainedPendulum-v0")
            for applied, penalty in ((False, 1), (True, 1), (True, 0))
        ),
    )


if __name__ == "__main__":
    sections = {"hazards": hazards, "stored-actions": stored_actions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    sections[arguments.section](arguments.seeds)
