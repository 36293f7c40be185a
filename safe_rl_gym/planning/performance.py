"""The performance trajectory (6a): one Gauss-Newton step on the expected cost, from the last step's plan.

About a guess of states and actions, each action is the guessed one, plus feedback on the state's deviation, plus
a variable. The states' covariances follow Girard's first-order rule, and their limits are soft chance constraints.
The variables are two slacks, for the states and for the later actions, and then the actions' changes in
half-ranges, the last tick's first. Later ticks move in blocks, so that time grows only linearly with the horizon.
"""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, run_kernel, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import MAX_VARIABLES, Program, add_row, begin, factorise, solve
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.costs import Objective, load_stage
from safe_rl_gym.planning.course import Course, run_tick, steps_before, steps_in
from safe_rl_gym.plant.model import Model, limit_value
from safe_rl_gym.plant.plant import ACTION_SECANT, STATE_SECANT
from safe_rl_gym.plant.scene import unit_of
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_FENCES, MAX_INPUTS, MAX_POINT, MAX_STATES
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON

SLACKS = 2
_FREE_TICKS, _BLOCKS = 10, 10
_DAMPING, _SLACK_PRICE = 1e-3, 1000.0
_FURTHEST = 2.0  # a limit that no change of this size reaches is left out
_FAR_UNIT = 0.02  # in scales: the unit in which a far plan, and any plan at a fence, misses room
_NEAR = 0.3  # in scales: a fence that is further off is left out
_SPREAD = 6.0  # a coefficient's range is taken to be this many standard deviations wide


class Performance(Record):
    """Fill `course` first."""

    course: Course
    price: float  # that the last step put on breaking a limit by a scale
    slopes: Annotated[Array, MAX_PERFORMANCE_HORIZON * MAX_STATES * MAX_INPUTS]  # of each tick, on its inputs
    gaps: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_STATES]  # between where each tick ends and the guess
    evening: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_ACTIONS]  # see `_even_out`
    inputs: Annotated[Array, MAX_INPUTS]
    widths: Annotated[Array, 2, MAX_INPUTS]
    # y = value + effect @ variables, with the covariance `spread`.
    value: Annotated[Array, MAX_POINT]
    effect: Annotated[Array, MAX_POINT, MAX_VARIABLES]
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
def improve(
    model: Model,
    laws: Law,
    objective: Objective,
    box: Array,
    state: Array,
    work: Performance,
    covariances: Array,
) -> bool:
    """Solve for the variables, and write the states' `covariances`, (H, n, n). False if the solver fails."""
    n, m, horizon, program = model.n, model.m, work.course.ticks, work.program
    size = count_variables(m, horizon)
    begin(program, size)
    for i in range(n + m):
        work.value[i] = 0.0
        for variable in range(size):
            work.effect[i, variable] = 0.0
        for j in range(n + m):
            work.spread[i, j] = 0.0
    _even_out(model, laws, objective, work)
    for t in range(horizon):
        first = first_variable(m, horizon, t)
        _linearise(model, box, state, t, work)
        _feed_back(model, laws, t, first, size, work)
        _add_fences(model, objective, t, first, size, work)
        _propagate(model, box, t, first, size, work)
        for i in range(n):
            for j in range(n):
                covariances[t, i, j] = work.spread[i, j]
        _model_stage(model, objective, t, work)
        _add_stage(n + m, first, size, work)
        _add_limits(model, objective, t, first, size, work)

    # In units of the first action's own curvature, the prices mean the same for every cost.
    curvature, steepest = 0.0, 0.0
    for variable in range(SLACKS, size):
        curvature += program.hessian[variable, variable] / m if variable >= size - m else 0.0
        steepest = max(steepest, abs(program.gradient[variable]))
    unit = 1 / (curvature + 1e-4 * steepest + 1e-300)
    work.price = _SLACK_PRICE / 10 / unit / _FAR_UNIT
    for i in range(SLACKS, size):
        program.gradient[i] *= unit
        for j in range(SLACKS, i + 1):
            program.hessian[i, j] *= unit
        program.hessian[i, i] += _DAMPING
    for slack in range(SLACKS):
        program.hessian[slack, slack], program.gradient[slack] = _SLACK_PRICE, _SLACK_PRICE / 10
        program.rows[add_row(program, 0.0) + slack] = -1.0
    return solve(program)


@native
def respond(
    model: Model, laws: Law, variables: Array, with_gaps: bool, work: Performance, result: Array
) -> None:
    """The change of each tick's y, (H, n + m), that these variables make, and the gaps too if asked."""
    n, m, inputs, horizon = model.n, model.m, _varied(model), work.course.ticks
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
def _even_out(model: Model, laws: Law, objective: Objective, work: Performance) -> None:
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
def _linearise(model: Model, box: Array, state: Array, t: int, work: Performance) -> None:
    """By secants, each end in a lane. The lane after the last holds the guess itself."""
    n, size, inputs, flow = model.n, model.n + model.m, _varied(model), work.course.flow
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
def _varied(model: Model) -> int:
    """The inputs that a tick is linearised on: all but the signals and the drives."""
    return model.n + model.m + model.k


@native
def _feed_back(model: Model, laws: Law, t: int, first: int, size: int, work: Performance) -> None:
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
def _propagate(model: Model, box: Array, t: int, first: int, size: int, work: Performance) -> None:
    """And then the state."""
    n, m, inputs, effect, spare = model.n, model.m, _varied(model), work.effect, work.spare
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


@native
def _model_stage(model: Model, objective: Objective, t: int, work: Performance) -> None:
    """This tick's cost as a convex quadratic: its `gradient` at the guess, and its `hessian`."""
    n, size, target = model.n, model.n + model.m, work.course.targets[t]
    if objective.stage:
        _call_stage(model, objective, t, work)
    for i in range(0 if objective.stage else size):
        work.gradient[i] = objective.weights[i] * (work.course.guess[t, i] - target[i])
        for j in range(size):
            work.hessian[i, j] = objective.weights[i] if i == j else 0.0
    share = steps_in(model, work.course, t) / model.tick.stride
    for i in range(size if share < 1 else 0):
        work.gradient[i] *= share
        for j in range(size):
            work.hessian[i, j] *= share
    for i in range(n if t == work.course.ticks - 1 else 0):
        for j in range(n):
            work.gradient[i] += objective.terminal[i, j] * (work.course.guess[t, j] - target[j])
            work.hessian[i, j] += objective.terminal[i, j]


@native
def _call_stage(model: Model, objective: Objective, t: int, work: Performance) -> None:
    n, size, largest = model.n, model.n + model.m, 1e-300
    course = work.course
    for i in range(size):
        course.flow.point[i] = spread(course.guess[t, i])
    first = load_stage(model, objective, course.flow.point, course.targets[t], steps_before(model, course, t))
    for i in range(n):
        for j in range(n):
            model.scene.inputs[first + i * n + j] = spread(work.spread[i, j])
    run_kernel(objective.stage, model.scene.inputs, work.stage_output)
    for i in range(size):
        work.gradient[i] = work.stage_output[i, 0]
        for j in range(size):
            work.hessian[i, j] = work.stage_output[size + i * size + j, 0]
            largest = max(largest, abs(work.hessian[i, j]) * model.scale[i] * model.scale[j])
        if (
            not objective.convex
        ):  # a cost without curvature, such as |x|, would jump about, so its slope limits the step
            work.hessian[i, i] += 0.1 * abs(work.gradient[i]) / model.scale[i]
    for attempt in range(0 if objective.convex else 12):
        for i in range(size):
            work.hessian[i, i] += 1e-9 * 8.0**attempt * largest / model.scale[i] ** 2
            for j in range(i + 1):
                work.shifted[i, j] = work.hessian[i, j]
        if factorise(work.shifted, size):
            break


@native
def _add_stage(point: int, first: int, size: int, work: Performance) -> None:
    program, effect, weighted = work.program, work.effect, work.spare
    for i in range(point):
        slope, curved = work.gradient[i], False
        for variable in range(first, size):
            weighted[0, variable] = 0.0
        for j in range(point):
            if work.hessian[i, j] != 0:
                slope, curved = slope + work.hessian[i, j] * work.value[j], True
                for variable in range(first, size):
                    weighted[0, variable] += work.hessian[i, j] * effect[j, variable]
        for variable in range(first, size):
            program.gradient[variable] += slope * effect[i, variable]
            for other in range(first, variable + 1 if curved else first):
                program.hessian[variable, other] += effect[i, variable] * weighted[0, other]


@native
def _add_limits(model: Model, objective: Objective, t: int, first: int, size: int, work: Performance) -> None:
    n, point, program, row = model.n, model.n + model.m, work.program, work.spare
    for limit in range(model.limits):
        is_action, low, high = n <= limit < point, model.low[limit], model.high[limit]
        if low == -math.inf and high == math.inf:
            continue
        variance, unit = 0.0, 0.0
        if limit < point:
            variance, unit = (
                work.spread[limit, limit],
                model.scale[limit] if is_action else objective.reach[limit],
            )
        for variable in range(first, size):
            row[0, variable] = work.effect[limit, variable] if limit < point else 0.0
        for i in range(n if limit >= point else 0):
            weight = model.constraints[limit - point, i]
            unit += abs(weight) * objective.reach[i]
            for j in range(n):
                variance += weight * work.spread[i, j] * model.constraints[limit - point, j]
            for variable in range(first, size):
                row[0, variable] += weight * work.effect[i, variable]
        if objective.far and not is_action:
            unit = _FAR_UNIT * model.scale[limit]
        value = limit_value(model, limit, work.course.guess[t]) + limit_value(model, limit, work.value)
        margin, movable = min(objective.beta * math.sqrt(abs(variance)), (high - low) / 4), 0.0
        margin = (
            0.0 if objective.far else margin
        )  # doubt grows without bound along a far plan, which has clearance
        for variable in range(first, size):
            movable += _FURTHEST * abs(row[0, variable])
        for side in (1.0, -1.0):
            left = (high - value if side > 0 else value - low) - margin
            if left < movable:
                start = add_row(program, left / unit)
                for variable in range(first, size):
                    program.rows[start + variable] = side * row[0, variable] / unit
                if t or not is_action:  # the first action has no slack
                    program.rows[start + is_action] = -1.0


@native
def _add_fences(model: Model, objective: Objective, t: int, first: int, size: int, work: Performance) -> None:
    """They are functions of the state before the tick, and of its action."""
    scene, point, program, centre = model.scene, model.n + model.m, work.program, 2 * _varied(model)
    slopes, row = work.gradient, work.spare
    for fence in range(scene.fences):
        unit = work.fence_units[fence, centre % LANES]
        value = work.fences[fence, centre // LANES, centre % LANES] / unit
        if not (scene.acts[fence] or (value > -_NEAR and (t or scene.swept[fence]))):
            continue
        for variable in range(first, size):
            row[0, variable] = 0.0
        variance = movable = 0.0
        for j in range(point):
            ends, lane = work.fences[fence, 2 * j // LANES], 2 * j % LANES
            slopes[j] = (ends[lane + 1] - ends[lane]) / (work.widths[1, j] - work.widths[0, j]) / unit
            value += slopes[j] * work.value[j]
            for variable in range(first, size if slopes[j] != 0 else first):
                row[0, variable] += slopes[j] * work.effect[j, variable]
            for i in range(j + 1):
                variance += (2 - (i == j)) * slopes[i] * work.spread[i, j] * slopes[j]
        for variable in range(first, size):
            movable += _FURTHEST * abs(row[0, variable])
        left = -value - (0.0 if objective.far else min(objective.beta * math.sqrt(abs(variance)), _NEAR / 2))
        if left < movable < math.inf:
            start = add_row(program, left / _FAR_UNIT)
            for variable in range(first, size):
                program.rows[start + variable] = row[0, variable] / _FAR_UNIT
            program.rows[start] = -1.0
