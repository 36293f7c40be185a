"""The ticks of a performance plan, and running them in every lane at once."""

import math
from typing import Annotated

from safe_rl_gym.certificate.plants import ESTIMATE
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import Lanes, at, larger, none_positive, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.flow import Flow, advance
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import bound_fences, expect, frame, frame_chord, frame_signals, place_of, unit_of
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_POINT, MAX_STATES
from safe_rl_gym.plant.unmodelled import add_mean, note_start
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON

CLEARANCE = 0.008  # in scales, beyond what noise needs: a route that the guard cannot follow is no route


class Course(Record):
    """Each tick has y = [the state after it, its action]. A far plan keeps its ticks in place as time passes."""

    ticks: int
    first_steps: int  # in the first tick, which may be under way
    sent: Annotated[Array, MAX_ACTIONS]  # the last action, or NaN if any may follow
    clearance: Annotated[Array, MAX_STATES]  # that each state keeps from the fences
    laws: Annotated[Indices, MAX_PERFORMANCE_HORIZON]  # the backup whose gain each tick has for feedback
    guess: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_POINT]
    targets: Annotated[Array, MAX_PERFORMANCE_HORIZON, MAX_POINT]
    flow: Flow


@native
def steps_before(model: Model, course: Course, t: int) -> int:
    return course.first_steps + (t - 1) * model.tick.stride if t else 0


@native
def most_change(model: Model, t: int, j: int) -> float:
    """By which the mean of an action in a tick may differ from the one before."""
    return model.rate[j] * (model.tick.stride if t else (model.tick.stride + 1) / 2)


@native
def steps_in(model: Model, course: Course, t: int) -> int:
    return model.tick.stride if t else course.first_steps


@native
def take_estimate(model: Model, box: Array, course: Course) -> None:
    for i in range(model.k):
        course.flow.point[model.n + model.m + i] = spread(box[ESTIMATE, i])


@native
def run_tick(model: Model, course: Course, t: int) -> None:
    """Move the state in the flow's point through tick t, and bound the fences on the way."""
    n, scene, flow, tick = model.n, model.scene, course.flow, model.tick
    ahead, steps = steps_before(model, course, t), steps_in(model, course, t)
    for j in range(n + model.m + model.k if scene.fences else 0):
        room = course.clearance[j] if j < n else 0.0
        frame(scene, j, False, at(flow.point, j) - room, at(flow.point, j) + room)
    expect(scene, flow, ahead, steps, -1)
    substeps = tick.substeps if steps == tick.stride else math.ceil(tick.substeps * steps / tick.stride)
    note_start(flow.point, flow.learned)
    advance(
        tick,
        flow,
        substeps,
        tick.h if steps == tick.stride else tick.h * tick.substeps * steps / (tick.stride * substeps),
    )
    add_mean(n, steps, flow.point, flow.learned)
    for i in range(n if model.roams else 0):
        if model.roaming[i]:
            flow.point[i] = smaller(larger(at(flow.point, i), model.assumed[0, i]), model.assumed[1, i])
    if scene.fences:
        for i in range(n):
            room = course.clearance[i]
            start = at(scene.inputs, place_of(scene, i, False)) + room
            frame_chord(scene, i, start, at(flow.point, i), spread(room if t else room / 2))
        frame_signals(scene)
        bound_fences(scene, ahead, steps)


@native
def trespass(model: Model, course: Course, t: int) -> tuple[Lanes, Lanes]:
    """After `run_tick`, the most by which each lane breaks a limit, and enters an obstacle, in scales."""
    n, scene, point, worst = model.n, model.scene, course.flow.point, spread(-1)
    for limit in range(model.limits):
        if not n <= limit < n + model.m:
            value = at(point, limit) if limit < n else spread(0)
            for i in range(n if limit >= n else 0):
                value += model.constraints[limit - n - model.m, i] * at(point, i)
            excess = larger(value - model.high[limit], model.low[limit] - value)
            worst = larger(worst, excess * (1 / model.scale[limit]))
    inside = spread(-1)
    for row in range(scene.fences):
        if (t or scene.swept[row] or scene.acts[row]) and not none_positive(at(scene.bounds, row)):
            excess = at(scene.bounds, row) / unit_of(scene, row)
            worst, inside = (
                (larger(worst, excess), inside) if scene.acts[row] else (worst, larger(inside, excess))
            )
    return worst, inside
