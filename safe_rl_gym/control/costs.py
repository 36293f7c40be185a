"""The performance trajectory's objectives, each as a convex quadratic model about the current rollout."""

import casadi as ca
import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from safe_rl_gym.control.gaussian import expected_saturating_cost, propagate_covariance
from safe_rl_gym.control.rollout import Rollout
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.problem import Problem

_ACTION_PRICE = 0.3  # a full action costs this share of the task cost that it can cause within a few steps


class QuadraticCost:
    """The task's cost, a small price on the action, and a terminal value.

    With y_t = [state after step t, action of step t], every cost is modelled as

        the sum over t of  y_t' hessians[t] y_t / 2  +  linear[t] @ y_t  +  direct[t] @ inputs[t].
    """

    def __init__(self, problem: Problem, learner: Learner, rollout: Rollout) -> None:
        self._problem, self._rollout = problem, rollout
        self.hessians = np.zeros((*rollout.points.shape, rollout.points.shape[1]))
        self.linear, self.direct = np.zeros_like(rollout.points), np.zeros_like(rollout.inputs)

    def aim(self, goal: Array) -> None:
        """Set the goal, (n,), which has NaN on the free states."""
        problem, n = self._problem, self._problem.n_states
        target = problem.plant.rest_point(goal)
        stage = 2 * np.diag(np.r_[problem.weights_for(goal), _action_weights(problem, goal)])
        self.hessians[:] = stage
        self.hessians[-1, :n, :n] += _terminal_value(problem, target, stage)
        self.linear[:] = -self.hessians @ target

    def refresh(self) -> None:
        """Remake the model about the rollout's current trajectory. A quadratic cost is its own model."""

    def _centre_on_rollout(self, gradients: Array | float) -> None:
        stages = np.hstack([self._rollout.centres, self._rollout.points[:, self._problem.n_states :]])
        self.linear[:] = gradients - np.vecdot(self.hessians, stages[:, None])


class OwnCost(QuadraticCost):
    """The user's cost(x, u, goal), with its Hessian made positive, and a terminal value about the goal."""

    def __init__(self, problem: Problem, learner: Learner, rollout: Rollout) -> None:
        super().__init__(problem, learner, rollout)
        assert problem.declared.cost is not None
        n, (horizon, size) = problem.n_states, rollout.points.shape
        y, aim = ca.SX.sym("y", size), ca.SX.sym("goal", n)
        self._stage = ca.Function(
            "stage", [y, aim], list(ca.hessian(problem.declared.cost(y[:n], y[n:], aim), y))
        )

        def derivatives(points: Symbolic, centres: Symbolic, goal: Symbolic) -> dict[str, Symbolic]:
            hessians, gradients = self._stage.map(horizon)(ca.vertcat(centres, points[n:, :]), goal)
            return {"hessians": hessians, "gradients": gradients}

        inputs = rollout.share("points", "centres") | {"goal": np.zeros(n)}
        self._call = Buffered.build(
            derivatives, inputs, {"hessians": self.hessians, "gradients": (horizon, size)}
        )
        self._units = np.outer(problem.plant.scale, problem.plant.scale)

    def aim(self, goal: Array) -> None:
        self._target = self._problem.plant.rest_point(goal)
        self._call.arrays["goal"][:] = np.nan_to_num(goal)
        stage = self._positive(self._stage(self._target, np.nan_to_num(goal))[0].full())
        self._terminal = _terminal_value(self._problem, self._target, stage)

    def refresh(self) -> None:
        self._call.run()
        gradients, n = self._call.arrays["gradients"], self._problem.n_states
        # A cost without curvature, such as |x|, would jump about, so its slope limits the step.
        damping = 0.1 * np.abs(gradients * self._problem.plant.scale)[:, None] * np.eye(len(self._units))
        self.hessians[:] = self._positive(self.hessians) + damping / self._units
        self.hessians[-1, :n, :n] += self._terminal
        gradients[-1, :n] += self._terminal @ (self._rollout.centres[-1] - self._target[:n])
        self._centre_on_rollout(gradients)

    def _positive(self, hessians: Array) -> Array:
        values, vectors = np.linalg.eigh(np.nan_to_num(hessians * self._units, posinf=0, neginf=0))
        return (vectors * np.abs(values)[..., None, :]) @ vectors.mT / self._units


class SaturatingCost(QuadraticCost):
    """The paper's equation 5. Its gradient runs through the covariances too, so it can seek uncertainty."""

    def __init__(self, problem: Problem, learner: Learner, rollout: Rollout) -> None:
        super().__init__(problem, learner, rollout)
        n, m, rows = problem.n_states, problem.n_actions, learner.gp.root.shape[1]
        x, covariance = ca.SX.sym("x", n), ca.SX.sym("covariance", n, n)
        residual = _saturating_residual(problem, x)
        value = expected_saturating_cost(residual, x, covariance)
        slope = ca.jacobian(residual, x)
        # 1 - exp(-q) is concave in q, so its tangent is a quadratic upper bound.
        hessian = ca.diagcat((1 - value) * ca.mtimes(slope.T, slope), ca.SX(m, m))
        stages = ca.Function("stage", [x, covariance], [value, hessian]).map(len(rollout.points))

        def expected(root: Symbolic, shift: Symbolic, **given: Symbolic) -> dict[str, Symbolic]:
            mean = rollout.call.function(**given)
            squares = ca.mtimes(mean["features"].T, root) ** 2
            variances = ca.hcat([ca.sum2(part) for part in ca.horzsplit(squares, rows)]).T
            values, hessians = stages(
                mean["centres"] - shift, propagate_covariance(mean["jacobians"], variances, given["gain"])
            )
            return {
                "value": ca.sum2(values),
                "direct": ca.gradient(ca.sum2(values), given["inputs"]),
                "hessians": hessians,
            }

        inputs = rollout.share("state", "inputs", "gain", "guess") | {
            "weights": learner.gp.mean,
            "root": learner.gp.root,
            "shift": np.zeros(n),
        }
        self.call = Buffered.build(expected, inputs, {"hessians": self.hessians, "direct": self.direct})

    def aim(self, goal: Array) -> None:
        if (np.isnan(goal) != np.isnan(self._problem.goal)).any():
            raise ValueError(
                "with the saturating cost, a new goal must be on the same states as the problem's"
            )
        self.call.arrays["shift"][:] = np.nan_to_num(goal - self._problem.goal)

    def refresh(self) -> None:
        self.call.run()
        self._centre_on_rollout(0.0)


def _saturating_residual(problem: Problem, x: ca.SX) -> ca.SX:
    if problem.declared.saturating_residual is not None:
        return problem.declared.saturating_residual(x)
    aimed = np.flatnonzero(problem.state_weights).tolist()
    widest = (problem.state_weights * problem.plant.scale[: problem.n_states] ** 2).max()
    return (x[aimed] - problem.goal[aimed]) * 2 * np.sqrt(problem.state_weights[aimed] / widest)


def _action_weights(problem: Problem, goal: Array) -> Array:
    """As declared, or else so small that they only keep the plan smooth."""
    if problem.declared.action_weights is not None:
        return problem.declared.action_weights
    plant = problem.plant
    a, b = _linearise(problem, plant.anchor)
    responses = [np.linalg.matrix_power(a, k) @ b for k in range(max(3, plant.n))]
    caused = (
        sum(problem.weights_for(goal) @ response**2 for response in responses) * plant.scale[plant.n :] ** 2
    )
    return _ACTION_PRICE * np.maximum(caused, 1e-2 * caused.max()) / plant.scale[plant.n :] ** 2


def _terminal_value(problem: Problem, target: Array, stage: Array) -> Array:
    """P, (n, n): x' P x is the sum of all later stages' y' stage y, under the nearest backup's gain.

    That gain respects the limits on the action, so even a short horizon does not plan to brake harder than it can.
    """
    scale, n = problem.plant.scale, problem.n_states
    backup = min(problem.backups, key=lambda each: np.linalg.norm((each.anchor - target) / scale))
    a, b = _linearise(problem, backup.anchor)
    following = np.vstack([a + b @ backup.gain, backup.gain]) * scale[:n] / scale[:, None]
    value = solve_discrete_lyapunov(
        following[:n].T, following.T @ (stage * np.outer(scale, scale)) @ following
    )
    return value / np.outer(scale[:n], scale[:n])


def _linearise(problem: Problem, z: Array) -> list[Array]:
    dynamics = problem.plant.dynamics
    return np.hsplit(dynamics.linearise(z, problem.plant.parameters[:1])[1][0], [problem.n_states])
