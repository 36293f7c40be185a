"""The performance trajectory: one Gauss-Newton step on a condensed QP, from the last step's plan."""

import time

import casadi as ca
import numpy as np

from safe_rl_gym.control.costs import Cost, OwnCost, QuadraticCost, SaturatingCost
from safe_rl_gym.control.decision import PerformancePlan
from safe_rl_gym.control.gaussian import propagate_covariance
from safe_rl_gym.control.guard import ActionFormat, Proposal
from safe_rl_gym.control.rollout import Rollout, sensitivities
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.control.tube import path_limits
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.numerics.qp import QuadraticProgram
from safe_rl_gym.problem import Problem

_FREE_STEPS, _BLOCKS = 10, 10  # later steps move in blocks, so that time grows only linearly with the horizon
_COLD_ITERATIONS = 3
_JUMP = 3.0  # a state this many reaches from its prediction makes the last plan useless
_DAMPING = 1e-3
_SLACK_PENALTIES = np.array(
    [10.0, 1000.0]
)  # on breaking the states' chance constraints, and the later actions'


class PerformancePlanner:
    """Minimises the expected cost (6a), with the state limits as soft chance constraints.

    The variables are the changes of the inputs, in half-ranges, and then two slacks.
    """

    def __init__(self, problem: Problem, learner: Learner, settings: Settings, as_sent: ActionFormat) -> None:
        self._problem, self._as_sent, self._horizon = problem, as_sent, settings.performance_horizon
        n, m, horizon = problem.n_states, problem.n_actions, settings.performance_horizon
        self._half = problem.plant.scale[n:]
        blocks = np.arange(horizon)
        if horizon > _FREE_STEPS + _BLOCKS:
            blocks[_FREE_STEPS:] = _FREE_STEPS + (blocks[_FREE_STEPS:] - _FREE_STEPS) * _BLOCKS // (
                horizon - _FREE_STEPS
            )
        moves = [np.kron(np.eye(blocks[-1] + 1)[block], np.diag(self._half)) for block in blocks]

        self.rollout = Rollout(learner, horizon, with_gradient=False)
        self._condense = _build_condensing(learner, settings.beta, moves)
        self.cost: Cost
        if settings.cost == "saturating":
            self.cost = SaturatingCost(problem, learner, self.rollout, moves)
        else:
            self.cost = (QuadraticCost if problem.declared.cost is None else OwnCost)(problem, horizon)

        size = moves[0].shape[1]
        self._program = QuadraticProgram(size + 2, len(self._condense.arrays["low"]))
        self._program.hessian[size:, size:] = np.diag(_SLACK_PENALTIES)
        self._program.gradient[size:], self._program.low[size:] = _SLACK_PENALTIES / 10, 0
        self._damping, self._unit_metric = _DAMPING * np.eye(size), np.eye(m)
        self._anchors = np.array([backup.anchor[:n] for backup in problem.backups]) / problem.plant.scale[:n]

    def propose(self, state: Array, last: PerformancePlan | None, deadline: float) -> Proposal | None:
        """The best first action, or None if the solver fails."""
        backup = self._problem.backups[0]
        if len(self._anchors) > 1:
            gaps = self._anchors - state / self._problem.plant.scale[: len(state)]
            backup = self._problem.backups[np.vecdot(gaps, gaps).argmin()]
        inputs = np.empty((self._horizon, len(self._half)))
        if (
            last is not None
            and self._horizon > 1
            and (np.abs(state - last.states[0]) <= _JUMP * self._problem.plant.reach).all()
        ):
            inputs[:-1] = last.actions[1:] - last.states[:-1] @ backup.gain.T
            inputs[-1], iterations = inputs[-2], 1
        else:
            inputs[:], iterations = backup.offset(backup.nearest_setpoint(state)), _COLD_ITERATIONS
        inputs[0] = self._as_sent(inputs[0] + backup.gain @ state)
        for iteration in range(iterations):
            proposal = None if time.perf_counter() > deadline else self.improve(state, inputs, backup.gain)
            if proposal is None or proposal.performance is None or iteration + 1 == iterations:
                break
            inputs = proposal.performance.actions.copy()
            inputs[1:] -= proposal.performance.states[:-1] @ backup.gain.T
        return proposal

    def improve(self, state: Array, inputs: Array, gain: Array) -> Proposal | None:
        """One Gauss-Newton step from `inputs`, (H, m), which are as `Rollout` takes them."""
        arrays, program, n, m = self._condense.arrays, self._program, len(state), len(self._half)
        mean = self.rollout(state, inputs, gain, arrays["variances"])
        arrays["points"][:], arrays["centres"][:], arrays["jacobians"][:] = (
            mean["points"],
            mean["centres"],
            mean["jacobians"],
        )
        arrays["gain"][:] = gain
        self._condense.run()

        stages, slopes = arrays["stages"], arrays["slopes"]
        hessians, gradient = self.cost.expand(mean, stages, slopes)
        flat = slopes.reshape(stages.size, -1)
        hessian = flat.T @ (hessians @ slopes).reshape(flat.shape)
        # In units of the first action's own curvature, the penalties mean the same for every cost.
        unit = 1 / (hessian[:m, :m].trace() / m + 1e-4 * float(np.abs(gradient).max()) + 1e-300)
        program.hessian[:-2, :-2], program.gradient[:-2] = unit * hessian + self._damping, unit * gradient
        program.rows.T[:], program.row_low[:], program.row_high[:] = (
            arrays["rows"],
            arrays["low"],
            arrays["high"],
        )
        program.low[:m], program.high[:m] = (self._as_sent.limits - inputs[0]) / self._half
        change = program.solve()
        if change is None:
            return None
        planned = stages + (flat @ change[:-2]).reshape(stages.shape)
        plan = PerformancePlan(planned[:, :n], planned[:, n:], arrays["covariances"].copy())
        return Proposal(self._as_sent(planned[0, n:]), self._metric(program.hessian[:-2, :-2]), plan)

    def _metric(self, hessian: Array) -> Array:
        """What a change of the first action costs once the later ones have adapted: a Schur complement."""
        m = len(self._half)
        if m == 1:
            return self._unit_metric
        metric = hessian[:m, :m] - hessian[:m, m:] @ np.linalg.solve(hessian[m:, m:], hessian[m:, :m])
        return (metric + metric.T) / (2 * metric.trace() / m) + 0.02 * self._unit_metric


def _build_condensing(learner: Learner, beta: float, moves: list[Array]) -> Buffered:
    """Maps a `Rollout`'s arrays to the stages, their slopes and covariances, and the QP's constraints."""
    n, m, horizon = learner.plant.n, learner.plant.m, len(moves)
    sizes = {
        "points": (n + m, horizon),
        "centres": (n, horizon),
        "jacobians": (n + m, n * horizon),
        "variances": (n, horizon),
        "gain": (n, m),
    }
    inputs = {name: ca.SX.sym(name, *shape) for name, shape in sizes.items()}
    stages = ca.vertcat(inputs["centres"], inputs["points"][n:, :])
    slopes = sensitivities(inputs["jacobians"], inputs["gain"].T, moves)
    covariances = propagate_covariance(n, m, horizon)(
        inputs["jacobians"], inputs["variances"], inputs["gain"]
    )

    limits, low, high = path_limits(learner)
    limits, is_action = ca.sparsify(ca.DM(limits)), np.arange(len(low)) >= len(low) - m
    parts = []
    for t, covariance in enumerate(ca.horzsplit(covariances, n)):
        values = ca.mtimes(limits, stages[:, t])
        spread = ca.sqrt(ca.fabs(ca.sum2(ca.mtimes(limits[:, :n], covariance) * limits[:, :n])))
        margins = ca.fmin(beta * spread, (high - low) / 4)
        # One two-sided row serves both limits: its slack gives way on the side that is nearer.
        side = ca.if_else(high - values < values - low, -1, 1)
        rows = ca.horzcat(ca.mtimes(limits, slopes[t]), side * ~is_action, side * is_action)
        used = slice(None) if t else slice(0, len(low) - m)  # the first action has bounds of its own
        parts.append([each[used, :] for each in (rows, low + margins - values, high - margins - values)])
    rows, row_low, row_high = (ca.vcat(each) for each in zip(*parts, strict=True))
    outputs = {
        "stages": stages,
        "slopes": ca.vcat(slopes).T,
        "covariances": covariances,
        "rows": rows,
        "low": row_low,
        "high": row_high,
    }
    return Buffered.build(
        "condense",
        inputs,
        outputs,
        points=(horizon, n + m),
        centres=(horizon, n),
        jacobians=(horizon, n, n + m),
        variances=(horizon, n),
        gain=(m, n),
        stages=(horizon, n + m),
        slopes=(horizon, n + m, moves[0].shape[1]),
        covariances=(horizon, n, n),
    )
