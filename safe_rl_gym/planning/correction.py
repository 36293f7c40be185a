"""One Gauss-Newton step that moves a plan's first action towards an aim, and keeps room to the limits:

    minimise    |u_0 - aim|^2 / 2 in the metric + a high price on missing room + a faint one on effort
    subject to  each limit's value + its margin <= the limit, for every plant and tick.

A regulator's wanted action counts as a limit too, as a saturated one holds nothing. The variables are changes in
half-ranges of the action, then the room that the states miss, that the actions miss, and that is to spare.
"""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.plan import Options, Plan, as_sent, copy_plan
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import MAX_VARIABLES, Program, add_row, begin, solve
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.margins import Margins, margin
from safe_rl_gym.planning.nearness import bound_tick
from safe_rl_gym.planning.simulation import FREE_STEPS, MOST_BATCHES, Simulation, count_blocks, direction
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import frame, unit_of
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_FENCES

_STATE_PRICE, _ACTION_PRICE = 1000.0, 30.0
_EFFORT, _DAMPING = 1e-6, 5e-7  # so faint that they only choose among plans with the same first action
_SPARE, _SPARE_REWARD = 0.02, 1e-4  # in scales: room is taken where it is free, to serve the next step too
_ACTION_ROOM = 4.0  # an action's linearisation is allowed this many times the room of a state's
_FURTHEST = 2.0  # a limit that no change of this size reaches is left out
_AT_ONCE, _IN_THE_END = 100.0, 20.0  # see `urgency`
_UNCHANGED = 3e-3  # a first action this near the aim, in half-ranges, is taken to be it


class Correction(Record):
    aim: Annotated[Array, MAX_ACTIONS]
    metric: Annotated[Array, MAX_ACTIONS, MAX_ACTIONS]
    margins: Margins
    missing_states: float  # the room that the last step expects to miss, in scales
    missing_actions: float
    slopes: Annotated[Array, MAX_VARIABLES]
    nudges: Annotated[Array, MAX_VARIABLES]  # one over each variable's
    near: Annotated[Indices, MAX_FENCES]  # the fences that one tick comes near, and their bounds on it
    nudged: Annotated[Array, MAX_FENCES * MOST_BATCHES, LANES]
    units: Annotated[Array, MAX_FENCES, LANES]
    program: Program


@native
def shortfall(
    model: Model, law: Law, plan: Plan, simulation: Simulation, correction: Correction
) -> tuple[float, float]:
    """The most room that the simulated plan misses, in scales: on the states, and on the actions."""
    states = actions = -math.inf
    for limit in range(model.limits):
        is_action = model.n <= limit < model.n + model.m
        if (is_action and law.saturates) or (model.low[limit] == -math.inf and model.high[limit] == math.inf):
            continue
        worst = -math.inf
        first = max(1, correction.margins.exact) if is_action else 0
        for t in range(first, _counted_ticks(model, law, plan, simulation.ticks, limit)):
            index = t * model.limits + limit
            excess = max(simulation.high[index] - model.high[limit], model.low[limit] - simulation.low[index])
            worst = (
                max(worst, excess + margin(law, correction.margins, limit, t, is_action))
                if excess == excess
                else math.inf
            )
        if is_action:
            actions = max(actions, worst / model.scale[limit])
        else:
            states = max(states, worst / model.scale[limit])
    for j in range(model.m if model.ramps and not law.saturates else 0):
        for t in range(1, simulation.ticks if model.rate[j] < math.inf else 0):
            change = max(-simulation.changes[0, t * model.m + j], simulation.changes[1, t * model.m + j])
            actions = max(actions, change / model.rate[j] - 1 + correction.margins.changes[j])
    for index in range((simulation.ticks + 1) * model.scene.fences):
        states = max(states, simulation.near[index] + correction.margins.fences)
    return states, actions


@native
def correct(
    model: Model, law: Law, options: Options, plan: Plan, state: Array, simulation: Simulation,
    correction: Correction, room: float, caution: float, result: Plan,
) -> bool:  # fmt: skip
    """From a plan that was simulated and nudged. `room` is kept for what the linearisation misses, in scales.

    `caution` multiplies the price of long steps. Returns False if the solver fails.
    """
    n, m, program = model.n, model.m, correction.program
    blocks = count_blocks(law, plan)
    size = blocks * m
    begin(program, size + 3)
    for variable in range(size):
        pinned = model.choices > 0 and variable < m
        correction.nudges[variable] = (
            0.0 if pinned else 1 / direction(model, plan, variable // m, variable % m)
        )
        program.hessian[variable, variable] = _DAMPING * caution
    for j in range(m):
        for i in range(m):
            program.gradient[j] += (
                correction.metric[j, i] * (plan.inputs[0, i] - correction.aim[i]) / model.scale[n + i]
            )
            program.hessian[j, i] += correction.metric[j, i]
        program.rows[add_row(program, (options.high[j] - plan.inputs[0, j]) / model.scale[n + j]) + j] = 1.0
        program.rows[add_row(program, (plan.inputs[0, j] - options.low[j]) / model.scale[n + j]) + j] = -1.0
    for slack in range(3):
        program.hessian[size + slack, size + slack] = _SPARE_REWARD / _SPARE if slack == 2 else 1.0
        program.gradient[size + slack] = (_STATE_PRICE, _ACTION_PRICE, -_SPARE_REWARD)[slack]
        program.rows[add_row(program, 0.0) + size + slack] = -1.0
    _add_effort(model, simulation, correction, size)
    _add_limits(model, law, plan, simulation, correction, size, room)
    if model.ramps:
        _add_rates(model, law, plan, simulation, correction, size, room)
    if model.scene.fences:
        _add_fences(model, law, state, simulation, correction, size, room)
    if not solve(program):
        return False

    copy_plan(m, plan, result)
    correction.missing_states, correction.missing_actions = program.solution[size], program.solution[size + 1]
    for t in range(plan.steps + 1):
        block = min(t, plan.steps, FREE_STEPS)
        for j in range(m if block < blocks else 0):
            result.inputs[t, j] += program.solution[block * m + j] * model.scale[n + j]
    unchanged = True
    for j in range(m):
        unchanged &= abs(result.inputs[0, j] - correction.aim[j]) < _UNCHANGED * model.scale[n + j]
    for j in range(m):
        result.inputs[0, j] = as_sent(options, j, correction.aim[j] if unchanged else result.inputs[0, j])
    return True


@native
def _add_slopes(
    simulation: Simulation, correction: Correction, size: int, entry: int, weight: float
) -> float:
    """Add `weight` times the slopes of one entry of the path. Returns its planned value, so weighted."""
    first = entry * simulation.batches
    planned = simulation.nudged[first, 0]
    for variable in range(size):
        nudged = simulation.nudged[first + (variable + 1) // LANES, (variable + 1) % LANES]
        correction.slopes[variable] += weight * (nudged - planned) * correction.nudges[variable]
    return weight * planned


@native
def _add_effort(model: Model, simulation: Simulation, correction: Correction, size: int) -> None:
    """A gentle way to rest is far from saturation, and so leaves the next step most choice."""
    point, program, slopes = model.n + model.m, correction.program, correction.slopes
    for t in range(1, simulation.ticks - 1):
        for limit in range(model.n, point):
            for variable in range(size):
                slopes[variable] = 0.0
            effort = _add_slopes(simulation, correction, size, t * point + limit, 1 / model.scale[limit])
            last = (simulation.ticks - 1) * point + limit
            effort += _add_slopes(simulation, correction, size, last, -1 / model.scale[limit])
            for i in range(size):
                program.gradient[i] += _EFFORT * effort * slopes[i]
                for j in range(i + 1):
                    program.hessian[i, j] += _EFFORT * slopes[i] * slopes[j]


@native
def _add_limits(
    model: Model, law: Law, plan: Plan, simulation: Simulation, correction: Correction, size: int, room: float
) -> None:
    n, point, slopes = model.n, model.n + model.m, correction.slopes
    for limit in range(model.limits):
        is_action, unit = n <= limit < point, 1 / model.scale[limit]
        if model.low[limit] == -math.inf and model.high[limit] == math.inf:
            continue
        for t in range(1 if is_action else 0, _counted_ticks(model, law, plan, simulation.ticks, limit)):
            for variable in range(size):
                slopes[variable] = 0.0
            planned = (
                _add_slopes(simulation, correction, size, t * point + limit, unit) if limit < point else 0.0
            )
            for i in range(n if limit >= point else 0):
                _add_slopes(
                    simulation, correction, size, t * point + i, unit * model.constraints[limit - point, i]
                )
            low, high = (
                simulation.low[t * model.limits + limit] * unit,
                simulation.high[t * model.limits + limit] * unit,
            )
            spare = _ACTION_ROOM if is_action else 1.0
            kept = margin(law, correction.margins, limit, t, is_action) * unit + room * spare
            # With no feedback to keep, a step may use the whole action.
            if is_action and (law.saturates or t < correction.margins.exact):
                low, high, kept, spare = planned, planned, 0.0, 0.0
            above, below = model.high[limit] * unit - high - kept, low - model.low[limit] * unit - kept
            _add_sides(correction, size, above, below, is_action, spare)


@native
def _add_rates(
    model: Model, law: Law, plan: Plan, simulation: Simulation, correction: Correction, size: int, room: float
) -> None:
    n, m = model.n, model.m
    for j in range(m):
        unit, kept = (
            1 / model.rate[j],
            0.0 if law.saturates else correction.margins.changes[j] + room * _ACTION_ROOM,
        )
        for t in range(1, (plan.steps if law.saturates else simulation.ticks) if unit > 0 else 0):
            for variable in range(size):
                correction.slopes[variable] = 0.0
            planned = _add_slopes(simulation, correction, size, t * (n + m) + n + j, unit)
            planned += _add_slopes(simulation, correction, size, (t - 1) * (n + m) + n + j, -unit)
            low = planned if law.saturates else simulation.changes[0, t * m + j] * unit
            high = planned if law.saturates else simulation.changes[1, t * m + j] * unit
            _add_sides(
                correction,
                size,
                1 - high - kept,
                low + 1 - kept,
                True,
                0.0 if law.saturates else _ACTION_ROOM,
            )


@native
def _add_sides(
    correction: Correction, size: int, above: float, below: float, is_action: bool, spare: float
) -> None:
    """The rows that keep a value with the correction's `slopes` within the room that it has on either side."""
    program, movable = correction.program, _SPARE * spare
    for variable in range(size):
        movable += _FURTHEST * abs(correction.slopes[variable])
    for side, left in ((1.0, above), (-1.0, below)):
        if left < movable:
            start = add_row(program, left)
            for variable in range(size):
                program.rows[start + variable] = side * correction.slopes[variable]
            program.rows[start + size + is_action] = -1.0
            program.rows[start + size + 2] = spare


@native
def _add_fences(
    model: Model,
    law: Law,
    state: Array,
    simulation: Simulation,
    correction: Correction,
    size: int,
    room: float,
) -> None:
    scene, program, count, batches = model.scene, correction.program, model.scene.fences, simulation.batches
    for j in range(model.n + model.m, model.n + model.m + model.k):
        frame(scene, j, False, at(simulation.flow.point, j), at(simulation.flow.point, j))
    for t in range(simulation.ticks + 1):
        near = 0
        for row in range(count):
            correction.near[near] = row
            near += simulation.near[t * count + row] > -math.inf
        for batch in range(batches if near else 0):
            bound_tick(model, law, correction.margins, state, simulation.nudged, batch, batches, t)
            for index in range(near):
                correction.nudged[index * batches + batch] = at(scene.bounds, correction.near[index])
                if not batch:
                    correction.units[index] = unit_of(scene, correction.near[index])
        for index in range(near):
            planned, movable = correction.nudged[index * batches, 0], _SPARE
            for variable in range(size):
                nudged = correction.nudged[index * batches + (variable + 1) // LANES, (variable + 1) % LANES]
                slope = (nudged - planned) * correction.nudges[variable] / correction.units[index, 0]
                correction.slopes[variable] = slope
                movable += _FURTHEST * abs(slope)
            left = -simulation.near[t * count + correction.near[index]] - correction.margins.fences - room
            if left < movable < math.inf:
                start = add_row(program, left)
                for variable in range(size):
                    program.rows[start + variable] = correction.slopes[variable]
                program.rows[start + size] = -1 / urgency(model, simulation, correction.near[index], t)
                program.rows[start + size + 2] = 1.0


@native
def urgency(model: Model, simulation: Simulation, fence: int, t: int) -> float:
    """How bad it is to break a fence at this tick, if some must be.

    The first action can always be chosen. Beyond that, later is worse, so a plant leaves an obstacle that lands on it.
    """
    if not t and model.scene.acts[fence]:
        return _AT_ONCE
    return 1 + _IN_THE_END * (t / simulation.ticks) ** 2


@native
def _counted_ticks(model: Model, law: Law, plan: Plan, ticks: int, limit: int) -> int:
    """A law that saturates needs no room for its action, and a brake none for a limit at zero, where it ends."""
    if model.n <= limit < model.n + model.m:
        return plan.steps if law.saturates else ticks
    ends_there = limit < model.n and law.braked[limit] and (model.low[limit] == 0 or model.high[limit] == 0)
    return plan.steps if ends_there else ticks
