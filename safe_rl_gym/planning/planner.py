"""Planning for the task: from a goal and a cost to a proposed first action."""

import math
import time
from functools import cache
from typing import NamedTuple

import numpy as np

from safe_rl_gym.core import Memory
from safe_rl_gym.decision import PerformancePlan
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.goals import Aim
from safe_rl_gym.numerics.alarm import CLOCK
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import fill
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning import costs
from safe_rl_gym.planning.costs import Objective
from safe_rl_gym.planning.course import CLEARANCE
from safe_rl_gym.planning.outlook import FAR_TICKS, look_far
from safe_rl_gym.planning.proposing import FAILED, Proposing, propose
from safe_rl_gym.planning.route import Moves
from safe_rl_gym.planning.targets import Targets
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON, Settings

_SHORTER = 0.75
_MOST_PREVIEW = 20  # ticks
_STAYING = 20  # a far plan's last state is taken to last for so many horizons


class Proposal(NamedTuple):
    """`metric` and `bend` hold until the planner's next call."""

    action: Array  # (m,)
    metric: Array  # (m, m) what a change of it costs once the later ones have adapted, in half-ranges
    plan: PerformancePlan


@cache
def scratch() -> np.ndarray:
    return Proposing.new()


class PerformancePlanner:
    """Minimises the expected cost (6a), with the state limits as soft chance constraints."""

    def __init__(self, problem: Problem, settings: Settings, aim: Aim) -> None:
        plant, cost = problem.plant, problem.declared.cost
        self._problem, self._settings, self._far = problem, settings, look_far(problem.safeguards)
        self._safeguards = safeguards = self._far.safeguards if self._far else problem.safeguards
        self._saturating, self._stage, self._stride = (
            settings.cost == "saturating",
            None,
            safeguards.bounds.tick.stride,
        )
        if self._saturating:
            self._aimed_first = problem.aim if problem.aim.exists else aim
            weights = problem.weights_for(self._needed(self._aimed_first).first)
            self._stage = costs.saturating_stage(plant, self._aimed_first.first, weights)
        elif cost is not None:
            self._stage = costs.own_stage(plant, cost)
        self._objective, self._moves = Objective.new(), Moves.new()
        fill(self._objective, beta=settings.beta, convex=self._saturating, far=bool(self._far))
        fill(self._objective, reach=np.minimum(self._stride * plant.reach, plant.scale[: plant.n]))
        if self._stage:
            fill(self._objective, stage=self._stage.slopes.address)
        if self._far:
            self._prepare_to_look_far()
        self._models, self._laws, self._scratch = safeguards.models, safeguards.laws, scratch()
        self._metric, self._no_plan = np.eye(plant.m), np.zeros((0, plant.n + plant.m))
        self._any_action = np.full(plant.m, np.nan)
        self._rate = np.maximum(problem.declared.action_rate - 2 * plant.rounding[plant.n :], 0)
        self.aim(aim)
        # Native code loads at its first call, which must not be one of the plant's steps.
        start = Moment(problem.declared.world.context)
        self.propose(
            plant.anchor[: plant.n].copy(), plant.declared_box.copy(), Memory.empty(), math.inf, start
        )

    def aim(self, aim: Aim) -> None:
        problem, plant, safeguards = self._problem, self._problem.plant, self._safeguards
        goal, tick, n = self._needed(aim).first, safeguards.bounds.tick, plant.n
        if self._saturating and (np.isnan(goal) != np.isnan(self._aimed_first.first)).any():
            raise ValueError(
                "with the saturating cost, a new goal must be on the same states as the problem's"
            )
        targets, weights = Targets(safeguards, aim), np.zeros(len(plant.anchor))
        if self._saturating and self._stage:
            stage = costs.saturating_curvature(plant, self._stage, targets.first, goal)
        elif problem.declared.cost is None:
            state_weights = problem.weights_for(goal)
            weights = 2 * np.r_[state_weights, costs.action_weights(plant, tick, state_weights)]
            stage = np.diag(weights)
        else:
            has_rest = aim.exists or plant.world.any()
            stage = has_rest * costs.own_curvature(plant, problem.declared.cost, targets.first, goal)
        horizon = self._settings.performance_horizon
        terminal = costs.terminal_value(plant, tick, safeguards.backups, targets.first, stage)
        if self._far:
            horizon, aimed = max(horizon, FAR_TICKS), ~np.isnan(goal) / plant.scale[:n]
            terminal = (
                terminal
                if safeguards.backups[0].parked.sum() == plant.roaming.sum()
                else np.diag(terminal.diagonal())
            )
            terminal = terminal + _STAYING * horizon * stage[:n, :n]
            fill(self._moves, aimed=aimed, pace=max((aimed * self._far.pace).max(), 1e-9))
        elif aim.fixed is None or problem.declared.world.timed or problem.declared.ramps:
            horizon = max(horizon, min(safeguards.backups[0].horizon, _MOST_PREVIEW))
        fill(self._objective, horizon=horizon, aimed=~np.isnan(goal), weights=weights, terminal=terminal)
        self._horizon, self._targets, room = (
            horizon,
            targets,
            MAX_PERFORMANCE_HORIZON if self._far else horizon,
        )
        self._stages, self._covariances = np.empty((room, n + plant.m)), np.empty((room, n, n))
        self._bends = np.empty((plant.m, room, n + plant.m))

    def propose(
        self,
        state: Array,
        box: Array,
        memory: Memory,
        deadline: float,
        moment: Moment,
        sent: Array | None = None,
        learned: int = 0,
    ) -> Proposal | None:
        """The best first action for the estimated plant, or None if the solver fails.

        After the `deadline` it takes no step but its first. `sent` is the last action, from which a rate limit counts.
        `learned` is as in a `Request`.
        """
        (context, step), stride, last = moment, self._stride, memory.performance
        guess, astray = (self._no_plan, 0) if last is None else (last.stages, last.astray)
        first = step + stride - (step % stride if self._far else 0)
        targets = self._targets.ahead(moment, first, stride, max(self._horizon, len(guess)))
        ticks, astray = propose(
            self._models, self._laws, self._objective, self._moves, self._scratch, box, state,
            self._any_action if sent is None else sent, context.values, step,
            targets, guess, astray, learned, CLOCK, deadline,
            self._stages, self._covariances, self._metric, self._bends,
        )  # fmt: skip
        if ticks == FAILED:
            return None
        if self._far and deadline < math.inf and time.perf_counter() > deadline:
            ticks = max(self._horizon, int(_SHORTER * ticks))  # so that the next step has time for it
        plan = PerformancePlan(self._stages[:ticks].copy(), self._covariances[:ticks].copy(), astray)
        action = plan.stages[0, len(state) :]
        if sent is not None and self._problem.declared.ramps:  # a tick's mean action may lie further off
            action = np.clip(action, sent - self._rate, sent + self._rate)
        return Proposal(action, self._metric, plan)

    def bend(self, plan: PerformancePlan, action: Array) -> None:
        """Make the plan just proposed start with this action (6e). Its feedback takes up the difference."""
        change, bends = action - plan.stages[0, -len(action) :], self._bends.reshape(len(action), -1)
        plan.stages[:] += change.dot(bends[:, : plan.stages.size]).reshape(plan.stages.shape)

    def _needed(self, aim: Aim) -> Aim:
        if not aim.exists and (self._saturating or self._problem.declared.cost is None):
            raise ProblemError(
                "this agent plans for a task, but the problem has no goal: give it a `goal`, or a `cost` with "
                'cost="quadratic" among the settings. A SafetyFilter needs neither'
            )
        return aim

    def _prepare_to_look_far(self) -> None:
        far, plant = self._far, self._problem.plant
        assert far is not None
        noise = self._problem.backups[0].margins[: plant.n, 0] + self._problem.safeguards.bounds.reading
        fill(self._objective, clearance=1.2 * noise + CLEARANCE * plant.scale[: plant.n] * plant.settable)
        if self._stage:
            fill(self._objective, stage_cost=self._stage.cost.address)
        fill(self._moves, count=len(far.moves), steered=far.steered, places=plant.settable)
        fill(self._moves, moves=far.moves.T.reshape(plant.m, -1, LANES), cells=1 / far.cells)
