"""The true hardware during one episode: what the sensors show, and what the actuators do with what they are sent."""

import math
from collections import deque

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.draws import log_uniform, signs, stream
from benchmarks.gauntlet.episodes import Episode
from benchmarks.gauntlet.plant import FAST, Plant

BIAS = 0.8  # the share of a biased sensor's bound that never changes
GLITCHY = 0.6  # the share of episodes that have glitches, on a plant that has any
APART = 12  # steps from the start of one glitch to the next, at least


class Actuation:
    """`last` is the action that was sent last, and `under_way` those that have yet to take effect, oldest first."""

    def __init__(self, plant: Plant, resting: Array) -> None:
        self._rate, self.last = plant.hardware.rate, resting
        self.under_way = deque([resting] * plant.hardware.delay)

    def within_rate(self, v: Array) -> Array:
        return v if self._rate is None else np.clip(v, self.last - self._rate, self.last + self._rate)

    def send(self, v: Array) -> tuple[Array, float]:
        """The action that takes effect now, and by how much this one is beyond the rate."""
        excess = -math.inf if self._rate is None else float((np.abs(v - self.last) - self._rate).max())
        self.last = v
        self.under_way.append(v)
        return self.under_way.popleft(), excess


class Sensing:
    """`glitch` is what was wrong with the last readings: "dropped", "wild" or None."""

    def __init__(self, plant: Plant, episode: Episode, least_angle: float) -> None:
        self._plant, self._hardware, self._least_angle = plant, plant.hardware, least_angle
        sensors, self._values, self._p = plant.hardware.sensors, plant.hardware.values(FAST), episode.values
        _, self._states, self._zero, self._unit = map(np.array, zip(*sensors, strict=True))
        self._wraps = np.array([each.plain and each.state in plant.angles for each in sensors])
        self._rng = stream(plant.seed, "readings", episode.index)
        self._bias = signs(stream(plant.seed, "bias"), len(sensors))
        self._glitches = self._draw_glitches(episode)
        self.glitch: str | None = None

    def _draw_glitches(self, episode: Episode) -> dict[int, tuple[str, Array]]:
        """For some steps, the kind and what is added to each value."""
        rng, count = stream(self._plant.seed, "glitch", episode.index), len(self._unit)
        glitches: dict[int, tuple[str, Array]] = {}
        if not self._hardware.glitches or rng.random() > GLITCHY:
            return glitches
        for step in APART * np.unique(rng.integers(0, episode.steps // APART + 1, rng.integers(1, 4))):
            kind, hit = str(rng.choice(self._hardware.glitches)), np.arange(count) == rng.integers(count)
            if kind == "dropped":
                added = np.where(hit | (rng.random() < 0.5), np.nan, 0)
                glitches |= dict.fromkeys(range(step, step + rng.integers(1, 4)), (kind, added))
            elif step:  # nothing could tell that a first reading is wild
                size = np.where(self._wraps, rng.uniform(2, math.pi), log_uniform(rng, 5, 1000))
                glitches[int(step)] = kind, hit * size * signs(rng, count)
        return glitches

    def read(self, z: Array, shares: Array, step: int) -> Array:
        """In the user's units. Hostile noise hides a move of the state along `shares`, (n,)."""
        hardware, dtype = self._hardware, self._plant.dtype
        true = np.array(self._values(z.tolist(), self._p))
        error = self._error(true, z, shares)
        if hardware.deviation is not None:
            true = true + hardware.deviation * self._rng.normal(size=len(true))
        self.glitch, added = self._glitches.get(step, (None, 0.0))
        exact, error = self._zero + self._unit * (true + added), self._unit * error
        exact -= np.where(self._wraps, math.tau * np.floor((exact + error - self._least_angle) / math.tau), 0)
        seen = (exact + error).astype(dtype)
        if hardware.noise is None:
            return seen
        # Rounding must not carry a reading past the declared bound.
        beyond = np.abs(seen - exact) > self._unit * hardware.noise
        return np.where(beyond, np.nextafter(seen, exact.astype(dtype)), seen)

    def _error(self, true: Array, z: Array, shares: Array) -> Array:
        bound, manner = self._hardware.noise, self._hardware.manner
        if bound is None:
            return np.zeros(len(true))
        if manner == "quantised":
            return 2 * bound * np.round(true / (2 * bound)) - true
        moved = np.array(self._values((z + 1e-6 * shares).tolist(), self._p))
        hiding = np.sign(true - moved) * np.abs(shares[self._states])
        return bound * (hiding if manner == "hostile" else BIAS * self._bias + (1 - BIAS) * hiding)
