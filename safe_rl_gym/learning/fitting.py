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
    lay_out,
)
from safe_rl_gym.learning.regression import (
    Regression,
    cut,
    estimate,
    half_width,
    linearise,
    middle,
    regress,
    restrict,
)
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.qp import divide_transposed, factorise
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_PARAMETERS

WORTH_SPLITTING = 0.2  # the remainder's share of the rows' bounds
_REFITS, _WORTH_REPEATING = 5, 0.85
_ROUNDING = 1e-12  # by which cells overlap, so that none leaves out a value at its edge


class Fitting(Record):
    regression: Regression
    whole: Annotated[Array, ESTIMATE + 1, MAX_PARAMETERS]  # the box that `cells` divides
    hull: Annotated[Array, 2, MAX_PARAMETERS]
    shear: Annotated[Array, MAX_PARAMETERS, MAX_PARAMETERS]
    slabs: Annotated[Array, 2, MAX_PARAMETERS]  # the least and the most of shear @ coefficients
    sizes: Annotated[Array, MAX_PARAMETERS]
    cells: Plants


@native
def refit(
    model: Model, log: Array, gaussian: bool, may_split: bool, work: Fitting, covariance: Array, result: Array
) -> bool:
    """Narrow the regression's box, and write the covariance and the result's slabs. False if the box is empty.

    Under Gaussian noise each fit starts from the outer ranges, so that one unlucky fit is not kept for ever.
    """
    k, regression, floor = model.k, work.regression, OUTER_LOW if gaussian else LOW
    if not _fit(model, log, floor, regression):
        return False
    for i in range(k):
        for j in range(k):
            covariance[i, j] = regression.covariance[i, j]
    _choose_shear(k, work)
    if may_split and regression.curvature > WORTH_SPLITTING:
        _fit_in_cells(model, log, gaussian, work)
    elif k > 1:
        _widen_slabs(model, log, floor, work)
    for i in range(k):
        found = work.slabs[LOW, i] <= work.slabs[HIGH, i]
        result[SLAB_CENTRE, i] = middle(work.slabs, i) if found else 0.0
        result[SLAB_RADIUS, i] = half_width(work.slabs, i) if found else NO_SLAB
        for j in range(i):
            result[SHEAR + j, i] = -work.shear[i, j]
    return True


@native
def _fit(model: Model, log: Array, floor: int, work: Regression) -> bool:
    """A narrower box leaves a smaller remainder, so fit again while that pays. Leaves the coefficients' covariance."""
    k, box, radii = model.k, work.box, work.left[1]
    for _ in range(_REFITS):
        if not regress(model, log, floor, work):
            return True
        shrinkage = 1.0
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
        if shrinkage > _WORTH_REPEATING:
            break
    return True


@native
def _fit_in_cells(model: Model, log: Array, gaussian: bool, work: Fitting) -> None:
    """A box can be too wide for its own remainder. Fit each part of it alone, and keep what any part leaves."""
    k, regression, whole, hull = model.k, work.regression, work.whole, work.hull
    box = regression.box
    for i in range(k):
        for part in (LOW, HIGH, ESTIMATE):
            whole[part, i] = box[part, i]
        hull[LOW, i], hull[HIGH, i] = math.inf, -math.inf
    _divide(model, LANE_SPLITS if gaussian or k == 1 else MAX_SPLITS, work)  # a Gaussian log is long
    for cell in range(work.cells.batches * LANES):
        for i in range(k):
            centre, radius = work.cells.centres[cell // LANES, i, cell % LANES], work.cells.radius[i]
            radius += _ROUNDING * (abs(centre) + radius)
            box[LOW, i], box[HIGH, i] = centre - radius, centre + radius
        if not gaussian:
            linearise(model, log, regression)
        if _fit(model, log, LOW, regression) if gaussian else cut(k, regression):
            _widen_slabs(model, log, LOW, work)
            for i in range(k):
                hull[LOW, i], hull[HIGH, i] = min(hull[LOW, i], box[LOW, i]), max(hull[HIGH, i], box[HIGH, i])
    for i in range(k):
        emptied = hull[LOW, i] > hull[HIGH, i]  # whether the plant is outside, later rows will show
        box[LOW, i] = whole[LOW, i] if emptied else max(hull[LOW, i], whole[LOW, i])
        box[HIGH, i] = whole[HIGH, i] if emptied else min(hull[HIGH, i], whole[HIGH, i])
        box[ESTIMATE, i] = whole[ESTIMATE, i]


@native
def _divide(model: Model, splits: int, work: Fitting) -> None:
    """Halve the ranges that the log feels most."""
    k, regression = model.k, work.regression
    for i in range(k):
        work.cells.splits[i], work.sizes[i] = 0, 0.0
        for index in range(regression.entries):
            work.sizes[i] += abs(regression.slopes[index * k + i]) / regression.bounds[index]
    for _ in range(splits):
        chosen = 0
        for i in range(k):
            chosen = i if work.sizes[i] > work.sizes[chosen] else chosen
        work.cells.splits[chosen] += 1
        work.sizes[chosen] /= 2
    lay_out(model, work.whole, work.cells, False)


@native
def _choose_shear(k: int, work: Fitting) -> None:
    """Data often fix a sum of coefficients far better than any one. Regress each on those before it."""
    factor, direction = work.regression.covariance, work.regression.direction
    solvable = factorise(factor, k)
    for i in range(k):
        for j in range(k):
            direction[j] = 1.0 if i == j else 0.0
        if solvable:
            divide_transposed(factor, k, direction)
        for j in range(k):
            work.shear[i, j] = direction[j] / direction[i]
        work.slabs[LOW, i], work.slabs[HIGH, i] = math.inf, -math.inf


@native
def _widen_slabs(model: Model, log: Array, floor: int, work: Fitting) -> None:
    """Until each holds every value of shear[i] @ coefficients that the log leaves possible in the box."""
    k, regression = model.k, work.regression
    solvable = regress(model, log, floor, regression)
    for i in range(k):
        centre = reach = 0.0
        for j in range(k):
            regression.direction[j] = work.shear[i, j] * half_width(regression.box, j)
            centre += work.shear[i, j] * middle(regression.box, j)
            reach += abs(regression.direction[j])
        value, error = estimate(model.n, k, regression)
        if not (solvable and abs(value) + error < math.inf):
            value, error = 0.0, reach
        work.slabs[LOW, i] = min(work.slabs[LOW, i], centre + max(-reach, value - error))
        work.slabs[HIGH, i] = max(work.slabs[HIGH, i], centre + min(reach, value + error))
