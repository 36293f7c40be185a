"""What logged transitions say of the coefficients in a box, with a bound on how wrong that can be.

On the box, the enclosure makes each transition linear in the coefficients, give or take a bounded error and
perhaps Gaussian noise. Any linear estimate from them is then off by at most the sum of its weights' sizes times
those bounds, plus `beta` of its standard deviations. So a bounded error narrows nothing by being repeated,
whoever chooses it.

The estimate is least squares. With Gaussian noise, it is the posterior mean of a Gaussian process on the prior's
error, whose kernel is the equations' own: the product of their slopes on the coefficients.
"""

import math
from typing import Annotated

from safe_rl_gym.certificate.plants import HIGH, LOW, OUTER_HIGH
from safe_rl_gym.certificate.prediction import allow_for_noise
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import divide, divide_transposed, factorise
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow, enclose_step
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_PARAMETERS, MAX_STATES

MAX_LOG = 512
# Against Gaussian noise of the same size, as a bounded error does not average out. Any weight is sound.
_BOUND_WEIGHT = 4.0


class Regression(Record):
    """Set `box`, `noise` and `beta`.

    For each state of each row in turn, with s = (coefficients - the box's centre) / its radius:
    residual = slopes @ s, give or take the bound and the noise.
    """

    box: Annotated[Array, OUTER_HIGH + 1, MAX_PARAMETERS]
    noise: Annotated[Array, MAX_STATES]  # standard deviations
    beta: float
    entries: int
    slopes: Annotated[Array, MAX_LOG * MAX_STATES * MAX_PARAMETERS]
    residuals: Annotated[Array, MAX_LOG * MAX_STATES]
    bounds: Annotated[Array, MAX_LOG * MAX_STATES]
    curvature: float  # the remainder's mean share of the bounds
    least_bounds: Annotated[Array, MAX_STATES]  # the last row's, without the remainder
    prior: Annotated[Array, 2, MAX_PARAMETERS]  # its centre and radius, in s
    information: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]
    covariance: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]  # of s
    direction: Annotated[Array, MAX_PARAMETERS]
    projection: Annotated[Array, MAX_PARAMETERS]
    left: Annotated[Array, 2, MAX_PARAMETERS]
    flow: Flow


@native
def middle(box: Array, i: int) -> float:
    return (box[HIGH, i] + box[LOW, i]) / 2


@native
def half_width(box: Array, i: int) -> float:
    return (box[HIGH, i] - box[LOW, i]) / 2


@native
def read_drives(model: Model, row: Array, flow: Flow, lane: int) -> None:
    first, count = 2 * model.n + model.m, model.scene.drives
    for j in range(count):
        flow.centre[model.scene.width + j, lane] = row[first + j]
        flow.radius[model.scene.width + j, lane] = row[first + count + j]


@native
def linearise(model: Model, log: Array, work: Regression) -> None:
    """Enclose these rows on the box, one in each lane. See `take_in` for a row."""
    n, m, k, flow, count = model.n, model.m, model.k, work.flow, len(log)
    allow_for_noise(model, model.reading, flow)
    work.entries, work.curvature = count * n, 0.0
    for i in range(k):
        flow.centre[n + m + i] = spread(middle(work.box, i))
        flow.radius[n + m + i] = spread(half_width(work.box, i))
    for batch in range(0, count, LANES):
        for lane in range(LANES):
            for j in range(n + m):
                flow.centre[j, lane] = log[min(batch + lane, count - 1), j]
            read_drives(model, log[min(batch + lane, count - 1)], flow, lane)
        enclose_step(model.step, flow, model.scene.width, False)
        for lane in range(min(LANES, count - batch)):
            for i in range(n):
                row, index = log[batch + lane], (batch + lane) * n + i
                bound = flow.following.remainder[i, lane] + model.reading[i] + row[len(row) - n + i]
                for j in range(model.scene.width):
                    if not n + m <= j < n + m + k:
                        bound += abs(flow.following.slopes[i, j, lane]) * flow.radius[j, lane]
                residual = row[n + m + i] - flow.following.value[i, lane]
                defined = abs(residual) + bound < math.inf
                for j in range(k):
                    slope = flow.following.slopes[i, n + m + j, lane] * flow.radius[n + m + j, lane]
                    work.slopes[index * k + j] = slope if defined else 0.0
                work.residuals[index] = residual if defined else 0.0
                work.bounds[index] = bound + 1e-150 if defined else 1.0
                curvature = flow.following.remainder[i, lane] - flow.allowance[i, lane] if defined else 1.0
                work.curvature += curvature / work.bounds[index] / work.entries
                work.least_bounds[i] = work.bounds[index] - curvature


@native
def cut(k: int, work: Regression) -> bool:
    """Under bounded noise, narrow each coefficient to what each entry leaves it, whatever the others are.

    False if the box is empty.
    """
    possible = True
    for i in range(k):
        work.left[LOW, i], work.left[HIGH, i] = -1.0, 1.0
    for index in range(work.entries):
        reach = work.bounds[index]
        for i in range(k):
            reach += abs(work.slopes[index * k + i])
        possible &= abs(work.residuals[index]) <= reach
        for i in range(k):
            slope = work.slopes[index * k + i]
            if slope != 0:
                centre, width = work.residuals[index] / slope, (reach - abs(slope)) / abs(slope)
                work.left[LOW, i] = max(work.left[LOW, i], centre - width)
                work.left[HIGH, i] = min(work.left[HIGH, i], centre + width)
    for i in range(k):
        possible &= restrict(work.box, i, work.left[LOW, i], work.left[HIGH, i], LOW)
    return possible


@native
def restrict(box: Array, i: int, low: float, high: float, floor: int) -> bool:
    """Set a range to one that is given in s, within the box's rows `floor` and the next. False if that is empty."""
    centre, radius = middle(box, i), half_width(box, i)
    if low != -1:
        box[LOW, i] = max(centre + radius * low, box[floor, i])
    if high != 1:
        box[HIGH, i] = min(centre + radius * high, box[floor + 1, i])
    return box[LOW, i] <= box[HIGH, i]


@native
def regress(model: Model, log: Array, floor: int, work: Regression) -> bool:
    """Linearise the log, and find the covariance, if there is one. The prior is the rows `floor` and the next."""
    k, box = model.k, work.box
    linearise(model, log, work)
    for i in range(k):
        radius = half_width(box, i) + 1e-300
        work.prior[0, i] = ((box[floor + 1, i] + box[floor, i]) / 2 - middle(box, i)) / radius
        work.prior[1, i] = max((box[floor + 1, i] - box[floor, i]) / 2 / radius, 1.0)
        for j in range(i + 1):
            work.information[i, j] = 1 / work.prior[1, i] ** 2 if i == j else 0.0
    for index in range(work.entries):
        weight = _weight(work.noise[index % model.n], work.bounds[index])
        for i in range(k):
            for j in range(i + 1):
                work.information[i, j] += weight * work.slopes[index * k + i] * work.slopes[index * k + j]
    solvable = factorise(work.information, k)
    for i in range(k):
        for j in range(k):
            work.covariance[i, j] = 1.0 if i == j and solvable else 0.0
        if solvable:
            divide(work.information, k, work.covariance[i])
            divide_transposed(work.information, k, work.covariance[i])
    return solvable


@native
def estimate(n: int, k: int, work: Regression) -> tuple[float, float]:
    """direction @ s, and the most by which that is off. What the weights leave of s is bounded by the prior."""
    value = error = variance = 0.0
    left = work.left[0]
    for j in range(k):
        left[j], work.projection[j] = work.direction[j], 0.0
        for i in range(k):
            work.projection[j] += work.direction[i] * work.covariance[i, j]
    for index in range(work.entries):
        gain = 0.0
        for j in range(k):
            gain += work.projection[j] * work.slopes[index * k + j]
        gain *= _weight(work.noise[index % n], work.bounds[index])
        value += gain * work.residuals[index]
        error += abs(gain) * work.bounds[index]
        variance += (gain * work.noise[index % n]) ** 2
        for j in range(k):
            left[j] -= gain * work.slopes[index * k + j]
    for j in range(k):
        value += left[j] * work.prior[0, j]
        error += abs(left[j]) * work.prior[1, j]
    return value, error + work.beta * math.sqrt(variance)


@native
def leverage(n: int, k: int, covariance: Array, work: Regression) -> float:
    """The share of this covariance of the coefficients that the one linearised row would remove."""
    total = 0.0
    for state in range(n):
        weight = _weight(work.noise[state], work.bounds[state])
        for i in range(k):
            radius = half_width(work.box, i)
            work.projection[i] = work.slopes[state * k + i] / radius if radius > 0 else 0.0
        for i in range(k):
            for j in range(k):
                total += weight * work.projection[i] * covariance[i, j] * work.projection[j]
    return total


@native
def _weight(noise: float, bound: float) -> float:
    return 1 / (noise**2 + _BOUND_WEIGHT * bound**2) if noise else 1 / bound**2
