"""The robust sets around a mean trajectory (the paper's equation 4), and their room within the limits (6c).

With the feedback u_t = k_t + K (y_t - p_t) on a reading y_t, the deviation from the mean grows as

    R_(t+1) = (A_t + B_t K) R_t  +  box(w_t)  +  B_t box(|K| sensor noise + disturbance).
"""

import casadi as ca
import numpy as np

from safe_rl_gym.control.geometry import GEOMETRIES
from safe_rl_gym.control.limits import path_limits
from safe_rl_gym.control.rollout import Rollout, linearisations
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.curvature import CURVATURE_BETA
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Symbolic
from safe_rl_gym.numerics.buffered import Buffered


def build_tube(learner: Learner, settings: Settings, rollout: Rollout) -> Buffered:
    """Maps the rollout to the `shapes`, `extents` and `errors` of a `SafetyPlan`, and also to:

    margins (T, rows): how far R_(t+1), or the feedback within u_t, reaches along each of `path_limits`' rows;
    room (T, 2 * rows): what is then left below each upper limit, and above each lower one;
    crowding (T,): the largest share of a state's or an action's half-range that the set takes up.
    """
    plant, model, geometry = learner.plant, learner.model, GEOMETRIES[settings.geometry]
    n, m, horizon = plant.n, plant.m, len(rollout.points)
    sensor, disturbance = ca.DM(plant.declared.sensor_noise), ca.DM(plant.declared.disturbance)
    limits, low, high = path_limits(learner)
    step_error = _build_step_error(model, settings.beta)

    def tube(
        points: Symbolic,
        centres: Symbolic,
        jacobians: Symbolic,
        variances: Symbolic,
        gain: Symbolic,
        widening: Symbolic,
    ) -> dict[str, Symbolic]:
        directions = ca.vertcat(ca.DM(np.eye(n)), ca.DM(limits[:-m, :n]), gain.T)
        # R_0 holds the states that could have given the reading. The first action has no feedback.
        shape = (
            None
            if sensor.is_zero()
            else geometry.grown(None, None, ca.MX(ca.densify(ca.diag(sensor))), plant.reach)
        )
        extents, reaction, misread = sensor, ca.DM.zeros(m), ca.DM.zeros(m)
        steps = []
        for (closed, b), point, variance in zip(
            linearisations(jacobians, gain),
            ca.horzsplit(points),
            ca.horzsplit(variances, 1 + n + m),
            strict=True,
        ):
            distance = ca.vertcat(extents, reaction + misread + disturbance)
            error = step_error(point, distance, variance) + widening
            generators = ca.densify(ca.diag(error))
            if not (sensor.is_zero() and disturbance.is_zero()):
                generators = ca.horzcat(generators, ca.mtimes(b, ca.diag(misread + disturbance)))
            shape = geometry.grown(shape, closed, generators, plant.reach)

            action_margin = (reaction + misread) / plant.scale[n:]
            sizes = ca.vertsplit(
                geometry.extents(directions, shape), [0, n, directions.size1() - m, directions.size1()]
            )
            extents, state_margin, reaction = sizes
            misread = ca.DM.zeros(m) if sensor.is_zero() else ca.mtimes(ca.fabs(gain.T), sensor)
            crowding = ca.mmax(ca.vertcat(extents, reaction + misread) / ((model.high - model.low) / 2))
            steps.append((shape, extents, error, ca.vertcat(state_margin, action_margin), crowding))

        shapes, *others = zip(*steps, strict=True)
        padded = [ca.horzcat(each, ca.DM.zeros(n, shapes[-1].size2() - each.size2())) for each in shapes]
        found = dict(
            zip(
                ("shapes", "extents", "errors", "margins", "crowding"),
                map(ca.hcat, [padded, *others]),
                strict=True,
            )
        )
        values = ca.mtimes(ca.DM(limits), ca.vertcat(centres, points[n:, :]))
        lows, highs = np.tile(low, (horizon, 1)).T, np.tile(high, (horizon, 1)).T
        lows[-m:, 0], highs[-m:, 0] = (
            -np.inf,
            np.inf,
        )  # the certificate checks the first action itself, exactly
        return found | {
            "room": ca.vertcat(highs - values - found["margins"], values - lows - found["margins"])
        }

    inputs = rollout.share("points", "centres", "jacobians", "variances", "gain") | {"widening": np.zeros(n)}
    by_step = dict.fromkeys(("extents", "errors", "margins", "room"), (horizon, -1))
    return Buffered.build(tube, inputs, {"shapes": (horizon, -1, n), **by_step})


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
        "remainder": max(1.0, beta / CURVATURE_BETA) * (curved[:, 0] + curved[:, 1] * radius),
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
