"""Distances in the plane. They share no code or method with `safe_rl_gym.obstacles`, which they judge."""

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.world import Obstacle


class Shape:
    """An obstacle, with these points in place of its own."""

    def __init__(self, obstacle: Obstacle, points: Array) -> None:
        self.obstacle = obstacle
        if obstacle.kind == "box":
            (left, bottom), (right, top) = points
            points = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
        self.corners, self.centre = points, points.mean(axis=0)
        self.edges = np.roll(points, -1, axis=0) - points
        self.swing = float(np.hypot(*obstacle.sway[:2])) if obstacle.sway else 0.0
        # It never leaves the circle of this radius about its centre.
        self.radius = float(np.hypot(*(points - self.centre).T).max()) + obstacle.margin + self.swing

    def depths(self, positions: Array, times: Array | float) -> Array:
        """How far each of the positions, (count, 2), is inside; outside, the negative of its distance."""
        positions, margin = positions - self.obstacle.shift(times), self.obstacle.margin
        if self.obstacle.kind == "disc":
            return margin - np.hypot(*(positions - self.centre).T)
        distances = np.linalg.norm(to_segments(positions, self.corners, self.edges), axis=2).min(axis=1)
        # A ray to the right from a point inside crosses an odd number of edges.
        x, y = (positions[:, None] - self.corners).transpose(2, 0, 1)
        above = y < 0
        across, up = self.edges.T
        crossed = (above != np.roll(above, -1, axis=1)) & ((across * y - up * x) * up > 0)
        return margin + np.where(crossed.sum(axis=1) % 2, distances, -distances)

    def towards(self, position: Array, time: float) -> Array:
        """From a position to the nearest point of its outline, or to a disc's centre."""
        position = position - self.obstacle.shift(time)
        if self.obstacle.kind == "disc":
            return self.centre - position
        ways = to_segments(position[None], self.corners, self.edges)[0]
        return ways[np.hypot(*ways.T).argmin()]


def to_segments(positions: Array, starts: Array, spans: Array) -> Array:
    """(positions, segments, 2): from each position to the nearest point of each segment."""
    offsets = positions[:, None] - starts
    shares = ((offsets * spans).sum(axis=2) / (spans * spans).sum(axis=1)).clip(0, 1)
    return shares[..., None] * spans - offsets


def along(route: Array, shares: Array | float) -> Array:
    """The points at these shares of a route's length."""
    lengths = np.r_[0, np.cumsum(np.hypot(*np.diff(route, axis=0).T))]
    return np.array([np.interp(shares * lengths[-1], lengths, each) for each in route.T]).T
