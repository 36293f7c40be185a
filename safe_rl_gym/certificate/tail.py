"""Showing that the backup keeps the limits for all later time.

Take any box of states, and of the actions that the law wants. On it, one enclosure holds for every tick:
x' = c + A x + bounded terms. Let R_N hold where that can lead in N ticks from the present set, whose centre is x_0.
As long as the state has stayed in the box, whichever state x it had, N ticks later it is in R_N + A^N (x - x_0).
So if R_0 to R_N, and R_N + A^N (box - x_0), lie within the box and the limits, then by induction every later
state does. Along a row r, R_N reaches as far as the present set does along r A^N, plus each tick's bounded terms
along r A^t for t < N. Nothing is lost in that sum. The drives and the fences are bounded over all later time.
"""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.fences import draw_planes, frame_inputs, is_clear, plane
from safe_rl_gym.certificate.parking import set_aside, stays_parked
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.probes import probe_plant
from safe_rl_gym.certificate.roaming import anywhere, confine_boxes, free_boxes
from safe_rl_gym.certificate.sets import BLOCK, Tube, reach_of_noise, sum_along
from safe_rl_gym.certificate.tick import (
    MAX_SWINGS,
    Tick,
    carry_coefficients,
    enclose_law,
    enclose_plant,
    follow_guide,
    saturate,
    width,
)
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, none_positive, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow, estimate_at_centre
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import (
    FOR_EVER,
    allow_for_drives,
    bound_fences_for_ever,
    frame,
    set_span,
    unit_of,
)
from safe_rl_gym.plant.sizes import MAX_FENCES, MAX_PARAMETERS, MAX_STATES

SHOWN, LEAVES_BOX, BREAKS_LIMIT, UNDECIDED = 0, 1, 2, 3
NO_LIMIT = -1
_BOX, _ROWS = MAX_STATES + MAX_SWINGS, MAX_STATES + MAX_SWINGS + MAX_FENCES


class Tail(Record):
    """Rows are the states, then what the law wants, then the constraints. A box is over the first two kinds.

    Of the fences, only those get a row that are not clear on the whole box.
    """

    ahead: int  # the steps from the present to the set
    low: Annotated[Array, _BOX, LANES]  # the box to try
    high: Annotated[Array, _BOX, LANES]
    least: Annotated[Array, _BOX, LANES]  # what the sets took up outside it, for a better guess
    most: Annotated[Array, _BOX, LANES]
    bulge: Annotated[Array, MAX_STATES, LANES]  # the most of any tick; set it to the last one's
    guide_slack: float  # any factor from 1 up
    guides: int  # how many to try
    broken: int  # a limit
    excess: float
    region: Annotated[Array, 2, MAX_STATES, LANES]  # the box, with what is shown of the states set aside
    travel: Annotated[Array, MAX_STATES, LANES]
    limit: Annotated[Indices, _ROWS]  # each row's, or NO_LIMIT
    rows: Annotated[Array, _ROWS, MAX_STATES + 1, LANES]
    powers: Annotated[Array, _ROWS, MAX_STATES + 1, LANES]  # rows @ A^N
    floor: Annotated[Array, _ROWS, LANES]  # the range of each row that both the box and the limits allow
    ceiling: Annotated[Array, _ROWS, LANES]
    clearance: Annotated[Array, _ROWS, LANES]  # the bulge along it, which it must keep from its limits
    middle: Annotated[Array, _ROWS, LANES]  # each row's value at the box's centre
    summed: Annotated[Array, _ROWS, LANES]  # how far the bounded terms so far reach along it
    path: Annotated[Array, 1, MAX_STATES + 1, LANES]  # R_N's centre, from the box's
    lasting: Annotated[Array, MAX_PARAMETERS, MAX_STATES + 1, LANES]  # and its coefficients' generators
    distance: Annotated[Array, MAX_STATES, LANES]  # from x_0 to the box's furthest side
    spare: Annotated[Array, BLOCK * MAX_STATES, LANES]


@native
def stays_safe(
    model: Model, law: Law, offset: Array, plants: Plants, tube: Tube, tick: Tick, tail: Tail, patience: int
) -> int:
    """The outcome for the box that `tail` holds. `patience` is the most ticks to try."""
    if not _enclose_box(model, law, offset, plants, tube, tick, tail):
        return UNDECIDED
    if not _find_region(model, law, tube, tick, tail):
        return UNDECIDED
    if _region_breaks_limit(model, law, tail):
        return BREAKS_LIMIT
    count = _begin(model, law, tube, tick, tail)
    inside = True
    for ticks in range(patience):
        closed = ticks > 0
        for row in range(count):
            centre, radius, tight = _extent(model, tube, tail, row)
            low, high = at(tail.floor, row), at(tail.ceiling, row)
            if not none_positive(_excess(centre, radius, low, high)):
                radius = tight + reach_of_noise(tube, tail.powers, row)
                if _breaks_limit(model, tail, row, centre, radius):
                    return BREAKS_LIMIT
                if not none_positive(_excess(centre, radius, low, high)):
                    if row >= _BOX:  # only rounding can bring it here
                        return UNDECIDED
                    inside = False
                    tail.least[row] = smaller(at(tail.least, row), centre - radius)
                    tail.most[row] = larger(at(tail.most, row), centre + radius)
            if closed:
                for i in range(model.n):
                    radius += abs(at(tail.powers, row, i)) * at(tail.distance, i)
                closed = none_positive(_excess(centre, radius, low, high))
        if inside and closed:
            return SHOWN
        if not inside and ticks >= law.horizon:
            return LEAVES_BOX
        _step(model, plants, tick, tail, count)
    return UNDECIDED


@native
def _enclose_box(
    model: Model, law: Law, offset: Array, plants: Plants, tube: Tube, tick: Tick, tail: Tail
) -> bool:
    n, flow = model.n, tick.flow
    for i in range(n):
        flow.centre[i] = (at(tail.high, i) + at(tail.low, i)) / 2
        flow.radius[i] = (at(tail.high, i) - at(tail.low, i)) / 2
        if model.roaming[i]:
            flow.centre[i], flow.radius[i] = anywhere(model, tube, i)
    allow_for_drives(model.scene, flow, tail.ahead, FOR_EVER)
    enclose_law(model, law, offset, tick)
    for j in range(model.m + model.mixes):
        tick.shift[j] = (at(tail.high, n + j) + at(tail.low, n + j)) / 2 - at(tick.wanted, j)
        tick.swing[j] = (at(tail.high, n + j) - at(tail.low, n + j)) / 2
    saturate(model, tick)
    if model.tick.within:
        _widen_bulge(model, tick, tail)
    if model.probed:
        probe_plant(model, plants, tick)
        return True
    if law.parking or model.roams or model.tick.stages == model.tick.substeps == 1:
        enclose_plant(model, plants, tick, False)
        return True
    for i in range(n):
        flow.spread[i] = tail.guide_slack * at(flow.radius, i)
    for _ in range(tail.guides):
        follow_guide(model, plants, tick)
        enclose_plant(model, plants, tick, True)
        if _spread_holds(model, plants, tick, tail.guide_slack):
            return True
    return False


@native
def _widen_bulge(model: Model, tick: Tick, tail: Tail) -> None:
    """A later tick may turn harder than the last one did. This estimate looks from each face of the box."""
    flow = tick.flow
    for j in range(model.n + model.m):
        if j < model.n and model.roaming[j]:
            continue
        centre = at(flow.centre, j)
        for side in (1.0, -1.0):
            flow.centre[j] = centre + side * at(flow.radius, j)
            estimate_at_centre(model.tick, flow)
            for i in range(model.n):
                if i != j:  # its own decay towards the centre only takes a state further inside
                    tail.bulge[i] = larger(at(tail.bulge, i), at(flow.bulge, i))
        flow.centre[j] = centre


@native
def _spread_holds(model: Model, plants: Plants, tick: Tick, slack: float) -> bool:
    """Whether the guide stays within the spread that was assumed. If not, that is raised for another try.

    R_N allows for a remainder of zero too, so the linear part of each tick is shown to end in the box.
    """
    n, flow, holds = model.n, tick.flow, True
    for i in range(n):
        centre, needed = at(flow.following.value, i) - at(flow.centre, i), at(flow.radius, i)
        for j in range(model.m):
            centre += at(flow.following.slopes, i, n + j) * at(tick.slope, j) * at(tick.shift, j)
        for j in range(width(model, plants)):
            needed += abs(at(flow.following.slopes, i, j) - at(flow.guide, i, j)) * at(flow.radius, j)
        needed += abs(centre)
        holds &= largest(needed - at(flow.spread, i)) <= 0
        flow.spread[i] = slack * needed
    return holds


@native
def _find_region(model: Model, law: Law, tube: Tube, tick: Tick, tail: Tail) -> bool:
    """Where the parked and the roaming states stay, while the others stay in the box. False if not shown."""
    for i in range(model.n):
        tail.region[0, i], tail.region[1, i], tail.travel[i] = at(tail.low, i), at(tail.high, i), spread(0)
    if law.parking and not stays_parked(model, law, tick, tube, tail.travel, tail.region):
        return False
    if law.creep:
        free_boxes(model, tail.region)
        _frame_region(model, tick, tail, True)
        set_span(model.scene, tail.ahead, FOR_EVER)
        if not confine_boxes(model, law, tube, tick.flow, tail.travel, tail.region):
            return False
    if law.parking or model.roams:
        set_aside(model, law, tick)
    return True


@native
def _frame_region(model: Model, tick: Tick, tail: Tail, between_steps: bool) -> None:
    for i in range(model.n):
        low, high = at(tail.region, 0, i), at(tail.region, 1, i)
        frame(model.scene, i, True, low - at(tail.bulge, i), high + at(tail.bulge, i))
        bulge = at(tail.bulge, i) if between_steps and not model.roaming[i] else spread(0)
        frame(model.scene, i, False, low - bulge, high + bulge)
    frame_inputs(model, tick)


@native
def _region_breaks_limit(model: Model, law: Law, tail: Tail) -> bool:
    """For the states that are set aside."""
    for i in range(model.n):
        if law.parked[i]:
            excess = larger(at(tail.region, 1, i) - model.high[i], model.low[i] - at(tail.region, 0, i))
            excess += at(tail.bulge, i) if model.tick.stride > 1 else spread(0)
            tail.broken, tail.excess = i, largest(excess) / model.scale[i]
            if not tail.excess <= 0:
                return True
    return False


@native
def _begin(model: Model, law: Law, tube: Tube, tick: Tick, tail: Tail) -> int:
    """Returns the number of rows."""
    n, flow, scene, boxed = model.n, tick.flow, model.scene, model.n + model.m + model.mixes
    for i in range(n):
        tail.path[0, i] = at(tube.centre, i) - at(flow.centre, i)
        tail.distance[i] = abs(at(tail.path, 0, i)) + at(flow.radius, i)
        for g in range(tube.covered):
            tail.lasting[g, i] = at(tube.lasting, g, i)
    count = model.limits + model.mixes
    for row in range(count):
        middle, clearance = at(tick.wanted, row - n) if n <= row < boxed else spread(0), spread(0)
        for i in range(n):
            if n <= row < boxed:
                weight = at(tick.gain, row - n, i)
            else:
                weight = spread((1.0 if i == row else 0.0) if row < n else model.constraints[row - boxed, i])
                middle += weight * at(flow.centre, i)
                clearance += abs(weight) * at(tail.bulge, i) if model.tick.stride > 1 else spread(0)
            tail.rows[row, i] = weight
        # What the law wants has no limit, as that is clipped.
        limit = row - model.mixes if row >= boxed else row if row < n and not law.parked[row] else NO_LIMIT
        _set_row(model, law, flow, tail, row, limit, middle, clearance)
    if scene.fences:
        _frame_region(model, tick, tail, False)
        bound_fences_for_ever(scene, tail.ahead, model.tick.stride)
        for fence in range(scene.fences if draw_planes(scene) else 0):
            if not is_clear(scene, fence):
                middle, room = plane(model, tick, fence, model.tick.stride == 1, tail.bulge, tail.rows, count)
                _set_row(model, law, flow, tail, count, model.limits + fence, middle, room)
                count += 1
    return count


@native
def _set_row(
    model: Model, law: Law, flow: Flow, tail: Tail, row: int, limit: int, middle: Lanes, clearance: Lanes
) -> None:
    """From its weights. A state that is set aside counts as anywhere in its region, at every tick."""
    n, boxed, summed = model.n, model.n + model.m + model.mixes, spread(0)
    for i in range(n):
        weight = at(tail.rows, row, i)
        if law.parked[i]:
            if row >= boxed:  # it has only an upper limit, so the region may be open on the other side
                low, high = (
                    at(tail.region, 0, i) - at(flow.centre, i),
                    at(tail.region, 1, i) - at(flow.centre, i),
                )
                middle += larger(weight * low, weight * high)
            else:
                summed += abs(weight) * at(flow.radius, i)
            weight = spread(0)
        tail.rows[row, i] = tail.powers[row, i] = weight
    tail.limit[row], tail.middle[row], tail.summed[row], tail.clearance[row] = (
        limit,
        middle,
        summed,
        clearance,
    )
    least, most = _range_of(model, limit)
    low, high = least + clearance, most - clearance
    if row < boxed:
        if not (row < n and law.parked[row]):
            low, high = larger(low, at(tail.low, row)), smaller(high, at(tail.high, row))
        tail.least[row], tail.most[row] = at(tail.high, row), at(tail.low, row)
    tail.floor[row], tail.ceiling[row] = low, high


@native
def _extent(model: Model, tube: Tube, tail: Tail, row: int) -> tuple[Lanes, Lanes, Lanes]:
    """R_N's centre along a row, a quick bound on its radius, and that radius without the present set's noise."""
    centre, radius, by_box = at(tail.middle, row), at(tail.summed, row), spread(0)
    for i in range(model.n):
        centre += at(tail.rows, row, i) * at(tail.path, 0, i)
        by_box += abs(at(tail.powers, row, i)) * at(tube.radius, i)
    radius += sum_along(model.n, tail.lasting, tube.covered, tail.rows, row)
    return centre, radius + by_box, radius


@native
def _excess(centre: Lanes, radius: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """By how much these values leave a range. NaN stays NaN."""
    return larger(centre - high, low - centre) + radius


@native
def _range_of(model: Model, limit: int) -> tuple[float, float]:
    if limit == NO_LIMIT:
        return -math.inf, math.inf
    return (model.low[limit], model.high[limit]) if limit < model.limits else (-math.inf, 0.0)


@native
def _breaks_limit(model: Model, tail: Tail, row: int, centre: Lanes, radius: Lanes) -> bool:
    limit = tail.limit[row]
    if limit == NO_LIMIT:
        return False
    least, most = _range_of(model, limit)
    excess = _excess(centre, radius + at(tail.clearance, row), spread(least), spread(most))
    unit = spread(model.scale[limit]) if limit < model.limits else unit_of(model.scene, limit - model.limits)
    tail.broken, tail.excess = limit, largest(excess / unit)
    return not tail.excess <= 0


@native
def _step(model: Model, plants: Plants, tick: Tick, tail: Tail, count: int) -> None:
    n, result = model.n, tick.flow.following
    for row in range(count):
        summed = at(tail.summed, row)
        for j in range(model.m):
            product = spread(0)
            for i in range(n):
                product += at(tail.powers, row, i) * at(result.slopes, i, n + j)
            summed += abs(product) * at(tick.inputs, j)
        summed += sum_along(n, tick.residual, tick.residuals, tail.powers, row)
        for j in range(n):
            summed += abs(at(tail.powers, row, j)) * at(result.remainder, j)
            product = spread(0)
            for i in range(n):
                product += at(tail.powers, row, i) * at(tick.closed, i, j)
            tail.spare[j] = product
        for j in range(n):
            tail.powers[row, j] = at(tail.spare, j)
        tail.summed[row] = summed
    follow_centre(n, tick, tail)
    carry_coefficients(model, plants, tick, tail.lasting, tail.spare)


@native
def follow_centre(n: int, tick: Tick, tail: Tail) -> None:
    """Take `tail.path` through the tick."""
    for i in range(n):
        total = at(tick.flow.following.value, i) - at(tick.flow.centre, i)
        for j in range(n):
            total += at(tick.closed, i, j) * at(tail.path, 0, j)
        tail.spare[i] = total
    for i in range(n):
        tail.path[0, i] = at(tail.spare, i)
