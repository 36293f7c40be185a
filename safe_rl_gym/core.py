"""What the agents and the filter share: one learner, and one guard that reads it."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import DTypeLike

from safe_rl_gym.control.actions import ActionFormat
from safe_rl_gym.control.decision import PerformancePlan
from safe_rl_gym.control.guard import Guard, GuardMemory
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.learner import Knowledge, Learner
from safe_rl_gym.numerics.arrays import Array, as_vector
from safe_rl_gym.problem import Problem


class Memory(NamedTuple):
    """One environment's plans, between two steps."""

    guard: GuardMemory = GuardMemory()
    performance: PerformancePlan | None = None


class Core:
    def __init__(
        self, problem: Problem, settings: Settings, dtype: DTypeLike, knowledge: Knowledge | None = None
    ) -> None:
        self.problem, self.settings = problem, settings
        self.learner = Learner(
            problem.plant,
            problem.prior,
            knowledge.model if knowledge else problem.error_model,
            settings.watch,
            settings.update == "episode",
            settings.beta,
        )
        if knowledge:
            self.learner.restore(knowledge)
        self.as_sent = ActionFormat(problem.declared.action_low, problem.declared.action_high, dtype)
        self.guard = Guard(self.learner, problem.backups, settings, self.as_sent)

    def __reduce__(self) -> tuple[Any, ...]:
        # The parts pass data through shared arrays. Some picklers copy those apart, which would leave the
        # certificate judging stale numbers, so a copy is built anew from what was learned.
        return Core, (self.problem, self.settings, self.as_sent.dtype, self.learner.knowledge)

    def deadline(self) -> float:
        """When a step that starts now must stop optimising."""
        return math.inf if self.settings.deadline is None else time.perf_counter() + self.settings.deadline

    def target(self, following: Array, info: Mapping[str, Any]) -> Array:
        """What the learner trains on: the next state, or the reading that the problem names."""
        key = self.problem.declared.measurement_key
        if key is None:
            return following
        if key not in info:
            raise ValueError(f"the problem learns from info[{key!r}], but info has only {list(info)}")
        return as_vector(info[key], len(following), f"info[{key!r}]")


def action_dtype(env: gym.Env | None) -> DTypeLike:
    return np.float32 if env is None or env.action_space.dtype is None else env.action_space.dtype
