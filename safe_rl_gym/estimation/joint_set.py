"""A set that holds the state and the coefficients together, and the exact maps and sums on it.

One array has a row for each state and coefficient, and these columns: the centre; the shape of an ellipsoid; a
covariance; a generator for each coefficient's range; and a ring of further generators. The point is the centre, plus
each generator times a number from -1 to 1, plus a point of the ellipsoid, plus Gaussian noise of that covariance.
When the ring is full, its oldest generator joins the ellipsoid.
"""

import math
from typing import Annotated

import numpy as np

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.sizes import MAX_PARAMETERS, MAX_STATES

MAX_JOINT, LEAST_RING, MAX_RING = MAX_STATES + MAX_PARAMETERS, 160, 4096
_COLUMNS = 1 + 2 * MAX_JOINT + MAX_PARAMETERS + MAX_RING
_GAUSSIAN_WEIGHT = 9.0  # of a variance, against a bound's square. Any weight is sound


class Joint(Record):
    """Room to work on a set."""

    n: int
    size: int  # of the states and the coefficients
    row: Annotated[Array, MAX_JOINT]
    vector: Annotated[Array, MAX_JOINT]
    radius: Annotated[Array, MAX_JOINT]  # without the Gaussian part
    matrix: Annotated[Array, MAX_JOINT, MAX_JOINT]
    along: Annotated[Array, _COLUMNS]  # row @ each column
    spare: Annotated[Array, MAX_JOINT, _COLUMNS]


def new_set(n: int, k: int, ring: int = LEAST_RING) -> Array:
    return np.zeros((n + k, 1 + 2 * (n + k) + k + ring))


@native
def first_generator(points: Array) -> int:
    return 1 + 2 * len(points)


@native
def measure(points: Array, work: Joint) -> None:
    for i in range(work.size):
        radius = math.sqrt(abs(points[i, 1 + i]))
        for g in range(first_generator(points), points.shape[1]):
            radius += abs(points[i, g])
        work.radius[i] = radius


@native
def deviation(points: Array, i: int) -> float:
    return math.sqrt(abs(points[i, 1 + len(points) + i]))


@native
def add(points: Array, added: Indices, work: Joint) -> None:
    """Add the segment from -vector to vector. `added[0]` counts those so far."""
    size, first = work.size, first_generator(points) + work.size - work.n
    place = first + added[0] % (points.shape[1] - first)
    old = ellipsoid = 0.0
    for i in range(size):
        weight = 1 / (work.radius[i] ** 2 + 1e-300)  # any metric gives a valid sum
        old, ellipsoid = old + weight * points[i, place] ** 2, ellipsoid + weight * abs(points[i, 1 + i])
    if old != 0:
        ratio = max(math.sqrt(ellipsoid / old), 1e-100) if ellipsoid != 0 else 0.0
        kept = 1 + 1 / ratio if ellipsoid != 0 else 0.0
        for i in range(size):
            for j in range(size):
                points[i, 1 + j] = kept * points[i, 1 + j] + (1 + ratio) * points[i, place] * points[j, place]
    for i in range(size):
        points[i, place] = work.vector[i]
    added[0] += 1


@native
def transform(points: Array, rows: int, work: Joint) -> None:
    """Map the set by `matrix`, of which only so many first rows differ from the identity's."""
    size, columns = work.size, points.shape[1]
    for i in range(rows):
        for g in range(columns):
            work.spare[i, g] = 0.0
        for j in range(size):
            weight = work.matrix[i, j]
            for g in range(columns if weight != 0 else 0):
                work.spare[i, g] += weight * points[j, g]
    for i in range(rows):
        for g in range(columns):
            points[i, g] = work.spare[i, g]
    for first in (1, 1 + size):
        for other in range(size):
            for i in range(rows):
                total = 0.0
                for j in range(size):
                    total += work.matrix[i, j] * points[other, first + j]
                work.vector[i] = total
            for i in range(rows):
                points[other, first + i] = work.vector[i]


@native
def look_along(points: Array, work: Joint) -> tuple[float, float, float]:
    """Fill `along`. Returns the centre of row @ point, how far its bounded part reaches, and its variance."""
    size, along = work.size, work.along
    for g in range(points.shape[1]):
        along[g] = 0.0
    for j in range(size):
        for g in range(points.shape[1] if work.row[j] != 0 else 0):
            along[g] += work.row[j] * points[j, g]
    square = variance = reach = 0.0
    for j in range(size):
        square, variance = square + work.row[j] * along[1 + j], variance + work.row[j] * along[1 + size + j]
    for g in range(first_generator(points), points.shape[1]):
        reach += abs(along[g])
    return along[0], reach + math.sqrt(abs(square)), abs(variance)


@native
def correct(points: Array, added: Indices, surprise: float, bound: float, noise: float, work: Joint) -> None:
    """After `look_along`, take in a reading of row @ point that is `surprise` above the centre's.

    For any gain, point = point + gain * (reading - row @ point - the reading's error). The gain is Kalman's.
    """
    size, along, gain, first = work.size, work.along, work.vector, first_generator(points)
    total = bound**2 + _GAUSSIAN_WEIGHT * noise**2 + 1e-300
    for i in range(size):
        shared = along[1 + i] + _GAUSSIAN_WEIGHT * along[1 + size + i]
        for g in range(first, points.shape[1]):
            shared += points[i, g] * along[g]
        gain[i], total = shared, total + work.row[i] * shared
    for i in range(size):
        gain[i] /= total
        points[i, 0] += gain[i] * surprise
        for g in range(first, points.shape[1]):
            points[i, g] -= gain[i] * along[g]
    for start in (1, 1 + size):
        square = 0.0 if start == 1 else noise**2
        for j in range(size):
            square += work.row[j] * along[start + j]
        for i in range(size):
            for j in range(i + 1):
                change = gain[i] * gain[j] * square - gain[i] * along[start + j] - gain[j] * along[start + i]
                points[i, start + j] = points[j, start + i] = points[i, start + j] + change
    for i in range(size):
        gain[i] *= bound
    add(points, added, work)


@native
def covariance(points: Array, i: int, j: int) -> float:
    """As `correct` weighs the parts."""
    total = points[i, 1 + j] + _GAUSSIAN_WEIGHT * points[i, 1 + len(points) + j]
    for g in range(first_generator(points), points.shape[1]):
        total += points[i, g] * points[j, g]
    return total
