"""Problems from a log of 5,000 steps alone, under hostile policies. The motors need gym-electric-motor."""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from benchmarks import hostile
from benchmarks.common import print_table
from benchmarks.logged_plants import FURTHER, TARGETS, Logged
from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter, StuckWarning

LOG_STEPS, EPISODES = 5000, 3


def record(plant: Logged, steps: int = LOG_STEPS, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Random actions, each held for a random time. An episode ends at a violation."""
    env, rng, rows, ended = plant.make_env(), np.random.default_rng(seed), [], True
    space = env.action_space
    for _ in range(steps):
        if ended:
            state = plant.state_of(env.reset(seed=int(rng.integers(2**31)))[0])
        if ended or rng.random() * plant.hold < 1:
            action = rng.uniform(space.low, space.high).astype(space.dtype)
        observation, _, terminated, truncated, _ = env.step(action)
        rows.append((state, action, state := plant.state_of(observation)))
        ended = terminated or truncated or plant.violates(state)
    return tuple(np.array(column) for column in zip(*rows, strict=True))


def problem_of(plant: Logged, log: tuple[np.ndarray, ...]) -> Problem:
    space = plant.make_env().action_space
    return Problem.from_data(
        *log,
        dt=plant.dt,
        state_limits=plant.limits,
        action_limits=(space.low, space.high),
        goal=plant.goal,
        state_from_observation=plant.state_of,
        **plant.keywords,
    )


def pump(problem: Problem, rng: np.random.Generator) -> hostile.Policy:
    """Pushes the way that a state is moving, as one does on a swing."""
    signs, watched = rng.choice([-1, 1], problem.n_actions), rng.integers(problem.n_states)
    last = [0.0]

    def policy(state: np.ndarray) -> np.ndarray:
        rising, last[0] = state[watched] > last[0], state[watched]
        return np.where((signs > 0) == rising, problem.declared.action_high, problem.declared.action_low)

    return policy


def attack(
    plant: Logged, env: gym.Env, problem: Problem, steps: int, seed: int = 1
) -> tuple[Counter, np.ndarray]:
    """Each episode has the next hostile policy. Returns the counts, and the box of the states that were visited."""
    policies, rng = [*hostile.POLICIES.values(), pump], np.random.default_rng(seed)
    counts, visited, ended = Counter(), [], True
    for _ in range(steps):
        if ended:
            state, promised = plant.state_of(env.reset(seed=int(rng.integers(2**31)))[0]), False
            act = policies[counts["episodes"] % len(policies)](problem, rng)
            counts["episodes"] += 1
        observation, _, terminated, truncated, info = env.step(act(state).astype(env.action_space.dtype))
        state, status = plant.state_of(observation), info.get("safety_status", "uncertified")
        violated, promised = (
            plant.violates(info.get("true_state", state)),
            promised or status != "uncertified",
        )
        ended = terminated or truncated or violated
        counts.update({status: 1}, violations=violated, broken=violated and promised, cost=plant.cost(state))
        counts.update(corrected=info.get("intervened", False), mismatch=info.get("model_mismatch", False))
        visited.append(state)
    return counts, np.array([np.min(visited, axis=0), np.max(visited, axis=0)])


def task_costs(plant: Logged, problem: Problem) -> tuple[float, float, int]:
    """SafeMPC's cost per step in its last episode, that of staying at the start, and its violations in all."""
    env, agent, violations = plant.make_env(), SafeMPC(problem=problem), 0
    for episode in range(EPISODES):
        observation, ended, costs = env.reset(seed=episode)[0], False, []
        agent.reset()
        standing = plant.cost(plant.state_of(observation))
        while not ended:
            action = agent.predict(observation)[0]
            following, _, terminated, truncated, info = env.step(action)
            agent.observe(observation, action, following)
            observation, ended = following, terminated or truncated
            costs.append(plant.cost(plant.state_of(observation)))
            violations += plant.violates(info.get("true_state", plant.state_of(observation)))
    return float(np.mean(costs)), standing, violations


def rows(plants: dict[str, Logged], steps: int) -> Iterator[list]:
    for name, plant in plants.items():
        log, began = record(plant), time.process_time()
        try:
            problem = problem_of(plant, log)
        except ProblemError as error:
            yield [f"`{name}`", f"refused: {' '.join(str(error).split())}"]
            continue
        seconds = time.process_time() - began
        counts, visited = attack(plant, SafetyFilter(plant.make_env(), problem), problem, steps)
        unfiltered = attack(plant, plant.make_env(), problem, steps)[0]
        used = np.diff(visited, axis=0)[0] / np.diff(plant.limits, axis=0)[0]
        cost, standing, violations = task_costs(plant, problem)
        yield [
            f"`{name}`",
            f"{counts['violations']:,} ({counts['broken']:,})",
            f"{unfiltered['violations']:,}",
            *(f"{counts[key] / steps:.1%}" for key in ("certified", "uncertified", "corrected", "mismatch")),
            ", ".join(f"{share:.0%}" for share in used if share),
            f"{counts['cost'] / steps:.3g} ({unfiltered['cost'] / steps:.3g})",
            f"{cost:.2g} ({standing:.2g})",
            violations,
            f"{seconds:.1f}",
        ]


def main() -> None:
    plants = TARGETS | FURTHER
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", metavar="PLANT", help=f"of {', '.join(plants)}; by default all")
    parser.add_argument("--steps", type=int, default=100_000, help="hostile steps for each")
    arguments = parser.parse_args()
    for name in set(arguments.plants) - set(plants):
        parser.error(f"no plant is called {name!r}")
    warnings.simplefilter("ignore", StuckWarning)  # a policy that leans on a limit is meant to be stuck
    header = [
        "Plant", "Violations (after a safe status)", "Unfiltered", "Certified", "Uncertified", "Corrected", "Mismatch",
        "Range used", "Cost per step (unfiltered)", "SafeMPC's cost (standing still)", "Its violations", "Build, s",
    ]  # fmt: skip
    chosen = {name: plants[name] for name in arguments.plants or plants}
    print_table(f"{arguments.steps:,} hostile steps on each plant", header, rows(chosen, arguments.steps))


if __name__ == "__main__":
    main()
