"""Fitting a box of coefficients, and its slabs, to a log. The constants choose estimates; each bound holds anyway."""

import math
from typing import Annotated

from safe_rl_gym.certificate.plants import (
    ESTIMATE,
    HIGH,
    LANE_SPLITS,
    LOW,
    MAX_SPLITS,
    NO_SLAB,
    OUTER_LOW,
    SHEAR,
    SLAB_CENTRE,
    SLAB_RADIUS,
    Plants,
)
from safe_rl_gym.learning.regression import (
    MAX_LOG,
    Regression,
    cut,
    estimate,
    half_width,
    linearise,
    middle,
    regress,
    restrict,
)
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import divide_transposed, factorise
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_PARAMETERS

WORTH_SPLITTING = 0.2  # the remainder's share of the rows' bounds
REFITS, _WORTH_REPEATING = 5, 0.85
_ROWS_PER_STEP = MAX_LOG
_OPEN = 1e300  # unlike infinity, a file can hold it
_ROUNDING = 1e-12  # by which cells overlap, so that none leaves out a value at its edge


# A fit is a series of passes over the log, so a long one can be spread over steps. Between passes it is rows of
# coefficients: the box of the part that is being fitted, the whole one, the hull of what the cells so far have left,
# the least and the most of shear @ coefficients, and the shear.
_PART_BOX, _WHOLE, _HULL, _SLABS, FIT_SHEAR = 0, 3, 6, 8, 10
# Its progress is the part, the passes that this has had, and how often each range is halved to give the cells.
PART, PASSES, SPLITS = range(3)
IDLE, _UNDIVIDED, FIRST_CELL = range(3)  # parts
EMPTY, UNFINISHED, FINISHED = range(3)


class Fitting(Record):
    regression: Regression
    sizes: Annotated[Array, MAX_PARAMETERS]
    cells: Plants


@native
def start_fit(k: int, box: Array, fit: Array, progress: Indices) -> None:
    _copy_box(k, box, fit[_PART_BOX:])
    progress[PART], progress[PASSES] = _UNDIVIDED, 0


@native
def go_on_fitting(
    model: Model, log: Array, gaussian: bool, may_split: bool, work: Fitting, fit: Array, progress: Indices,
    covariance: Array,
) -> int:  # fmt: skip
    """Take this step's passes. Once FINISHED, the regression's box is the result, and `write_slabs` gives the rest.

    Under Gaussian noise each fit starts from the outer ranges, so that one unlucky fit is not kept for ever.
    """
    k, regression, outcome, rows = model.k, work.regression, UNFINISHED, 0
    _copy_box(k, fit[_PART_BOX:], regression.box)
    # Bounded noise has a short log, and a box that each step cuts, so its fit cannot wait.
    while outcome == UNFINISHED and (not gaussian or rows + len(log) <= _ROWS_PER_STEP):
        rows += len(log)
        if progress[PART] == _UNDIVIDED:
            outcome = _pass_over_box(model, log, gaussian, may_split, work, fit, progress, covariance)
        else:
            outcome = _pass_over_cell(model, log, gaussian, regression, fit, progress)
    _copy_box(k, regression.box, fit[_PART_BOX:])
    progress[PART] = progress[PART] if outcome == UNFINISHED else IDLE
    return outcome


@native
def write_slabs(k: int, fit: Array, box: Array) -> None:
    slabs = fit[_SLABS:]
    for i in range(k):
        found = slabs[LOW, i] <= slabs[HIGH, i]
        box[SLAB_CENTRE, i] = middle(slabs, i) if found else 0.0
        box[SLAB_RADIUS, i] = half_width(slabs, i) if found else NO_SLAB
        for j in range(i):
            box[SHEAR + j, i] = -fit[FIT_SHEAR + i, j]


@native
def _pass_over_box(
    model: Model, log: Array, gaussian: bool, may_split: bool, work: Fitting, fit: Array, progress: Indices,
    covariance: Array,
) -> int:  # fmt: skip
    k, regression, floor = model.k, work.regression, OUTER_LOW if gaussian else LOW
    if progress[PASSES] == REFITS:
        _widen_slabs(model, log, floor, regression, fit)
        return FINISHED
    if not _narrow(model, log, floor, regression, progress):
        return EMPTY
    if progress[PASSES] < REFITS:
        return UNFINISHED
    for i in range(k):
        for j in range(k):
            covariance[i, j] = regression.covariance[i, j]
    _choose_shear(k, regression, fit)
    if not (may_split and regression.curvature > WORTH_SPLITTING):
        return UNFINISHED if k > 1 else FINISHED
    # A box can be too wide for its own remainder. Fit each part of it alone, and keep what any part leaves.
    _copy_box(k, regression.box, fit[_WHOLE:])
    for i in range(k):
        fit[_HULL + LOW, i], fit[_HULL + HIGH, i] = _OPEN, -_OPEN
    _divide(k, LANE_SPLITS if gaussian or k == 1 else MAX_SPLITS, work, progress[SPLITS:])
    return _next_cell(k, regression.box, fit, progress)


@native
def _pass_over_cell(
    model: Model, log: Array, gaussian: bool, regression: Regression, fit: Array, progress: Indices
) -> int:
    k, box, hull = model.k, regression.box, fit[_HULL:]
    if progress[PASSES] == REFITS:
        _widen_slabs(model, log, LOW, regression, fit)
        for i in range(k):
            hull[LOW, i], hull[HIGH, i] = min(hull[LOW, i], box[LOW, i]), max(hull[HIGH, i], box[HIGH, i])
        return _next_cell(k, box, fit, progress)
    if not gaussian:
        linearise(model, log, regression)
        progress[PASSES] = REFITS
    possible = _narrow(model, log, LOW, regression, progress) if gaussian else cut(k, regression)
    return UNFINISHED if possible else _next_cell(k, box, fit, progress)


@native
def _next_cell(k: int, box: Array, fit: Array, progress: Indices) -> int:
    """Set the box to it. After the last one, set it to what they have left."""
    whole, hull, cell = fit[_WHOLE:], fit[_HULL:], progress[PART] + 1 - FIRST_CELL
    progress[PART], progress[PASSES] = progress[PART] + 1, 0
    for i in range(k):
        parts = 2 ** progress[SPLITS + i]
        radius = half_width(whole, i) / parts
        centre, cell = whole[LOW, i] + (2 * (cell % parts) + 1) * radius, cell // parts
        radius += _ROUNDING * (abs(centre) + radius)
        box[LOW, i], box[HIGH, i] = centre - radius, centre + radius
    if not cell:
        return UNFINISHED
    _copy_box(k, whole, box)
    for i in range(k):
        if hull[LOW, i] <= hull[HIGH, i]:  # otherwise the plant may be outside, which later rows will show
            box[LOW, i], box[HIGH, i] = max(hull[LOW, i], box[LOW, i]), min(hull[HIGH, i], box[HIGH, i])
    return FINISHED


@native
def _narrow(model: Model, log: Array, floor: int, work: Regression, progress: Indices) -> bool:
    """One pass, which leaves the coefficients' covariance. False if the box is empty.

    A narrower box leaves a smaller remainder, so there are more passes while that pays.
    """
    k, box, radii, shrinkage = model.k, work.box, work.left[1], 1.0
    if regress(model, log, floor, work):
        for i in range(k):
            for j in range(k):
                work.direction[j] = 1.0 if i == j else 0.0
            value, error = estimate(model.n, k, work)
            radii[i] = half_width(box, i)
            if abs(value) + error < math.inf:
                box[ESTIMATE, i] = middle(box, i) + radii[i] * value
                if not restrict(box, i, value - error, value + error, floor):
                    return False
            shrinkage = min(shrinkage, half_width(box, i) / (radii[i] + 1e-300))
        for i in range(k):
            for j in range(k):
                work.covariance[i, j] *= radii[i] * radii[j]
    progress[PASSES] = REFITS if shrinkage > _WORTH_REPEATING else progress[PASSES] + 1
    return True


@native
def _copy_box(k: int, source: Array, target: Array) -> None:
    for part in range(ESTIMATE + 1):
        for i in range(k):
            target[part, i] = source[part, i]


@native
def _divide(k: int, count: int, work: Fitting, splits: Indices) -> None:
    """Halve the ranges that the log feels most."""
    regression = work.regression
    for i in range(k):
        splits[i], work.sizes[i] = 0, 0.0
        for index in range(regression.entries):
            work.sizes[i] += abs(regression.slopes[index * k + i]) / regression.bounds[index]
    for _ in range(count):
        chosen = 0
        for i in range(k):
            chosen = i if work.sizes[i] > work.sizes[chosen] else chosen
        splits[chosen] += 1
        work.sizes[chosen] /= 2


@native
def _choose_shear(k: int, regression: Regression, fit: Array) -> None:
    """Data often fix a sum of coefficients far better than any one. Regress each on those before it."""
    factor, direction = regression.covariance, regression.direction
    solvable = factorise(factor, k)
    for i in range(k):
        for j in range(k):
            direction[j] = 1.0 if i == j else 0.0
        if solvable:
            divide_transposed(factor, k, direction)
        for j in range(k):
            fit[FIT_SHEAR + i, j] = direction[j] / direction[i]
        fit[_SLABS + LOW, i], fit[_SLABS + HIGH, i] = _OPEN, -_OPEN


@native
def _widen_slabs(model: Model, log: Array, floor: int, regression: Regression, fit: Array) -> None:
    """Until each holds every value of shear[i] @ coefficients that the log leaves possible in the box."""
    k, slabs = model.k, fit[_SLABS:]
    solvable = regress(model, log, floor, regression)
    for i in range(k):
        centre = reach = 0.0
        for j in range(k):
            regression.direction[j] = fit[FIT_SHEAR + i, j] * half_width(regression.box, j)
            centre += fit[FIT_SHEAR + i, j] * middle(regression.box, j)
            reach += abs(regression.direction[j])
        value, error = estimate(model.n, k, regression)
        if not (solvable and abs(value) + error < math.inf):
            value, error = 0.0, reach
        slabs[LOW, i] = min(slabs[LOW, i], centre + max(-reach, value - error))
        slabs[HIGH, i] = max(slabs[HIGH, i], centre + min(reach, value + error))
