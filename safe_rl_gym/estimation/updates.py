"""Taking the set through a step, and through readings. Every bound in it is an enclosure's.

Beside the set stands a `frame`, (2, n + k): a box that holds the same point. The equations are enclosed on that, and
its coefficients' part is what the readings have taught.
"""

import math
from typing import Annotated

from safe_rl_gym.certificate.guesses import choose_splits
from safe_rl_gym.certificate.plants import HIGH, LANE_SPLITS, LOW, Plants, lay_out
from safe_rl_gym.certificate.prediction import allow_for_noise
from safe_rl_gym.estimation.joint_set import (
    LEAST_RING,
    Joint,
    add,
    correct,
    covariance,
    deviation,
    first_generator,
    look_along,
    measure,
    transform,
)
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at, largest, run_kernel, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import divide, divide_transposed, factorise
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow, enclose_step
from safe_rl_gym.plant.model import Model, nearest_turns
from safe_rl_gym.plant.scene import allow_for_drives
from safe_rl_gym.plant.sizes import MAX_INPUTS, MAX_PARAMETERS, MAX_STATES

# The frame, and the test of a reading, allow for so many standard deviations. That fails once in 500 million.
WILD = 6.0


class Updating(Record):
    joint: Joint
    flow: Flow
    cells: Plants
    box: Annotated[Array, 2, MAX_PARAMETERS]
    radius: Annotated[Array, MAX_STATES]
    value: Annotated[Array, MAX_STATES]  # of the step at the frame's centre
    remainder: Annotated[Array, MAX_STATES]
    slopes: Annotated[Array, MAX_STATES, MAX_INPUTS]
    factor: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]


@native
def fill_frame(frame: Array, points: Array, added: Indices, work: Joint) -> None:
    """Make the set the frame itself."""
    n = work.n
    for i in range(work.size):
        for g in range(points.shape[1]):
            points[i, g] = 0.0
        points[i, 0] = middle(frame, i)
        points[i, first_generator(points) + (i - n if i >= n else work.size - n + i)] = half_width(frame, i)
    added[0], added[1] = n, 0


@native
def middle(frame: Array, i: int) -> float:
    return (frame[HIGH, i] + frame[LOW, i]) / 2


@native
def half_width(frame: Array, i: int) -> float:
    return (frame[HIGH, i] - frame[LOW, i]) / 2


@native
def tighten(frame: Array, points: Array, count: int, work: Joint) -> bool:
    """Cut the frame's first entries down to the set's. False if nothing is left, and the frame is then the set's."""
    measure(points, work)
    possible = True
    for i in range(count):
        radius = work.radius[i] + WILD * deviation(points, i)
        low, high = points[i, 0] - radius, points[i, 0] + radius
        if low > frame[HIGH, i] or high < frame[LOW, i]:
            possible = False
            if i < work.n:
                frame[LOW, i], frame[HIGH, i] = low, high
        else:
            frame[LOW, i], frame[HIGH, i] = max(low, frame[LOW, i]), min(high, frame[HIGH, i])
    return possible


@native
def pass_step(
    model: Model, action: Array, ahead: int, frame: Array, points: Array, added: Indices, work: Updating
) -> None:
    """The step that is so many `ahead` of the scene's."""
    n, m, k, joint, flow = model.n, model.m, model.k, work.joint, work.flow
    _enclose(model, action, ahead, frame, work)
    for i in range(n + k):
        points[i, 0] -= middle(frame, i)
        for j in range(n + k if i < n else 0):
            joint.matrix[i, j] = work.slopes[i, j if j < n else j + m]
    transform(points, n, joint)
    for i in range(n + k):
        points[i, 0] += work.value[i] if i < n else middle(frame, i)
        joint.radius[i] = half_width(frame, i)
    for j in range(model.scene.width):
        if not n + m <= j < n + m + k:
            for i in range(n + k):
                joint.vector[i] = 0.0
            for i in range(n):
                if j >= n:
                    joint.vector[i] = work.slopes[i, j] * flow.radius[j, 0]
                elif i == j:
                    joint.vector[i] = work.remainder[i]
            add(points, added, joint)
    for i in range(n):
        radius = at(flow.following.remainder, i)
        for j in range(model.scene.width):
            radius += abs(at(flow.following.slopes, i, j)) * at(flow.radius, j)
        low, high = (
            -largest(radius - at(flow.following.value, i)),
            largest(at(flow.following.value, i) + radius),
        )
        frame[LOW, i] = min(max(low, model.assumed[0, i]), model.assumed[1, i]) if low == low else -math.inf
        frame[HIGH, i] = (
            max(min(high, model.assumed[1, i]), model.assumed[0, i]) if high == high else math.inf
        )
    tighten(frame, points, n, joint)


@native
def _enclose(model: Model, action: Array, ahead: int, frame: Array, work: Updating) -> None:
    """On cells of the coefficients' box, and then by the one plane that lies nearest to all their planes."""
    n, m, flow, result, width = model.n, model.m, work.flow, work.flow.following, model.scene.width
    for i in range(model.k):
        work.box[LOW, i], work.box[HIGH, i] = frame[LOW, n + i], frame[HIGH, n + i]
    choose_splits(model, work.box, work.cells, LANE_SPLITS)
    lay_out(model, work.box, work.cells, False)
    for i in range(n):
        work.radius[i], flow.centre[i] = half_width(frame, i), spread(middle(frame, i))
    for j in range(m):
        flow.centre[n + j] = spread(action[j])
    allow_for_noise(model, work.radius, flow)
    allow_for_drives(model.scene, flow, ahead, 1)
    for i in range(model.k):
        flow.centre[n + m + i], flow.radius[n + m + i] = (
            at(work.cells.centres, 0, i),
            spread(work.cells.radius[i]),
        )
    enclose_step(model.step, flow, width, False)
    for i in range(n):
        value, error = at(result.value, i), at(result.remainder, i)
        for j in range(width):
            slope = 0.0
            for lane in range(LANES):
                slope += result.slopes[i, j, lane] / LANES
            work.slopes[i, j] = slope
            error += abs(at(result.slopes, i, j) - slope) * at(flow.radius, j)
            if n + m <= j < n + m + model.k:
                value -= slope * (at(flow.centre, j) - middle(frame, j - m))
        low, high = -largest(error - value), largest(value + error)
        work.value[i], work.remainder[i] = (high + low) / 2, (high - low) / 2


@native
def enclose_sensors(model: Model, frame: Array, work: Updating) -> None:
    """On the frame, which `foretell` and `believe` then find in the kernel's input."""
    size, flow = work.joint.size, work.flow
    for i in range(size):
        flow.kernel_input[i], flow.kernel_input[size + i] = (
            spread(middle(frame, i)),
            spread(half_width(frame, i)),
        )
    run_kernel(model.sensing.enclosure, flow.kernel_input, flow.kernel_output)


@native
def foretell(model: Model, j: int, points: Array, work: Updating) -> tuple[float, float, float]:
    """A reading at the set's centre, how far the set's bounded part moves it, and the variance of the rest."""
    joint, output, count = work.joint, work.flow.kernel_output, model.sensing.count
    expected = output[j, 0]
    for i in range(joint.size):
        joint.row[i] = output[2 * count + j * joint.size + i, 0]
        expected -= joint.row[i] * work.flow.kernel_input[i, 0]
    centre, reach, variance = look_along(points, joint)
    return expected + centre, reach + output[count + j, 0], variance


@native
def nearest_reading(model: Model, j: int, reading: float, expected: float) -> float:
    """The same reading, on the turn of the expected one."""
    return reading - nearest_turns(reading - expected) if model.sensing.wraps[j] else reading


@native
def believe(
    model: Model, j: int, reading: float, frame: Array, points: Array, added: Indices, work: Updating
) -> None:
    sensing, i = model.sensing, model.sensing.plain[j]
    expected = foretell(model, j, points, work)[0]
    surprise = nearest_reading(model, j, reading, expected) - expected
    if i >= 0:
        read, error = points[i, 0] + surprise, sensing.noise[j] + WILD * sensing.deviation[j]
        frame[LOW, i] = min(max(frame[LOW, i], read - error), read + error)
        frame[HIGH, i] = max(min(frame[HIGH, i], read + error), read - error)
    bound = sensing.noise[j] + work.flow.kernel_output[sensing.count + j, 0]
    correct(points, added, surprise, bound, sensing.deviation[j], work.joint)


@native
def renew_coefficients(frame: Array, points: Array, added: Indices, work: Updating) -> None:
    """Replace the set's coefficients by the frame's.

    For any S, the state is S @ coefficients + (state - S @ coefficients). The set bounds the second term, and the
    frame the first. S is the regression's, which leaves that term least.
    """
    joint, first = work.joint, first_generator(points)
    n, size = joint.n, joint.size
    for i in range(size - n):
        for j in range(i + 1):
            work.factor[i, j] = covariance(points, n + i, n + j) * (1 + 1e-9 * (i == j)) + 1e-300 * (i == j)
    solvable = factorise(work.factor, size - n)
    for i in range(size):
        for j in range(size - n):
            joint.row[j] = -covariance(points, i, n + j) if solvable and i < n else 0.0
        if solvable:
            divide(work.factor, size - n, joint.row)
            divide_transposed(work.factor, size - n, joint.row)
        for j in range(size):
            joint.matrix[i, j] = joint.row[j - n] if j >= n else 1.0 * (i == j)
    transform(points, size, joint)
    for j in range(n, size):
        for i in range(size):
            share, place = -joint.matrix[i, j] if i < n else 1.0 * (i == j), first + j - n
            joint.vector[i], points[i, place] = points[i, place], share * half_width(frame, j)
            points[i, 0] += share * middle(frame, j)
        add(points, added, joint)
    added[1] = added[0]


@native
def is_worth_renewing(frame: Array, added: Indices, work: Joint) -> bool:
    """Once the set's coefficients have drifted wider than the frame's. It has just been measured."""
    wider = False
    for i in range(work.n, work.size):
        wider |= work.radius[i] > 1.3 * half_width(frame, i)
    return wider and added[0] - added[1] > LEAST_RING // 2
