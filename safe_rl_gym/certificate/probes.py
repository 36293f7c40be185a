"""Probing a tick's curvature, for the plants on which its enclosure cannot close. The report names those.

An enclosure bounds each state's remainder by itself, as if they could all err against each other. Under strong
noise that feeds on itself, although the true remainder is mostly a push that the action undoes. Here the tick is
run from corners of the box, under its feedback, and each miss of the linearisation becomes a generator.
That is a search, and no proof: a point between the corners may miss by more.
"""

from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.tick import MAX_CORNERS, Tick, add_signals, enclose_plant, width
from safe_rl_gym.numerics.lanes import at, larger, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.flow import advance
from safe_rl_gym.plant.model import Model


@native
def probe_plant(model: Model, plants: Plants, tick: Tick) -> None:
    """In place of `enclose_plant`."""
    n, flow, size = model.n, tick.flow, width(model, plants)
    for j in range(size):
        tick.corner[j], flow.radius[j] = at(flow.radius, j), spread(0)
    for mix in range(model.mixes):
        flow.mix_radius[mix] = spread(0)
    for j in range(n + model.m):
        flow.learned.beyond[j] = at(tick.corner, j)
    enclose_plant(model, plants, tick, False)
    for j in range(n + model.m):
        flow.learned.beyond[j] = spread(0)
    corners = 1
    for j in range(size):
        flow.radius[j] = at(tick.corner, j)
        corners *= 2 if j < n and model.bends[j] else 1

    tick.residuals = min(max(corners, 2), MAX_CORNERS)
    _run(model, tick, size, 0.0)
    for i in range(n):
        tick.row[0, i] = at(flow.point, i)
    for pair in range(tick.residuals // 2):
        _choose_corner(model, tick, size, pair)
        for side in range(2):
            _run(model, tick, size, 1.0 - 2 * side)
            for i in range(n):
                miss = at(flow.point, i) - at(tick.row, 0, i)
                for j in range(size):
                    miss -= (1 - 2 * side) * at(flow.following.slopes, i, j) * at(tick.corner, j)
                tick.residual[2 * pair + side, i] = miss
        # What opposite corners share lies between zero and that. The rest takes either sign.
        for i in range(n):
            first, second = at(tick.residual, 2 * pair, i), at(tick.residual, 2 * pair + 1, i)
            tick.residual[2 * pair, i], tick.residual[2 * pair + 1, i] = (
                (first + second) / 4,
                (first - second) / 2,
            )
            flow.following.value[i] = at(flow.following.value, i) + (first + second) / 4
    add_signals(model, tick)


@native
def _choose_corner(model: Model, tick: Tick, size: int, pair: int) -> None:
    """A corner of the states that bend the step, with the action that the law takes there, and its noise."""
    n, flow, bit = model.n, tick.flow, 1
    for j in range(size):
        if n <= j < n + model.m:
            reaction = spread(0)
            for i in range(tick.size - model.m * model.ramps):  # an estimate goes with its state
                reaction += at(tick.slope, j - n) * at(tick.gain, j - n, i) * at(tick.corner, i % n)
            noise = smaller(larger(reaction * 1e300, -at(tick.inputs, j - n)), at(tick.inputs, j - n))
            tick.corner[j] = smaller(larger(reaction + noise, -at(flow.radius, j)), at(flow.radius, j))
        elif j >= n or model.bends[j]:
            tick.corner[j] = -at(flow.radius, j) if pair & bit else at(flow.radius, j)
            bit = 2 * bit if 2 * bit < tick.residuals else 1
        else:
            tick.corner[j] = spread(0)


@native
def _run(model: Model, tick: Tick, size: int, side: float) -> None:
    flow = tick.flow
    for j in range(model.tick.inputs):
        flow.point[j] = at(flow.centre, j) + side * at(tick.corner, j) if j < size else at(flow.centre, j)
    advance(model.tick, flow, model.tick.substeps, model.tick.h)
