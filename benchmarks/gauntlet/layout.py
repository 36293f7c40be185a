"""Draws obstacles, and puts them where they leave a route clear, so that the goal can be reached."""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from benchmarks.gauntlet.draws import log_uniform, pick, signs, stream
from benchmarks.gauntlet.geometry import Shape, along
from benchmarks.gauntlet.world import Obstacle, World

CORRIDOR = 0.13  # clear on each side of the route
THINNEST = 0.004  # of a wall
SHAPES = {"disc": 4, "box": 2, "polygon": 2, "concave polygon": 1, "thin wall": 2.5}


def detour(rng: Generator, start: Array, goal: Array, reach: Array) -> Array:
    """A route with one bend, which leaves room for an obstacle on the straight way."""
    way = goal - start
    aside = signs(rng, 1) * rng.uniform(0.35, 0.55) * np.array([-way[1], way[0]]) / np.hypot(*way)
    return np.array([start, np.clip((start + goal) / 2 + aside, -reach, reach), goal])


def furnish(seed: int, world: World, settling: float) -> tuple[World, set[str]]:
    """Adds obstacles to a world that has a route, and names what was drawn."""
    rng = stream(seed, "obstacles")
    source = pick(stream(seed, "obstacles' source"), {"fixed": 40, "context": 42, "time": 18})
    obstacles, names = [], set()
    for index in range(pick(rng, {1: 25, 2: 25, 3: 20, 5: 20, 8: 8, 20: 2})):
        shape = pick(rng, SHAPES)
        obstacle = _obstacle(rng, shape)
        # A concave polygon that is not fixed would be covered by a convex one, which might close the route.
        free = shape != "concave polygon"
        if source == "context" and free:
            obstacle = obstacle._replace(name=f"obstacle{index}")
            names.add("obstacles in the context")
        if source == "time" and free and index < 2:
            across, up = rng.uniform(-0.2, 0.2, 2).tolist()
            obstacle = obstacle._replace(sway=(across, up, math.tau / settling / rng.uniform(0.5, 3)))
            names.add("moving obstacle")
        obstacles.append(obstacle._replace(points=put(rng, world, obstacle, in_the_way=not index)))
        names.add(f"obstacle, {shape}")
    return replace(world, obstacles=tuple(obstacles)), names


def _obstacle(rng: Generator, shape: str) -> Obstacle:
    """About the origin."""
    size, clearance = rng.uniform(0.08, 0.28), rng.uniform(0, 0.03) * (rng.random() < 0.3)
    if shape == "disc":
        return Obstacle("disc", np.zeros((1, 2)), size)
    if shape == "box":
        return Obstacle("box", np.outer([-1, 1], size * rng.uniform(0.4, 1, 2)), clearance)
    turn = rng.uniform(0, math.tau)
    if shape == "thin wall":
        half = np.array([1.5 * size, log_uniform(rng, THINNEST, 0.03) / 2])
        if rng.random() < 0.5:
            return Obstacle("box", np.outer([-1, 1], rng.permutation(half)), 0.0)
        corners = half * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
        rotation = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
        return Obstacle("polygon", corners @ rotation, 0.0)
    count = int(rng.integers(3, 7)) if shape == "polygon" else 6
    angles = turn + signs(rng, 1) * math.tau * (np.arange(count) + rng.uniform(-0.2, 0.2, count)) / count
    corners = size * np.c_[np.cos(angles), np.sin(angles)]
    if shape == "polygon":
        return Obstacle("polygon", corners, clearance)
    corners[::2] *= 0.3
    return Obstacle("polygon", corners, 0.0)


def put(
    rng: Generator,
    world: World,
    obstacle: Obstacle,
    in_the_way: bool,
    avoid: tuple[Array, float] | None = None,
) -> Array:
    """Its points at a drawn place: off the route, and further than `avoid[1]` from the position `avoid[0]`."""
    route, shape = along(world.route, np.linspace(0, 1, 60)), Shape(obstacle, obstacle.points)
    for attempt in range(60):
        centre = rng.uniform(*world.area)
        if in_the_way and attempt < 20:
            centre = along(world.route[[0, -1]], rng.uniform(0.3, 0.7)) + rng.normal(0, 0.01 * attempt, 2)
        move = centre - shape.centre
        if shape.depths(route - move, 0.0).max() + shape.swing < -CORRIDOR and (
            avoid is None or shape.depths(avoid[0][None] - move, 0.0)[0] < -avoid[1]
        ):
            return obstacle.points + move
    return obstacle.points - shape.centre + world.area[1] + 1  # out of everyone's way
