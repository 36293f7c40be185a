"""Choosing the runs that a safe set is least likely to survive."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.climbing import climb
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope
from safe_rl_gym.safe_set.simulation import Runs, Simulator, Trials

_MEETINGS = 0.6  # the share of the runs that pair a vertex with an extreme plant and with hostile noise
_PLANTS_PER_VERTEX = 8
_RUNS_PER_LIMIT = 3


def draw_trials(
    plant: Plant,
    extremes: Array,
    safe_set: Polytope,
    centre: Array,
    count: int,
    steps: int,
    rng: np.random.Generator,
) -> Trials:
    """`count` runs from the set. `extremes`, (plants, k), are the worst plants known so far.

    A set fails first where a vertex, an extreme plant and the worst noise meet, which random draws almost never
    combine. So most runs are such meetings. The rest start at random, under noise that is held or flips.
    """
    meetings, each = int(_MEETINGS * count), min(len(extremes), _PLANTS_PER_VERTEX)
    others = count - meetings
    vertices = safe_set.random_vertices(min(meetings // each, 1000), rng)
    e, s = safe_set.boundary_points(vertices, others, centre, rng)
    e[::8] *= rng.random((len(e[::8]), 1))  # a failure from well inside shows how deep to cut
    starts = np.vstack([vertices[np.arange(meetings) // each % len(vertices)], np.hstack([e, s])])
    plants = rng.permutation(extremes)[np.arange(meetings) % len(extremes)]
    period = np.where(rng.random(others) < 0.5, steps, rng.integers(1, steps // 2 + 2, others))
    return Trials(
        e=starts[:, : plant.n],
        s=starts[:, plant.n :],
        parameters=np.vstack([plants, plant.declared.draw_parameters(others, rng)]),
        signs=rng.choice([-1.0, 1.0], (count, plant.n + plant.m)),
        period=np.r_[np.zeros(meetings), period],
    )


def worsen(simulator: Simulator, family: LinearFamily, gain: Array, runs: Runs, steps: int) -> Runs:
    """The runs that passed nearest to each limit, each again on the plant that a search finds worst for it."""
    passed = np.flatnonzero(~runs.failed)
    nearest = np.argsort(-runs.strain[passed], axis=0)[:_RUNS_PER_LIMIT]
    limit = np.broadcast_to(np.arange(nearest.shape[1]), nearest.shape).ravel()
    trials = runs[passed[nearest.ravel()]]

    def strain(owners: NDArray[np.intp], parameters: Array) -> Array:
        tried = simulator.run(family, gain, replace(trials[owners], parameters=parameters), steps)
        return np.where(tried.failed, 1e3, 0) + tried.strain[np.arange(len(owners)), limit[owners]]

    worst, _ = climb(strain, trials.parameters, *family.plant.declared.parameter_ranges)
    return simulator.run(family, gain, replace(trials, parameters=worst), steps)
