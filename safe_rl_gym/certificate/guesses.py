"""The certificate's free choices: how to use the lanes, when to try to end, and which box to try.

Every choice here is checked by the rest of the certificate. A bad one costs time or refuses a safe plan, and
cannot accept an unsafe one. Which ranges are probed, the report says.
"""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.parking import bound_slopes, parked_change
from safe_rl_gym.certificate.plants import HIGH, LANE_SPLITS, LOW, MAX_SPLITS, Plants
from safe_rl_gym.certificate.roaming import anywhere
from safe_rl_gym.certificate.sets import MAX_GENERATORS, Tube, reach
from safe_rl_gym.certificate.tail import follow_centre
from safe_rl_gym.certificate.tail_box import Tail
from safe_rl_gym.certificate.tick import Tick
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, larger, largest, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.model import Model

_COVERABLE = 0.12  # the influence on a state that the enclosure covers with little loss
# A box's room: in shares of the path, times the noise, and in scales.
_PATH_SLACK, _NOISE_SLACK, _LEAST_SLACK = 0.1, 1.5, 1e-3
_TIGHT_SLACK = 1.08  # where the remainder grows with the box
# A box grows beyond what its last try took up: by shares of that excess, and of itself.
_GROWTH, _LEAST_GROWTH = 0.5, 0.015
_KEPT_PER_SHARE, _MOST_KEPT = 1.5, 0.6  # in horizons
_HOPELESS = 3.0  # in scales
NEGLIGIBLE = 0.1  # of a tick's largest new generator
_CURVED, _GUIDE_SLACK = 0.1, 1.05
BOXES = 4  # tried at one tick
PATIENCE = 6  # in horizons: how long a rollout, and then its tail, may go on


@native
def choose_splits(model: Model, box: Array, plants: Plants, most: int) -> None:
    """Split the ranges that bend the step most: as often as one batch allows, and further only if need be."""
    for i in range(model.k):
        plants.splits[i] = 0
    for used in range(min(most, MAX_SPLITS) if model.k else 0):
        heaviest, chosen = 0.0, -1
        for state in range(model.n):
            total, top, candidate = 0.0, 0.0, -1
            for i in range(model.k):
                share = (box[HIGH, i] - box[LOW, i]) / (model.ranges[1, i] - model.ranges[0, i])
                # What is left of a probed range is only the doubt about the values between its ends.
                left = 0.5 ** plants.splits[i] * (1e-6 if plants.splits[i] and not model.curved[i] else 1.0)
                weight = left * share * model.influence[i, state]
                total += weight
                if weight > top:
                    top, candidate = weight, i
            if total > heaviest:
                heaviest, chosen = total, candidate
        if chosen < 0 or (used >= LANE_SPLITS and heaviest < _COVERABLE):
            break
        plants.splits[chosen] += 1


@native
def expected_margin(law: Law, plants: Plants, limit: int) -> float:
    margin = law.margins[limit, 0]
    for g in range(plants.covered):
        margin += law.margins[limit, 1 + plants.indices[g]] * plants.radius[plants.indices[g]]
    return margin


@native
def capacity(model: Model, law: Law) -> int:
    """How many generators to keep. The more room noise takes, the longer one is kept from the ellipsoid."""
    share = 0.0
    for limit in range(model.limits):
        if model.low[limit] > -math.inf or model.high[limit] < math.inf or model.scene.fences:
            share = max(share, law.margins[limit, 0] / model.scale[limit])
    ticks = 1 + int(law.horizon * min(_KEPT_PER_SHARE * share, _MOST_KEPT))
    each = (
        model.n
        + model.m * (1 + (model.choices > 0))
        + model.scene.signals
        + law.observes * model.sensing.count
    )
    return min(each * ticks, MAX_GENERATORS)


@native
def is_curved(model: Model, law: Law, tick: Tick) -> bool:
    """Whether the remainder is worth a guide, beside the noise that no enclosure removes."""
    curvature = noise = spread(0)
    for j in range(model.n + model.m):
        if j < model.n:
            curvature += law.harm[j] * (at(tick.flow.following.remainder, j) - at(tick.flow.allowance, j))
        noise += law.harm[j] * (at(tick.flow.allowance, j) if j < model.n else at(tick.inputs, j - model.n))
    return (model.tick.stages * model.tick.substeps > 1 or model.probed != 0) and not largest(
        curvature - _CURVED * noise
    ) <= 0


@native
def learned_ticks(law: Law, steps: int) -> int:
    """For which a rollout relies on the Gaussian process. Later sets are too wide for it, and a tail never does."""
    return steps + law.horizon // 3


@native
def forget_learned_term(model: Model, tick: Tick) -> None:
    """So that the last tick predicts the tail's path."""
    flow = tick.flow
    for i in range(model.n if flow.learned.address else 0):
        flow.following.value[i] = at(flow.following.value, i) - model.tick.stride * at(flow.means, i)
    flow.learned.address = 0


@native
def next_try(ticks: int) -> int:
    """After a failure to end at this tick."""
    return ticks + 2 + ticks // 2


@native
def guess_box(
    model: Model, law: Law, plants: Plants, tube: Tube, tick: Tick, tail: Tail, curved: bool
) -> bool:
    """Around the path that the last tick's linearisation predicts. False if that is not worth trying."""
    n, m, size, boxed = model.n, model.m, tick.size, tick.size + model.m + model.mixes
    for i in range(size):
        tail.path[0, i] = at(tube.centre, i) - at(tick.centre, i)
    for i in range(n):
        tail.bulge[i] = at(tick.flow.bulge, i)
    tail.guide_slack, tail.guides = _GUIDE_SLACK, BOXES
    for t in range(law.horizon):
        for row in range(boxed):
            value = (
                at(tick.centre, row) + at(tail.path, 0, row) if row < size else at(tick.wanted, row - size)
            )
            for i in range(size if row >= size else 0):
                value += at(tick.gain, row - size, i) * at(tail.path, 0, i)
            tail.low[row] = smaller(at(tail.low, row), value) if t else value
            tail.high[row] = larger(at(tail.high, row), value) if t else value
        follow_centre(tick, tail)

    for row in range(boxed):
        entry, limit = _place_of_row(model, law, row)
        low, high, scale = at(tail.low, row), at(tail.high, row), model.scale[entry]
        settles = size <= row < size + m or (row < n and not model.roaming[row])
        if settles and not largest(high - low) < _HOPELESS * scale:
            return False
        now = at(tube.radius, row) if row < size else reach(tube, tick.gain, row - size)
        noise = larger(now, expected_margin(law, plants, limit))
        bends = row >= size or (row < n and model.bends[row] != 0)
        factor = _TIGHT_SLACK if curved and bends else _NOISE_SLACK
        slack = factor * noise + _PATH_SLACK * (high - low) + _LEAST_SLACK * scale
        if not bends:
            slack += _NOISE_SLACK * noise
        tail.low[row], tail.high[row] = low - slack, high + slack
    if law.parking:
        _guess_parked_states(model, law, tube, tick, tail)
        _guess_braking_actions(model, tick, tail)
    for j in range(m * model.ramps):  # the last action is one that was wanted
        last, wanted = size - m + j, size + j
        slack = _PATH_SLACK * (at(tail.high, wanted) - at(tail.low, wanted))
        tail.low[last] = smaller(at(tail.low, last), at(tail.low, wanted) - slack)
        tail.high[last] = larger(at(tail.high, last), at(tail.high, wanted) + slack)
    return True


@native
def _place_of_row(model: Model, law: Law, row: int) -> tuple[int, int]:
    """For a row of the box: the entry of [state, action] whose scale it has, and its row in the law's margins."""
    n, m = model.n, model.m
    if n <= row < law.size:
        entry = row - n if row < n + n * law.observes else row - law.size + n + m
        return entry, model.limits + model.mixes + m * model.ramps + row - n
    entry = row if row < n else row - law.size + n
    return min(entry, n + m - 1), entry if entry < n + m else model.limits + entry - n - m


@native
def _guess_parked_states(model: Model, law: Law, tube: Tube, tick: Tick, tail: Tail) -> None:
    """A box of speeds that the law shrinks, and room for all the travel that it leaves."""
    n, flow = model.n, tick.flow
    for i in range(n):
        tail.region[0, i] = at(flow.centre, i)  # which the last tick's law is taken about
        centre, radius = (at(tail.high, i) + at(tail.low, i)) / 2, (at(tail.high, i) - at(tail.low, i)) / 2
        if law.braked[i]:
            speed = abs(at(tube.centre, i)) + at(tube.radius, i)
            centre, radius = spread(0), (1 + _PATH_SLACK) * speed + _LEAST_SLACK**3 * model.scale[i]
        elif model.roaming[i]:
            centre, radius = anywhere(model, tube, i)
        flow.centre[i], flow.radius[i], tail.spare[i] = centre, radius, radius
    bound_slopes(model, law, flow)
    for i in range(n):
        flow.centre[i] = at(tail.region, 0, i)

    shrinkage = spread(0)
    for i in range(n):
        if law.braked[i]:
            shrinkage = larger(shrinkage, (1 + at(flow.kernel_output, i * n + i)) / 2)
    for _ in range(n):  # a speed that another one feeds needs the more room
        for i in range(n):
            if law.braked[i]:
                tail.spare[i] = larger(
                    at(tail.spare, i), parked_change(n, law, flow, tail.spare, i) / shrinkage
                )
    for i in range(n):
        if law.braked[i]:
            tail.low[i], tail.high[i] = -at(tail.spare, i), at(tail.spare, i)
        elif law.parked[i]:
            travel = parked_change(n, law, flow, tail.spare, i) / abs(1 - shrinkage)
            slack = at(tube.radius, i) + _NOISE_SLACK * travel + _LEAST_SLACK**2 * model.scale[i]
            tail.low[i], tail.high[i] = at(tube.centre, i) - slack, at(tube.centre, i) + slack


@native
def _guess_braking_actions(model: Model, tick: Tick, tail: Tail) -> None:
    """They follow from the box of states."""
    n, m, size = model.n, model.m, tick.size
    for j in range(m + model.mixes):
        centre, slack = at(tick.wanted, j), spread(_LEAST_SLACK**2 * model.scale[n + min(j, m - 1)])
        for i in range(size):
            low, high, gain = at(tail.low, i), at(tail.high, i), at(tick.gain, j, i)
            centre += gain * ((high + low) / 2 - at(tick.centre, i))
            slack += (1 + _PATH_SLACK) * abs(gain) * (high - low) / 2
        tail.low[size + j], tail.high[size + j] = centre - slack, centre + slack


@native
def grow_box(model: Model, law: Law, tail: Tail) -> None:
    for row in range(law.size + model.m + model.mixes):
        if row >= model.n or not law.parked[row]:
            low, high = (
                smaller(at(tail.low, row), at(tail.least, row)),
                larger(at(tail.high, row), at(tail.most, row)),
            )
            slack = _GROWTH * ((high - low) - (at(tail.high, row) - at(tail.low, row))) + _LEAST_GROWTH * (
                high - low
            )
            tail.low[row], tail.high[row] = low - slack, high + slack
