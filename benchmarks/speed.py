"""Time on one core, beside nominal MPC in the same run: python -m benchmarks.speed [SECTION]"""

import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import CART_POLE, ROOT, make, play, print_table, run_sections, timed
from benchmarks.hostile import attack
from benchmarks.peers import NominalMPC
from safe_rl_gym import Problem, SafeMPC, SafetyFilter
from safe_rl_gym.envs import ENV_IDS

SEEDS, EPISODES = 3, 8
FIRST_ACTION = """
import gymnasium, safe_rl_gym
env = gymnasium.make({!r})
safe_rl_gym.SafeMPC(env).predict(env.reset()[0])
"""


def micro(seconds: list[float], percentile: float = 50) -> float:
    return round(1e6 * float(np.percentile(seconds, percentile)))


def race(task: str, makers: dict, seeds: int = SEEDS) -> dict[str, dict[str, list[float]]]:
    """Each agent's seconds per call. They take turns by episode, so a slow spell of the machine hits all alike."""
    (env, problem), seconds = make(task), {name: defaultdict(list) for name in makers}
    for seed in range(seeds):
        agents = {name: build(env) for name, build in makers.items()}
        for episode in range(EPISODES):
            for name, agent in agents.items():
                for call, times in play(env, problem, agent, 1000 + 100 * seed + episode)[1].items():
                    seconds[name][call] += times
    return seconds


def steps() -> None:
    def row(task: str) -> list:
        makers = {"ours": SafeMPC} | {name: partial(NominalMPC, solver=name) for name in ("fatrop", "ipopt")}
        ours, fatrop, ipopt = race(task, makers).values()
        peers = micro(fatrop["predict"]), micro(ipopt["predict"])
        spreads = (f"{micro(ours[call])} ({micro(ours[call], 99)})" for call in ("predict", "observe"))
        return [
            f"`{task}`",
            *spreads,
            *peers,
            f"{micro(ours['predict']) / peers[0]:.2f}",
            micro(ours["env.step"]),
        ]

    header = ["Task", "`predict`", "`observe`", "Fatrop", "IPOPT", "`predict` / Fatrop", "`env.step`"]
    print_table("Median microseconds (99th percentile)", header, map(row, ENV_IDS))


def horizons() -> None:
    lengths, rows = (5, 10, 20, 50, 100), []
    for task in (CART_POLE, "PlanarQuadrotor-v0"):
        for name, build in [
            ("`predict`", lambda env, length: SafeMPC(env, performance_horizon=length)),
            ("Fatrop", lambda env, length: NominalMPC(env, "fatrop", length)),
        ]:
            seconds = race(task, {length: partial(build, length=length) for length in lengths}, seeds=1)
            rows.append([f"`{task}`", name, *(micro(each["predict"]) for each in seconds.values())])
    print_table("Median microseconds against the performance horizon", ["Task", "", *map(str, lengths)], rows)


def calls() -> None:
    def row(task: str) -> list:
        (env, problem), seconds = make(task), defaultdict(list)
        wrapped, agent = SafetyFilter(env), timed(seconds["build"], SafeMPC, env).learn(400)
        wrapped.action_space.seed(0)
        for episode in range(20):
            observation, _ = wrapped.reset(seed=episode)
            for _ in range(50):
                # Half the episodes are gentle, and half act at random.
                action = agent.predict(observation)[0] if episode % 2 else wrapped.action_space.sample()
                observation, *_, info = timed(seconds["step"], wrapped.step, action)
                seconds[info["intervened"]].append(seconds["step"][-1])
        batch = [make(task)[0] for _ in range(16)]
        observations = np.array([each.reset(seed=seed)[0] for seed, each in enumerate(batch)])
        state = None
        for _ in range(env.spec.max_episode_steps):
            actions, state = timed(
                seconds["batch"], agent.predict, observations, state, np.zeros(len(batch), bool)
            )
            observations = np.array(
                [each.step(action)[0] for each, action in zip(batch, actions, strict=True)]
            )
        with tempfile.TemporaryDirectory() as folder:
            timed(seconds["save"], agent.save, Path(folder, "agent"))
            timed(seconds["load"], SafeMPC.load, Path(folder, "agent"), env)
        timed(seconds["problem"], Problem, problem.declared, problem.goal)
        slow = (f"{seconds[name][0]:.2f}" for name in ("problem", "build", "save", "load"))
        return [
            f"`{task}`",
            micro(seconds[False]),
            micro(seconds[True]),
            round(micro(seconds["batch"]) / len(batch)),
            *slow,
        ]

    header = [
        "Task",
        "Filter, passing (us)",
        "Correcting (us)",
        "Batch of 16, each (us)",
        "`Problem` (s)",
        "Agent (s)",
        "`save` (s)",
        "`load` (s)",
    ]
    print_table(
        "Other calls; the filter's include the environment's step and learning", header, map(row, ENV_IDS)
    )


def commands() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "`import safe_rl_gym`": ["-c", "import safe_rl_gym"],
            "`--help`": [ROOT / "train.py", "--help"],
            "start to first action, cart-pole": ["-c", FIRST_ACTION.format(CART_POLE)],
            "start to first action, quadrotor": ["-c", FIRST_ACTION.format("PlanarQuadrotor-v0")],
            "`train`": [ROOT / "train.py", "--overwrite", "--out", folder],
            "`evaluate`": [ROOT / "evaluate.py", folder],
        }
        seconds = defaultdict(list)
        for name, arguments in 3 * list(cases.items()):
            timed(
                seconds[name], subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
            )
    print_table(
        "Whole processes",
        ["Command", "Median seconds"],
        ([name, f"{np.median(each):.2f}"] for name, each in seconds.items()),
    )


def sizes() -> None:
    def row(masses: int) -> list:
        def chain(x, u, p):
            """Masses on stiffening springs, pushed at both ends."""
            forces = [
                p["spring"] * (gap + 0.3 * gap**3)
                for gap in [x[0], *(x[i + 1] - x[i] for i in range(masses - 1))]
            ] + [u[0]]
            forces[0] -= u[1]
            return [
                *x[masses:],
                *((forces[i + 1] - forces[i] - 0.5 * x[masses + i]) / p["mass"] for i in range(masses)),
            ]

        limits, seconds = np.repeat([1, np.inf], masses), defaultdict(list)
        description = {
            "state_limits": (-limits, limits),
            "action_limits": ([-2, -2], [2, 2]),
            "goal": {masses - 1: 0.8},
        }
        problem = timed(
            seconds["build"],
            Problem.from_ode,
            chain,
            0.1,
            {"spring": (3.5, 4.5), "mass": (0.9, 1.1)},
            **description,
        )
        agent, state = timed(seconds["build"], SafeMPC, problem=problem), np.zeros(2 * masses)
        for _ in range(150):
            action, _ = timed(seconds["predict"], agent.predict, state)
            state, before = (
                problem.plant.dynamics.step(np.r_[state, action], [4.3, 0.95]).full().ravel(),
                state,
            )
            agent.observe(before, action, state)
        return [
            2 * masses,
            f"{sum(seconds['build']):.1f}",
            micro(seconds["predict"]),
            f"{state[masses - 1]:.2f}",
        ]

    print_table(
        "A chain of masses",
        ["States", "Build (s)", "`predict` (us)", "Final position (goal 0.8)"],
        map(row, range(1, 7)),
    )


def ppo() -> None:
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    models = [PPO("MlpPolicy", wrap(make(CART_POLE)[0]), seed=0) for wrap in (lambda env: env, SafetyFilter)]
    seconds = [[], []]
    for _ in range(25):
        for model, times in zip(models, seconds, strict=True):
            timed(times, model.learn, 2048, reset_num_timesteps=False)
    rows = []
    for updates in (5, 25):
        plain, filtered = (sum(times[:updates]) / (2048 * updates) for times in seconds)
        rows.append([f"{2048 * updates:,}", micro([plain]), micro([filtered]), f"{filtered / plain:.2f}"])
    print_table("Default PPO, microseconds per step", ["Steps", "Plain", "Filtered", "Ratio"], rows)


def long() -> None:
    """A million steps of one filter. A young one is timed beside it, as the machine's speed drifts."""
    (env, problem), rows, done = make(CART_POLE), [], 0
    old, young = SafetyFilter(env), SafetyFilter(make(CART_POLE)[0])
    attack(young, problem, "random", 1000, 0)
    young.learning = False
    for reached in (1000, 100_000, 1_000_000):
        counts = attack(old, problem, "random", reached - done, reached)
        done = reached
        seconds = []
        old.learning = False
        for each in (young, old) * 3:
            timed(seconds, attack, each, problem, "random", 1000, 1)
        old.learning = True
        tracemalloc.start()
        attack(old, problem, "random", 1000, 2)
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        size = len(pickle.dumps(old.core.learner.knowledge))
        rows.append(
            [
                f"{reached:,}",
                counts["violations"],
                f"{sum(seconds[1::2]) / sum(seconds[::2]):.2f}",
                f"{size / 1000:.0f}",
                f"{grown / 1000:.0f}",
            ]
        )
    header = [
        "Steps",
        "Violations",
        "Step time, against step 1,000",
        "Learner (kB)",
        "Held after 1,000 more steps (kB)",
    ]
    print_table("A long life", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        run_sections(
            {each.__name__: each for each in (steps, horizons, calls, commands, sizes, ppo, long)}, __doc__
        )
