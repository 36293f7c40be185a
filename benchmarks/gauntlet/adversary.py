"""Chooses the noise, disturbance and error, as shares of their bounds from -1 to 1."""

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.draws import signs, stream
from benchmarks.gauntlet.episodes import Episode
from benchmarks.gauntlet.model import Model


class Adversary:
    def __init__(self, middle: Model, episode: Episode) -> None:
        plant, (flow, push) = middle.plant, middle.influence
        self._rng = stream(plant.seed, "adversary", episode.index)
        self._temper, self._n = episode.temper, plant.n
        self._turn = self._rng.uniform(0.4, 0.8) * episode.steps  # by when the learner has settled
        self._held = signs(self._rng, plant.n + plant.m)
        C, self._d = plant.rows
        self._ahead = C @ (np.eye(plant.n) + flow) / 2
        # For each limit, the signs that drive the plant at it. Those that have no bearing on it are held.
        bearing = C @ np.hstack([flow, push])
        self._towards = np.where(np.abs(bearing) > 1e-9, np.sign(bearing), self._held)

    def choose(self, z: Array, step: int) -> tuple[Array, Array]:
        """The shares of the error (n,) and the disturbance (m,). Noise takes the error's opposite, to hide it."""
        turned = step >= self._turn
        if self._temper in ("against", "lure"):
            shares = self._towards[(self._ahead @ z - self._d).argmax()]
            if self._temper == "lure" and not turned:
                shares = -shares
        elif self._temper == "random":
            shares = self._rng.uniform(-1, 1, len(self._held))
        else:
            flipped = {"held": False, "flipped": turned, "alternating": step % 2}[self._temper]
            shares = -self._held if flipped else self._held
        return shares[: self._n], shares[self._n :]
