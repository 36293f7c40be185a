"""Which plants the lanes hold.

A coefficient's range is either *covered*, which the enclosure does for every value in it, or *probed* at its
ends, and between them if lanes are to spare. Probing closes on far wider ranges, and assumes that no value
between those probed is worse. That assumption is the one search that the certificate rests on.
"""

from typing import Annotated

import numpy as np

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_PARAMETERS

LOW, HIGH, ESTIMATE = 0, 1, 2  # the rows of a box of coefficients
# One that is learned also has the ranges that it started from, and a slab for each coefficient i:
# it is within the radius of the centre + the sum over j < i of box[SHEAR + j, i] * coefficient j.
OUTER_LOW, OUTER_HIGH, SLAB_CENTRE, SLAB_RADIUS, SHEAR = range(3, 8)
NO_SLAB = 1e300  # a radius
LANE_SPLITS = LANES.bit_length() - 1
MAX_SPLITS = LANE_SPLITS + 3


class Plants(Record):
    """Each lane of each batch holds the coefficients within `radius` of its centre."""

    batches: int
    covered: int  # how many coefficients have a radius; `indices` lists them
    splits: Annotated[Indices, MAX_PARAMETERS]  # how often each range was halved
    indices: Annotated[Indices, MAX_PARAMETERS]
    radius: Annotated[Array, MAX_PARAMETERS]
    values: Annotated[Array, 2**MAX_SPLITS]
    centres: Annotated[Array, 2**MAX_SPLITS // LANES, MAX_PARAMETERS, LANES]


def with_slabs(box: Array) -> Array:
    """A box with all the rows of one that is learned."""
    if len(box) > SLAB_RADIUS:
        return box
    slabs = np.zeros((2 + box.shape[1], box.shape[1]))
    slabs[1] = NO_SLAB
    return np.concatenate([box[:3], box[:2], slabs])


@native
def lay_out(model: Model, box: Array, plants: Plants, probing: bool) -> None:
    """Deal every combination of the parts of the split ranges out to the lanes."""
    used, plants.covered = 0, 0
    for i in range(model.k):
        used += plants.splits[i]
    plants.batches = max(1, 2**used // LANES)
    used = 0
    for i in range(model.k):
        parts, width = 2 ** plants.splits[i], box[HIGH, i] - box[LOW, i]
        probed = probing and parts > 1 and not model.curved[i]
        plants.radius[i] = 0.0 if probed else width / (2 * parts)
        if plants.radius[i] != 0:
            plants.indices[plants.covered] = i
            plants.covered += 1
        for lane in range(plants.batches * LANES):
            part = (lane >> used) % parts
            share = part / (parts - 1) if probed else (part + 0.5) / parts
            plants.centres[lane // LANES, i, lane % LANES] = box[LOW, i] + share * width
        if probed and len(box) > SHEAR:
            _probe_slab(box, plants, i, used)
        used += plants.splits[i]


@native
def _probe_slab(box: Array, plants: Plants, i: int, used: int) -> None:
    """Probe a coefficient's slab in place of its range, if that is thinner and its corners are sensible plants.

    Both hold the plant, so either choice is sound.
    """
    radius, parts, lanes = box[SLAB_RADIUS, i], 2 ** plants.splits[i], plants.batches * LANES
    for j in range(i):
        radius += abs(box[SHEAR + j, i]) * plants.radius[j]
    low, high = box[OUTER_LOW, i], box[OUTER_HIGH, i]
    low, high = low - min(abs(low), high - low) / 4, high + min(abs(high), high - low) / 4
    usable = 2 * radius < box[HIGH, i] - box[LOW, i]
    for lane in range(lanes if usable else 0):
        value = box[SLAB_CENTRE, i] + radius * (2 * ((lane >> used) % parts) / (parts - 1) - 1)
        for j in range(i):
            value += box[SHEAR + j, i] * plants.centres[lane // LANES, j, lane % LANES]
        plants.values[lane] = value
        usable &= low <= value <= high
    for lane in range(lanes if usable else 0):
        plants.centres[lane // LANES, i, lane % LANES] = plants.values[lane]
