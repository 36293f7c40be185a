"""Taking in one transition: test it, log it if it teaches something, and narrow the box of coefficients.

An empty box shows that no plant in it made all the transitions.
"""

from typing import Annotated

from safe_rl_gym.certificate.guesses import choose_splits
from safe_rl_gym.certificate.plants import (
    ESTIMATE,
    HIGH,
    LANE_SPLITS,
    LOW,
    OUTER_HIGH,
    SHEAR,
    SLAB_CENTRE,
    SLAB_RADIUS,
    lay_out,
)
from safe_rl_gym.certificate.prediction import Prediction, predict
from safe_rl_gym.learning.fitting import (
    EMPTY,
    FINISHED,
    IDLE,
    PART,
    UNFINISHED,
    WORTH_SPLITTING,
    Fitting,
    go_on_fitting,
    start_fit,
    write_slabs,
)
from safe_rl_gym.learning.regression import cut, half_width, leverage, linearise, middle, read_drives
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import at, larger, largest, spread
from safe_rl_gym.numerics.native import Record, entry, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.model import Model, excess_of_reading, whole_turns
from safe_rl_gym.plant.scene import bound_drives, enter
from safe_rl_gym.plant.sizes import MAX_STATES

# The counts: of rows in the log, that ever entered it, and that had at the last full fit.
LOGGED, SEEN, FITTED = range(3)
MISS, UNUSUAL, TOUCHING, BEYOND, NARROWED = 1, 2, 4, 8, 16  # what `take_in` finds, as bits

# These choose which estimate is made, and when. The bound on its error holds for any choice.
_WORTH_LOGGING, _WORTH_LOGGING_GAUSSIAN = 0.25, 0.002  # the share of a variance that a row must remove
_REFIT_GROWTH, _REFIT_GROWTH_GAUSSIAN = 1.3, 1.18  # of the log, between full fits
_CLEARLY = 1.3  # times a row's bound
_WILD = 6.0  # standard deviations


class Narrowing(Record):
    miss: Annotated[Array, MAX_STATES]  # by how much the last transition missed the estimated plant's
    prediction: Prediction
    fitting: Fitting


@entry
def take_in(
    models: Model, scratches: Narrowing, box: Array, covariance: Array, log: Array, counts: Indices, fit: Array,
    progress: Indices, row: Array, noise: Array, beta: float, insist: bool, keep: bool,
) -> int:  # fmt: skip
    """Test a row, and narrow the box if asked to `keep` it. The row's next angles are unwrapped in place.

    A row is [state, action, next state, the drives' centres, their radii, a further bound on the next state's error].
    `noise` (n,) is the next state's Gaussian noise. A miss changes nothing. Nor does an UNUSUAL step, on which
    the equations need not hold, unless the caller `insist`s.
    """
    model, work = models[0], scratches[0]
    found = _place(model, row)
    if found & UNUSUAL and not insist:
        return found
    if not _could_follow(model, box, row, noise, work):
        return found | MISS
    if not model.k:
        return found

    regression, narrowed = work.fitting.regression, work.fitting.regression.box
    regression.beta = beta
    for i in range(model.n):
        regression.noise[i] = noise[i]
    for part in range(OUTER_HIGH + 1):
        for i in range(model.k):
            narrowed[part, i] = box[part, i]
    for j in range(len(row)):
        log[len(log) - 1, j] = row[j]
    linearise(model, log[len(log) - 1 :], regression)
    if not _fits_slabs(model, box, work.fitting):
        return found | MISS
    if not keep:
        return found
    found |= _learn(model, box, covariance, log, counts, fit, progress, work.fitting)
    # While a fit is under way, the regression's box is only a part of the result.
    for i in range(0 if found & MISS or progress[PART] != IDLE else model.k):
        narrowed[ESTIMATE, i] = min(max(narrowed[ESTIMATE, i], narrowed[LOW, i]), narrowed[HIGH, i])
        for part in (LOW, HIGH, ESTIMATE):
            found |= NARROWED * (box[part, i] != narrowed[part, i])
            box[part, i] = narrowed[part, i]
    return found


@entry
def find_drives(models: Model, context: Array, step: int, result: Array) -> None:
    """Their centres and radii over one step, for a row."""
    scene = models[0].scene
    enter(scene, context, step)
    bound_drives(scene, 0, 1)
    for j in range(len(result)):
        result[j] = scene.drive_box[j, 0]


@native
def _fits_slabs(model: Model, box: Array, work: Fitting) -> bool:
    """Whether a plant within the slabs could have made the one linearised row. The certificate relies on them."""
    k, regression, weights = model.k, work.regression, work.sizes
    for state in range(model.n):
        residual = regression.residuals[state]
        reach = regression.bounds[state] + _WILD * regression.noise[state]
        for i in range(k):
            radius = half_width(box, i)
            weights[i] = regression.slopes[state * k + i] / radius if radius > 0 else 0.0
            residual += weights[i] * middle(box, i)
        for i in range(k - 1, -1, -1):
            thin = box[SLAB_RADIUS, i] < half_width(box, i)
            residual -= weights[i] * (box[SLAB_CENTRE, i] if thin else middle(box, i))
            reach += abs(weights[i]) * (box[SLAB_RADIUS, i] if thin else half_width(box, i))
            for j in range(i if thin else 0):
                weights[j] += weights[i] * box[SHEAR + j, i]
        if abs(residual) > reach:
            return False
    return True


@native
def _learn(
    model: Model, box: Array, covariance: Array, log: Array, counts: Indices, fit: Array, progress: Indices,
    work: Fitting,
) -> int:  # fmt: skip
    """From the log's linearised last row, into the regression's box. Returns MISS, NARROWED after a fit, or 0."""
    regression, room, gaussian = work.regression, len(log) - 1, False
    for i in range(model.n):
        gaussian |= regression.noise[i] > 0
    least = _WORTH_LOGGING_GAUSSIAN if gaussian else _WORTH_LOGGING
    informative = leverage(model.n, model.k, covariance, regression) > least
    telling = not gaussian and regression.curvature > WORTH_SPLITTING and _rules_out_corner(model, box, work)
    if not (gaussian or cut(model.k, regression)):
        return MISS

    kept, slot = informative or telling, counts[SEEN] % room
    seen, logged = counts[SEEN] + kept, min(counts[LOGGED] + kept, room)
    growth = _REFIT_GROWTH_GAUSSIAN if gaussian else _REFIT_GROWTH
    due = kept and progress[PART] == IDLE and seen >= growth * counts[FITTED]
    if kept:
        _swap(log, slot)
    if due or (informative and not gaussian):
        start_fit(model.k, regression.box, fit, progress)
    outcome = UNFINISHED
    if progress[PART] != IDLE:
        outcome = go_on_fitting(
            model, log[:logged], gaussian, due or gaussian, work, fit, progress, covariance
        )
    if outcome == EMPTY:
        if kept:
            _swap(log, slot)
        return MISS
    counts[LOGGED], counts[SEEN], counts[FITTED] = logged, seen, seen if due else counts[FITTED]
    if outcome == FINISHED:
        write_slabs(model.k, fit, box)
    return NARROWED * (outcome == FINISHED)


@native
def _rules_out_corner(model: Model, box: Array, work: Fitting) -> bool:
    """Whether the one linearised row would, but for its remainder, rule out a plant that the certificate probes."""
    k, regression, found = model.k, work.regression, False
    choose_splits(model, box, work.cells, LANE_SPLITS)
    lay_out(model, box, work.cells, True)
    for state in range(model.n):
        residual = spread(regression.residuals[state])
        for i in range(k):
            slope = regression.slopes[state * k + i] / (half_width(box, i) + 1e-300)
            residual -= slope * (at(work.cells.centres, 0, i) - middle(box, i))
        found |= largest(abs(residual)) > _CLEARLY * regression.least_bounds[state]
        found |= regression.least_bounds[state] <= 0  # undefined on the whole box, so only its cells can tell
    return found


@native
def _place(model: Model, row: Array) -> int:
    """Where the step lies, against the limits within which the equations hold."""
    n, m = model.n, model.m
    following = row[n + m :]
    beyond = excess_of_reading(model, following, model.reading, -1.0) > 0
    unusual = beyond or excess_of_reading(model, row, model.reading, -1.0) > 0
    for j in range(m):
        spare = model.disturbance[j]
        unusual |= not model.sent[0, j] - spare <= row[n + j] <= model.sent[1, j] + spare
    touching = excess_of_reading(model, following, model.reading, 1.0) >= 0
    return UNUSUAL * unusual + TOUCHING * touching + BEYOND * beyond


@native
def _could_follow(model: Model, box: Array, row: Array, noise: Array, work: Narrowing) -> bool:
    """Whether the next state is within the enclosure of some part of the box."""
    n, m, outside = model.n, model.m, spread(-1)
    for lane in range(LANES):
        read_drives(model, row, work.prediction.flow, lane)
    predict(model, box, row, model.reading, row[n:], work.prediction)
    for i in range(n):
        row[n + m + i] += whole_turns(model, i, work.prediction.flow.following.value[i, 0] - row[n + m + i])
        distance = abs(row[n + m + i] - at(work.prediction.flow.following.value, i))
        allowed = at(work.prediction.radius, i) + model.reading[i] + row[len(row) - n + i] + _WILD * noise[i]
        outside = larger(outside, distance - allowed)
        work.miss[i] = largest(distance)
    inside = False
    work.prediction.radius[0] = outside
    for lane in range(LANES):
        inside |= not work.prediction.radius[0, lane] > 0  # an enclosure that is undefined rules nothing out
    return inside


@native
def _swap(log: Array, slot: int) -> None:
    """With the last row, which holds the newest transition."""
    for j in range(log.shape[1]):
        log[slot, j], log[len(log) - 1, j] = log[len(log) - 1, j], log[slot, j]
