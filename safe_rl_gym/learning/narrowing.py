"""Keeping a box of the coefficients that could have made the transitions so far.

On the box, the enclosure makes each transition linear in the coefficients, give or take a bounded error and
perhaps Gaussian noise. Any linear estimate from them is then off by at most the sum of its weights' sizes times
those bounds, plus `beta` of its standard deviations. So a bounded error narrows nothing by being repeated,
whoever chooses it. An empty box shows that no plant in it made them all.

The estimate is least squares. With Gaussian noise, it is the posterior mean of a Gaussian process on the prior's
error, whose kernel is the equations' own: the product of their slopes on the coefficients.
"""

import math
from typing import Annotated

from safe_rl_gym.certificate.guesses import choose_splits
from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LANE_SPLITS, LOW, OUTER_HIGH, OUTER_LOW, SHEAR, SLAB_CENTRE, SLAB_RADIUS, Plants, lay_out
from safe_rl_gym.certificate.prediction import Prediction, allow_for_noise, predict
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at, larger, largest, spread
from safe_rl_gym.numerics.native import Record, entry, native
from safe_rl_gym.numerics.qp import divide, divide_transposed, factorise
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import enclose_step
from safe_rl_gym.plant.model import Model, excess_of_reading
from safe_rl_gym.plant.sizes import MAX_PARAMETERS, MAX_STATES

LOGGED, SEEN, FITTED = range(
    3
)  # the counts: of rows in the log, that ever entered it, and that at the last fit
MAX_LOG = 512
MISS, UNUSUAL, TOUCHING, BEYOND, NARROWED = 1, 2, 4, 8, 16  # what `take_in` finds, as bits

# These choose which estimate is made, and when. The bound on its error holds for any choice.
_WORTH_LOGGING, _WORTH_LOGGING_NOISY = 0.25, 0.002  # the share of a variance that a row must remove
_REFIT_GROWTH, _REFITS, _WORTH_REPEATING = 1.08, 5, 0.85
_WORTH_SPLITTING = 0.2  # the remainder's share of the rows' bounds
_BOUND_WEIGHT = 4.0  # against Gaussian noise of the same size, as a bounded error does not average out
_WILD = 6.0  # standard deviations


class Narrowing(Record):
    miss: Annotated[Array, MAX_STATES]  # by how much the last transition missed the estimated plant's
    prediction: Prediction
    box: Annotated[Array, OUTER_HIGH + 1, MAX_PARAMETERS]
    whole: Annotated[Array, OUTER_HIGH + 1, MAX_PARAMETERS]  # the box that `cells` divides
    hull: Annotated[Array, OUTER_HIGH + 1, MAX_PARAMETERS]
    cells: Plants
    curvature: float  # the remainder's mean share of the bounds below
    # For each state of each row in turn, with s = (coefficients - centre) / radius:
    # residual = slopes @ s, give or take the bound.
    slopes: Annotated[Array, MAX_LOG * MAX_STATES * MAX_PARAMETERS]
    residuals: Annotated[Array, MAX_LOG * MAX_STATES]
    bounds: Annotated[Array, MAX_LOG * MAX_STATES]
    information: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]
    covariance: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]
    shear: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]
    slabs: Annotated[Array, 2, MAX_PARAMETERS]  # the least and the most of shear @ coefficients
    direction: Annotated[Array, MAX_PARAMETERS]
    projection: Annotated[Array, MAX_PARAMETERS]
    prior: Annotated[Array, 2, MAX_PARAMETERS]  # its centre and radius, in s


@entry
def take_in(
    models: Model, scratches: Narrowing, box: Array, covariance: Array, log: Array, counts: Indices, row: Array,
    noise: Array, beta: float, insist: bool, keep: bool,
) -> int:  # fmt: skip
    """Test a row [state, action, next state, a further bound on its error], and narrow the box if asked to `keep` it.

    `noise` (n,) is the next state's Gaussian noise. A miss changes nothing. Nor does an UNUSUAL step, on which
    the equations need not hold, unless the caller `insist`s.
    """
    model, work = models[0], scratches[0]
    n, m, k = model.n, model.m, model.k
    found = _place(model, row)
    if found & UNUSUAL and not insist:
        return found
    if not _could_follow(model, box, row, noise, work):
        return found | MISS
    if not (k and keep):
        return found

    noisy = False
    for i in range(n):
        noisy |= noise[i] > 0
    for part in range(OUTER_HIGH + 1):
        for i in range(k):
            work.box[part, i] = box[part, i]
    slot = counts[SEEN] % (len(log) - 1)
    for j in range(3 * n + m):
        log[len(log) - 1, j] = row[j]
    _linearise(model, log, len(log) - 1, 1, work)
    informative = _leverage(model, covariance, noise, work) > (
        _WORTH_LOGGING_NOISY if noisy else _WORTH_LOGGING
    )
    if not (noisy or _cut(model, work)):
        return found | MISS
    if informative:
        _swap(log, slot)
        logged = min(counts[LOGGED] + 1, len(log) - 1)
        if not noisy or counts[SEEN] + 1 >= _REFIT_GROWTH * counts[FITTED]:
            floor = OUTER_LOW if noisy else LOW  # so that one unlucky fit is not kept for ever
            if not _fit(model, log, logged, noise, floor, beta, work):
                _swap(log, slot)
                return found | MISS
            counts[FITTED] = counts[SEEN] + 1
            for i in range(k):
                for j in range(k):
                    covariance[i, j] = work.covariance[i, j]
            _choose_shear(k, work)
            if noisy and work.curvature > _WORTH_SPLITTING:
                _fit_in_cells(model, log, logged, noise, beta, work)
            elif k > 1:
                _widen_slabs(model, log, logged, noise, floor, beta, work)
            for i in range(k):
                low, high = work.slabs[LOW, i], work.slabs[HIGH, i]
                box[SLAB_CENTRE, i], box[SLAB_RADIUS, i] = (
                    ((high + low) / 2, (high - low) / 2) if low <= high else (0.0, math.inf)
                )
                for j in range(i):
                    box[SHEAR + j, i] = -work.shear[i, j]
            found |= NARROWED
        counts[LOGGED], counts[SEEN] = logged, counts[SEEN] + 1
    for i in range(k):
        work.box[ESTIMATE, i] = min(max(work.box[ESTIMATE, i], work.box[LOW, i]), work.box[HIGH, i])
        for part in (LOW, HIGH, ESTIMATE):
            found |= NARROWED * (box[part, i] != work.box[part, i])
            box[part, i] = work.box[part, i]
    return found


@native
def _place(model: Model, row: Array) -> int:
    """Where the step lies, against the limits within which the equations hold."""
    n, m = model.n, model.m
    following = row[n + m :]
    beyond = excess_of_reading(model, following, -1.0) > 0
    unusual = beyond or excess_of_reading(model, row, -1.0) > 0
    for j in range(n, n + m):
        unusual |= (
            not model.low[j] - model.disturbance[j - n] <= row[j] <= model.high[j] + model.disturbance[j - n]
        )
    touching = excess_of_reading(model, following, 1.0) >= 0
    return UNUSUAL * unusual + TOUCHING * touching + BEYOND * beyond


@native
def _could_follow(model: Model, box: Array, row: Array, noise: Array, work: Narrowing) -> bool:
    """Whether the next state is within the enclosure of some part of the box."""
    n, m, outside = model.n, model.m, spread(-1)
    predict(model, box, row, row[n:], work.prediction)
    for i in range(n):
        distance = abs(row[n + m + i] - at(work.prediction.flow.following.value, i))
        allowed = at(work.prediction.radius, i) + model.reading[i] + row[2 * n + m + i] + _WILD * noise[i]
        outside = larger(outside, distance - allowed)
        work.miss[i] = largest(distance)
    inside = False
    work.prediction.radius[0] = outside
    for lane in range(LANES):
        inside |= not work.prediction.radius[0, lane] > 0  # an enclosure that is undefined rules nothing out
    return inside


@native
def _linearise(model: Model, log: Array, first: int, count: int, work: Narrowing) -> None:
    """Enclose these rows of the log on `work.box`, a row in each lane."""
    n, m, k, flow = model.n, model.m, model.k, work.prediction.flow
    allow_for_noise(model, flow)
    work.curvature = 0.0
    for i in range(k):
        flow.centre[n + m + i] = spread((work.box[HIGH, i] + work.box[LOW, i]) / 2)
        flow.radius[n + m + i] = spread((work.box[HIGH, i] - work.box[LOW, i]) / 2)
    for batch in range(0, count, LANES):
        for lane in range(LANES):
            for j in range(n + m):
                flow.centre[j, lane] = log[first + min(batch + lane, count - 1), j]
        enclose_step(model.step, flow, n + m + k, False)
        for lane in range(min(LANES, count - batch)):
            for i in range(n):
                row, index = log[first + batch + lane], (batch + lane) * n + i
                bound = flow.following.remainder[i, lane] + model.reading[i] + row[2 * n + m + i]
                for j in range(n + m):
                    bound += abs(flow.following.slopes[i, j, lane]) * flow.radius[j, lane]
                residual = row[n + m + i] - flow.following.value[i, lane]
                defined = abs(residual) + bound < math.inf
                if defined and bound > 0:
                    curvature = flow.following.remainder[i, lane] - flow.allowance[i, lane]
                    work.curvature += curvature / bound / (count * n)
                for j in range(k):
                    slope = flow.following.slopes[i, n + m + j, lane] * flow.radius[n + m + j, lane]
                    work.slopes[index * k + j] = slope if defined else 0.0
                work.residuals[index], work.bounds[index] = (
                    (residual, bound + 1e-150) if defined else (0.0, 1.0)
                )


@native
def _leverage(model: Model, covariance: Array, noise: Array, work: Narrowing) -> float:
    total, k = 0.0, model.k
    for state in range(model.n):
        for i in range(k):
            width = work.box[HIGH, i] - work.box[LOW, i]
            work.projection[i] = 2 * work.slopes[state * k + i] / width if width > 0 else 0.0
        for i in range(k):
            for j in range(k):
                total += (
                    work.projection[i]
                    * covariance[i, j]
                    * work.projection[j]
                    * _weight(noise[state], work.bounds[state])
                )
    return total


@native
def _weight(noise: float, bound: float) -> float:
    return 1 / (noise**2 + _BOUND_WEIGHT * bound**2) if noise else 1 / bound**2


@native
def _cut(model: Model, work: Narrowing) -> bool:
    """Narrow each coefficient by what the one linearised row leaves to it, whatever the others are."""
    k, possible = model.k, True
    for i in range(k):
        work.prior[0, i], work.prior[1, i] = -1.0, 1.0
    for state in range(model.n):
        reach = work.bounds[state]
        for i in range(k):
            reach += abs(work.slopes[state * k + i])
        possible &= abs(work.residuals[state]) <= reach
        for i in range(k):
            slope = work.slopes[state * k + i]
            if slope != 0:
                middle, width = work.residuals[state] / slope, (reach - abs(slope)) / abs(slope)
                work.prior[0, i] = max(work.prior[0, i], middle - width)
                work.prior[1, i] = min(work.prior[1, i], middle + width)
    for i in range(k):
        possible &= _restrict(work, i, work.prior[0, i], work.prior[1, i], LOW, HIGH)
    return possible


@native
def _restrict(work: Narrowing, i: int, low: float, high: float, floor: int, ceiling: int) -> bool:
    """Set a coefficient's range to one that is given in s, within two rows of the box. False if that is empty."""
    centre, radius = (work.box[HIGH, i] + work.box[LOW, i]) / 2, (work.box[HIGH, i] - work.box[LOW, i]) / 2
    if low != -1:
        work.box[LOW, i] = max(centre + radius * low, work.box[floor, i])
    if high != 1:
        work.box[HIGH, i] = min(centre + radius * high, work.box[ceiling, i])
    return work.box[LOW, i] <= work.box[HIGH, i]


@native
def _fit_in_cells(model: Model, log: Array, count: int, noise: Array, beta: float, work: Narrowing) -> None:
    """A box can be too wide for its own remainder. Fit each part of it alone, and keep what any part leaves."""
    k, box, whole, hull = model.k, work.box, work.whole, work.hull
    for i in range(k):
        for part in (LOW, HIGH, ESTIMATE):
            whole[part, i] = box[part, i]
        hull[LOW, i], hull[HIGH, i] = math.inf, -math.inf
    choose_splits(model, whole, work.cells, LANE_SPLITS)
    lay_out(model, whole, work.cells, False)
    for lane in range(LANES):
        for i in range(k):
            centre, radius = work.cells.centres[0, i, lane], work.cells.radius[i]
            box[LOW, i], box[HIGH, i] = centre - radius, centre + radius
        if _fit(model, log, count, noise, LOW, beta, work):
            _widen_slabs(model, log, count, noise, LOW, beta, work)
            for i in range(k):
                hull[LOW, i], hull[HIGH, i] = min(hull[LOW, i], box[LOW, i]), max(hull[HIGH, i], box[HIGH, i])
    for i in range(k):
        kept = hull if hull[LOW, i] <= hull[HIGH, i] else whole
        box[LOW, i], box[HIGH, i] = max(kept[LOW, i], whole[LOW, i]), min(kept[HIGH, i], whole[HIGH, i])
        box[ESTIMATE, i] = whole[ESTIMATE, i]


@native
def _fit(model: Model, log: Array, count: int, noise: Array, floor: int, beta: float, work: Narrowing) -> bool:
    """Fit within the box's rows `floor` and the next. False if nothing is left of them.

    A narrower box leaves a smaller remainder, so fit again while that pays.
    """
    n, k, box, ceiling = model.n, model.k, work.box, floor + 1
    for _ in range(_REFITS):
        if not _regress(model, log, count, noise, floor, work):
            return True
        shrinkage = 1.0
        for i in range(k):
            for j in range(k):
                work.direction[j] = 1.0 if i == j else 0.0
            estimate, error = _estimate(n, k, count, noise, beta, work)
            centre, radius = (box[HIGH, i] + box[LOW, i]) / 2, (box[HIGH, i] - box[LOW, i]) / 2
            if abs(estimate) + error < math.inf:
                box[ESTIMATE, i] = centre + radius * estimate
                if not _restrict(work, i, estimate - error, estimate + error, floor, ceiling):
                    return False
            shrinkage = min(shrinkage, (box[HIGH, i] - box[LOW, i]) / (2 * radius + 1e-300))
            work.projection[i] = radius
        for i in range(k):
            for j in range(k):
                work.covariance[i, j] *= work.projection[i] * work.projection[j]
        if shrinkage > _WORTH_REPEATING:
            break
    return True


@native
def _choose_shear(k: int, work: Narrowing) -> None:
    """Data often fix a sum of coefficients far better than any one. Regress each on those before it."""
    solvable = factorise(work.covariance, k)
    for i in range(k):
        for j in range(k):
            work.direction[j] = 1.0 if i == j else 0.0
        if solvable:
            divide_transposed(work.covariance, k, work.direction)
        for j in range(k):
            work.shear[i, j] = work.direction[j] / work.direction[i]
        work.slabs[LOW, i], work.slabs[HIGH, i] = math.inf, -math.inf


@native
def _widen_slabs(
    model: Model, log: Array, count: int, noise: Array, floor: int, beta: float, work: Narrowing
) -> None:
    """Until each holds every value of shear[i] @ coefficients that the log leaves possible in the box."""
    k, box = model.k, work.box
    solvable = _regress(model, log, count, noise, floor, work)
    for i in range(k):
        middle = reach = 0.0
        for j in range(k):
            work.direction[j] = work.shear[i, j] * (box[HIGH, j] - box[LOW, j]) / 2
            middle += work.shear[i, j] * (box[HIGH, j] + box[LOW, j]) / 2
            reach += abs(work.direction[j])
        estimate, error = _estimate(model.n, k, count, noise, beta, work) if solvable else (0.0, reach)
        work.slabs[LOW, i] = min(work.slabs[LOW, i], middle + max(-reach, estimate - error))
        work.slabs[HIGH, i] = max(work.slabs[HIGH, i], middle + min(reach, estimate + error))


@native
def _regress(model: Model, log: Array, count: int, noise: Array, floor: int, work: Narrowing) -> bool:
    """Linearise the log on the box, and find the least-squares covariance of s."""
    n, k, box = model.n, model.k, work.box
    _linearise(model, log, 0, count, work)
    for i in range(k):
        centre, radius = (box[HIGH, i] + box[LOW, i]) / 2, (box[HIGH, i] - box[LOW, i]) / 2 + 1e-300
        work.prior[0, i] = ((box[floor + 1, i] + box[floor, i]) / 2 - centre) / radius
        work.prior[1, i] = max((box[floor + 1, i] - box[floor, i]) / 2 / radius, 1.0)
    for i in range(k):
        for j in range(i + 1):
            work.information[i, j] = 1 / work.prior[1, i] ** 2 if i == j else 0.0
    for index in range(count * n):
        weight = _weight(noise[index % n], work.bounds[index])
        for i in range(k):
            for j in range(i + 1):
                work.information[i, j] += weight * work.slopes[index * k + i] * work.slopes[index * k + j]
    solvable = factorise(work.information, k)
    for i in range(k):
        for j in range(k):
            work.covariance[i, j] = 1.0 if i == j and solvable else 0.0
        if solvable:
            divide(work.information, k, work.covariance[i])
            divide_transposed(work.information, k, work.covariance[i])
    return solvable


@native
def _estimate(n: int, k: int, count: int, noise: Array, beta: float, work: Narrowing) -> tuple[float, float]:
    """direction @ s, and the most by which that is off. What the weights leave of s is bounded by the prior."""
    estimate = error = variance = 0.0
    for j in range(k):
        work.information[0, j], work.information[1, j] = work.direction[j], 0.0
        for i in range(k):
            work.information[1, j] += work.direction[i] * work.covariance[i, j]
    for index in range(count * n):
        gain = 0.0
        for j in range(k):
            gain += work.information[1, j] * work.slopes[index * k + j]
        gain *= _weight(noise[index % n], work.bounds[index])
        estimate += gain * work.residuals[index]
        error += abs(gain) * work.bounds[index]
        variance += (gain * noise[index % n]) ** 2
        for j in range(k):
            work.information[0, j] -= gain * work.slopes[index * k + j]
    for j in range(k):
        estimate += work.information[0, j] * work.prior[0, j]
        error += abs(work.information[0, j]) * work.prior[1, j]
    return estimate, error + beta * math.sqrt(variance)


@native
def _swap(log: Array, slot: int) -> None:
    """With the last row, which holds the newest transition."""
    for j in range(log.shape[1]):
        log[slot, j], log[len(log) - 1, j] = log[len(log) - 1, j], log[slot, j]
