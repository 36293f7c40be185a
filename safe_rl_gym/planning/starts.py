"""Where a search begins."""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.plan import Plan
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, run_kernel, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.flow import Flow, advance
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import expect


@native
def nearest_law(model: Model, laws: Law, family: int, state: Array) -> int:
    """The backup of a family, or of any if that is negative, whose anchor is nearest to the state."""
    best, least = 0, math.inf
    for index in range(len(laws)):
        law = laws[index]
        if family >= 0 and law.family != family:
            continue
        distance = 0.0 if law.regulates else 1e6
        for i in range(model.n):
            distance += model.settable[i] * (_from_anchor(model, law, state, i) / model.scale[i]) ** 2
        if distance < least or (family >= 0 and laws[best].family != family):
            best, least = index, distance
    return best


@native
def from_backup(model: Model, laws: Law, index: int, state: Array, steps: int, plan: Plan) -> None:
    """A backup alone, coming to rest where it soonest can. The first input is an offset, like the others."""
    plan.backup, plan.steps = index, steps
    for j in range(model.m):
        offset = rest_near(model, laws[index], state, j)
        for t in range(steps + 1):
            plan.inputs[t, j] = offset


@native
def rest_near(model: Model, law: Law, state: Array, j: int) -> float:
    """One entry of the offset with which the law brings the plant to rest soonest from this state."""
    offset = law.offset[j]
    for i in range(0 if law.fixed else model.n):
        distance = _from_anchor(model, law, state, i)
        whole_turns = state[i] - law.anchor[i] - distance
        offset += law.follow[j, i] * distance - law.gain[j, i] * whole_turns
    return offset


@native
def aim_observer(model: Model, law: Law, state: Array, coefficients: Array, flow: Flow, bias: Array) -> None:
    """The constant with which the law's observer is right for this plant at the anchor, on the state's own turn."""
    n, m = model.n, model.m
    for i in range(n + m):
        flow.centre[i] = spread(state[i] - _from_anchor(model, law, state, i) if i < n else law.anchor[i])
        flow.point[i] = at(flow.centre, i)
    for i in range(model.k):
        flow.point[n + m + i] = flow.kernel_input[n + i] = spread(coefficients[i])
    expect(model.scene, flow, 0, model.tick.stride, -1)
    advance(model.tick, flow, model.tick.substeps, model.tick.h)
    for i in range(n):
        flow.kernel_input[i] = at(flow.centre, i) if model.delay else at(flow.point, i)
    run_kernel(model.sensing.values, flow.kernel_input, flow.kernel_output)
    for i in range(n):
        bias[i] = flow.point[i, 0]
        for source in range(n + m):
            bias[i] -= (law.keeps[i, source] if source < n else law.acts[i, source - n]) * flow.centre[
                source, 0
            ]
        for j in range(model.sensing.count):
            bias[i] -= law.heeds[i, j] * flow.kernel_output[j, 0]


@native
def as_offset(model: Model, law: Law, last: Array, state: Array, inputs: Array, spare: Array) -> None:
    """Replace a first action by the offset with which the law would have sent it."""
    for j in range(model.m):
        spare[j] = inputs[j] - last[j]
    for j in range(model.m):
        for i in range(model.m if model.ramps and last[j] == last[j] else 0):
            inputs[j] += (law.indirect[j, i] - (i == j)) * spare[i]
        for i in range(model.n):
            inputs[j] -= law.gain[j, i] * state[i]


@native
def lengthen(m: int, plan: Plan, steps: int) -> None:
    for t in range(plan.steps + 1, steps + 1):
        for j in range(m):
            plan.inputs[t, j] = plan.inputs[plan.steps, j]
    plan.steps = max(plan.steps, steps)


@native
def move_on(model: Model, plan: Plan) -> None:
    """Advance a plan of offsets by one sampling period."""
    for t in range(plan.steps):
        for j in range(model.m):
            plan.inputs[t, j] += (plan.inputs[t + 1, j] - plan.inputs[t, j]) / model.tick.stride


@native
def turn_back(model: Model, law: Law, turns: Array, plan: Plan) -> None:
    """Give a plan of offsets the same effect on readings that are these whole turns less."""
    for i in range(model.n):
        for t in range(plan.steps + 1 if turns[i] else 0):
            for j in range(model.m):
                plan.inputs[t, j] += law.gain[j, i] * turns[i]


@native
def hand_over(model: Model, laws: Law, index: int, path: Array, ticks: int, plan: Plan) -> None:
    """Give a plan another regulator, which takes the same actions along the first lane of its simulated path."""
    old, new, size = laws[plan.backup], laws[index], model.n + model.m
    plan.backup = index
    for t in range(1, plan.steps + 1):
        before = t - 1 if t < plan.steps else ticks - 1
        for j in range(model.m):
            for i in range(model.n):
                plan.inputs[t, j] += (old.gain[j, i] - new.gain[j, i]) * path[before * size + i, 0]


@native
def _from_anchor(model: Model, law: Law, state: Array, i: int) -> float:
    distance, period = state[i] - law.anchor[i], model.periods[i]
    return (
        distance - period * math.floor(distance / period + 0.5)
        if period and abs(distance) < 1e15
        else distance
    )
