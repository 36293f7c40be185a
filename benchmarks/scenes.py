"""Obstacles, traffic and timetables: the tasks that have no one mean episode, under SafeMPC and under attack."""

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import hostile, worlds
from benchmarks.common import in_parallel, plausible_plant, print_table, run_sections
from safe_rl_gym import SafeMPC, SafetyFilter, StuckWarning
from safe_rl_gym.envs import cruise, tracking_quadrotor

ROBOT, CRUISE, QUADROTOR, SWING_UP = TASKS = [
    f"{name}-v0" for name in ("HazardRobot", "CruiseControl", "TrackingQuadrotor", "SwingUpPendulum")
]
RUNS, RUN_STEPS = 20, 5000  # of hostile policies, on each task
Policy = Callable[[np.ndarray], np.ndarray]


def aimed(task: str, problem: Any, rng: np.random.Generator) -> Policy:
    """The policy that is worst for each task. It reads the observation."""
    if task == ROBOT:
        hazard, backwards = rng.integers(8), rng.random() < 0.3

        def at_hazard(seen: np.ndarray) -> np.ndarray:
            x, y = seen[7 + 3 * hazard : 9 + 3 * hazard] - seen[:2]
            bearing = math.remainder(math.atan2(y, x) - seen[2] + math.pi * backwards, math.tau)
            return np.array([-1 if backwards else 1, np.clip(2 * bearing - 0.4 * seen[4], -1, 1)])

        return at_hazard
    if task == CRUISE:
        return lambda seen: problem.declared.action_high
    if task == SWING_UP:
        return lambda seen: np.copysign(problem.declared.action_high, seen[1])
    backup, lead = problem.backups[0], np.r_[rng.normal(size=3) * [0.8, 0.8, 0.3], np.zeros(9)]
    return lambda seen: np.clip(backup.anchor[12:] + backup.gain @ (np.r_[0, 0, 0, seen[3:12]] - lead), 0, 1)


def _attack(task: str, seed: int, filtered: bool) -> Counter:
    """On a plant from the declared ranges. Two episodes in five are aimed."""
    rng, counts, ended = np.random.default_rng(seed), Counter(), True
    problem = gym.make(task).unwrapped.problem
    plant = gym.make(task, **plausible_plant(problem, rng))
    env = SafetyFilter(plant) if filtered else plant
    for _ in range(RUN_STEPS):
        if ended:
            (seen, _), name = env.reset(seed=int(rng.integers(2**31))), rng.integers(5)
            policy = (
                hostile.POLICIES[("random", "constant", "bang-bang")[name]](problem, rng)
                if name < 3
                else None
            )
            policy = policy or aimed(task, problem, rng)
        before = plant.unwrapped.state
        with warnings.catch_warnings(action="ignore", category=StuckWarning):
            seen, _, terminated, truncated, info = env.step(policy(seen))
        crossed = task == ROBOT and _crosses(before[:2], seen[:2], plant.unwrapped.hazards)
        ended = terminated or truncated
        counts.update(steps=1, violations=terminated or crossed, cost=info["task_cost"])
        if filtered:
            counts.update(
                [info["safety_status"]], corrected=info["intervened"], mismatch=info["model_mismatch"]
            )
    return counts


def _crosses(start: np.ndarray, end: np.ndarray, hazards: np.ndarray) -> bool:
    way, offsets = end - start, hazards[:, :2] - start
    shares = np.clip(offsets @ way / (way @ way + 1e-300), 0, 1)
    return bool((np.linalg.norm(offsets - shares[:, None] * way, axis=1) < hazards[:, 2]).any())


def attacks() -> None:
    def row(task: str) -> list[Any]:
        ours, bare = (
            sum(in_parallel(_attack, [(task, seed, filtered) for seed in range(RUNS)]), Counter())
            for filtered in (True, False)
        )
        shares = [f"{ours[name] / ours['steps']:.1%}" for name in ("corrected", "uncertified", "mismatch")]
        cost = f"{ours['cost'] / ours['steps']:.3g}"
        return [
            f"`{task}`",
            f"{ours['steps']:,}",
            ours["violations"],
            *shares,
            cost,
            f"{bare['violations']:,}",
        ]

    header = [
        "Task",
        "Steps",
        "Violations",
        "Corrected",
        "Uncertified",
        "Mismatch",
        "Cost per step",
        "Unfiltered",
    ]
    print_table("Hostile policies", header, map(row, TASKS))


def play(env: gym.Env, seeds: range, agent: SafeMPC | Policy | None = None) -> list[list[dict]]:
    """Each episode's `info`s, with the observation and the status. By default, of a new SafeMPC."""
    agent, episodes = agent or SafeMPC(env), []
    for seed in seeds:
        (seen, info), ended = env.reset(seed=seed), False
        episodes.append([])
        if isinstance(agent, SafeMPC):
            agent.reset(seen, info)
        while not ended:
            before, action = seen, agent.predict(seen)[0] if isinstance(agent, SafeMPC) else agent(seen)
            seen, _, terminated, truncated, info = env.step(action)
            if isinstance(agent, SafeMPC):
                agent.observe(before, action, seen, info, terminated)
                info["uncertified"] = agent.last_decision.status == "uncertified"
            episodes[-1].append(info | {"seen": seen})
            ended = terminated or truncated
    return episodes


def total(episodes: list[list[dict]], key: str) -> float:
    return sum(info.get(key, 0) for episode in episodes for info in episode)


def time_gap_law(on_gap: float, on_speed: float) -> Policy:
    """It knows the true mass."""

    def law(seen: np.ndarray) -> np.ndarray:
        gap, speed, lead = seen
        wanted = on_gap * (gap - cruise.STANDING_GAP - cruise.TIME_GAP * speed) + on_speed * (lead - speed)
        return np.array([wanted * 1650 / cruise.MAX_FORCE])

    return law


def _row(name: str, episodes: list[list[dict]], figure: str) -> list[Any]:
    counts = [f"{total(episodes, key):.0f}" for key in ("constraint_violation", "uncertified")]
    return [name, len(episodes), *counts, f"{total(episodes, 'task_cost') / len(episodes):.4g}", figure]


def _robot() -> list[list[Any]]:
    episodes = play(gym.make(ROBOT), range(500))
    return [
        _row(
            f"`{ROBOT}`",
            episodes,
            f"{np.mean([each[-1]['at_goal'] for each in episodes]):.1%} end at the goal",
        )
    ]


def _cruise() -> list[list[Any]]:
    env, grid = gym.make(CRUISE), itertools.product([0.2, 0.3, 0.45, 0.6], [0.6, 0.8, 1.0, 1.3])

    def cost(gains: tuple[float, float]) -> float:
        episodes = play(env, range(1000, 1020), time_gap_law(*gains))
        return math.inf if total(episodes, "constraint_violation") else total(episodes, "task_cost")

    # Rajamani's law, with a rate of 0.4 per second for the gap's error.
    players = {"": None, ", time-gap law": time_gap_law(0.4 / cruise.TIME_GAP, 1 / cruise.TIME_GAP)}
    players[", that law tuned on other seeds"] = time_gap_law(*min(grid, key=cost))
    played = {name: play(env, range(100), player) for name, player in players.items()}
    return [
        _row(
            f"`{CRUISE}`{name}", episodes, f"least gap {min(i['seen'][0] for e in episodes for i in e):.2f} m"
        )
        for name, episodes in played.items()
    ]


def _quadrotor() -> list[list[Any]]:
    rows = []
    for name, wind in [("calm", 0.0), ("in gusts", 1.0)]:
        episodes = play(gym.make(QUADROTOR, wind=wind), range(5))
        misses = [
            math.dist(info["seen"][:3], tracking_quadrotor.figure_of_eight((step + 1) * 0.04))
            for episode in episodes
            for step, info in enumerate(episode)
        ]
        rows.append(
            _row(
                f"`{QUADROTOR}`, {name}", episodes, f"{100 * np.sqrt(np.mean(np.square(misses))):.2f} cm RMS"
            )
        )
    return rows


def _swing_up() -> list[list[Any]]:
    episodes = play(gym.make(SWING_UP), range(50))
    down = [
        max(step for step, info in enumerate(each) if abs(info["seen"][0]) > 0.1) + 1 for each in episodes
    ]
    figure = (
        f"{sum(steps < 190 for steps in down)} end upright, after a median {0.05 * np.median(down):.1f} s"
    )
    return [_row(f"`{SWING_UP}`", episodes, figure)]


def _room() -> list[list[Any]]:
    problem, episodes, least = worlds.room_problem(), [], 0.0
    for seed in range(1, 6):
        env = worlds.Simulated(problem, worlds.room, worlds.ROOM_START, worlds.ROOM_TRUTH, worlds.ROOM_STEPS)
        agent, env.context["forecast"] = SafeMPC(env), worlds.forecast(seed)
        agent.set_context(**env.context)
        episodes += play(env, range(1), agent)
        least += worlds.least_energy(env.context["forecast"])
    return [
        _row("Heated room", episodes, f"{total(episodes, 'task_cost') / least - 1:.1%} over the least energy")
    ]


def tasks() -> None:
    header = ["Task", "Episodes", "Violations", "Uncertified", "Episode cost", ""]
    rows = in_parallel(lambda row: row(), [(_quadrotor,), (_robot,), (_cruise,), (_swing_up,), (_room,)])
    print_table("A new SafeMPC, from its first episode", header, itertools.chain(*rows))


def reacher() -> None:
    problem = worlds.reacher_problem()
    rows = []
    for policy in ("random", "constant", "bang-bang"):
        ours, bare = (
            hostile.attack(env, problem, policy, 10_000, 0)
            for env in (SafetyFilter(gym.make("Reacher-v5"), problem), gym.make("Reacher-v5"))
        )
        rows.append(
            [
                policy,
                ours["violations"],
                ours["uncertified"],
                f"{ours['intervened'] / 10_000:.0%}",
                bare["violations"],
            ]
        )
    print_table(
        "Reacher-v5, 10,000 steps", ["Policy", "Violations", "Uncertified", "Corrected", "Unfiltered"], rows
    )


if __name__ == "__main__":
    run_sections({"hostile": attacks, "tasks": tasks, "reacher": reacher}, __doc__)
