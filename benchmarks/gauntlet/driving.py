"""Laws for the vehicles, which an LQR about a rest cannot drive."""

import math

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.geometry import along
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import Plant, Policy

PREVIEW = 0.2  # how far along its route a robot looks


def bearing(z: Array, target: Array) -> float:
    """Of a point, from the heading."""
    return math.remainder(math.atan2(target[1] - z[1], target[0] - z[0]) - z[2], math.tau)


def charge(plant: Plant, z: Array, target: Array) -> Array:
    """At a point, with full throttle."""
    steer = 3 * bearing(z, target) - (0.6 * z[4] if plant.vehicle == "unicycle" else 0)
    return np.clip([steer, 1] if plant.vehicle == "car" else [1, steer], -1, 1)


def driver(model: Model, pace: float) -> Policy:
    """To the goal. `pace`, up to 1, is how briskly."""
    plant, goal = model.plant, model.plant.goal

    def follow(z: Array, step: int) -> Array:
        closing = np.clip(pace * (z[0] - goal[0]), -0.3, 0.5 * pace)
        return np.clip([3 * (z[2] + closing - z[1]) + 0.1 * z[1] ** 2], -1, 1)

    def change_lane(z: Array, step: int) -> Array:
        heading = np.clip(pace * (goal[0] - z[1]), -0.5, 0.5)
        return np.clip([2 * (heading - z[2]), 3 * (goal[1] - z[3]) + 0.12 * z[3] ** 2], -1, 1)

    if plant.vehicle in ("follower", "car"):
        return follow if plant.vehicle == "follower" else change_lane
    route = along(plant.world.route, np.linspace(0, 1, 100))
    ahead = round(PREVIEW / math.dist(*route[:2]))

    def pursue(z: Array, step: int) -> Array:
        target = route[min(int(np.hypot(*(route - z[:2]).T).argmin()) + ahead, len(route) - 1)]
        off, left = bearing(z, target), math.dist(z[:2], goal)
        speed = min(0.5 * pace, left) * math.cos(off) ** 3
        if plant.vehicle == "bicycle":
            return np.clip([2.5 * (speed - z[3]), 2 * math.sin(off) * np.sign(speed)], -1, 1)
        speed = speed if left < PREVIEW else max(speed, 0)
        return np.clip([2.5 * (speed - z[3]), off * (left > 0.03) - 0.4 * z[4]], -1, 1)

    return pursue
