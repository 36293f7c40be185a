"""The performance trajectory (6a): one Gauss-Newton step on the expected cost, from the last step's plan.

About a guess of states and actions, each action is the guessed one, plus feedback on the state's deviation, plus
a variable. The states' covariances follow Girard's first-order rule, and their limits are soft chance constraints.
The variables are two slacks, for the states and for the later actions, and then the actions' changes in
half-ranges, the last tick's first. Later ticks move in blocks, so that time grows only linearly with the horizon.
"""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import run_kernel, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.numerics.qp import add_row, begin, factorise, solve
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.costs import Objective, load_stage
from safe_rl_gym.planning.course import most_change, steps_before, steps_in
from safe_rl_gym.planning.linearisation import (
    SLACKS,
    Performance,
    count_variables,
    even_out,
    feed_back,
    first_variable,
    linearise,
    propagate,
    varied,
)
from safe_rl_gym.plant.model import Model, limit_value

_DAMPING, _SLACK_PRICE = 1e-3, 1000.0
_FURTHEST = 2.0  # a limit that no change of this size reaches is left out
_FAR_UNIT = 0.02  # in scales: the unit in which a far plan, and any plan at a fence, misses room
_NEAR = 0.3  # in scales: a fence that is further off is left out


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
    even_out(model, laws, objective, work)
    for t in range(horizon):
        first = first_variable(m, horizon, t)
        linearise(model, box, state, t, work)
        for j in range(m * model.ramps):
            work.last_value[j] = (
                work.course.guess[t - 1, n + j] + work.value[n + j] if t else work.course.sent[j]
            )
            for variable in range(first, size):
                work.last_effect[j, variable] = work.effect[n + j, variable]
        feed_back(model, laws, t, first, size, work)
        if model.ramps:
            _add_rates(model, t, first, size, work)
        _add_fences(model, objective, t, first, size, work)
        propagate(model, box, t, first, size, work)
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
def _add_rates(model: Model, t: int, first: int, size: int, work: Performance) -> None:
    n, program = model.n, work.program
    for j in range(model.m):
        most = most_change(model, t, j)
        change = work.course.guess[t, n + j] + work.value[n + j] - work.last_value[j]
        for side in (1.0, -1.0):
            if most - side * change < math.inf:
                start = add_row(program, (most - side * change) / model.scale[n + j])
                for variable in range(first, size):
                    slope = work.effect[n + j, variable] - work.last_effect[j, variable]
                    program.rows[start + variable] = side * slope / model.scale[n + j]
                program.rows[start + 1] = -1.0 * (t > 0)


@native
def _add_fences(model: Model, objective: Objective, t: int, first: int, size: int, work: Performance) -> None:
    """They are functions of the state before the tick, and of its action."""
    scene, point, program, centre = model.scene, model.n + model.m, work.program, 2 * varied(model)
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
