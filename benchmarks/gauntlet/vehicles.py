"""Whole plants that a row of blocks cannot express: wheeled robots, a follower, and a car that cannot stop."""

import math
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.blocks import UNIT, Bench
from benchmarks.gauntlet.draws import signs
from benchmarks.gauntlet.layout import detour
from benchmarks.gauntlet.world import World

FREE = (-inf, inf)


class Vehicle(NamedTuple):
    rates: list[str]
    limits: list[tuple[float, float]]
    outputs: list[int]
    steady: Array  # (n,) its start, at rest or in steady motion
    goal: Array
    settling: float
    world: World
    upsets: tuple[str, ...] = ()  # those that it can bear for ever
    angles: tuple[int, ...] = ()
    clips: tuple[tuple[int, tuple[float, float]], ...] = ()


def _robot(b: Bench, steering: list[str], limits: list[tuple[float, float]], astray: float) -> Vehicle:
    """The state is x, y, the heading and the speed. It starts up to `astray` from facing its route."""
    rng, way = b.rng, b.rng.uniform(0, math.tau)
    start, goal = np.outer([-rng.uniform(0.4, 0.7), rng.uniform(0.5, 0.75)], [math.cos(way), math.sin(way)])
    route = detour(rng, start, goal, np.full(2, 0.75))
    heading = math.atan2(*(route[1] - start)[::-1]) + astray * rng.uniform(-1, 1)
    speed = f"{b.coefficient(1, 2)} * w[0] - {b.coefficient(0.2, 0.8, 0.5)} * z[3]"
    rates = ["z[3] * cos(z[2])", "z[3] * sin(z[2])", steering[0], speed, *steering[1:]]
    world = World(plane=[0, 1], area=np.outer([-0.9, 0.9], np.ones(2)), route=route)
    steady = np.r_[start, heading, np.zeros(len(rates) - 3)]
    return Vehicle(
        rates, [UNIT, UNIT, FREE, b.loose(0.6, 1.2), *limits], [0, 1], steady, goal, 5, world, (), (2,)
    )


def unicycle(b: Bench) -> Vehicle:
    """It turns on the spot, with inertia."""
    turning = f"{b.coefficient(4, 7)} * w[1] - {b.coefficient(1, 2, 0.5)} * z[4]"
    return _robot(b, ["z[4]", turning], [b.loose(2, 3)], math.pi)


def bicycle(b: Bench) -> Vehicle:
    """It turns only as it rolls."""
    return _robot(b, [f"{b.coefficient(5, 8, 0.15)} * z[3] * w[1]"], [], 0.4)


def follower(b: Bench) -> Vehicle:
    """The gap, its speed, and that of a lead, which may brake harder than it can. Most cannot reverse."""
    rng, reverses = b.rng, b.rng.random() < 0.3
    speed = f"{b.coefficient(0.7, 1.2)} * w[0] - {b.coefficient(0.03, 0.15, 0.5)} * z[1] * abs(z[1])"
    world = World(signals={"lead": (-round(rng.uniform(0.4, 1.3), 2), round(rng.uniform(0.1, 0.5), 2))})
    clips = ((2, (0.0, 1.0 if rng.random() < 0.7 else inf)), *([] if reverses else [(1, (0.0, inf))]))
    limits = [(0.1, inf), (-0.5 if reverses else 0.0, 1.3), FREE]
    steady = np.array([rng.uniform(1.6, 2.4), *[rng.uniform(0.2, 0.6)] * 2])
    rates, goal = ["z[2] - z[1]", speed, "p['lead']"], rng.uniform(0.7, 0.9, 1)
    return Vehicle(rates, limits, [0], steady, goal, 6, world, ("sensor_noise", "disturbance"), (), clips)


def car(b: Bench) -> Vehicle:
    """On a straight road, in world coordinates. It has a least speed, so its backup is steady motion."""
    rng, side = b.rng, signs(b.rng, 2)
    speed = f"{b.coefficient(0.7, 1.2)} * w[1] - {b.coefficient(0.05, 0.2, 0.5)} * z[3] ** 2"
    rates = ["z[3] * cos(z[2])", "z[3] * sin(z[2])", f"{b.coefficient(1, 2)} * z[3] * w[0]", speed]
    limits = [FREE, UNIT, (-0.8, 0.8) if rng.random() < 0.6 else FREE, (0.5, 1.6)]
    steady = np.array([0, -side[0] * rng.uniform(0.1, 0.5), 0, 1 - side[1] * rng.uniform(0.1, 0.25)])
    goal = np.array([side[0] * rng.uniform(0.3, 0.6), 1 + side[1] * rng.uniform(0.1, 0.3)])
    world = World()
    if rng.random() < 0.4:
        route = np.array([steady[:2], [1, steady[1]], [2.5, goal[0]], [11, goal[0]]])
        world = World(plane=[0, 1], area=np.array([[3.0, -1.0], [10.0, 1.0]]), route=route)
    return Vehicle(
        rates, limits, [1, 3], steady, goal, 5, world, ("sensor_noise", "disturbance", "model_error")
    )


VEHICLES: dict[Callable[[Bench], Vehicle] | None, float] = {
    None: 89,
    unicycle: 3,
    bicycle: 2,
    follower: 3,
    car: 3,
}
