"""Showing that the backup keeps the limits for all later time.

Take any box of states, and of the actions that the law wants. On it, one enclosure holds for every tick:
x' = c + A x + bounded terms. Roll the set out under that for N ticks, to R_N, from a centre x_0. As long as the
state has stayed in the box, whichever state x it had, N ticks later it is in R_N + A^N (x - x_0). So if the first
N sets and R_N + A^N (box - x_0) lie within the box and the limits, then by induction every later state does.
"""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.parking import set_aside, stays_parked
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.sets import Tube, copy_tube, map_rows, reach
from safe_rl_gym.certificate.tick import Tick, breach, enclose_law, enclose_plant, move
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, larger, largest, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_POINT, MAX_STATES

SHOWN, LEAVES_BOX, BREAKS_LIMIT, UNDECIDED = 0, 1, 2, 3


class Tail(Record):
    """Boxes are over [state, wanted action]."""

    low: Annotated[Array, MAX_POINT, LANES]  # the guess
    high: Annotated[Array, MAX_POINT, LANES]
    least: Annotated[Array, MAX_POINT, LANES]  # what the sets took up, for a better guess
    most: Annotated[Array, MAX_POINT, LANES]
    bulge: Annotated[Array, MAX_STATES, LANES]  # the last tick's, which no later one is taken to exceed
    excess: float  # over the limit that was broken
    tube: Tube
    power: Annotated[Array, MAX_STATES, MAX_STATES + 1, LANES]  # A^N, transposed


@native
def stays_safe(model: Model, law: Law, offset: Array, plants: Plants, start: Tube, tick: Tick, tail: Tail, patience: int) -> int:
    """The outcome for the box that `tail` holds. `patience` is the most ticks to try."""
    n, flow, tube = model.n, tick.flow, tail.tube
    _enclose_box(model, law, offset, plants, tick, tail)
    copy_tube(start, tube)
    if law.parking:
        if not stays_parked(model, law, tick, tube):
            return UNDECIDED
        set_aside(model, law, tick, tube)
    for i in range(n + model.m):
        tail.least[i], tail.most[i] = at(tail.high, i), at(tail.low, i)
    for i in range(n):
        for j in range(n):
            tail.power[i, j] = spread(1.0 if i == j and not law.parked[i] else 0.0)

    inside = True
    for ticks in range(patience):
        for i in range(n):
            tick.extra[i] = at(tail.bulge, i) + at(flow.radius, i) * law.parked[i]
        tail.excess = breach(model, tube, tick)
        if not tail.excess <= 0:
            return BREAKS_LIMIT
        inside &= _in_box(model, law, tick, tail, True)
        if not inside and ticks >= law.horizon:
            return LEAVES_BOX
        if inside and ticks:
            for i in range(n):
                for j in range(n):
                    distance = abs(at(flow.centre, j) - at(start.centre, j)) + at(flow.radius, j)
                    tick.extra[i] = at(tick.extra, i) + abs(at(tail.power, j, i)) * distance
            if _in_box(model, law, tick, tail, False) and breach(model, tube, tick) <= 0:
                return SHOWN
        move(model, law, plants, tick, tube)
        map_rows(n, tail.power, n, tick.closed, tube.vector)
    return UNDECIDED


@native
def _enclose_box(model: Model, law: Law, offset: Array, plants: Plants, tick: Tick, tail: Tail) -> None:
    n, flow = model.n, tick.flow
    for i in range(n):
        flow.centre[i], flow.radius[i] = (at(tail.high, i) + at(tail.low, i)) / 2, (at(tail.high, i) - at(tail.low, i)) / 2
    enclose_law(model, law, offset, tick)
    for j in range(model.m):
        tick.shift[j] = (at(tail.high, n + j) + at(tail.low, n + j)) / 2 - at(tick.wanted, j)
        tick.swing[j] = (at(tail.high, n + j) - at(tail.low, n + j)) / 2
    enclose_plant(model, plants, tick)


@native
def _in_box(model: Model, law: Law, tick: Tick, tail: Tail, record: bool) -> bool:
    """Whether the set, widened by `tick.extra`, and the actions that the law wants on it, lie in the box."""
    n, tube, outside = model.n, tail.tube, spread(0)
    for i in range(n + model.m):
        if i < n:
            if law.parked[i]:
                continue
            centre, radius = at(tube.centre, i), at(tube.radius, i) + at(tick.extra, i)
        elif record or largest(outside) <= 0:
            centre, radius = at(tick.wanted, i - n), reach(tube, tick.gain, i - n)
            for j in range(n):
                centre += at(tick.gain, i - n, j) * (at(tube.centre, j) - at(tick.flow.centre, j))
                radius += abs(at(tick.gain, i - n, j)) * at(tick.extra, j)
        else:
            break
        outside = larger(outside, larger(centre - at(tail.high, i), at(tail.low, i) - centre) + radius)
        if record:
            tail.least[i] = smaller(at(tail.least, i), centre - radius)
            tail.most[i] = larger(at(tail.most, i), centre + radius)
    return largest(outside) <= 0
