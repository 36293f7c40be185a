"""Planning for the task: from a goal and a cost to a proposed first action."""

import math
import time
from functools import cache
from typing import NamedTuple

import numpy as np

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.decision import PerformancePlan
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import entry, fill, native
from safe_rl_gym.planning import costs
from safe_rl_gym.planning.costs import Objective
from safe_rl_gym.planning.performance import Performance, count_variables, improve, respond
from safe_rl_gym.planning.starts import nearest_law, rest_near
from safe_rl_gym.plant.model import Model
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import Settings

_JUMP = 3.0  # a state this many reaches from its prediction makes the last plan useless
_COLD_STEPS = 2  # so rough a guess as standing still deserves a second step
_LEAST_METRIC = 0.02  # keeps a correction from swinging freely along a direction that the cost barely sees


class Proposal(NamedTuple):
    """`metric` and `bend` hold until the planner's next call."""

    action: Array  # (m,)
    metric: Array  # (m, m) what a change of it costs once the later ones have adapted, in half-ranges
    plan: PerformancePlan


@cache
def scratch() -> np.ndarray:
    return Performance.new()


class PerformancePlanner:
    """Minimises the expected cost (6a), with the state limits as soft chance constraints."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        plant, cost, self._horizon = problem.plant, problem.declared.cost, settings.performance_horizon
        self._problem, self._saturating, self._stage = problem, settings.cost == "saturating", None
        if self._saturating:
            self._stage = costs.saturating_stage(plant, problem.goal, problem.state_weights)
        elif cost is not None:
            self._stage = costs.own_stage(plant, cost)
        self._objective = Objective.new(
            horizon=self._horizon,
            beta=settings.beta,
            stage=self._stage.address if self._stage else 0,
            convex=self._saturating,
            reach=np.minimum(problem.stride * plant.reach, plant.scale[: plant.n]),
        )
        self._models, self._laws, self._scratch = (
            problem.safeguards.models,
            problem.safeguards.laws,
            scratch(),
        )
        self._metric, self._no_plan = np.eye(plant.m), np.zeros((0, plant.n + plant.m))
        self._bends = np.zeros((plant.m, self._horizon, plant.n + plant.m))
        self.aim(problem.goal)
        # Native code loads at its first call, which must not be one of the plant's steps.
        self.propose(plant.anchor[: plant.n].copy(), plant.declared_box.copy(), None, math.inf)

    def aim(self, goal: Array) -> None:
        """Set the goal, (n,), which has NaN on the free states."""
        problem, plant, tick = self._problem, self._problem.plant, self._problem.safeguards.bounds.tick
        if self._saturating and (np.isnan(goal) != np.isnan(problem.goal)).any():
            raise ValueError(
                "with the saturating cost, a new goal must be on the same states as the problem's"
            )
        target, weights = plant.rest_point(goal), np.zeros(len(plant.anchor))
        if self._saturating and self._stage:
            stage = costs.saturating_curvature(self._stage, target, goal)
        elif problem.declared.cost is None:
            state_weights = problem.weights_for(goal)
            weights = 2 * np.r_[state_weights, costs.action_weights(plant, tick, state_weights)]
            stage = np.diag(weights)
        else:
            stage = costs.own_curvature(plant, problem.declared.cost, target, goal)
        terminal = costs.terminal_value(plant, tick, problem.backups, target, stage)
        fill(self._objective, goal=np.nan_to_num(goal), target=target, weights=weights, terminal=terminal)

    def propose(
        self, state: Array, box: Array, last: PerformancePlan | None, deadline: float
    ) -> Proposal | None:
        """The best first action for the estimated plant, or None if the solver fails or the deadline has passed."""
        if deadline < math.inf and time.perf_counter() > deadline:
            return None
        n, stages = len(state), np.empty(self._bends.shape[1:])
        covariances = np.empty((self._horizon, n, n))
        guess = self._no_plan if last is None else last.stages
        if not _plan(
            self._models, self._laws, self._objective, self._scratch, box, state, guess,
            stages, covariances, self._metric, self._bends,
        ):  # fmt: skip
            return None
        return Proposal(stages[0, n:], self._metric, PerformancePlan(stages, covariances))

    def bend(self, plan: PerformancePlan, action: Array) -> None:
        """Make the plan just proposed start with this action (6e). Its feedback takes up the difference."""
        change = action - plan.stages[0, -len(action) :]
        plan.stages[:] += change.dot(self._bends.reshape(len(action), -1)).reshape(plan.stages.shape)


@entry
def _plan(
    models: Model, laws: Law, objectives: Objective, scratches: Performance, box: Array, state: Array, last: Array,
    stages: Array, covariances: Array, metric: Array, bends: Array,
) -> bool:  # fmt: skip
    model, objective, work = models[0], objectives[0], scratches[0]
    law, n, m, horizon = laws[nearest_law(model, laws, -1, state)], model.n, model.m, objective.horizon
    warm = _guess(model, law, objective, state, last, work)
    for _ in range(1 if warm else _COLD_STEPS):
        if not improve(model, law, objective, box, state, work, covariances):
            return False
        respond(model, law, horizon, work.program.solution, True, work, stages)
        for t in range(horizon):
            for i in range(n + m):
                stages[t, i] += work.guess[t, i]
                work.guess[t, i] = min(max(stages[t, i], model.low[i]), model.high[i])

    # With the first action last among the variables, its Schur complement is the end of the Cholesky factor.
    size, factor, variables, trace = (
        count_variables(m, horizon),
        work.program.hessian,
        work.program.direction,
        0.0,
    )
    for i in range(m):
        for j in range(m):
            metric[i, j] = 0.0
            for source in range(size - m, size - m + min(i, j) + 1):
                metric[i, j] += factor[size - m + i, source] * factor[size - m + j, source]
        trace += metric[i, i] / m
    for i in range(m):
        for j in range(m):
            metric[i, j] = metric[i, j] / trace + (_LEAST_METRIC if i == j else 0.0)
        for variable in range(size):
            variables[variable] = 1 / model.scale[n + i] if variable == size - m + i else 0.0
        respond(model, law, horizon, variables, False, work, bends[i])
    return True


@native
def _guess(
    model: Model, law: Law, objective: Objective, state: Array, last: Array, work: Performance
) -> bool:
    """The last plan one step on, if the state is where that expected. Otherwise standing still, and False."""
    n, horizon, share = model.n, objective.horizon, 1 / model.tick.stride
    warm = len(last) == horizon > 1
    for i in range(n if warm else 0):
        warm &= abs(state[i] - last[0, i]) <= _JUMP * objective.reach[i] + (1 - share) * model.scale[i]
    for i in range(n + model.m):
        still = state[i] if i < n else rest_near(model, law, state, i - n)
        for j in range(n if i >= n else 0):
            still += law.gain[i - n, j] * state[j]
        for t in range(horizon):
            value = last[t, i] + share * (last[min(t + 1, horizon - 1), i] - last[t, i]) if warm else still
            work.guess[t, i] = min(max(value, model.low[i]), model.high[i])
    return warm
