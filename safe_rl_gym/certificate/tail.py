"""Showing that the backup keeps the limits for all later time.

Take any box of states, and of the actions that the law wants. On it, one enclosure holds for every tick:
x' = c + A x + bounded terms. Let R_N hold where that can lead in N ticks from the present set, whose centre is x_0.
As long as the state has stayed in the box, whichever state x it had, N ticks later it is in R_N + A^N (x - x_0).
So if R_0 to R_N, and R_N + A^N (box - x_0), lie within the box and the limits, then by induction every later
state does. Along a row r, R_N reaches as far as the present set does along r A^N, plus each tick's bounded terms
along r A^t for t < N. Nothing is lost in that sum. The drives and the fences are bounded over all later time.

What a modulator owes after one tick it adds in the next, so each such term counts along r (A^t - A^(t-1)) B. What it
owed N ticks ago is not known for an arbitrary x, and is added to the induction's step.
"""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.fences import draw_planes, is_clear, plane
from safe_rl_gym.certificate.memory import change_wanted
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.sets import Tube, reach_of_noise, sum_along
from safe_rl_gym.certificate.tail_box import (
    BOX,
    Tail,
    find_region,
    frame_region,
    region_breaks_limit,
)
from safe_rl_gym.certificate.tick import (
    Tick,
    carry_coefficients,
)
from safe_rl_gym.numerics.alarm import Alarm, is_late
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, none_positive, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import (
    bound_fences_for_ever,
    unit_of,
)

SHOWN, LEAVES_BOX, BREAKS_LIMIT, UNDECIDED = 0, 1, 2, 3
NO_LIMIT, TOO_FAST = -1, -2  # the latter is an action's rate
_TICKS_PER_LOOK = 8  # at the clock


@native
def stays_safe(
    model: Model, law: Law, plants: Plants, tube: Tube, tick: Tick, tail: Tail, patience: int, alarm: Alarm
) -> int:
    """The outcome for `tail`'s box, on which the tick was enclosed. `patience` is the most ticks to try."""
    if not find_region(model, law, tube, tick, tail):
        return UNDECIDED
    if region_breaks_limit(model, law, tail):
        return BREAKS_LIMIT
    count = _begin(model, law, tube, tick, tail)
    inside = True
    for ticks in range(patience):
        if ticks % _TICKS_PER_LOOK == 0 and is_late(alarm):
            break
        closed = ticks > 0
        for row in range(count):
            centre, radius, tight = _extent(tube, tail, row)
            low, high = at(tail.floor, row), at(tail.ceiling, row)
            if not none_positive(_excess(centre, radius, low, high)):
                radius = tight + reach_of_noise(tube, tail.powers, row)
                if _breaks_limit(model, tail, row, centre, radius):
                    return BREAKS_LIMIT
                if not none_positive(_excess(centre, radius, low, high)):
                    if row >= BOX:  # only rounding can bring it here
                        return UNDECIDED
                    inside = False
                    tail.least[row] = smaller(at(tail.least, row), centre - radius)
                    tail.most[row] = larger(at(tail.most, row), centre + radius)
            if closed:
                for i in range(tick.size):
                    radius += abs(at(tail.powers, row, i)) * at(tail.distance, i)
                for j in range(model.m if tick.modulated else 0):
                    radius += abs(at(tail.owing, row, j))
                closed = none_positive(_excess(centre, radius, low, high))
        if inside and closed:
            return SHOWN
        if not inside and ticks >= law.horizon:
            return LEAVES_BOX
        _step(model, plants, tick, tail, count, ticks == 0)
    return UNDECIDED


@native
def _begin(model: Model, law: Law, tube: Tube, tick: Tick, tail: Tail) -> int:
    """Returns the number of rows."""
    n, size, scene, boxed = model.n, tick.size, model.scene, tick.size + model.m + model.mixes
    for i in range(size):
        tail.path[0, i] = at(tube.centre, i) - at(tick.centre, i)
        tail.distance[i] = abs(at(tail.path, 0, i)) + at(tick.radius, i)
        for g in range(tube.covered):
            tail.lasting[g, i] = at(tube.lasting, g, i)
    count = boxed + model.limits - n - model.m
    for row in range(count):
        middle, clearance = at(tick.wanted, row - size) if size <= row < boxed else spread(0), spread(0)
        for i in range(size):
            if size <= row < boxed:
                weight = at(tick.gain, row - size, i)
            else:
                weight = spread(
                    model.constraints[row - boxed, i] if row >= boxed and i < n else 1.0 * (i == row)
                )
                middle += weight * at(tick.centre, i)
                clearance += abs(weight) * at(tail.bulge, i) if model.tick.stride > 1 and i < n else spread(0)
            tail.rows[row, i] = weight
        limit = row if row < n and not law.parked[row] else NO_LIMIT  # what the law wants is clipped
        if row >= boxed:
            limit = row - boxed + n + model.m
        _set_row(model, law, tick, tail, row, limit, middle, clearance)
    for end in range(2 * model.m * model.ramps):
        j, side = end // 2, 1.0 - 2 * (end % 2)
        if model.rate[j] < math.inf:
            change = side * change_wanted(model, tick, j, tail.rows, count)
            for i in range(size):
                tail.rows[count, i] = side * at(tail.rows, count, i)
            _set_row(model, law, tick, tail, count, TOO_FAST, change - model.rate[j], at(tick.noise, j))
            count += 1
    if scene.fences:
        frame_region(model, tick, tail, False)
        bound_fences_for_ever(scene, tail.ahead, model.tick.stride)
        for fence in range(scene.fences if draw_planes(scene) else 0):
            if not is_clear(scene, fence):
                middle, room = plane(model, tick, fence, model.tick.stride == 1, tail.bulge, tail.rows, count)
                _set_row(model, law, tick, tail, count, model.limits + fence, middle, room)
                count += 1
    return count


@native
def _set_row(
    model: Model, law: Law, tick: Tick, tail: Tail, row: int, limit: int, middle: Lanes, clearance: Lanes
) -> None:
    """From its weights. A state that is set aside counts as anywhere in its region, at every tick."""
    n, flow, boxed, summed = model.n, tick.flow, tick.size + model.m + model.mixes, spread(0)
    for i in range(tick.size):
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
def _extent(tube: Tube, tail: Tail, row: int) -> tuple[Lanes, Lanes, Lanes]:
    """R_N's centre along a row, a quick bound on its radius, and that radius without the present set's noise."""
    centre, radius, by_box = at(tail.middle, row), at(tail.summed, row), spread(0)
    for i in range(tube.n):
        centre += at(tail.rows, row, i) * at(tail.path, 0, i)
        by_box += abs(at(tail.powers, row, i)) * at(tube.radius, i)
    radius += sum_along(tube.n, tail.lasting, tube.covered, tail.rows, row)
    return centre, radius + by_box, radius


@native
def _excess(centre: Lanes, radius: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """By how much these values leave a range. NaN stays NaN."""
    return larger(centre - high, low - centre) + radius


@native
def _range_of(model: Model, limit: int) -> tuple[float, float]:
    if limit == NO_LIMIT:
        return -math.inf, math.inf
    return (model.low[limit], model.high[limit]) if 0 <= limit < model.limits else (-math.inf, 0.0)


@native
def _breaks_limit(model: Model, tail: Tail, row: int, centre: Lanes, radius: Lanes) -> bool:
    limit = tail.limit[row]
    if limit == NO_LIMIT:
        return False
    least, most = _range_of(model, limit)
    excess = _excess(centre, radius + at(tail.clearance, row), spread(least), spread(most))
    if limit >= model.limits:
        excess = excess / unit_of(model.scene, limit - model.limits)
    elif limit != TOO_FAST:
        excess = excess / model.scale[limit]
    tail.broken, tail.excess = max(limit, NO_LIMIT), largest(excess)
    return not tail.excess <= 0


@native
def _step(model: Model, plants: Plants, tick: Tick, tail: Tail, count: int, first: bool) -> None:
    n, result = tick.size, tick.flow.following
    for row in range(count):
        summed = at(tail.summed, row)
        for j in range(model.m):
            product = spread(0)
            for i in range(n):
                product += at(tail.powers, row, i) * at(result.slopes, i, model.n + j)
            summed += abs(product) * at(tick.unshaped, j)
            if tick.modulated:
                owing = product * model.ripple[j]
                summed += abs(owing if first else owing - at(tail.owing, row, j))
                tail.owing[row, j] = owing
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
    follow_centre(tick, tail)
    carry_coefficients(model, plants, tick, tail.lasting, tail.spare)
    for j in range(model.m if tick.modulated and first else 0):
        for i in range(n):
            repaid = at(result.slopes, i, model.n + j) * model.ripple[j]
            tail.lasting[plants.covered + j, i] = at(tail.lasting, plants.covered + j, i) + repaid


@native
def follow_centre(tick: Tick, tail: Tail) -> None:
    """Take `tail.path` through the tick."""
    n = tick.size
    for i in range(n):
        total = at(tick.flow.following.value, i) - at(tick.centre, i)
        for j in range(n):
            total += at(tick.closed, i, j) * at(tail.path, 0, j)
        tail.spare[i] = total
    for i in range(n):
        tail.path[0, i] = at(tail.spare, i)
