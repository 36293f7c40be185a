"""What the agents and the filter share: one learner, and one guard that reads it."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import DTypeLike

from safe_rl_gym.decision import Decision, PerformancePlan, SafetyPlan, Status
from safe_rl_gym.guard import CERTIFIED, UNCERTIFIED, Plans
from safe_rl_gym.learning.learner import Learner, Track
from safe_rl_gym.numerics.arrays import Array, as_vector
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import Settings

_STATUSES = tuple(Status)


class Memory(NamedTuple):
    """One environment's plans, between two steps."""

    plans: np.ndarray  # one `Plans`, which the guard changes in place
    performance: PerformancePlan | None = None

    @classmethod
    def empty(cls) -> "Memory":
        return cls(Plans.new())

    def copy(self) -> "Memory":
        return Memory(self.plans.view(np.uint8).copy().view(Plans.dtype), self.performance)


class Core:
    def __init__(
        self, problem: Problem, settings: Settings, dtype: DTypeLike, tracks: list[Track] | None = None
    ) -> None:
        self.problem, self.settings, safeguards = problem, settings, problem.safeguards
        self.guard = safeguards.guard(settings, dtype)
        self.learner = Learner(safeguards.bounds, safeguards.models, settings)
        self.learner.tracks = tracks or self.learner.tracks

    def __reduce__(self) -> tuple[Any, ...]:  # the native records hold addresses
        return Core, (self.problem, self.settings, self.guard.dtype, self.learner.tracks)

    def deadline(self) -> float:
        """When a step that starts now must stop optimising."""
        return math.inf if self.settings.deadline is None else time.perf_counter() + self.settings.deadline

    def decide(
        self,
        track: Track,
        plans: np.ndarray,
        state: Array,
        wanted: Array | None,
        deadline: float,
        metric: Array | None = None,
        performance: PerformancePlan | None = None,
    ) -> Decision:
        """See `Guard.decide`."""
        learner, watch = self.learner, track.watch
        code, intervened, numbers = self.guard.decide(
            plans, learner.trusted(track, state), state, wanted, metric, deadline, learner.doubt(track)
        )
        safety = SafetyPlan(numbers, self.problem.backups) if code == CERTIFIED else None
        action = numbers[: self.problem.n_actions]
        code = UNCERTIFIED if watch.withdrawn else code  # every status rests on the declaration
        track.promised = None if code == UNCERTIFIED else np.concatenate((state, action))
        sent = action.astype(self.guard.dtype)
        return Decision(state, sent, _STATUSES[code], intervened, watch.mismatch, safety, performance)

    def end_episodes(self) -> None:
        for track in self.learner.tracks:
            self.learner.end_episode(track)
            track.promised = None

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
