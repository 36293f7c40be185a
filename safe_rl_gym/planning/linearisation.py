"""A performance plan's ticks as linear functions of its variables; see `performance`."""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import MAX_VARIABLES, Program
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.costs import Objective
from safe_rl_gym.planning.course import Course, run_tick
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.plant import ACTION_SECANT, STATE_SECANT
from safe_rl_gym.plant.scene import unit_of
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_FENCES, MAX_INPUTS, MAX_POINT, MAX_STATES
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON

SLACKS = 2
_FREE_TICKS, _BLOCKS = 10, 10
_SPREAD = 6.0  # a coefficient's range is taken to be this many standard deviations wide


class Performance(Record):
    """Fill `course` first."""

    course: Course
    price: float  # that the last step put on breaking a limit by a scale
    slopes: Annotated[Array, MAX_PERFORMANCE_HORIZON * MAX_STATES * MAX_INPUTS]  # of each tick, on its inputs
    gaps: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_STATES]  # between where each tick ends and the guess
    evening: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_ACTIONS]  # see `even_out`
    inputs: Annotated[Array, MAX_INPUTS]
    widths: Annotated[Array, 2, MAX_INPUTS]
    # y = value + effect @ variables, with the covariance `spread`.
    value: Annotated[Array, MAX_POINT]
    effect: Annotated[Array, MAX_POINT, MAX_VARIABLES]
    last_value: Annotated[
        Array, MAX_ACTIONS
    ]  # the action of the tick before, and the variables' effect on it
    last_effect: Annotated[Array, MAX_ACTIONS, MAX_VARIABLES]
    spread: Annotated[Array, MAX_POINT, MAX_POINT]
    spare: Annotated[Array, MAX_POINT, MAX_VARIABLES]
    gradient: Annotated[Array, MAX_POINT]
    hessian: Annotated[Array, MAX_POINT, MAX_POINT]
    shifted: Annotated[Array, MAX_POINT, MAX_POINT]
    fences: Annotated[Array, MAX_FENCES, (2 * MAX_INPUTS + LANES) // LANES, LANES]  # one tick's, in each lane
    fence_units: Annotated[Array, MAX_FENCES, LANES]
    stage_output: Annotated[Array, MAX_POINT * (MAX_POINT + 1), LANES]
    program: Program


@native
def count_variables(m: int, horizon: int) -> int:
    return SLACKS + m * min(horizon, _FREE_TICKS + _BLOCKS)


@native
def first_variable(m: int, horizon: int, t: int) -> int:
    """Of those that move tick t's action. Earlier ticks' come after them."""
    block = t
    if horizon > _FREE_TICKS + _BLOCKS and t >= _FREE_TICKS:
        block = _FREE_TICKS + (t - _FREE_TICKS) * _BLOCKS // (horizon - _FREE_TICKS)
    return count_variables(m, horizon) - m * (block + 1)


@native
def respond(
    model: Model, laws: Law, variables: Array, with_gaps: bool, work: Performance, result: Array
) -> None:
    """The change of each tick's y, (H, n + m), that these variables make, and the gaps too if asked."""
    n, m, inputs, horizon = model.n, model.m, varied(model), work.course.ticks
    for t in range(horizon):
        first = first_variable(m, horizon, t)
        for j in range(m):
            change = variables[first + j] * model.scale[n + j] + (work.evening[t, j] if with_gaps else 0.0)
            for i in range(n if t else 0):
                change += laws[work.course.laws[t]].gain[j, i] * result[t - 1, i]
            result[t, n + j] = change
        for i in range(n):
            change, row = work.gaps[t, i] if with_gaps else 0.0, (t * n + i) * inputs
            for j in range(0 if t else n, n + m):
                change += work.slopes[row + j] * result[t - 1 if j < n else t, j]
            result[t, i] = change


@native
def even_out(model: Model, laws: Law, objective: Objective, work: Performance) -> None:
    """What gives all ticks of a block the same offset on the law. No variable could smooth a ripple within one.

    A far plan keeps its shape, which is its route's, and its line search lets no ripple grow.
    """
    n, m, course, horizon = model.n, model.m, work.course, work.course.ticks
    for j in range(m):
        start, total = 0, 0.0
        for t in range(horizon):
            offset = course.guess[t, n + j] - course.targets[t, n + j]
            for i in range(n if t else 0):
                offset -= laws[course.laws[t]].gain[j, i] * (
                    course.guess[t - 1, i] - course.targets[t - 1, i]
                )
            work.evening[t, j], total = offset, total + offset
            if (
                objective.far
                or t == horizon - 1
                or first_variable(m, horizon, t + 1) != first_variable(m, horizon, t)
            ):
                for tick in range(start, t + 1):
                    work.evening[tick, j] = total / (t + 1 - start) - work.evening[tick, j]
                start, total = t + 1, 0.0


@native
def linearise(model: Model, box: Array, state: Array, t: int, work: Performance) -> None:
    """By secants, each end in a lane. The lane after the last holds the guess itself."""
    n, size, inputs, flow = model.n, model.n + model.m, varied(model), work.course.flow
    for j in range(inputs):
        if j < size:
            centre = work.course.guess[t, j] if j >= n else work.course.guess[t - 1, j] if t else state[j]
            width = model.scale[j] * (STATE_SECANT if j < n else ACTION_SECANT)
            low = min(centre, max(centre - width, model.low[j]))
            high = max(centre, min(centre + width, model.high[j]))
        else:
            centre, low, high = box[ESTIMATE, j - size], box[LOW, j - size], box[HIGH, j - size]
        work.inputs[j], work.widths[0, j], work.widths[1, j] = centre, low, high
    for first in range(0, 2 * inputs + 1, LANES):
        for j in range(inputs):
            flow.point[j] = spread(work.inputs[j])
        for place in range(first, min(first + LANES, 2 * inputs)):
            flow.point[place // 2, place - first] = work.widths[place % 2, place // 2]
        run_tick(model, work.course, t)
        for row in range(model.scene.fences):
            work.fences[row, first // LANES] = at(model.scene.bounds, row)
        for j in range(first // 2, min((first + LANES) // 2, inputs)):
            width = work.widths[1, j] - work.widths[0, j]
            inverse, lane = 1 / width if width > 0 else 0.0, 2 * j - first
            for i in range(n):
                work.slopes[(t * n + i) * inputs + j] = (
                    flow.point[i, lane + 1] - flow.point[i, lane]
                ) * inverse
    for i in range(n):
        work.gaps[t, i] = flow.point[i, 2 * inputs % LANES] - work.course.guess[t, i]
    for row in range(model.scene.fences):
        work.fence_units[row] = unit_of(model.scene, row)


@native
def varied(model: Model) -> int:
    """The inputs that a tick is linearised on: all but the signals and the drives."""
    return model.n + model.m + model.k


@native
def feed_back(model: Model, laws: Law, t: int, first: int, size: int, work: Performance) -> None:
    """Take the action in `value`, `effect` and `spread` on to this tick's. `value` is off the guess."""
    n, m, effect, law = model.n, model.m, work.effect, laws[work.course.laws[t]]
    for j in range(m):
        work.value[n + j] = work.evening[t, j]
        for variable in range(first, size):
            effect[n + j, variable] = 0.0
        for i in range(n):
            work.value[n + j] += law.gain[j, i] * work.value[i]
            for variable in range(first, size):
                effect[n + j, variable] += law.gain[j, i] * effect[i, variable]
        effect[n + j, first + j] += model.scale[n + j]
        for other in range(n + j + 1):
            total = 0.0
            for i in range(n):
                total += law.gain[j, i] * work.spread[other, i]
            work.spread[n + j, other] = work.spread[other, n + j] = total


@native
def propagate(model: Model, box: Array, t: int, first: int, size: int, work: Performance) -> None:
    """And then the state."""
    n, m, inputs, effect, spare = model.n, model.m, varied(model), work.effect, work.spare
    for i in range(n):
        row, total = (t * n + i) * inputs, work.gaps[t, i]
        for variable in range(first, size):
            spare[i, variable] = 0.0
        for other in range(n + m):
            work.shifted[i, other] = 0.0
        for j in range(n + m):
            slope = work.slopes[row + j]
            if slope != 0:
                total += slope * work.value[j]
                for variable in range(first, size):
                    spare[i, variable] += slope * effect[j, variable]
                for other in range(n + m):
                    work.shifted[i, other] += slope * work.spread[j, other]
        work.gradient[i] = total
    for i in range(n):
        work.value[i] = work.gradient[i]
        for variable in range(first, size):
            effect[i, variable] = spare[i, variable]
        for other in range(i + 1):
            total, row, own = 0.0, (t * n + other) * inputs, (t * n + i) * inputs
            for j in range(n + m):
                total += work.shifted[i, j] * work.slopes[row + j]
            for j in range(n + m, inputs):
                deviation = (box[HIGH, j - n - m] - box[LOW, j - n - m]) / _SPREAD
                total += work.slopes[own + j] * work.slopes[row + j] * deviation**2
            work.spread[i, other] = work.spread[other, i] = total
