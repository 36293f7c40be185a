"""The filter among 1, 8 and 100 discs, beside CBFpy's barrier on the same scenes. Needs `pip install cbfpy`.

A point mass of 0.7 to 1.4 kg is steered straight at a goal. The barrier is written for 1 kg.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import worlds
from benchmarks.barrier import import_cbfpy
from benchmarks.common import print_table
from benchmarks.step_times import Stopwatch
from safe_rl_gym import SafetyFilter

SCENES = {1: 1.0, 8: 0.6, 100: 0.18}  # the radius for each count
EPISODES, STEPS = 20, 300
START, GOAL = np.array([-4.3, -4.3]), np.array([4.3, 4.3])


def draw_scene(count: int, seed: int) -> tuple[np.ndarray, float]:
    """The centres, and the mass."""
    rng = np.random.default_rng([count, seed])
    centres = rng.uniform(-1, 1, (count, 2)) * {1: 0.7, 8: 3.0, 100: 3.8}[count]
    return centres, rng.uniform(0.7, 1.4)


def head_for_goal(state: np.ndarray) -> np.ndarray:
    way = GOAL - state[:2]
    return np.clip(2 * (way * min(1, 1.8 / np.linalg.norm(way)) - state[2:]), -2, 2)


def barrier_filter(count: int, backend: str) -> Callable[..., Any]:
    cbfpy, jnp = import_cbfpy()

    class Discs(cbfpy.CBFConfig):
        def f(self, z, centres):
            return jnp.array([z[2], z[3], 0.0, 0.0])

        def g(self, z, centres):
            return jnp.eye(4)[:, 2:]

        def h_2(self, z, centres):
            return jnp.linalg.norm(z[:2] - centres, axis=1) - SCENES[count]

        def alpha(self, h, centres):
            return 3 * h

        def alpha_2(self, h, centres):
            return 3 * h

    limits = {"u_min": [-2.0, -2.0], "u_max": [2.0, 2.0], "init_args": (np.ones((count, 2)),)}
    return cbfpy.CBF.from_config(Discs(n=4, m=2, backend=backend, solver_tol=1e-5, **limits)).safety_filter


def run(count: int, barrier: Callable[..., Any] | None) -> list[str]:
    problem, seconds, steps, collisions, progress = worlds.among_discs(count, SCENES[count]), 0.0, 0, 0, []
    for seed in range(EPISODES):
        centres, mass = draw_scene(count, seed)
        plant = worlds.Simulated(problem, worlds.puck, [*START, 0, 0], {"mass": mass}, STEPS)
        plant.context["centres"], env = centres, Stopwatch(plant)
        if barrier is None:
            inner, env = env, Stopwatch(SafetyFilter(env))
            env.env.set_context(centres=centres)
        state, _ = env.reset()
        if barrier is not None:
            barrier(state, head_for_goal(state), centres)  # the first call compiles
        for _ in range(STEPS):
            action, began = head_for_goal(state), time.perf_counter()
            if barrier is not None:
                action = np.asarray(barrier(state, action, centres))
                seconds += time.perf_counter() - began
            state = env.step(action.clip(-2, 2))[0]
        seconds += env.seconds - inner.seconds if barrier is None else 0
        nearest = np.linalg.norm(np.array(plant.path)[:, None, :2] - centres, axis=2).min()
        steps, collisions = steps + STEPS, collisions + (nearest < SCENES[count])
        progress.append(1 - np.linalg.norm(GOAL - state[:2]) / np.linalg.norm(GOAL - START))
    return [f"{1e6 * seconds / steps:.0f}", f"{collisions} of {EPISODES}", f"{np.mean(progress):.0%}"]


if __name__ == "__main__":
    filters = {"SafetyFilter": None, "CBFpy (ElastiQP)": "elastiqp", "CBFpy (its default)": "qpax"}
    with threadpool_limits(1):
        rows = (
            [count, name, *run(count, backend and barrier_filter(count, backend))]
            for count in SCENES
            for name, backend in filters.items()
        )
        print_table(
            "Among discs", ["Discs", "Filter", "Microseconds", "Episodes with a collision", "Progress"], rows
        )
