"""Choosing how much of a Gauss-Newton step to take. Over a long way, the whole of one can make a plan worse."""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, run_kernel, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.costs import Objective, load_stage
from safe_rl_gym.planning.course import (
    CLEARANCE,
    Course,
    most_change,
    run_tick,
    steps_before,
    steps_in,
    trespass,
)
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_POINT
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON

_TUNNELLING = 1e4  # times the price: a thin wall is never broken by much, but it is as hard as any
# Of the clearance, a path may give up some at the common price. One that gives up yet more is blocked there.
_LEEWAY, _BLOCKED = 0.5 * CLEARANCE, 0.625 * CLEARANCE
_SHRINKING = 0.45  # from one lane's share of the step to the next


class LineSearch(Record):
    shares: Annotated[Array, 1, LANES]
    merits: Annotated[Array, 1, LANES]
    insides: Annotated[Array, MAX_PERFORMANCE_HORIZON, LANES]  # by how much each tick breaks a fence
    least: float  # the best path's merit
    last_open: int  # the best path's last tick before it is blocked
    paths: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_POINT, LANES]


@native
def take_best_share(
    model: Model, laws: Law, objective: Objective, state: Array, course: Course, step: Array, price: float,
    search: LineSearch,
) -> float:  # fmt: skip
    """Replace the guess by the best of the plant's paths along shares of the `step`. Returns that one's merit.

    `price` is that of breaking a limit by a scale. The flow's point has the coefficients.
    """
    n, m, point = model.n, model.m, course.flow.point
    for lane in range(LANES):
        search.shares[0, lane] = _SHRINKING**lane if lane < LANES - 1 else 0.0
    share, cost, worst = at(search.shares, 0), spread(0), spread(0)
    for i in range(n):
        point[i] = spread(state[i])
    for t in range(course.ticks):
        law = laws[course.laws[t]]
        for j in range(m):
            wanted = course.guess[t, n + j] + share * step[t, n + j]
            for i in range(n if t else 0):
                wanted += law.gain[j, i] * (at(point, i) - course.guess[t - 1, i] - share * step[t - 1, i])
            if model.ramps and (t or course.sent[j] == course.sent[j]):
                last, most = at(point, n + j) if t else spread(course.sent[j]), most_change(model, t, j)
                wanted = smaller(larger(wanted, last - most), last + most)
            point[n + j] = smaller(larger(wanted, model.low[n + j]), model.high[n + j])
        run_tick(model, course, t)
        beyond, inside = trespass(model, course, t)
        worst, search.insides[t] = larger(worst, larger(beyond, inside)), inside
        cost += _TUNNELLING * price * larger(inside - _LEEWAY, 0)
        cost += _stage_cost(model, objective, course, t) * (steps_in(model, course, t) / model.tick.stride)
        for i in range(n + m):
            search.paths[t, i] = at(point, i)
    last = course.targets[course.ticks - 1]
    for i in range(n):
        for j in range(n):
            cost += objective.terminal[i, j] / 2 * (at(point, i) - last[i]) * (at(point, j) - last[j])

    search.merits[0], best, least = cost + price * worst, -1, math.inf
    for lane in range(LANES):
        if search.merits[0, lane] < least:
            best, least = lane, search.merits[0, lane]
    search.least, search.last_open = least, course.ticks - 1
    for t in range(course.ticks if best >= 0 else 0):
        if t and search.insides[t, best] > _BLOCKED:
            search.last_open = min(search.last_open, t - 1)
        for i in range(n + m):
            course.guess[t, i] = search.paths[t, i, best]
    return least


@native
def _stage_cost(model: Model, objective: Objective, course: Course, t: int) -> Lanes:
    n, point, cost = model.n, course.flow.point, spread(0)
    if objective.stage:
        first = load_stage(model, objective, point, course.targets[t], steps_before(model, course, t))
        for i in range(n * n):
            model.scene.inputs[first + i] = spread(0)
        run_kernel(objective.stage_cost, model.scene.inputs, course.flow.kernel_output)
        return at(course.flow.kernel_output, 0)
    for i in range(n + model.m):
        offset = at(point, i) - course.targets[t, i]
        cost += objective.weights[i] / 2 * offset * offset
    return cost
