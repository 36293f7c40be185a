"""The certificate's free choices: how to use the lanes, when to try to end, and which box to try.

Every choice here is checked by the rest of the certificate. A bad one costs time or refuses a safe plan, and
cannot accept an unsafe one. Which ranges are probed, the report says.
"""

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.plants import HIGH, LANE_SPLITS, LOW, MAX_SPLITS, Plants
from safe_rl_gym.certificate.sets import Tube, reach
from safe_rl_gym.certificate.tail import Tail
from safe_rl_gym.certificate.tick import Tick
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, larger, largest, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.model import Model

_COVERABLE = 0.12  # the influence on a state that the enclosure covers with little loss
_PATH_SLACK, _NOISE_SLACK, _LEAST_SLACK = 0.2, 1.5, 1e-3  # a box's room beyond the path; of the noise; in scales
_GROWTH = 0.25  # of its width: how far a box grows beyond what its last try took up
_HOPELESS = 3.0  # in scales
BOXES = 3  # tried at one tick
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
def next_try(ticks: int) -> int:
    """After a failure to end at this tick."""
    return ticks + 2 + ticks // 2


@native
def guess_box(model: Model, law: Law, plants: Plants, tube: Tube, tick: Tick, tail: Tail) -> bool:
    """Around the path that the last tick's linearisation predicts. False if that is not worth trying."""
    n, m, flow, path = model.n, model.m, tick.flow, tail.tube
    for i in range(n):
        path.centre[i] = at(tube.centre, i) - at(flow.centre, i)
        tail.bulge[i] = at(flow.bulge, i)
    for t in range(law.horizon):
        for i in range(n + m):
            value = at(flow.centre, i) + at(path.centre, i) if i < n else at(tick.wanted, i - n)
            for j in range(n if i >= n else 0):
                value += at(tick.gain, i - n, j) * at(path.centre, j)
            tail.low[i] = smaller(at(tail.low, i), value) if t else value
            tail.high[i] = larger(at(tail.high, i), value) if t else value
        for i in range(n):
            total = at(flow.following.value, i) - at(flow.centre, i)
            for j in range(n):
                total += at(tick.closed, i, j) * at(path.centre, j)
            path.vector[i] = total
        for i in range(n):
            path.centre[i] = at(path.vector, i)

    speed = spread(0)
    for i in range(n):
        if law.braked[i]:
            speed = larger(speed, (abs(at(tube.centre, i)) + at(tube.radius, i)) / model.scale[i])
    for i in range(n + m):
        width = at(tail.high, i) - at(tail.low, i)
        if not largest(width) < _HOPELESS * model.scale[i]:
            return False
        now = at(tube.radius, i) if i < n else reach(tube, tick.gain, i - n)
        slack = _NOISE_SLACK * larger(now, expected_margin(law, plants, i)) + _PATH_SLACK * width
        if i < n and law.parked[i]:
            slack = now + (_NOISE_SLACK * speed + _LEAST_SLACK**2) * model.scale[i]
        else:
            slack += _LEAST_SLACK * model.scale[i] + 2 * _bulge_in(model, tick, tail, i)
        tail.low[i], tail.high[i] = at(tail.low, i) - slack, at(tail.high, i) + slack
        if i < n and law.braked[i]:
            tail.high[i] = ((1 + _PATH_SLACK) * speed + _LEAST_SLACK**3) * model.scale[i]
            tail.low[i] = -at(tail.high, i)
    return True


@native
def grow_box(model: Model, law: Law, tail: Tail) -> None:
    for i in range(model.n + model.m):
        if i >= model.n or not law.parked[i]:
            slack = _GROWTH * (at(tail.most, i) - at(tail.least, i))
            tail.low[i] = smaller(at(tail.low, i), at(tail.least, i) - slack)
            tail.high[i] = larger(at(tail.high, i), at(tail.most, i) + slack)


@native
def _bulge_in(model: Model, tick: Tick, tail: Tail, entry: int) -> Array:
    total = at(tail.bulge, entry) if entry < model.n else spread(0)
    for i in range(model.n if entry >= model.n else 0):
        total += abs(at(tick.gain, entry - model.n, i)) * at(tail.bulge, i)
    return total
