"""The performance trajectory's QP, with the states eliminated.

Its variables are the changes of the inputs, in half-ranges, and then two slacks: one for the states' chance
constraints, and one for the limits of the later actions.
"""

import casadi as ca
import numpy as np

from safe_rl_gym.control.costs import QuadraticCost
from safe_rl_gym.control.gaussian import propagate_covariance
from safe_rl_gym.control.limits import path_limits
from safe_rl_gym.control.rollout import Rollout, sensitivities
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.numerics.qp import QuadraticProgram

_FREE_STEPS, _BLOCKS = 10, 10  # later steps move in blocks, so that time grows only linearly with the horizon
_DAMPING = 1e-3
_SLACK_PENALTIES = np.array([1000.0, 1000.0])


def build_condensing(
    learner: Learner, rollout: Rollout, cost: QuadraticCost, beta: float, action_limits: Array
) -> tuple[Buffered, QuadraticProgram]:
    """The QP, and the function that fills it from the rollout. That function also gives, for y as in the costs:

    stages (H, n + m): y;  slopes (H * (n + m), variables): its derivative;  covariances (H, n, n).
    """
    n = learner.plant.n
    m = learner.plant.m
    horizon = len(rollout.points)
    half = learner.plant.scale[learner.plant.n :]
    moves, (limits, low, high) = _moves(horizon, half), path_limits(learner)
    size, is_action = len(moves[0]), np.tile(np.arange(len(low)) >= len(low) - m, horizon)
    on_covariance = ca.sparsify(ca.DM(np.array([np.kron(row, row) for row in limits[:-m, :n]])))
    on_stages = ca.diagcat(*[ca.sparsify(ca.DM(limits))] * horizon)
    first_action = slice(len(low) - m, len(low))
    lows = np.tile(low, horizon)
    highs = np.tile(high, horizon)
    most_margin = np.tile(high - low, horizon) / 4
    lows[first_action], highs[first_action] = -np.inf, np.inf  # it has bounds of its own, without slack

    def condense(
        points: Symbolic,
        centres: Symbolic,
        jacobians: Symbolic,
        variances: Symbolic,
        gain: Symbolic,
        hessians: Symbolic,
        linear: Symbolic,
        direct: Symbolic,
    ) -> dict[str, Symbolic]:
        stages = ca.vertcat(centres, points[n:, :])
        by_step = sensitivities(jacobians, gain, moves)
        slopes = ca.hcat(by_step)
        weighted = ca.hcat(
            [ca.mtimes(*pair) for pair in zip(by_step, ca.horzsplit(hessians, n + m), strict=True)]
        )
        hessian = ca.mtimes(weighted, slopes.T)
        gradient = ca.mtimes(weighted, ca.vec(stages)) + ca.mtimes(slopes, ca.vec(linear))
        gradient += ca.mtimes(ca.sparsify(ca.DM(np.hstack(moves))), ca.vec(direct))
        # In units of the first action's own curvature, the penalties mean the same for every cost.
        unit = 1 / (ca.trace(hessian[:m, :m]) / m + 1e-4 * ca.norm_inf(gradient) + 1e-300)

        covariances = propagate_covariance(jacobians, variances, gain)
        # The feedback within each action reacts to the state before it.
        before = ca.horzcat(np.zeros((n, n)), covariances[:, :-n])
        of_states = ca.mtimes(on_covariance, ca.reshape(covariances, n * n, horizon))
        on_before = ca.hcat([ca.vec(ca.mtimes(row, row.T)) for row in ca.horzsplit(gain)]).T
        of_actions = (
            ca.mtimes(on_before, ca.reshape(before, n * n, horizon)) / np.tile(half**2, (horizon, 1)).T
        )
        spread = ca.sqrt(ca.fabs(ca.vec(ca.vertcat(of_states, of_actions))))
        margins = ca.fmin(beta * spread, most_margin)
        values = ca.mtimes(on_stages, ca.vec(stages))
        above, below = highs - values, values - lows
        # One two-sided row serves both limits: its slack gives way on the side that is nearer.
        side = 1 - 2 * (above < below)
        first = (action_limits.T - ca.repmat(points[n:, 0], 1, 2)) / np.column_stack([half, half])
        return {
            "stages": stages,
            "slopes": slopes,
            "covariances": covariances,
            "hessian": ca.diagcat(unit * hessian + _DAMPING * np.eye(size), np.diag(_SLACK_PENALTIES)),
            "gradient": ca.vertcat(unit * gradient, _SLACK_PENALTIES / 10),
            "columns": ca.horzcat(
                ca.mtimes(slopes, on_stages.T).T, side * (1.0 - is_action), side * (1.0 * is_action)
            ),
            "row_low": margins - below,
            "row_high": above - margins,
            "low": ca.vertcat(first[:, 0], np.full(size - m, -np.inf), 0, 0),
            "high": ca.vertcat(first[:, 1], np.full(size - m + 2, np.inf)),
        }

    program = QuadraticProgram(size + 2, len(lows))
    inputs = rollout.share("points", "centres", "jacobians", "variances", "gain")
    inputs |= {"hessians": cost.hessians, "linear": cost.linear, "direct": cost.direct}
    filled = program.share("hessian", "gradient", "columns", "row_low", "row_high", "low", "high")
    shapes = {"stages": (horizon, n + m), "slopes": (-1, size), "covariances": (horizon, n, n)}
    return Buffered.build(condense, inputs, filled | shapes), program


def _moves(horizon: int, half: Array) -> list[Array]:
    """For each step, the matrix (variables, m) by which the variables move its input."""
    blocks = np.arange(horizon)
    if horizon > _FREE_STEPS + _BLOCKS:
        blocks[_FREE_STEPS:] = _FREE_STEPS + (blocks[_FREE_STEPS:] - _FREE_STEPS) * _BLOCKS // (
            horizon - _FREE_STEPS
        )
    return [np.kron(np.eye(blocks[-1] + 1)[:, [block]], np.diag(half)).astype(float) for block in blocks]
