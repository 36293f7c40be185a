"""The performance trajectory's objectives. Each is a function of y = [the state after a tick, the action in it]."""

from typing import Annotated, NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.backups.backup import Backup, Kind
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.numerics.lanes import at, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.dynamics import Clock
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.scene import TIMES, set_span
from safe_rl_gym.plant.sizes import MAX_POINT, MAX_STATES

_FOLLOWING_TICKS, _FOLLOWING_WEIGHT = 200, 8.0  # the latter of a state's scale, against an action's
_ACTION_PRICE = 0.3  # a full action costs this share of the task cost that it can cause within a few ticks


class Objective(Record):
    """The sum of weights * (y - target)^2 / 2, or of what `stage` gives, and the last state's `terminal` value."""

    horizon: int
    far: int  # see `outlook`
    beta: float
    stage: int  # the addresses of a `Stage`'s kernels, or 0
    stage_cost: int
    convex: int  # whether that Hessian is known to be
    aimed: Annotated[Array, MAX_STATES]  # 1 on the states that have a goal
    clearance: Annotated[Array, MAX_STATES]
    weights: Annotated[Array, MAX_POINT]
    terminal: Annotated[Array, MAX_STATES, MAX_STATES]
    reach: Annotated[Array, MAX_STATES]  # how far a full action moves each state in a tick


class Stage(NamedTuple):
    """Kernels of a scene's [context, times], and then [y, goal, covariance]."""

    cost: Kernel
    slopes: Kernel  # [gradient, Hessian]


@native
def load_stage(model: Model, objective: Objective, y: Array, target: Array, ahead: int) -> int:
    """Fill the scene's inputs for a `Stage`, up to the covariance. Returns where that goes."""
    n, size, scene = model.n, model.n + model.m, model.scene
    set_span(scene, ahead, 1)
    for i in range(size):
        scene.inputs[scene.size + TIMES + i] = at(y, i)
    for i in range(n):
        scene.inputs[scene.size + TIMES + size + i] = spread(objective.aimed[i] * target[i])
    return scene.size + TIMES + size + n


def _stage_inputs(plant: Plant) -> list[Symbolic]:
    n, size = plant.n, len(plant.declared.world.context.values)
    return [
        *map(ca.SX.sym, ["context", "times", "y", "goal"], [size, TIMES, n + plant.m, n]),
        ca.SX.sym("spread", n, n),
    ]


def own_stage(plant: Plant, cost: ca.Function) -> Stage:
    """The user's cost. Its time is that at which the action is taken."""
    context, times, y, goal, _ = inputs = _stage_inputs(plant)
    value = cost(y[: plant.n], y[plant.n :], goal, context, times[1])
    hessian, gradient = ca.hessian(value, y)
    return Stage(Kernel.of(inputs, [value]), Kernel.of(inputs, [gradient, hessian]))


def saturating_stage(plant: Plant, goal: Array, weights: Array) -> Stage:
    """The paper's equation 5. Its `goal` input moves the cost that was declared about this goal."""
    n, (_, _, y, aim, covariance) = plant.n, (inputs := _stage_inputs(plant))
    x = y[:n] - (aim - np.nan_to_num(goal))
    if plant.declared.saturating_residual is not None:
        residual = plant.declared.saturating_residual(x)
    else:
        aimed = np.flatnonzero(weights).tolist()
        residual = (
            (x[aimed] - goal[aimed]) * 2 * np.sqrt(weights[aimed] / (weights * plant.scale[:n] ** 2).max())
        )
    slope = ca.jacobian(residual, y)
    value = expected_saturating_cost(residual, slope[:, :n], covariance)
    # 1 - exp(-q) is concave in q, so its tangent is a quadratic upper bound.
    slopes = [ca.gradient(value, y), (1 - value) * ca.mtimes(slope.T, slope)]
    return Stage(Kernel.of(inputs, [value]), Kernel.of(inputs, slopes))


def saturating_curvature(plant: Plant, stage: Stage, target: Array, goal: Array) -> Array:
    """The Hessian of that stage at the target, for a state that is known exactly."""
    size, unread = len(target), np.zeros(len(plant.declared.world.context.values) + TIMES)
    result = stage.slopes.function(np.r_[unread, target, np.nan_to_num(goal), np.zeros(len(goal) ** 2)])
    return result.full().ravel()[size:].reshape(size, size)


def expected_saturating_cost(residual: Symbolic, slope: Symbolic, covariance: Symbolic) -> Symbolic:
    """E[1 - exp(-|r|^2 / 2)] for a Gaussian state. It is exact if r is linear, as r is linearised at the mean."""
    widened = ca.densify(ca.SX.eye(residual.numel()) + ca.mtimes([slope, covariance, slope.T]))
    factor = ca.chol(widened)
    whitened = ca.solve(factor.T, residual)
    return 1 - ca.exp(-ca.sumsqr(whitened) / 2 - ca.sum1(ca.log(ca.diag(factor))))


def action_weights(plant: Plant, tick: Clock, state_weights: Array) -> Array:
    """As declared, or else so small that they only keep the plan smooth."""
    if plant.declared.action_weights is not None:
        return plant.declared.action_weights
    n = plant.n
    a, b = np.hsplit(plant.linearise(tick, plant.anchor, plant.nominal), [n])
    responses = [np.linalg.matrix_power(a, k) @ b for k in range(min(max(3, n), 6))]
    caused = sum(state_weights @ response**2 for response in responses) * plant.scale[n:] ** 2
    least = max(1e-2 * caused.max(), 1e-6 * state_weights @ plant.scale[:n] ** 2)
    return _ACTION_PRICE * np.maximum(caused, least) / plant.scale[n:] ** 2


def own_curvature(plant: Plant, cost: ca.Function, target: Array, goal: Array) -> Array:
    """The Hessian of the user's cost at the target, made positive."""
    y, units = ca.SX.sym("y", len(target)), np.outer(plant.scale, plant.scale)
    value = cost(y[: plant.n], y[plant.n :], np.nan_to_num(goal), plant.declared.world.context.values, 0)
    hessian = ca.Function("hessian", [y], [ca.hessian(value, y)[0]])
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian(target).full() * units, posinf=0, neginf=0))
    return (vectors * np.abs(values)) @ vectors.T / units


def terminal_value(
    plant: Plant, tick: Clock, backups: tuple[Backup, ...], target: Array, stage: Array
) -> Array:
    """P, (n, n): x' P x is the sum of the later ticks' y' stage y, under the nearest backup.

    Its gain respects the limits on the action, so even a short horizon does not plan to brake harder than it can.
    """
    n = plant.n
    if plant.world.any():
        return _value_of_following(plant, tick, target, stage)
    backup = min(
        backups,
        key=lambda each: (
            each.kind is not Kind.REGULATOR,
            np.linalg.norm((each.anchor - target) / plant.scale),
        ),
    )
    a, b = np.hsplit(plant.linearise(tick, backup.anchor, plant.nominal), [n])
    feedback = np.hstack(
        [backup.gain - backup.lag @ backup.gain, backup.lag]
    )  # on the state and the last action
    power = np.vstack([np.pad(a, [(0, 0), (0, plant.m)]) + b @ feedback, feedback])
    value = power.T @ stage @ power
    for _ in range(backup.horizon.bit_length()):
        value, power = value + power.T @ value @ power, power @ power
    return value[:n, :n]


def _value_of_following(plant: Plant, tick: Clock, target: Array, stage: Array) -> Array:
    """A follower's backup stops, but its task is to keep up. This is under a gain that does, by Riccati's recursion."""
    n, under_way = plant.n, np.minimum(np.maximum(target, plant.low) + 0.1 * plant.scale, plant.high)
    a, b = np.hsplit(plant.linearise(tick, np.r_[under_way[:n], target[n:]], plant.nominal), [n])
    steepest = (stage.diagonal() * plant.scale**2)[:n].max()
    gentle = stage + np.diag(np.r_[np.zeros(n), steepest / _FOLLOWING_WEIGHT / plant.scale[n:] ** 2])
    if not gentle.any():
        return np.zeros((n, n))
    steered, value = (
        np.block([[a, b], [np.zeros((plant.m, n)), np.eye(plant.m)]]),
        np.zeros((n + plant.m,) * 2),
    )
    designed = value.copy()
    for _ in range(_FOLLOWING_TICKS):
        both = steered.T @ (gentle + designed) @ steered
        following = steered @ np.vstack([np.eye(n), -np.linalg.pinv(both[n:, n:]) @ both[n:, :n]])
        designed[:n, :n] = following.T @ (gentle + designed) @ following
        value[:n, :n] = following.T @ (stage + value) @ following
    return value[:n, :n]


def least_of_own(plant: Plant, cost: ca.Function) -> Array:
    """Where the user's cost would be least if it were quadratic, as near to the anchor as may be."""
    y, nowhere = ca.SX.sym("y", len(plant.anchor)), np.zeros(plant.n)
    value = cost(y[: plant.n], y[plant.n :], nowhere, plant.declared.world.context.values, 0)
    slope = np.nan_to_num(ca.Function("slope", [y], [ca.gradient(value, y)])(plant.anchor).full().ravel())
    curvature = own_curvature(plant, cost, plant.anchor, nowhere) * np.outer(plant.scale, plant.scale)
    return plant.anchor - plant.scale * (np.linalg.pinv(curvature, rtol=1e-9) @ (slope * plant.scale))
