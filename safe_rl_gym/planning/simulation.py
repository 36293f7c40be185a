"""Running a plan without sets, which is ten times quicker than certifying it."""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import MAX_TICKS, Law
from safe_rl_gym.certificate.guesses import learned_ticks
from safe_rl_gym.certificate.plan import Plan
from safe_rl_gym.certificate.plants import ESTIMATE, Plants
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, run_kernel, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.margins import Margins
from safe_rl_gym.planning.nearness import bound_tick, nearness
from safe_rl_gym.plant.flow import Flow, advance
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import expect, frame, frame_signals
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_FENCES, MAX_LIMITS, MAX_POINT, MAX_STATES
from safe_rl_gym.plant.unmodelled import add_mean, note_start
from safe_rl_gym.settings import MAX_SAFETY_HORIZON

FREE_STEPS = 12  # later steps of a long plan move with its backup's offset
NUDGE = 0.01  # in half-ranges of an action
MOST_BATCHES = (FREE_STEPS + 1) * MAX_ACTIONS // LANES + 1
_LONGEST = MAX_TICKS + MAX_SAFETY_HORIZON


class Simulation(Record):
    """A path has an entry for each tick and each of [the state after it, the action wanted in it]."""

    ticks: int
    learned: int  # as in a `Certificate`
    batches: int  # of `nudged`
    low: Annotated[Array, _LONGEST * MAX_LIMITS]  # each limit's least value among the plants, tick by tick
    high: Annotated[Array, _LONGEST * MAX_LIMITS]
    changes: Annotated[
        Array, 2, _LONGEST * MAX_ACTIONS
    ]  # the least and the most by which each action is to change
    near: Annotated[
        Array, (_LONGEST + 1) * MAX_FENCES
    ]  # each fence's `nearness`, and then for all later time
    path: Annotated[Array, _LONGEST * MAX_POINT, LANES]  # of the last batch of plants
    # The estimated plant's paths: in the first lane as planned, and in each other with one variable nudged.
    nudged: Annotated[Array, _LONGEST * MAX_POINT * MOST_BATCHES, LANES]
    inputs: Annotated[Array, MAX_SAFETY_HORIZON + 1, MAX_ACTIONS, LANES]
    bias: Annotated[Array, MAX_STATES]  # the observer's constant; set it first
    estimate: Annotated[Array, 2, MAX_STATES, LANES]  # the observer's, and its next
    last: Annotated[Array, MAX_ACTIONS, LANES]
    flow: Flow


@native
def simulate(
    model: Model, law: Law, plan: Plan, state: Array, plants: Plants, margins: Margins, simulation: Simulation
) -> None:
    """Fill `low`, `high`, `changes` and `near`."""
    n, size, path, sides = model.n, model.n + model.m, simulation.path, 1
    for j in range(model.scene.signals):
        sides = max(sides, 1 + model.scene.ridden[j])
    simulation.ticks = plan.steps + law.horizon
    for t in range(plan.steps + 1):
        for j in range(model.m):
            simulation.inputs[t, j] = spread(plan.inputs[t, j])
    for batch in range(plants.batches * sides):
        for i in range(model.k):
            simulation.flow.point[size + i] = at(plants.centres, batch // sides, i)
        _run(model, law, plan.steps, state, simulation, path, 0, 1, batch % sides)
        if model.scene.fences:
            _measure_fences(model, law, state, plants, margins, simulation, batch == 0)
        if model.ramps:
            _measure_changes(model, simulation, batch == 0)
        for limit in range(model.limits):
            if model.low[limit] == -math.inf and model.high[limit] == math.inf:
                continue
            for t in range(simulation.ticks):
                value = at(path, t * size + limit) if limit < size else spread(0)
                for i in range(n if limit >= size else 0):
                    value += model.constraints[limit - size, i] * at(path, t * size + i)
                low, high, index = -largest(-value), largest(value), t * model.limits + limit
                if not batch or not low >= simulation.low[index]:
                    simulation.low[index] = low
                if not batch or not high <= simulation.high[index]:
                    simulation.high[index] = high


@native
def _measure_changes(model: Model, simulation: Simulation, first: bool) -> None:
    size = model.n + model.m
    for t in range(1, simulation.ticks):
        for j in range(model.m):
            entry, index = t * size + model.n + j, t * model.m + j
            change = at(simulation.path, entry) - at(simulation.path, entry - size)
            low, high = -largest(-change), largest(change)
            simulation.changes[0, index] = low if first else min(low, simulation.changes[0, index])
            simulation.changes[1, index] = high if first else max(high, simulation.changes[1, index])


@native
def _measure_fences(
    model: Model,
    law: Law,
    state: Array,
    plants: Plants,
    margins: Margins,
    simulation: Simulation,
    first: bool,
) -> None:
    size, count = model.n + model.m, model.scene.fences
    for i in range(model.k):
        centre = at(simulation.flow.point, size + i)
        frame(model.scene, size + i, False, centre - plants.radius[i], centre + plants.radius[i])
    frame_signals(model.scene)
    for t in range(simulation.ticks + 1):
        bound_tick(model, law, margins, state, simulation.path, 0, 1, t)
        for row in range(count):
            found = nearness(model, row, t)
            simulation.near[t * count + row] = (
                found if first else max(found, simulation.near[t * count + row])
            )


@native
def count_blocks(law: Law, plan: Plan) -> int:
    """A correction moves the inputs of the first steps, and then the backup's offset if that is a choice."""
    return min(plan.steps, FREE_STEPS) + (0 if law.fixed else 1)


@native
def nudge(model: Model, law: Law, plan: Plan, state: Array, box: Array, simulation: Simulation) -> None:
    """Fill `nudged`."""
    n, m, blocks = model.n, model.m, count_blocks(law, plan)
    simulation.batches = blocks * m // LANES + 1
    for i in range(model.k):
        simulation.flow.point[n + m + i] = spread(box[ESTIMATE, i])
    for batch in range(simulation.batches):
        for t in range(plan.steps + 1):
            block = min(t, plan.steps, FREE_STEPS)
            for j in range(m):
                simulation.inputs[t, j] = spread(plan.inputs[t, j])
                place = 1 + block * m + j
                if block < blocks and place // LANES == batch:
                    simulation.inputs[t, j, place % LANES] += (
                        direction(model, plan, block, j) * model.scale[n + j]
                    )
        _run(model, law, plan.steps, state, simulation, simulation.nudged, batch, simulation.batches, -1)


@native
def direction(model: Model, plan: Plan, block: int, j: int) -> float:
    """The nudge. That of the first action points away from its nearer limit, where it would be clipped."""
    middle = (model.low[model.n + j] + model.high[model.n + j]) / 2
    return -NUDGE if block == 0 and plan.inputs[0, j] > middle else NUDGE


@native
def _run(
    model: Model,
    law: Law,
    steps: int,
    state: Array,
    simulation: Simulation,
    path: Array,
    slot: int,
    slots: int,
    side: int,
) -> None:
    n, m, flow = model.n, model.m, simulation.flow
    for i in range(n):
        flow.point[i] = simulation.estimate[0, i] = spread(state[i])
    for t in range(simulation.ticks):
        if law.own and t:
            for i in range(n):
                flow.kernel_input[i] = at(simulation.estimate, 0, i) if law.observes else at(flow.point, i)
            run_kernel(law.own, flow.kernel_input, flow.kernel_output)
        for j in range(m):
            wanted = at(simulation.inputs, min(t, steps), j)
            if t and law.size > n:
                wanted = _want_with_memory(model, law, min(t, steps), j, simulation)
            for i in range(n if t and law.size == n else 0):
                wanted += law.gain[j, i] * at(flow.point, i)
            if law.own and t:
                wanted += at(flow.kernel_output, j)
            path[(t * (n + m) + n + j) * slots + slot] = wanted
            if t and model.ramps:
                last = at(simulation.last, j)
                wanted = smaller(larger(wanted, last - model.rate[j]), last + model.rate[j])
            low, high = (model.low[n + j], model.high[n + j]) if t else (model.sent[0, j], model.sent[1, j])
            flow.point[n + j] = smaller(larger(wanted, low), high)
        for j in range(m * model.ramps):
            simulation.last[j] = at(flow.point, n + j)
        if law.observes and model.delay:
            _observe(model, law, simulation)
        expect(model.scene, flow, t * model.tick.stride, model.tick.stride, side)
        flow.learned.address = simulation.learned * (t < learned_ticks(law, steps))
        note_start(flow.point, flow.learned)
        advance(model.tick, flow, model.tick.substeps, model.tick.h)
        add_mean(n, model.tick.stride, flow.point, flow.learned)
        for i in range(n):
            if model.roaming[i]:
                flow.point[i] = smaller(larger(at(flow.point, i), model.assumed[0, i]), model.assumed[1, i])
            path[(t * (n + m) + i) * slots + slot] = at(flow.point, i)
        if law.observes and not model.delay:
            _observe(model, law, simulation)


@native
def _want_with_memory(model: Model, law: Law, t: int, j: int, simulation: Simulation) -> Lanes:
    n, m, wanted = model.n, model.m, spread(0)
    for i in range(n):
        read = at(simulation.estimate, 0, i) if law.observes else at(simulation.flow.point, i)
        wanted += law.feedback[j, n * law.observes + i] * read
    for i in range(m):
        wanted += law.direct[j, i] * at(simulation.inputs, t, i)
        if model.ramps:
            wanted += law.feedback[j, law.size - m + i] * at(simulation.last, i)
    return wanted


@native
def _observe(model: Model, law: Law, simulation: Simulation) -> None:
    """Take the estimate through a tick, with the readings and the action of the flow's point."""
    n, flow = model.n, simulation.flow
    for i in range(n + model.k):
        flow.kernel_input[i] = at(flow.point, i if i < n else i + model.m)
    run_kernel(model.sensing.values, flow.kernel_input, flow.kernel_output)
    for i in range(n):
        total = spread(simulation.bias[i])
        for source in range(n):
            total += law.keeps[i, source] * at(simulation.estimate, 0, source)
        for j in range(model.m):
            total += law.acts[i, j] * at(flow.point, n + j)
        for j in range(model.sensing.count):
            total += law.heeds[i, j] * at(flow.kernel_output, j)
        simulation.estimate[1, i] = total
    for i in range(n):
        simulation.estimate[0, i] = at(simulation.estimate, 1, i)
