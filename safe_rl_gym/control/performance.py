"""The performance trajectory: one Gauss-Newton step on a condensed QP, from the last step's plan."""

import time

import numpy as np

from safe_rl_gym.control.actions import ActionFormat, Proposal
from safe_rl_gym.control.condensing import build_condensing
from safe_rl_gym.control.costs import OwnCost, QuadraticCost, SaturatingCost
from safe_rl_gym.control.decision import PerformancePlan
from safe_rl_gym.control.rollout import Rollout
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.problem import Problem
from safe_rl_gym.safe_set.backup import Backup

_JUMP = 3.0  # a state this many reaches from its prediction makes the last plan useless
_LEAST_METRIC = 0.02  # keeps a correction from swinging freely along a direction that the cost barely sees


class PerformancePlanner:
    """Minimises the expected cost (6a), with the state limits as soft chance constraints."""

    def __init__(self, problem: Problem, learner: Learner, settings: Settings, as_sent: ActionFormat) -> None:
        self._learner = learner
        self._backups, self._as_sent, n = problem.backups, as_sent, problem.n_states
        self._scale, self._jump = problem.plant.scale[:n], _JUMP * problem.plant.reach
        self._anchors = np.array([each.anchor[:n] for each in problem.backups])
        self._identity = np.eye(problem.n_actions)
        self._half = problem.plant.scale[n:]
        self.rollout = Rollout(learner, settings.performance_horizon, robust=False)
        quadratic = QuadraticCost if problem.declared.cost is None else OwnCost
        self.cost = (SaturatingCost if settings.cost == "saturating" else quadratic)(
            problem, learner, self.rollout
        )
        self.cost.aim(problem.goal)
        self._condense, self._program = build_condensing(
            learner, self.rollout, self.cost, settings.beta, as_sent.limits
        )

    @np.errstate(
        all="ignore"
    )  # a wild plan may overflow; the solver then fails, and the next step starts clean
    def propose(self, state: Array, last: PerformancePlan | None, deadline: float) -> Proposal | None:
        """The best first action, or None if the solver fails. Its metric holds until the next call."""
        self._learner.load_belief()
        backup, rollout, n = self._nearest_backup(state), self.rollout, len(state)
        rollout.state[:], rollout.gain[:], guess = state, backup.gain, rollout.guess
        if last and len(guess) > 1 and max((abs(state - last.states[0]) - self._jump).tolist()) <= 0:
            guess[:, :n] = last.states
            guess[:-1, n:] = last.actions[1:]
            guess[-1, n:] = last.actions[-1]
            plan = self._improve(deadline)
        else:
            setpoint = backup.nearest_setpoint(state)
            guess[:, :n] = state
            guess[:, n:] = self._as_sent(backup.offset(setpoint) + backup.gain @ state)
            plan = self._improve(deadline)
            # So rough a guess deserves a second step, unless all of the first action is at its limits anyway.
            if (
                plan
                and (np.abs(plan.actions[0] - self._as_sent.limits).min(axis=0) > 1e-3 * self._half).any()
            ):
                plan = self.refine(plan, deadline)
        return plan and Proposal(self._as_sent(plan.actions[0]), self._metric, plan)

    def refine(self, plan: PerformancePlan, deadline: float = np.inf) -> PerformancePlan | None:
        """Another step from the same state."""
        n = len(self._scale)
        self.rollout.guess[1:, :n], self.rollout.guess[:, n:] = plan.states[:-1], plan.actions
        return self._improve(deadline)

    def bend(self, plan: PerformancePlan, action: Array) -> PerformancePlan:
        """The plan just proposed, but starting with this action (6e). Its feedback takes up the difference."""
        n, change = len(self._scale), (action - plan.actions[0]) / self._half
        moved = self._condense.arrays["slopes"][:, : len(action)].dot(change).reshape(len(plan.states), -1)
        return PerformancePlan(plan.states + moved[:, :n], plan.actions + moved[:, n:], plan.covariances)

    def _improve(self, deadline: float) -> PerformancePlan | None:
        if time.perf_counter() > deadline:
            return None
        rollout, n = self.rollout, len(self._scale)
        np.subtract(rollout.guess[:, n:], rollout.guess[:, :n].dot(rollout.gain.T), out=rollout.inputs)
        rollout.inputs[0] += rollout.gain.dot(rollout.state)
        rollout.run()
        self.cost.refresh()
        self._condense.run()
        change = self._program.solve()
        if change is None:
            return None
        arrays = self._condense.arrays
        planned = arrays["stages"] + arrays["slopes"].dot(change[:-2]).reshape(arrays["stages"].shape)
        return PerformancePlan(planned[:, :n], planned[:, n:], arrays["covariances"].copy())

    def _nearest_backup(self, state: Array) -> Backup:
        if len(self._backups) == 1:
            return self._backups[0]
        gaps = (self._anchors - state) / self._scale
        return self._backups[np.vecdot(gaps, gaps).argmin()]

    def _metric(self) -> Array:
        """What a change of the first action costs once the later ones have adapted: a Schur complement."""
        m, hessian = len(self._identity), self._program.hessian
        if m == 1:
            return self._identity
        metric = hessian[:m, :m] - hessian[:m, m:] @ np.linalg.solve(hessian[m:, m:], hessian[m:, :m])
        return (metric + metric.T) / (2 * metric.trace() / m) + _LEAST_METRIC * self._identity
