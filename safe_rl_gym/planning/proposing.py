"""One native call of the planner: from the last plan to the next, and what a change of its first action costs."""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.numerics.alarm import is_late, set_alarm
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, entry, native
from safe_rl_gym.planning.costs import Objective
from safe_rl_gym.planning.course import Course, take_estimate
from safe_rl_gym.planning.line_search import LineSearch, take_best_share
from safe_rl_gym.planning.linearisation import Performance, count_variables, respond
from safe_rl_gym.planning.performance import improve
from safe_rl_gym.planning.route import ARRIVED, Moves, Tree, distance_to, find_route, follow_route
from safe_rl_gym.planning.starts import nearest_law, rest_near
from safe_rl_gym.plant.model import Model, whole_turns
from safe_rl_gym.plant.scene import enter
from safe_rl_gym.plant.sizes import MAX_POINT
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON

FAILED = -1
_JUMP = 3.0  # a state this many reaches from its prediction makes the last plan useless
_COLD_STEPS, _ROUTE_STEPS = (
    2,
    4,
)  # so rough a guess as standing still, or as a route, deserves more than one step
_WILD = 0.2  # in half-ranges, beyond the limits of an action
_LEAST_METRIC = 0.02  # keeps a correction from swinging freely along a direction that the cost barely sees
_FIRST_WAIT, _LONGEST_WAIT = 8, 256  # steps between searches that find nothing. Both are powers of two
_SHORT_CUT_WAIT, _SHORT_CUT = 16, 4  # in steps, and the longest in horizons
_HEADWAY = 0.5  # a plan that leaves less of the distance than this needs no new route
_NEARER = 0.8  # a route that does not arrive must end this much nearer than the plan does


class Proposing(Record):
    performance: Performance
    line_search: LineSearch
    tree: Tree
    step: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_POINT]


@entry
def propose(
    models: Model, laws: Law, objectives: Objective, all_moves: Moves, scratches: Proposing, box: Array, state: Array,
    sent: Array, context: Array, step: int, targets: Array, last: Array, astray: int, learned: int,
    clock: int, deadline: float,
    stages: Array, covariances: Array, metric: Array, bends: Array,
) -> tuple[int, int]:  # fmt: skip
    """Returns the plan's ticks or FAILED, and for how many steps in a row the plans have ended off the goal.

    `targets` has a row for each tick, and its last row serves for all later ones.
    """
    model, objective, moves, work = models[0], objectives[0], all_moves[0], scratches[0]
    course, goal = work.performance.course, targets[len(targets) - 1]
    law = laws[nearest_law(model, laws, -1, state)]
    enter(model.scene, context, step)
    course.flow.learned.address = learned
    alarm = work.performance.program.alarm
    set_alarm(alarm, clock, deadline)
    for j in range(model.m):
        course.sent[j] = sent[j]
    for i in range(model.n):
        course.clearance[i] = objective.clearance[i]
    # Descent cannot straighten a route that winds, and the way may be straight by now.
    if len(last) > objective.horizon and objective.far and step % _SHORT_CUT_WAIT == 0:
        _guess(model, law, objective, state, last, objective.horizon, course)
        solved = _descend(model, laws, objective, box, state, targets, 1, work, stages, covariances)
        winding = work.line_search.least if solved else math.inf
        if solved and is_late(alarm):
            _price_changes(model, laws, work.performance, metric, bends)
            return course.ticks, astray
        _guess(model, law, objective, state, last[:0], min(len(last), _SHORT_CUT * objective.horizon), course)
        solved = _descend(
            model, laws, objective, box, state, targets, _ROUTE_STEPS, work, stages, covariances
        )
        end = course.guess[work.line_search.last_open]
        if (
            solved
            and work.line_search.least < _NEARER * winding
            and distance_to(model, moves, end, goal) <= ARRIVED
        ):
            _price_changes(model, laws, work.performance, metric, bends)
            return course.ticks, 0
    warm = _guess(model, law, objective, state, last, objective.horizon, course)
    if not _descend(
        model, laws, objective, box, state, targets, 1 if warm else _COLD_STEPS, work, stages, covariances
    ):
        return FAILED, 0
    wild = warm and not objective.far and _is_wild(model, course.ticks, stages) and not is_late(alarm)
    if wild and not _descend(
        model, laws, objective, box, state, targets, _COLD_STEPS, work, stages, covariances
    ):
        return FAILED, 0

    distance = (
        distance_to(model, moves, course.guess[work.line_search.last_open], goal) if objective.far else 0.0
    )
    astray = astray if warm else 0
    waited = astray >= _FIRST_WAIT and (astray % _LONGEST_WAIT == 0 or astray & (astray - 1) == 0)
    waited &= distance > _HEADWAY * distance_to(model, moves, state, goal)
    if (
        not astray and distance > ARRIVED and not is_late(alarm)
    ):  # descent finds the shorter way, if it finds one
        if not _descend(model, laws, objective, box, state, targets, _ROUTE_STEPS, work, stages, covariances):
            return FAILED, 0
        distance = distance_to(model, moves, course.guess[work.line_search.last_open], goal)
        # A plan that is only blocked mostly frees itself.
        waited = distance_to(model, moves, course.guess[course.ticks - 1], goal) > ARRIVED
    if distance > ARRIVED and waited and not is_late(alarm):
        work.tree.desperate = astray > _FIRST_WAIT
        found = find_route(model, law, moves, state, goal, course, alarm, work.tree)
        if found < max(ARRIVED, _NEARER * distance):
            follow_route(model, law, moves, goal, objective.horizon, course, work.tree)
            if not _descend(
                model, laws, objective, box, state, targets, _ROUTE_STEPS, work, stages, covariances
            ):
                return FAILED, 0
            distance = distance_to(model, moves, course.guess[work.line_search.last_open], goal)
    _price_changes(model, laws, work.performance, metric, bends)
    return course.ticks, astray + 1 if distance > ARRIVED else 0


@native
def _descend(
    model: Model, laws: Law, objective: Objective, box: Array, state: Array, targets: Array, count: int,
    work: Proposing, stages: Array, covariances: Array,
) -> bool:  # fmt: skip
    """Take so many steps from the guess, or fewer but one once it is late, and write the plan to `stages`."""
    n, performance, course = model.n, work.performance, work.performance.course
    for taken in range(count):
        if taken and is_late(performance.program.alarm):
            break
        for t in range(course.ticks):
            scheduled = (
                objective.far and t > 0
            )  # a gain for upright would throw a hanging pole's plan far off
            if scheduled or not t:
                course.laws[t] = nearest_law(model, laws, -1, course.guess[t - 1] if scheduled else state)
            else:
                course.laws[t] = course.laws[0]
            for i in range(n + model.m):
                target = targets[min(t, len(targets) - 1), i]
                turns = whole_turns(model, i, course.guess[t, i] - target) if i < n else 0.0
                course.targets[t, i] = target + turns
        if not improve(model, laws, objective, box, state, performance, covariances):
            return False
        respond(model, laws, performance.program.solution, True, performance, work.step)
        if objective.far:
            take_estimate(model, box, course)
            price = performance.price
            if (
                not take_best_share(model, laws, objective, state, course, work.step, price, work.line_search)
                < math.inf
            ):
                return False
        for t in range(course.ticks):
            for i in range(n + model.m):
                stages[t, i] = course.guess[t, i] + (0.0 if objective.far else work.step[t, i])
                course.guess[t, i] = min(max(stages[t, i], model.low[i]), model.high[i])
    return True


@native
def _is_wild(model: Model, ticks: int, stages: Array) -> bool:
    """Without a line search, one step for each new state may not keep up with the plan. This shows it."""
    wild = False
    for t in range(ticks):
        for i in range(model.n, model.n + model.m):
            wild |= max(stages[t, i] - model.high[i], model.low[i] - stages[t, i]) > _WILD * model.scale[i]
    return wild


@native
def _price_changes(model: Model, laws: Law, work: Performance, metric: Array, bends: Array) -> None:
    """With the first action last among the variables, its Schur complement is the end of the Cholesky factor."""
    n, m, factor, variables = model.n, model.m, work.program.hessian, work.program.direction
    size, trace = count_variables(m, work.course.ticks), 0.0
    for i in range(m):
        for j in range(m):
            metric[i, j] = 0.0
            for source in range(size - m, size - m + min(i, j) + 1):
                metric[i, j] += factor[size - m + i, source] * factor[size - m + j, source]
        trace += metric[i, i] / m
    for i in range(m):
        for j in range(m):
            metric[i, j] = metric[i, j] / trace + (_LEAST_METRIC if i == j else 0.0)
        for variable in range(size):
            variables[variable] = 1 / model.scale[n + i] if variable == size - m + i else 0.0
        respond(model, laws, variables, False, work, bends[i])


@native
def _guess(
    model: Model, law: Law, objective: Objective, state: Array, last: Array, cold_ticks: int, course: Course
) -> bool:
    """The last plan one step on, if the state is where that expected. Otherwise standing still, and False."""
    n, stride, far = model.n, model.tick.stride, objective.far != 0
    warm = len(last) >= objective.horizon > 1 and (far or len(last) == objective.horizon)
    for i in range(n if warm else 0):
        offset = state[i] - last[0, i]
        allowed = _JUMP * objective.reach[i] + (1 - 1 / stride) * model.scale[i]
        warm &= abs(offset - whole_turns(model, i, offset)) <= allowed or model.roaming[i] != 0
    # Blending two ticks at every step would blur a long plan, so a far one moves on by whole ticks.
    course.first_steps = stride - model.scene.step % stride if far else stride
    share = (1.0 if course.first_steps == stride else 0.0) if far else 1 / stride
    course.ticks = max(objective.horizon, len(last) - int(share)) if warm else cold_ticks
    for i in range(n + model.m):
        still = state[i] if i < n else rest_near(model, law, state, i - n)
        for j in range(n if i >= n else 0):
            still += law.gain[i - n, j] * state[j]
        turns = whole_turns(model, i, state[i] - last[0, i]) if warm and i < n else 0.0
        for t in range(course.ticks):
            value = last[t, i] + share * (last[min(t + 1, len(last) - 1), i] - last[t, i]) if warm else still
            course.guess[t, i] = min(max(value + turns, model.low[i]), model.high[i])
    return warm
