"""Seeded random streams. Each feature has its own, so adding one leaves the others' draws as they were."""

import zlib
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.random import Generator

T = TypeVar("T")


def stream(seed: int, feature: str, index: int = 0) -> Generator:
    return np.random.default_rng([seed, zlib.crc32(feature.encode()), index])


def pick(rng: Generator, weights: Mapping[T, float]) -> T:
    """One of the keys, with chances in proportion to the values."""
    edges = np.cumsum(list(weights.values()))
    return list(weights)[int(np.searchsorted(edges, rng.random() * edges[-1], side="right"))]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def signs(rng: Generator, count: int) -> np.ndarray:
    return np.where(rng.random(count) < 0.5, -1.0, 1.0)
