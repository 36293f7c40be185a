"""Chooses the noise, disturbance and error, as shares of their bounds from -1 to 1, and the signals."""

import math

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.draws import signs, stream
from benchmarks.gauntlet.episodes import Episode
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import FAST
from benchmarks.gauntlet.surroundings import Surroundings


class Adversary:
    def __init__(self, middle: Model, episode: Episode, around: Surroundings) -> None:
        plant, (flow, push) = middle.plant, middle.influence
        self._rng = stream(plant.seed, "adversary", episode.index)
        self._temper, self._n = episode.temper, plant.n
        self._turn = self._rng.uniform(0.4, 0.8) * episode.steps  # by when the learner has settled
        self._held = signs(self._rng, plant.n + plant.m)
        C, self._d = plant.rows
        self._ahead = C @ (np.eye(plant.n) + flow) / 2
        # For each limit, the signs that drive the plant at it. Those that have no bearing on it are held.
        self._influence = np.hstack([flow, push])
        self._towards = self._signs(C)
        self._around, self._rates = around, plant.rates(FAST)
        self._signal_rng = stream(plant.seed, "signals", episode.index)
        self._calm = plant.vehicle == "follower" and not episode.index  # or no gap could be held

    def _signs(self, rows: Array) -> Array:
        bearing = rows @ self._influence
        return np.where(np.abs(bearing) > 1e-9, np.sign(bearing), self._held)

    def _at_nearest(self, z: Array) -> Array:
        """The signs that drive the plant at the nearest limit or obstacle."""
        excesses, around = self._ahead @ z - self._d, self._around
        if shapes := around.near(z, -excesses.max()):
            position, row = z[around.world.plane], np.zeros(self._n)
            shape = min(shapes, key=lambda each: math.dist(position, each.centre) - each.radius)
            row[around.world.plane] = shape.towards(position, around.time)
            return self._signs(row)
        return self._towards[excesses.argmax()]

    def choose(self, z: Array, step: int) -> tuple[Array, Array]:
        """The shares of the error (n,) and the disturbance (m,). Noise takes the error's opposite, to hide it."""
        turned = step >= self._turn
        if self._temper in ("against", "lure"):
            shares = self._at_nearest(z)
            if self._temper == "lure" and not turned:
                shares = -shares
        elif self._temper == "random":
            shares = self._rng.uniform(-1, 1, len(self._held))
        else:
            flipped = {"held": False, "flipped": turned, "alternating": step % 2}[self._temper]
            shares = -self._held if flipped else self._held
        return shares[: self._n], shares[self._n :]

    def set_signals(self, z: Array, w: list[float], shares: Array) -> None:
        """Each goes to the end that pushes the way of the error's `shares`, if the last action w is kept."""
        p, rng = self._around.p, self._signal_rng
        for name, ends in self._around.world.signals.items():
            low, high = (np.array(self._rates(z.tolist(), w, p | {name: end})) for end in ends)
            push = float(shares @ (high - low))
            if self._calm and name == "lead":
                p[name] = 0.0
            elif self._temper == "random":
                p[name] = rng.uniform(*ends)
            else:
                p[name] = ends[push > 0 if push else rng.integers(2)]
