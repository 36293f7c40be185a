"""Noticing that an agent or a filter is stuck. A step costs a few counts, and only a whole stretch is judged."""

from dataclasses import dataclass

import numpy as np

from safe_rl_gym.decision import Decision, Status
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.context import NOWHERE, Moment
from safe_rl_gym.plant.plant import Plant

# Shorter stretches and smaller shares would warn sooner, and also in runs that are only careful.
_SHORTEST_EPISODE, _FIRST_LOOK, _STRETCH = 10, 40, 200  # steps, and for the stretch ticks
_MOSTLY = 0.9
_MOVED, _ARRIVED = 0.05, 0.1  # in scales
_PROGRESS = 0.05  # of the distance to the goal
_SAMPLED = 8  # steps between two looks at whether the plant has moved

OFF_PLAN = "No new plan was certified on {count} of the last {steps} steps"
HELD_BACK = (
    "The action was corrected on {count} of the last {steps} steps, and the plant has not moved{where}"
)


@dataclass(eq=False)
class Motion:
    """One environment's present stretch of steps."""

    plant: Plant
    stride: int
    goal: Array | None  # None for a filter, and for a goal that moves
    origin: Array  # where the episode began
    first: Decision  # of the stretch
    last: Decision
    wanted: Array | None = None  # on the last step
    first_moment: Moment = NOWHERE
    moment: Moment = NOWHERE
    steps: int = 0
    certified: int = 0
    passed: int = 0  # certified as wanted
    moved: bool = False  # under a certified plan, in this episode

    def count(self, decision: Decision, wanted: Array | None, moment: Moment) -> bool:
        """Returns whether the stretch is ready to be judged."""
        if not self.steps:
            self.first, self.first_moment = decision, moment
        self.steps += 1
        self.last, self.wanted, self.moment = decision, wanted, moment
        if decision.status is Status.CERTIFIED:
            self.certified += 1
            self.passed += not decision.intervened
            if not (self.moved or self.steps % _SAMPLED):
                self.moved = self._has_moved()
        never_planned = self.steps == _FIRST_LOOK and not (self.certified or self.moved)
        return never_planned or self.steps >= _STRETCH * self.stride

    def can_be_judged(self, crashed: bool) -> bool:
        """At an episode's end."""
        doomed = crashed and self.steps > 0 and self.first.status is Status.UNCERTIFIED and not self.certified
        return doomed or self.steps >= _SHORTEST_EPISODE

    @property
    def off_plan(self) -> bool:
        return self.certified <= (1 - _MOSTLY) * self.steps

    def finding(self) -> str | None:
        """What is wrong with the stretch, if anything is."""
        if self.goal is not None and self.moved and self._distance(self.last.state) <= _ARRIVED:
            return None
        if self.off_plan:
            return OFF_PLAN.format(count=self.steps - self.certified, steps=self.steps)
        if self.passed > (1 - _MOSTLY) * self.steps:
            return None
        if self.goal is None:
            still = not (self.moved or self._has_moved())
        else:
            before, now = self._distance(self.first.state), self._distance(self.last.state)
            still = now > max(_ARRIVED, (1 - _PROGRESS) * before)
        where = "" if self.goal is None else " towards its goal"
        return (
            HELD_BACK.format(count=self.steps - self.passed, steps=self.steps, where=where) if still else None
        )

    def restart(self) -> None:
        self.steps = self.certified = self.passed = 0

    def _has_moved(self) -> bool:
        plant = self.plant
        moves = np.abs(self.last.state - self.origin) / plant.scale[: plant.n]
        return bool((moves[plant.settable] if plant.settable.any() else moves).max() > _MOVED)

    def _distance(self, state: Array) -> float:
        assert self.goal is not None
        offsets, periods = np.nan_to_num(state - self.goal), self.plant.periods
        offsets -= periods * np.round(offsets / np.maximum(periods, 1))
        return float(np.abs(offsets / self.plant.scale[: self.plant.n]).max())
