"""Showing that a tick keeps the fences: the values of constraints(x, u, p), which may have any shape.

Interval arithmetic on a box clears most of them at once. Each of the others lies below a plane on that box, and the
set must lie where that plane is not positive. A swept fence's box holds the whole path through the tick. Its plane
is checked on the sets at both ends, with room for the bulge, and so holds on every path between them.
"""

from safe_rl_gym.certificate.sets import Tube, reach
from safe_rl_gym.certificate.tick import Tick
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, none_positive, run_kernel, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import Scene, bound_fences, frame, place_of, unit_of


@native
def enclose_fences(model: Model, tick: Tick, ahead: int) -> bool:
    """On the boxes of a tick that was just enclosed. False if all are clear, so that nothing is left to check."""
    n, scene, flow, result = model.n, model.scene, tick.flow, tick.flow.following
    for i in range(n):
        low, high = at(flow.centre, i) - at(flow.radius, i), at(flow.centre, i) + at(flow.radius, i)
        frame(scene, i, False, low, high)
        end = at(result.remainder, i)
        for j in range(tick.width):
            end += abs(at(result.slopes, i, j)) * at(flow.radius, j)
        for g in range(tick.residuals):
            end += abs(at(tick.residual, g, i))
        low, high = smaller(low, at(result.value, i) - end), larger(high, at(result.value, i) + end)
        frame(scene, i, True, low - at(flow.bulge, i), high + at(flow.bulge, i))
    frame_inputs(model, tick)
    bound_fences(scene, ahead, model.tick.stride)
    return draw_planes(scene)


@native
def frame_inputs(model: Model, tick: Tick) -> None:
    """The flow's actions, coefficients and signals."""
    for j in range(model.n, model.scene.width):
        centre, radius = at(tick.flow.centre, j), at(tick.flow.radius, j)
        low, high = centre - radius, centre + radius
        if j < model.n + model.m:
            low = larger(low, model.sent[0, j - model.n] - model.disturbance[j - model.n])
            high = smaller(high, model.sent[1, j - model.n] + model.disturbance[j - model.n])
        frame(model.scene, j, False, low, high)


@native
def is_clear(scene: Scene, row: int) -> bool:
    return none_positive(at(scene.bounds, row))


@native
def draw_planes(scene: Scene) -> bool:
    """Returns whether any fence needs one."""
    for row in range(scene.fences):
        if not is_clear(scene, row):
            run_kernel(scene.slope_kernel, scene.inputs, scene.lines)
            return True
    return False


@native
def plane(
    model: Model, tick: Tick, row: int, reacting: bool, bulge: Array, weights: Array, place: int
) -> tuple[Lanes, Lanes]:
    """(value, room): the fence is within `room` of value + weights[place] @ (loop - the tick's centre).

    If `reacting`, the action is the one that the law takes in that very state, and otherwise any of its box.
    """
    n, scene, flow, swept = model.n, model.scene, tick.flow, model.scene.swept[row] != 0
    value, room = at(scene.lines, row), at(scene.lines, scene.fences + row)
    for i in range(tick.size):
        weights[place, i] = spread(0)
    for index in range(scene.starts[row], scene.starts[row + 1]):
        j, slope = scene.columns[index], at(scene.lines, 2 * scene.fences + index)
        box = place_of(scene, j, swept and j < n)
        middle = (at(scene.inputs, box) + at(scene.inputs, box + 1)) / 2
        value += slope * (at(flow.centre, j) - middle)
        room += 1e-15 * abs(slope * middle)  # rounding, which is large on a box with an open end
        if j < n:
            weights[place, j] = at(weights, place, j) + slope
            room += abs(slope) * at(bulge, j) if swept else spread(0)
        elif j < n + model.m and reacting:
            through = slope * at(tick.slope, j - n)
            value -= through * at(tick.shift, j - n)
            room += abs(slope) * at(tick.inputs, j - n)
            for i in range(tick.size):
                weights[place, i] = at(weights, place, i) + through * at(tick.gain, j - n, i)
        else:
            room += abs(slope) * at(flow.radius, j)
    return value, room


@native
def breach_of_fences(model: Model, tube: Tube, tick: Tick, at_end: bool, first: bool) -> float:
    """Like `breach`, for the set at the tick's start or end.

    Nothing can change the `first` state any more, so there a fence on that alone only has to be possible.
    """
    scene, worst = model.scene, -1.0
    for row in range(scene.fences):
        if is_clear(scene, row) or (at_end and not scene.swept[row]):
            continue
        value, room = plane(model, tick, row, not at_end, tick.flow.bulge, tick.row, 0)
        for i in range(tick.size):
            value += at(tick.row, 0, i) * (at(tube.centre, i) - at(tick.centre, i))
        room += reach(tube, tick.row, 0)
        settled = first and not (scene.swept[row] or scene.acts[row])
        excess = largest((value - room if settled else value + room) / unit_of(scene, row))
        if not excess <= worst:
            worst, tick.broken = excess, model.limits + row
            if excess != excess:
                break
    return worst
