"""The robust sets around a mean trajectory: the paper's equation 4.

With the feedback u_t = k_t + K (y_t - p_t) on a reading y_t, the deviation from the mean grows as

    R_(t+1) = (A_t + B_t K) R_t  +  box(w_t)  +  B_t box(|K| sensor noise + disturbance).
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.control.geometry import Geometry
from safe_rl_gym.control.limits import path_limits
from safe_rl_gym.control.rollout import linearisations
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.learning.model import COVERAGE, ErrorModel
from safe_rl_gym.numerics.arrays import Symbolic


class Tube(NamedTuple):
    """Symbols, with a column or a block of columns for each step t. The first three are as in `SafetyPlan`."""

    shapes: Symbolic
    extents: Symbolic
    errors: Symbolic
    margins: (
        Symbolic  # how far R_(t+1), or the feedback within u_t, reaches along each of `path_limits`' rows
    )
    crowding: Symbolic  # the largest share of a state's or an action's half-range that R_(t+1) takes up
    facet_margins: Symbolic  # one column: how far the last set reaches along each of `facets`


def grow_tube(
    learner: Learner,
    beta: float,
    geometry: Geometry,
    points: Symbolic,
    facets: Symbolic,
    jacobians: Symbolic,
    variances: Symbolic,
    gain: Symbolic,
    widening: Symbolic,
) -> Tube:
    """The tube around a `Rollout`'s symbols. `widening` is the watch's."""
    plant, model, n, m = learner.plant, learner.model, learner.plant.n, learner.plant.m
    sensor, disturbance = ca.DM(plant.declared.sensor_noise), ca.DM(plant.declared.disturbance)
    directions = ca.vertcat(np.eye(n), path_limits(learner)[0][:-m, :n], gain.T)
    step_error = _build_step_error(model, beta)

    # R_0 holds the states that could have given the reading. The first action has no feedback.
    shape = (
        None
        if sensor.is_zero()
        else geometry.grown(None, None, ca.MX(ca.densify(ca.diag(sensor))), plant.reach)
    )
    extents, reaction, misread = sensor, ca.DM.zeros(m), ca.DM.zeros(m)
    steps = []
    by_step = linearisations(jacobians, gain), ca.horzsplit(points), ca.horzsplit(variances, 1 + n + m)
    for (closed, b), point, variance in zip(*by_step, strict=True):
        error = step_error(point, ca.vertcat(extents, reaction + misread + disturbance), variance) + widening
        generators = ca.densify(ca.diag(error))
        if not (sensor.is_zero() and disturbance.is_zero()):
            generators = ca.horzcat(generators, ca.mtimes(b, ca.diag(misread + disturbance)))
        shape = geometry.grown(shape, closed, generators, plant.reach)

        action_margins = (reaction + misread) / plant.scale[n:]
        sizes = geometry.extents(directions, shape)
        extents, state_margins, reaction = ca.vertsplit(sizes, [0, n, sizes.size1() - m, sizes.size1()])
        misread = ca.DM.zeros(m) if sensor.is_zero() else ca.mtimes(ca.fabs(gain.T), sensor)
        crowding = ca.mmax(ca.vertcat(extents, reaction + misread) / ((model.high - model.low) / 2))
        steps.append((shape, extents, error, ca.vertcat(state_margins, action_margins), crowding))

    shapes, *others = zip(*steps, strict=True)
    padded = [ca.horzcat(each, ca.DM.zeros(n, shapes[-1].size2() - each.size2())) for each in shapes]
    return Tube._make([*map(ca.hcat, [padded, *others]), geometry.extents(facets, shape)])


def error_terms(
    model: ErrorModel, beta: float, point: Symbolic, distance: Symbolic, variance: Symbolic, curved: Symbolic
) -> dict[str, Symbolic]:
    """The terms of w: how far the true step can be from the linearised mean, within `distance` of `point`.

    `variance` is the error's, then that of each entry of its gradient. `curved` is distance' C distance / 2
    for the two parts of the model's curvature bound C.
    """
    std, radius = ca.sqrt(variance), model.radius_at(point, distance)
    return {
        "uncertainty": beta * std[:, 0],
        "slope uncertainty": beta * ca.mtimes(std[:, 1:], distance),
        "remainder": max(1.0, beta / COVERAGE) * (curved[:, 0] + curved[:, 1] * radius),
        "floor": model.floor_at(radius),
    }


def _build_step_error(model: ErrorModel, beta: float) -> ca.Function:
    _, n, size, _ = model.curvature.shape
    shapes = [(size, 1), (size, 1), (n, 1 + size), (n, 2)]
    scalars = [ca.SX.sym("x", *shape) for shape in shapes]
    add_terms = ca.Function("terms", scalars, [sum(error_terms(model, beta, *scalars).values())])
    point, distance, variance = (ca.MX.sym("x", *shape) for shape in shapes[:3])
    halfway = ca.reshape(ca.mtimes(ca.DM(model.curvature.reshape(-1, size) / 2), distance), size, -1)
    error = add_terms(point, distance, variance, ca.reshape(ca.mtimes(distance.T, halfway), n, 2))
    return ca.Function("step_error", [point, distance, variance], [error], {"always_inline": True})
