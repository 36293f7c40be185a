"""Stepping the equations natively: at points, and on boxes."""

from typing import Annotated

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import Lanes, at, either, larger, run_kernel, spread
from safe_rl_gym.numerics.native import Record, entry, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.posterior import Learned
from safe_rl_gym.plant.sizes import MAX_INPUTS, MAX_LOOP, MAX_MIXES, MAX_STATES
from safe_rl_gym.plant.unmodelled import enclose_term

_LEAST_LOOKS = 6  # within a tick, as a path may cross its chord in the middle


class Stepper(Record):
    """The plant over `stride` steps of one held action, as `substeps` of length `h`.

    A substep is Runge and Kutta's if it has four `stages`, and the user's own step if it has one.
    """

    n: int
    inputs: int  # states, actions, coefficients, signals and drives
    mixes: int
    stride: int
    within: int  # whether the motion between a tick's ends is looked at, as it always is in a stride
    substeps: int
    stages: int
    h: float
    carry: float  # the share of a stride's slopes through which its steps' errors pass, on average
    substep: int  # the address of the kernel [inputs, h] -> next state
    rate: int  # and of [centre, radius] -> [value, remainder, slopes], which encloses the rate of change
    count: int  # of those slopes, which lie at `rows` and `columns`
    rows: Annotated[Indices, MAX_STATES * MAX_INPUTS]
    columns: Annotated[Indices, MAX_STATES * MAX_INPUTS]
    # What the equations may miss: an amount, and a share of the state's own change.
    error: Annotated[Array, MAX_STATES]
    relative_error: Annotated[Array, MAX_STATES]


class Affine(Record):
    """A state within `remainder` of value + slopes @ (inputs - their centre)."""

    value: Annotated[Array, MAX_LOOP, LANES]  # a certificate appends its backup's memory
    remainder: Annotated[Array, MAX_LOOP, LANES]
    slopes: Annotated[Array, MAX_LOOP, MAX_INPUTS + 1, LANES]  # an odd width spares the cache


class Flow(Record):
    """Fill `centre` and `radius` with a box of the inputs, and read the result in `following`."""

    centre: Annotated[Array, MAX_INPUTS, LANES]
    radius: Annotated[Array, MAX_INPUTS, LANES]
    mix_radius: Annotated[Array, MAX_MIXES, LANES]  # how far each sum of actions strays; see `find_mixes`
    following: Affine
    allowance: Annotated[Array, MAX_STATES, LANES]  # its remainder's part for integration and model error
    guide: Annotated[Array, MAX_STATES, MAX_INPUTS + 1, LANES]  # see `enclose_step`
    spread: Annotated[Array, MAX_STATES, LANES]
    bulge: Annotated[Array, MAX_STATES, LANES]  # how far the motion within a tick strays from its chord
    detour: Annotated[Array, MAX_STATES, MAX_INPUTS + 1, LANES]  # how far each slope turns back in a stride
    widening: Annotated[Array, MAX_STATES]  # added to each step's error, while the model is in doubt
    learned: Learned
    spared: Annotated[Array, MAX_STATES, LANES]  # what that takes off each step's error
    means: Annotated[Array, MAX_STATES, LANES]  # and adds to its value
    point: Annotated[Array, MAX_INPUTS + 1, LANES]  # `advance` works on this
    substep: Affine
    stage: Affine
    rate: Affine
    start_radius: Annotated[Array, MAX_INPUTS, LANES]
    kernel_input: Annotated[Array, 2 * MAX_INPUTS + MAX_MIXES, LANES]
    kernel_output: Annotated[Array, MAX_STATES * (MAX_INPUTS + 2), LANES]
    coarse: Annotated[Array, MAX_STATES, LANES]
    strays: Annotated[Array, 2, MAX_STATES, LANES]
    earlier: Annotated[Array, MAX_STATES, MAX_INPUTS + 1, LANES]  # the slopes, a substep ago


@native
def advance(stepper: Stepper, flow: Flow, substeps: int, h: float) -> None:
    """Move the state in `flow.point` on."""
    flow.point[stepper.inputs] = spread(h)
    for _ in range(substeps):
        run_kernel(stepper.substep, flow.point, flow.kernel_output)
        for i in range(stepper.n):
            flow.point[i] = at(flow.kernel_output, i)


@entry
def advance_many(steppers: Stepper, flows: Flow, points: Array, refinement: int) -> None:
    """Move the state in each row of `points` on, with `refinement` times the substeps where those are a choice."""
    stepper, flow = steppers[0], flows[0]
    refinement = refinement if stepper.stages > 1 else 1
    for first in range(0, len(points), LANES):
        count = min(LANES, len(points) - first)
        for lane in range(count):
            for j in range(stepper.inputs):
                flow.point[j, lane] = points[first + lane, j]
        advance(stepper, flow, refinement * stepper.substeps, stepper.h / refinement)
        for lane in range(count):
            for i in range(stepper.n):
                points[first + lane, i] = flow.point[i, lane]


@native
def enclose_step(stepper: Stepper, flow: Flow, width: int, guided: bool) -> None:
    """Enclose the true plant's next state on the box. Only the first `width` inputs have a radius, and get slopes.

    If `guided`, only those points of the box count at which `guide` @ (inputs - centre) is within `spread`. With
    the step's own slopes for a guide, a state on the way is nearly a blend of the first and the last. Feedback
    keeps that far closer than the box would, so it meets less curvature.
    """
    result = flow.following
    _enclose_map(stepper, flow, width, guided, result)
    estimate_at_centre(stepper, flow)
    if stepper.within:
        _widen_bulge(stepper.n, flow, width)
    for i in range(stepper.n):
        flow.spared[i] = flow.means[i] = spread(0)
    if flow.learned.address:
        _add_learned_term(stepper, flow, width)
    _add_model_error(stepper, flow, width)
    for i in range(stepper.n):
        result.remainder[i] = at(result.remainder, i) + at(flow.allowance, i)


@native
def _enclose_map(stepper: Stepper, flow: Flow, width: int, guided: bool, result: Affine) -> None:
    """The integrator's own result, substep by substep."""
    _enclose_substep(stepper, flow, flow.centre, flow.radius, width, guided, result)
    if stepper.within:
        _follow_slopes(stepper.n, flow, width, True)
    for done in range(1, stepper.substeps):
        for j in range(stepper.inputs):
            flow.point[j], flow.start_radius[j] = at(flow.centre, j), at(flow.radius, j)
        for i in range(stepper.n):
            radius = at(result.remainder, i)
            for j in range(width):
                radius += abs(at(result.slopes, i, j)) * at(flow.radius, j)
            if guided:
                radius = either(radius, _blended_radius(flow, result, i, width, done / stepper.substeps))
            flow.point[i], flow.start_radius[i] = at(result.value, i), radius
        _enclose_substep(stepper, flow, flow.point, flow.start_radius, width, False, flow.substep)
        _chain(stepper.n, width, flow.substep, result, flow.stage)
        if stepper.within:
            _follow_slopes(stepper.n, flow, width, False)


@native
def _follow_slopes(n: int, flow: Flow, width: int, first: bool) -> None:
    """A slope's detour is half of what it has travelled beyond the distance from its start."""
    for i in range(n):
        for j in range(width):
            now, detour = at(flow.following.slopes, i, j) - (1.0 if i == j else 0.0), spread(0)
            if not first:
                before = at(flow.earlier, i, j)
                detour = at(flow.detour, i, j) + (abs(before) + abs(now - before) - abs(now)) / 2
            flow.earlier[i, j], flow.detour[i, j] = now, detour


@native
def _widen_bulge(n: int, flow: Flow, width: int) -> None:
    """From the box's centre to all of it. A response that peaks and fades within a stride shows at neither end."""
    for i in range(n):
        for j in range(width):
            flow.bulge[i] = at(flow.bulge, i) + at(flow.detour, i, j) * at(flow.radius, j)


@native
def _blended_radius(flow: Flow, state: Affine, i: int, width: int, share: float) -> Lanes:
    """How far a state on the way strays: `share` of the guide's spread, and the rest by the box."""
    radius = at(state.remainder, i) + share * at(flow.spread, i)
    for j in range(width):
        radius += abs(at(state.slopes, i, j) - share * at(flow.guide, i, j)) * at(flow.radius, j)
    return radius


@native
def _enclose_substep(
    stepper: Stepper, flow: Flow, centre: Array, radius: Array, width: int, guided: bool, result: Affine
) -> None:
    n, inputs, stage, rate = stepper.n, stepper.inputs, flow.stage, flow.rate
    for j in range(inputs):
        flow.kernel_input[j], flow.kernel_input[inputs + j] = at(centre, j), at(radius, j)
    for j in range(stepper.mixes):
        flow.kernel_input[2 * inputs + j] = at(flow.mix_radius, j)
    for i in range(n):
        result.value[i], result.remainder[i] = at(centre, i), spread(0)
        for j in range(width):
            result.slopes[i, j] = rate.slopes[i, j] = spread(0)
        result.slopes[i, i] = spread(1)

    for number in range(stepper.stages):
        run_kernel(stepper.rate, flow.kernel_input, flow.kernel_output)
        for i in range(n):
            rate.value[i], rate.remainder[i] = at(flow.kernel_output, i), at(flow.kernel_output, n + i)
        for index in range(stepper.count):
            i, source, slope = (
                stepper.rows[index],
                stepper.columns[index],
                at(flow.kernel_output, 2 * n + index),
            )
            if source < n and number > 0:
                rate.remainder[i] = at(rate.remainder, i) + abs(slope) * at(stage.remainder, source)
                for j in range(width):
                    rate.slopes[i, j] = at(rate.slopes, i, j) + slope * at(stage.slopes, source, j)
            elif source < width:
                rate.slopes[i, source] = at(rate.slopes, i, source) + slope

        weight = stepper.h if stepper.stages == 1 else stepper.h / (3 if 0 < number < 3 else 6)
        ahead = stepper.h if number == 2 else stepper.h / 2
        for i in range(n):
            result.value[i] = at(result.value, i) + weight * at(rate.value, i)
            result.remainder[i] = at(result.remainder, i) + weight * at(rate.remainder, i)
            stage.remainder[i] = reach = ahead * at(rate.remainder, i)
            for j in range(width):
                result.slopes[i, j] = at(result.slopes, i, j) + weight * at(rate.slopes, i, j)
                stage.slopes[i, j] = slope = ahead * at(rate.slopes, i, j) + (1.0 if i == j else 0.0)
                rate.slopes[i, j] = spread(0)
                reach += abs(slope) * at(radius, j)
            if guided:
                reach = either(
                    reach, _blended_radius(flow, stage, i, width, ahead / (stepper.h * stepper.substeps))
                )
            flow.kernel_input[i], flow.kernel_input[inputs + i] = (
                at(centre, i) + ahead * at(rate.value, i),
                reach,
            )


@native
def _chain(n: int, width: int, later: Affine, result: Affine, spare: Affine) -> None:
    """Follow `result` by `later`, which is centred on its value."""
    for i in range(n):
        remainder = at(later.remainder, i)
        for source in range(n):
            remainder += abs(at(later.slopes, i, source)) * at(result.remainder, source)
        spare.remainder[i] = remainder
        for j in range(width):
            slope = at(later.slopes, i, j) if j >= n else spread(0)
            for source in range(n):
                slope += at(later.slopes, i, source) * at(result.slopes, source, j)
            spare.slopes[i, j] = slope
    for i in range(n):
        result.value[i], result.remainder[i] = at(later.value, i), at(spare.remainder, i)
        for j in range(width):
            result.slopes[i, j] = at(spare.slopes, i, j)


@native
def estimate_at_centre(stepper: Stepper, flow: Flow) -> None:
    """Estimates at the box's centre: the integrator's error, by halving its steps, and the bulge."""
    n, result, integrated = stepper.n, flow.following, stepper.stages > 1
    for i in range(n):
        flow.bulge[i] = flow.allowance[i] = spread(0)
    if not integrated and stepper.stride == 1:
        return
    for j in range(stepper.inputs):
        flow.point[j] = at(flow.centre, j)
    advance(stepper, flow, stepper.substeps, stepper.h)
    for i in range(n):
        flow.coarse[i], flow.point[i] = at(flow.point, i), at(flow.centre, i)
    count, h = (2 * stepper.substeps, stepper.h / 2) if integrated else (stepper.substeps, stepper.h)
    if stepper.within:
        looks = max(count, _LEAST_LOOKS) if integrated else count
        _measure_bulge(stepper, flow, looks, h * count / looks)
    else:
        advance(stepper, flow, count, h)
    if integrated:
        for i in range(n):
            correction = at(flow.point, i) - at(flow.coarse, i)
            result.value[i] = at(result.value, i) + correction
            flow.allowance[i] = abs(correction)


@native
def _measure_bulge(stepper: Stepper, flow: Flow, count: int, h: float) -> None:
    """Advance through a stride. A fast mode may peak anywhere in it, so every substep is looked at."""
    for i in range(stepper.n):
        flow.strays[0, i] = flow.strays[1, i] = spread(0)
    for done in range(1, count + 1):
        advance(stepper, flow, 1, h)
        share = done / count
        for i in range(stepper.n):
            before, middle = at(flow.strays, 0, i), at(flow.strays, 1, i)
            after = at(flow.point, i) - ((1 - share) * at(flow.centre, i) + share * at(flow.coarse, i))
            # The most that a parabola through the three adds, if it peaks nearest to the middle one.
            peak = abs(middle) + abs(after - before) / 8
            flow.bulge[i] = larger(at(flow.bulge, i), peak)
            flow.strays[0, i], flow.strays[1, i] = middle, after


@native
def _add_learned_term(stepper: Stepper, flow: Flow, width: int) -> None:
    n, result, motion = stepper.n, flow.following, flow.coarse
    for i in range(n):
        motion[i] = spread(0)
        if stepper.stride > 1:
            strays = (
                abs(at(result.value, i) - at(flow.centre, i)) + at(result.remainder, i) + stepper.error[i]
            )
            for j in range(width):
                strays += abs(at(result.slopes, i, j) - (1.0 if i == j else 0.0)) * at(flow.radius, j)
            motion[i] = strays + at(flow.bulge, i)
    enclose_term(
        n, stepper.stride, flow.centre, flow.radius, result.value, motion, flow.spared,
        flow.means, flow.learned,
    )  # fmt: skip


@native
def _add_model_error(stepper: Stepper, flow: Flow, width: int) -> None:
    n, result = stepper.n, flow.following
    for i in range(n):
        error = stepper.error[i] + stepper.stride * (flow.widening[i] - at(flow.spared, i))
        if stepper.stride > 1:  # the errors of a stride's first steps are carried through the rest of it
            error *= larger(abs(at(result.slopes, i, i)), 1)
            error += stepper.stride * abs(at(flow.means, i) * (at(result.slopes, i, i) - 1))
            for j in range(n):
                each = flow.widening[j] - at(flow.spared, j) + abs(at(flow.means, j))
                carried = stepper.carry * (i != j) * (stepper.error[j] + stepper.stride * each)
                error += abs(at(result.slopes, i, j)) * carried
        if stepper.relative_error[i] > 0:
            change = (
                abs(at(result.value, i) - at(flow.centre, i))
                + at(result.remainder, i)
                + at(flow.allowance, i)
            )
            for j in range(width):
                change += abs(at(result.slopes, i, j) - (1.0 if i == j else 0.0)) * at(flow.radius, j)
            error += stepper.relative_error[i] * change
        flow.allowance[i] = at(flow.allowance, i) + error
