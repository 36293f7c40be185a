"""The estimator's native entries: take in a step's readings, and look past the actions that are under way."""

import math
from typing import Annotated

from safe_rl_gym.certificate.plants import HIGH, LOW
from safe_rl_gym.estimation.joint_set import MAX_JOINT, add, deviation, measure
from safe_rl_gym.estimation.outset import CLEAR, DOUBT
from safe_rl_gym.estimation.updates import (
    WILD,
    Updating,
    believe,
    enclose_sensors,
    fill_frame,
    foretell,
    half_width,
    is_worth_renewing,
    middle,
    nearest_reading,
    pass_step,
    renew_coefficients,
    tighten,
)
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at, largest, spread
from safe_rl_gym.numerics.native import Record, entry, native
from safe_rl_gym.plant.model import Model, excess_of_reading, nearest_turns
from safe_rl_gym.plant.scene import bound_fences, enter, frame_signals
from safe_rl_gym.plant.scene import frame as frame_entry

FITS, ABSENT, MISSES, WILDLY = range(4)  # what a reading does
MISSED, VAGUE, LOST, BEYOND = 1, 2, 4, 8  # what `take_in` finds, as bits
_WILDLY = 2.0  # times the most that was possible
_ANY_ANGLE = 3.0  # the half-width of a start that is taken for a whole turn


class Estimating(Record):
    updating: Updating
    centre: Annotated[Array, MAX_JOINT]
    radius: Annotated[Array, MAX_JOINT]
    earlier: Annotated[Array, 2, MAX_JOINT]


@entry
def take_in(
    models: Model, scratches: Estimating, frame: Array, points: Array, added: Indices, action: Array, context: Array,
    step: int, readings: Array, insist: bool, beta: float, verdicts: Indices, heard: Array, result: Array,
) -> int:  # fmt: skip
    """Take the set through a step, unless there is no `action`, and then through the readings.

    With nothing `added`, the set starts as the frame. A reading that no point of the set could give is left out. If
    the caller `insist`s, the set is stretched to it instead, and nothing is learned. `heard` gets what a backup may
    take for each reading, on the estimate's turn, and `result` the estimate and its radius, (2, n).
    """
    model, scratch = models[0], scratches[0]
    work, joint, sensing, found = scratch.updating, scratch.updating.joint, model.sensing, 0
    joint.n, joint.size = model.n, model.n + model.k
    if not added[0]:
        fill_frame(frame, points, added, joint)
        _face_readings(model, readings, frame, points, added, work)
    if len(action):
        enter(model.scene, context, step)
        pass_step(model, action, 0, frame, points, added, work)
    measure(points, joint)
    enclose_sensors(model, frame, work)
    for j in range(sensing.count):
        verdicts[j] = ABSENT
        if abs(readings[j]) < math.inf:
            expected, reach, variance = foretell(model, j, points, work)
            miss = abs(nearest_reading(model, j, readings[j], expected) - expected)
            most = reach + sensing.noise[j] + WILD * math.sqrt(variance + sensing.deviation[j] ** 2)
            verdicts[j] = WILDLY if miss > _WILDLY * most else MISSES if miss > most else FITS
            found |= MISSED * (verdicts[j] != FITS)
            found |= LOST * (sensing.wraps[j] != 0 and math.tau - miss <= most)  # another turn fits too
            if insist and verdicts[j] != FITS:
                _stretch(model, miss / most, frame, points, added, work)
                enclose_sensors(model, frame, work)
            if insist or verdicts[j] == FITS:
                believe(model, j, readings[j], frame, points, added, work)
    found |= MISSED * (not tighten(frame, points, model.n if insist or found else joint.size, joint))
    _drop_turns(model, frame, points)
    enclose_sensors(model, frame, work)
    for j in range(sensing.count):
        expected, reach, variance = foretell(model, j, points, work)
        heard[j] = nearest_reading(model, j, readings[j], expected)
        if verdicts[j] == ABSENT or (verdicts[j] != FITS and not insist):
            as_good = reach + beta * math.sqrt(variance) <= sensing.noise[j] + beta * sensing.deviation[j]
            heard[j] = expected if as_good else math.nan
    if is_worth_renewing(frame, added, joint):
        renew_coefficients(frame, points, added, work)
        measure(points, joint)
    _estimate(frame, points, beta, work, result[0], result[1])
    for i in range(model.n):
        found |= LOST * (not result[1, i] + work.joint.radius[i] + abs(points[i, 0]) < 1e100)
        found |= VAGUE * (result[1, i] > model.scale[i] and not model.roaming[i])
    return found | BEYOND * (excess_of_reading(model, result[0], result[1], -1.0) > 0)


@native
def _face_readings(
    model: Model, readings: Array, frame: Array, points: Array, added: Indices, work: Updating
) -> None:
    """For an angle that may start anywhere, one turn is as good as another. Take that around its reading."""
    for j in range(model.sensing.count):
        if model.sensing.wraps[j] and abs(readings[j]) < math.inf:
            enclose_sensors(model, frame, work)
            expected = foretell(model, j, points, work)[0]
            for i in range(model.n):
                slope = work.joint.row[i]
                if _comes_round(model, i) and half_width(frame, i) > _ANY_ANGLE and abs(slope) > 0.5:
                    centre = middle(frame, i) + (readings[j] - expected) / slope
                    frame[LOW, i], frame[HIGH, i] = centre - math.pi, centre + math.pi
                    break
            fill_frame(frame, points, added, work.joint)


@native
def _drop_turns(model: Model, frame: Array, points: Array) -> None:
    for i in range(model.n):
        if _comes_round(model, i):
            turns = nearest_turns(points[i, 0])
            points[i, 0] -= turns
            frame[LOW, i], frame[HIGH, i] = frame[LOW, i] - turns, frame[HIGH, i] - turns


@native
def _comes_round(model: Model, i: int) -> bool:
    return model.wraps[i] != 0 and model.periods[i] != 0


@native
def _estimate(frame: Array, points: Array, beta: float, work: Updating, state: Array, radius: Array) -> None:
    """From a set that has just been measured."""
    for i in range(work.joint.n):
        state[i] = min(max(points[i, 0], frame[LOW, i]), frame[HIGH, i])
        by_frame = max(frame[HIGH, i] - state[i], state[i] - frame[LOW, i])
        radius[i] = min(by_frame, work.joint.radius[i] + beta * deviation(points, i))


@native
def _stretch(
    model: Model, factor: float, frame: Array, points: Array, added: Indices, work: Updating
) -> None:
    """A guess at where a plant is that has left the set. No status rests on it."""
    joint = work.joint
    for j in range(model.n):
        for i in range(joint.size):
            joint.vector[i] = 0.0
        joint.vector[j] = min(factor * (joint.radius[j] + WILD * deviation(points, j)), model.scale[j])
        frame[LOW, j], frame[HIGH, j] = -math.inf, math.inf
        add(points, added, joint)
    tighten(frame, points, model.n, joint)


@entry
def foresee(
    models: Model, scratches: Estimating, frame: Array, points: Array, added: Indices, actions: Array, context: Array,
    step: int, beta: float, state: Array, outset: Array, following: Array,
) -> None:  # fmt: skip
    """Take a set through the actions that are under way, and see whether they keep the limits.

    It writes the estimate after them to `state`, and the box after the first to `following`, (2, n).
    """
    model, scratch = models[0], scratches[0]
    work, n, clear = scratch.updating, model.n, True
    work.joint.n, work.joint.size = n, n + model.k
    if not added[0]:
        fill_frame(frame, points, added, work.joint)
    enter(model.scene, context, step)
    for t in range(len(actions) + 1):
        for i in range(n):
            scratch.earlier[LOW, i], scratch.earlier[HIGH, i] = frame[LOW, i], frame[HIGH, i]
        if t < len(actions):
            pass_step(model, actions[t], t, frame, points, added, work)
            for i in range(n):
                scratch.centre[i], scratch.radius[i] = middle(frame, i), half_width(frame, i)
                if not t:
                    following[LOW, i], following[HIGH, i] = frame[LOW, i], frame[HIGH, i]
            clear &= excess_of_reading(model, scratch.centre, scratch.radius, 1.0) <= 0
        if model.scene.fences:
            clear &= _keeps_fences(model, t, len(actions), scratch.earlier, frame, work)
    _estimate(frame, points, beta, work, state, outset[DOUBT:])
    for i in range(n):
        clear &= outset[DOUBT + i] < math.inf
    outset[CLEAR] = clear


@native
def _keeps_fences(model: Model, t: int, last: int, start: Array, end: Array, work: Updating) -> bool:
    """On the step that was just enclosed. Nothing can change the first state, and the last one has no step yet."""
    n, scene, flow = model.n, model.scene, work.flow
    for j in range(n + model.m + model.k):
        if j < n:
            frame_entry(scene, j, False, spread(start[LOW, j]), spread(start[HIGH, j]))
            low, high = min(start[LOW, j], end[LOW, j]), max(start[HIGH, j], end[HIGH, j])
            frame_entry(scene, j, True, low - at(flow.bulge, j), high + at(flow.bulge, j))
        else:
            frame_entry(
                scene,
                j,
                False,
                at(flow.centre, j) - at(flow.radius, j),
                at(flow.centre, j) + at(flow.radius, j),
            )
    frame_signals(scene)
    bound_fences(scene, t, 1)
    kept = True
    for row in range(scene.fences):
        of_step = scene.swept[row] != 0 or scene.acts[row] != 0
        if (t < last) if of_step else t > 0:
            kept &= largest(at(scene.bounds, row)) <= 0
    return kept
