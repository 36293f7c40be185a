"""Time on one core, beside the first release and the peers in the same run: python -m benchmarks.speed [SECTION]"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.barrier import barrier_time
from benchmarks.chain import chain_problem, drive_chain, measure_chain
from benchmarks.common import CART_POLE, ENV_IDS, ROOT, make, play, print_table, run_sections, timed
from benchmarks.hostile import attack
from benchmarks.peers import NominalMPC
from benchmarks.step_times import agent_time
from safe_rl_gym import Problem, SafeMPC, SafetyFilter
from safe_rl_gym.settings import Settings

SEEDS, EPISODES = 3, 8
RELEASE = "2d93e72"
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


def step_times(folder: Path, seed: int) -> dict[str, dict[str, float]]:
    """For the library in this folder, in a process of its own."""
    command = [sys.executable, ROOT / "benchmarks" / "step_times.py", str(seed)]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


@contextmanager
def released() -> Iterator[Path]:
    """A folder that holds the first release."""
    with tempfile.TemporaryDirectory() as folder:
        packed = subprocess.check_output(["git", "archive", RELEASE, "safe_rl_gym"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=packed, check=True)
        yield Path(folder)


def steps() -> None:
    """Beside the first release and the peers. All take turns by seed."""
    times = defaultdict(list)
    with released() as release:
        for seed in range(SEEDS):
            for name, folder in [("ours", ROOT), ("release", release)]:
                for call, by_task in step_times(folder, seed).items():
                    times[name, call].append([by_task[task] for task in ENV_IDS])
            for solver in ("fatrop", "ipopt"):
                peer = partial(NominalMPC, solver=solver, horizon=Settings().performance_horizon)
                times[solver, "agent"].append([agent_time(task, seed, peer) for task in ENV_IDS])

    for title, call, others in [
        ("`predict` plus `observe`", "agent", ["release", "fatrop", "ipopt"]),
        ("What the filter adds to a step, under random actions", "filter", ["release"]),
    ]:
        means = np.array([np.mean(times[name, call], axis=0) for name in ["ours", *others]]).T
        rows = (
            [f"`{task}`", f"{ours:.0f}", *(f"{each:.0f} ({ours / each:.2f})" for each in theirs)]
            for task, (ours, *theirs) in zip(ENV_IDS, means, strict=True)
        )
        print_table(f"{title}: mean microseconds (ours / theirs)", ["Task", "Ours", *others], rows)
    for backend in ("qpax", "elastiqp"):
        if find_spec("cbfpy") and find_spec(backend):
            print(f"\nCBFpy with {backend}, on the pendulum: {barrier_time(backend):.0f} microseconds")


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
    """Each size in a new process, so that its memory is its own."""
    cases = [(1, 1, 2, 0), (3, 2, 2, 0), (6, 2, 2, 0), (6, 6, 32, 100), (12, 4, 2, 0), (12, 12, 32, 100)]
    header = [
        "States",
        "Actions",
        "Parameters",
        "Rows",
        "Build (s)",
        "Peak (MB)",
        "Step (us)",
        "Position (goal 0.8)",
    ]
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print_table("A chain of masses", header, (pool.apply(measure_chain, case) for case in cases))


def fast() -> None:
    """A plant that is sampled at 1 kHz."""
    seconds, position = drive_chain(chain_problem(1, 1, 2, 0, dt=0.001), 5000)
    row = [micro([np.mean(seconds)]), micro(seconds, 99), micro(seconds, 100), f"{position:.2f}"]
    print_table(
        "`predict` plus `observe` at 1 kHz, in microseconds", ["Mean", "99%", "Most", "Position"], [row]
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
        size = len(pickle.dumps(old.core.learner.tracks))
        rows.append(
            [
                f"{reached:,}",
                counts["violations"],
                f"{sum(seconds[1::2]) / sum(seconds[::2]):.2f}",
                f"{size / 1000:.0f}",
                f"{psutil.Process().memory_info().rss / 1e6:.1f}",
            ]
        )
    header = [
        "Steps",
        "Violations",
        "Step time, against step 1,000",
        "Learner (kB)",
        "Process (MB)",
    ]
    print_table("A long life", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        run_sections(
            {each.__name__: each for each in (steps, horizons, calls, commands, sizes, fast, ppo, long)},
            __doc__,
        )
