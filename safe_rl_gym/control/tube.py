"""The robust sets around a mean trajectory (the paper's equation 4), and their excess over the limits (6c)."""

import casadi as ca
import numpy as np

from safe_rl_gym.control.geometry import GEOMETRIES
from safe_rl_gym.control.rollout import split_jacobians
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.curvature import CURVATURE_BETA
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered


def path_limits(learner: Learner) -> tuple[Array, Array, Array]:
    """low <= rows @ [state, action] <= high: the operating range, the user's constraints, and the actions last.

    Rows are scaled so that 1 is about what a full action changes in one step.
    """
    plant, model = learner.plant, learner.model
    declared, n = plant.declared, plant.n
    on_state = np.pad(np.vstack([np.eye(n), declared.constraint_rows]), [(0, 0), (0, plant.m)])
    rows = np.vstack([on_state, np.eye(plant.m, n + plant.m, n)])
    unlimited = np.full(len(declared.constraint_bounds), -np.inf)
    low = np.r_[model.operating_range[0], unlimited, declared.action_low]
    high = np.r_[model.operating_range[1], declared.constraint_bounds, declared.action_high]
    unit = np.linalg.norm(rows * np.r_[plant.reach, plant.scale[n:]], axis=1)
    return rows / unit[:, None], low / unit, high / unit


def build_tube(learner: Learner, settings: Settings, horizon: int) -> Buffered:
    """Maps a `Rollout`'s arrays to the sets R_1 to R_T, in the layout of `SafetyPlan`, and also to:

    values (T, rows): `path_limits`' rows at [centre of R_(t+1), u_t];
    margins (T, rows): how far the set, or the feedback's reaction to it, reaches along each row;
    crowding (T,): the largest share of an action's or a state's half-range that the set takes up.
    """
    plant, model, geometry = learner.plant, learner.model, GEOMETRIES[settings.geometry]
    n, m, size = plant.n, plant.m, plant.n + plant.m
    sensor, disturbance = ca.DM(plant.declared.sensor_noise), ca.DM(plant.declared.disturbance)
    sizes = {
        "points": (size, horizon),
        "centres": (n, horizon),
        "jacobians": (size, n * horizon),
        "variances": (n, (1 + size) * horizon),
        "gain": (n, m),
        "widening": (n, 1),
    }
    inputs = {name: ca.SX.sym(name, *shape) for name, shape in sizes.items()}
    gain, rows = inputs["gain"].T, ca.sparsify(ca.DM(path_limits(learner)[0]))
    stds = ca.horzsplit(ca.sqrt(inputs["variances"]), 1 + size)

    # R_0 is the box of states that could have given the reading. The first action has no feedback.
    shape = (
        geometry.grown(None, None, _box(sensor), plant.reach) if plant.declared.sensor_noise.any() else None
    )
    extents, reaction, misread = sensor, ca.SX.zeros(m), ca.SX.zeros(m)
    steps = []
    for t, (a, b) in enumerate(split_jacobians(inputs["jacobians"], n)):
        point, centre = inputs["points"][:, t], inputs["centres"][:, t]
        distance = ca.vertcat(extents, reaction + misread + disturbance)
        error = inputs["widening"] + step_error(model, point, distance, stds[t], settings.beta)
        generators = ca.horzcat(_box(error), ca.mtimes(b, _box(misread + disturbance)))
        shape = geometry.grown(shape, a + ca.mtimes(b, gain) if t else a, generators, plant.reach)

        values = ca.mtimes(rows, ca.vertcat(centre, point[n:]))
        margins = ca.vertcat(
            geometry.extents(rows[:-m, :n], shape), ca.mtimes(rows[-m:, n:], reaction + misread)
        )
        extents, reaction = geometry.extents(ca.DM.eye(n), shape), geometry.extents(gain, shape)
        misread = ca.mtimes(ca.fabs(gain), sensor)
        crowding = ca.mmax(ca.vertcat(extents, reaction + misread) / ((model.high - model.low) / 2))
        steps.append((values, margins, extents, shape, error, crowding))

    values, margins, extents, shapes, errors, crowding = zip(*steps, strict=True)
    columns = shapes[-1].size2()
    outputs = {
        "values": ca.hcat(values),
        "margins": ca.hcat(margins),
        "extents": ca.hcat(extents),
        "shapes": ca.hcat([ca.horzcat(shape, ca.SX(n, columns - shape.size2())) for shape in shapes]),
        "errors": ca.hcat(errors),
        "crowding": ca.vcat(crowding),
    }
    by_step = {
        name: (horizon, (inputs | outputs)[name].size1())
        for name in ("points", "centres", "values", "margins", "extents", "errors")
    }
    return Buffered.build(
        "tube",
        inputs,
        outputs,
        jacobians=(horizon, n, size),
        variances=((1 + size) * horizon, n),
        gain=(m, n),
        shapes=(horizon, columns, n),
        **by_step,
    )


def step_error(
    model: ErrorModel, point: Symbolic, distance: Symbolic, std: Symbolic, beta: float
) -> Symbolic:
    """w: how far the true step can be from the linearised mean, anywhere within `distance` of `point`.

    `std` holds the standard deviation of the error, then of each entry of its gradient.
    """
    radius = model.radius_at(point, distance)
    constant, growing = (
        ca.vcat([ca.bilin(ca.sparsify(ca.DM(bound)), distance, distance) / 2 for bound in part])
        for part in model.curvature
    )
    uncertainty = beta * std[:, 0]
    slope_uncertainty = beta * ca.mtimes(std[:, 1:], distance)
    remainder = max(1.0, beta / CURVATURE_BETA) * (constant + growing * radius)
    return uncertainty + slope_uncertainty + remainder + model.floor_at(radius)


def _box(half_widths: Symbolic) -> Symbolic:
    """A box's generators, without those known to be zero."""
    matrix = ca.diag(ca.SX(half_widths))
    return matrix[:, [i for i in range(matrix.size2()) if not matrix[i, i].is_zero()]]
