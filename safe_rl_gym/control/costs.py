"""The performance trajectory's objective. Each cost gives a gradient and a positive Hessian for the QP.

A stage is y_t = [state after step t, action of step t]; `slopes` is d y / d variables, (H, n + m, variables).
"""

from typing import Protocol

import casadi as ca
import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from safe_rl_gym.control.gaussian import expected_saturating_cost, propagate_covariance
from safe_rl_gym.control.rollout import Rollout
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.problem import Problem

_ACTION_PRICE = 0.02  # a full action costs this share of the task cost that it can cause within a few steps


class Cost(Protocol):
    def aim(self, goal: Array) -> None:
        """Change the goal, (n,), which has NaN on the free states."""

    def expand(self, mean: dict[str, Array], stages: Array, slopes: Array) -> tuple[Array, Array]:
        """Each stage's Hessian, (H, n + m, n + m), and the gradient in the variables."""


class QuadraticCost:
    """The task's cost, a small price on the action, and a terminal value.

    The terminal value is what the task would still cost under the backup's gain. That gain respects the
    limits on the action, so even a short horizon does not plan to brake harder than it can.
    """

    def __init__(self, problem: Problem, horizon: int) -> None:
        self._problem, self._horizon = problem, horizon
        self.aim(problem.goal)

    def aim(self, goal: Array) -> None:
        problem, n = self._problem, self._problem.n_states
        self._target = problem.plant.rest_point(goal)
        stage = np.diag(np.r_[problem.weights_for(goal), action_weights(problem, goal)])
        self._hessians = np.tile(2 * stage, (self._horizon, 1, 1))
        self._hessians[-1, :n, :n] += 2 * terminal_value(problem, self._target, stage)

    def expand(self, mean: dict[str, Array], stages: Array, slopes: Array) -> tuple[Array, Array]:
        gradients = (self._hessians @ (stages - self._target)[:, :, None]).ravel()
        return self._hessians, gradients @ slopes.reshape(len(gradients), -1)


class OwnCost:
    """The user's cost(x, u, goal), with its Hessian made positive, and a terminal value about the goal."""

    def __init__(self, problem: Problem, horizon: int) -> None:
        assert problem.declared.cost is not None
        self._problem, n, size = problem, problem.n_states, problem.n_states + problem.n_actions
        y, goal = ca.SX.sym("y", size), ca.SX.sym("goal", n)
        self._stage = ca.Function(
            "stage", [y, goal], list(ca.hessian(problem.declared.cost(y[:n], y[n:], goal), y))
        )
        stages, aimed = ca.MX.sym("stages", size, horizon), ca.MX.sym("goal", n)
        outputs = dict(zip(("hessians", "gradients"), self._stage.map(horizon)(stages, aimed), strict=True))
        by_step = (horizon, size)
        self._call = Buffered.build(
            "own_cost",
            {"stages": stages, "goal": aimed},
            outputs,
            stages=by_step,
            gradients=by_step,
            hessians=(*by_step, size),
        )
        self._units = np.outer(problem.plant.scale, problem.plant.scale)
        self.aim(problem.goal)

    def aim(self, goal: Array) -> None:
        self._target = self._problem.plant.rest_point(goal)
        self._call.arrays["goal"][:] = np.nan_to_num(goal)
        stage = self._positive(self._stage(self._target, np.nan_to_num(goal))[0].full()) / 2
        self._terminal = 2 * terminal_value(self._problem, self._target, stage)

    def expand(self, mean: dict[str, Array], stages: Array, slopes: Array) -> tuple[Array, Array]:
        arrays, n = self._call.arrays, self._problem.n_states
        arrays["stages"][:] = stages
        self._call.run()
        hessians, gradients = self._positive(arrays["hessians"]), arrays["gradients"]
        # A cost without curvature, such as |x|, would jump about: let its slope limit the step.
        scaled = np.abs(gradients * self._problem.plant.scale)
        hessians += np.eye(len(self._units)) * 0.1 * scaled[:, None] / self._units
        hessians[-1, :n, :n] += self._terminal
        gradients[-1, :n] += self._terminal @ (stages[-1] - self._target)[:n]
        return hessians, gradients.ravel() @ slopes.reshape(gradients.size, -1)

    def _positive(self, hessians: Array) -> Array:
        values, vectors = np.linalg.eigh(np.nan_to_num(hessians * self._units, posinf=0, neginf=0))
        return (vectors * np.abs(values)[..., None, :]) @ vectors.mT / self._units


class SaturatingCost:
    """The paper's equation 5. Its gradient runs through the covariances too, so it can seek uncertainty."""

    def __init__(self, problem: Problem, learner: Learner, rollout: Rollout, moves: list[Array]) -> None:
        self._problem, self._gp, self._moves = problem, learner.gp, np.vstack(moves)
        n, m, size, horizon = problem.n_states, problem.n_actions, learner.model.features.size, len(moves)
        rows = learner.gp.root.shape[1]
        inputs = dict(zip(rollout.function.name_in(), rollout.function.mx_in(), strict=True))
        inputs |= {"root": ca.MX.sym("root", size, n * rows), "shift": ca.MX.sym("shift", n)}
        _, centres, jacobians, features = rollout.function(*list(inputs.values())[:4])
        variances = ca.vcat(
            [ca.sum1(ca.mtimes(root.T, features) ** 2) for root in ca.horzsplit(inputs["root"], rows)]
        )

        x, covariance = ca.SX.sym("x", n), ca.SX.sym("covariance", n, n)
        residual = saturating_residual(problem, x)
        value, slope = expected_saturating_cost(residual, x, covariance), ca.jacobian(residual, x)
        # 1 - exp(-q) is concave in q, so its tangent is a quadratic upper bound.
        hessian = ca.diagcat((1 - value) * ca.mtimes(slope.T, slope), ca.SX(m, m))
        stage = ca.Function("stage", [x, covariance], [value, hessian])
        covariances = propagate_covariance(n, m, horizon)(jacobians, variances, inputs["gain"])
        values, hessians = stage.map(horizon)(centres - inputs["shift"], covariances)
        outputs = {
            "value": ca.sum2(values),
            "gradient": ca.gradient(ca.sum2(values), inputs["inputs"]),
            "hessians": hessians,
        }
        self._call = Buffered.build(
            "saturating_cost",
            inputs,
            outputs,
            inputs=(horizon, m),
            gain=(m, n),
            weights=(n, size),
            root=(n, rows, size),
            hessians=(horizon, n + m, n + m),
        )

    def aim(self, goal: Array) -> None:
        if (np.isnan(goal) != np.isnan(self._problem.goal)).any():
            raise ValueError(
                "with the saturating cost, a new goal must be on the same states as the problem's"
            )
        self._call.arrays["shift"][:] = np.nan_to_num(goal - self._problem.goal)

    def expand(self, mean: dict[str, Array], stages: Array, slopes: Array) -> tuple[Array, Array]:
        arrays = self._call.arrays
        for name in ("state", "inputs", "gain", "weights"):
            arrays[name][:] = mean[name]
        arrays["root"][:] = self._gp.root
        self._call.run()
        return arrays["hessians"], arrays["gradient"].ravel() @ self._moves


def saturating_residual(problem: Problem, x: ca.SX) -> ca.SX:
    if problem.declared.saturating_residual is not None:
        return problem.declared.saturating_residual(x)
    aimed = np.flatnonzero(problem.state_weights).tolist()
    widest = (problem.state_weights * problem.plant.scale[: problem.n_states] ** 2).max()
    return (x[aimed] - problem.goal[aimed]) * 2 * np.sqrt(problem.state_weights[aimed] / widest)


def action_weights(problem: Problem, goal: Array) -> Array:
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


def terminal_value(problem: Problem, target: Array, stage: Array) -> Array:
    """P, (n, n): x' P x is the sum of all later stages' y' stage y, under the nearest backup's gain."""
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
    return np.hsplit(dynamics.linearise(z, dynamics.parameters[:1])[1][0], [problem.n_states])
