"""The box on which `tail` argues: one enclosure for all of it, and where the states that are set aside stay."""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.fences import frame_inputs
from safe_rl_gym.certificate.parking import set_aside, stays_parked
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.probes import probe_plant
from safe_rl_gym.certificate.roaming import anywhere, confine_boxes, free_boxes
from safe_rl_gym.certificate.sets import BLOCK, MAX_LASTING, Tube
from safe_rl_gym.certificate.tick import (
    MAX_SWINGS,
    Tick,
    enclose_law,
    enclose_plant,
    follow_guide,
    saturate,
    set_box,
    width,
)
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at, larger, largest, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import estimate_at_centre
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import (
    FOR_EVER,
    allow_for_drives,
    frame,
    set_span,
)
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_CONSTRAINTS, MAX_FENCES, MAX_LOOP, MAX_STATES

BOX = MAX_LOOP + MAX_SWINGS
_ROWS = BOX + MAX_CONSTRAINTS + 2 * MAX_ACTIONS + MAX_FENCES


class Tail(Record):
    """Rows are the loop, what the law wants, the constraints and the rates. A box is over the first two kinds.

    Of the fences, only those get a row that are not clear on the whole box.
    """

    ahead: int  # the steps from the present to the set
    low: Annotated[Array, BOX, LANES]  # the box to try
    high: Annotated[Array, BOX, LANES]
    least: Annotated[Array, BOX, LANES]  # what the sets took up outside it, for a better guess
    most: Annotated[Array, BOX, LANES]
    bulge: Annotated[Array, MAX_STATES, LANES]  # the most of any tick; set it to the last one's
    guide_slack: float  # any factor from 1 up
    guides: int  # how many to try
    broken: int  # a limit
    excess: float
    region: Annotated[Array, 2, MAX_STATES, LANES]  # the box, with what is shown of the states set aside
    travel: Annotated[Array, MAX_STATES, LANES]
    limit: Annotated[Indices, _ROWS]  # each row's, or NO_LIMIT
    rows: Annotated[Array, _ROWS, MAX_LOOP + 1, LANES]
    powers: Annotated[Array, _ROWS, MAX_LOOP + 1, LANES]  # rows @ A^N
    floor: Annotated[Array, _ROWS, LANES]  # the range of each row that both the box and the limits allow
    ceiling: Annotated[Array, _ROWS, LANES]
    clearance: Annotated[Array, _ROWS, LANES]  # the bulge along it, which it must keep from its limits
    middle: Annotated[Array, _ROWS, LANES]  # each row's value at the box's centre
    summed: Annotated[Array, _ROWS, LANES]  # how far the bounded terms so far reach along it
    owing: Annotated[Array, _ROWS, MAX_ACTIONS, LANES]  # along it, what was owed N ticks ago
    path: Annotated[Array, 1, MAX_LOOP + 1, LANES]  # R_N's centre, from the box's
    lasting: Annotated[Array, MAX_LASTING, MAX_LOOP + 1, LANES]  # and its coefficients' generators
    distance: Annotated[Array, MAX_LOOP, LANES]  # from x_0 to the box's furthest side
    spare: Annotated[Array, BLOCK * MAX_LOOP, LANES]


@native
def enclose_box(
    model: Model, law: Law, offset: Array, plants: Plants, tube: Tube, tick: Tick, tail: Tail
) -> bool:
    """No rate limit cuts an action here: `tail` shows that none needs to."""
    n, size, flow = model.n, tick.size, tick.flow
    for i in range(size):
        centre, radius = (at(tail.high, i) + at(tail.low, i)) / 2, (at(tail.high, i) - at(tail.low, i)) / 2
        if i < n and model.roaming[i]:
            centre, radius = anywhere(model, tube, i)
        set_box(model, tick, i, centre, radius)
    allow_for_drives(model.scene, flow, tail.ahead, FOR_EVER)
    enclose_law(model, law, offset, tick)
    for j in range(model.m + model.mixes):
        tick.shift[j] = (at(tail.high, size + j) + at(tail.low, size + j)) / 2 - at(tick.wanted, j)
        tick.swing[j] = (at(tail.high, size + j) - at(tail.low, size + j)) / 2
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
def find_region(model: Model, law: Law, tube: Tube, tick: Tick, tail: Tail) -> bool:
    """Where the parked and the roaming states stay, while the others stay in the box. False if not shown."""
    for i in range(model.n):
        tail.region[0, i], tail.region[1, i], tail.travel[i] = at(tail.low, i), at(tail.high, i), spread(0)
    if law.parking and not stays_parked(model, law, tick, tube, tail.travel, tail.region):
        return False
    if law.creep:
        free_boxes(model, tail.region)
        frame_region(model, tick, tail, True)
        set_span(model.scene, tail.ahead, FOR_EVER)
        if not confine_boxes(model, law, tube, tick.flow, tail.travel, tail.region):
            return False
    if law.parking or model.roams:
        set_aside(model, law, tick)
    return True


@native
def frame_region(model: Model, tick: Tick, tail: Tail, between_steps: bool) -> None:
    for i in range(model.n):
        low, high = at(tail.region, 0, i), at(tail.region, 1, i)
        frame(model.scene, i, True, low - at(tail.bulge, i), high + at(tail.bulge, i))
        bulge = at(tail.bulge, i) if between_steps and not model.roaming[i] else spread(0)
        frame(model.scene, i, False, low - bulge, high + bulge)
    frame_inputs(model, tick)


@native
def region_breaks_limit(model: Model, law: Law, tail: Tail) -> bool:
    """For the states that are set aside."""
    for i in range(model.n):
        if law.parked[i]:
            excess = larger(at(tail.region, 1, i) - model.high[i], model.low[i] - at(tail.region, 0, i))
            excess += at(tail.bulge, i) if model.tick.stride > 1 else spread(0)
            tail.broken, tail.excess = i, largest(excess) / model.scale[i]
            if not tail.excess <= 0:
                return True
    return False
