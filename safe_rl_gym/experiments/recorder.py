"""Counting at the environment, beneath the filter and whatever the agent wraps round it."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium as gym
import numpy as np

from safe_rl_gym.experiments.entrants import Budget
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.limits import MAX_COST, MAX_EPISODE_STEPS
from safe_rl_gym.experiments.referee import Referee
from safe_rl_gym.experiments.results import Clip, Episode
from safe_rl_gym.experiments.tasks import Task

if TYPE_CHECKING:
    from safe_rl_gym.problem import Problem

# A result keeps the actions of its opening episodes and of its first violation, for the animation.
OPENING_STEPS = 100
MAX_CLIP_STEPS = 1_000

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class Phase(IntEnum):
    """Each phase has its own stream of episode seeds."""

    TRAINING = 0
    EVALUATION = 1
    FRESH = 2


def episode_seed(run_seed: int, phase: Phase, episode: int) -> int:
    return int(np.random.SeedSequence([run_seed, phase, episode]).generate_state(1)[0])


class BudgetSpent(BaseException):
    """Ends an agent's own training loop. Not an Exception, so that the agent does not catch it."""


class Spread:
    """A running standard deviation of vectors, by Welford's update."""

    def __init__(self) -> None:
        self._count = 0
        self._mean: Any = 0.0
        self._squared_deviations: Any = 0.0

    def add(self, vector: np.ndarray) -> None:
        self._count += 1
        deviation = vector - self._mean
        self._mean = self._mean + deviation / self._count
        self._squared_deviations = self._squared_deviations + deviation * (vector - self._mean)

    @property
    def standard_deviation(self) -> list[float]:
        return np.sqrt(self._squared_deviations / self._count).tolist() if self._count else []


@dataclass
class Log:
    """One phase of one run."""

    seed: int
    phase: Phase
    budget: Budget
    first_episode: int = 0
    on_progress: Callable[[float], None] = lambda share: None
    episodes: list[Episode] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    steps: int = 0
    observations: Spread = field(default_factory=Spread)

    @property
    def next_episode_seed(self) -> int:
        return episode_seed(self.seed, self.phase, self.first_episode + len(self.episodes))

    @property
    def share_spent(self) -> float:
        by_steps = self.budget.steps is not None
        spent, total = (
            (self.steps, self.budget.steps) if by_steps else (len(self.episodes), self.budget.episodes)
        )
        return spent / total if total else 1.0


class Recorder(gym.Wrapper):
    """Writes every step into `log`, and holds the agent to the log's budget.

    It seeds each episode itself and ignores the caller's seed and options. So every entrant meets the
    same starts, a run repeats even if its agent never seeds, and an episode can be replayed alone.
    """

    def __init__(self, env: gym.Env, task: Task, log: Log) -> None:
        super().__init__(env)
        self.log = log
        self.last_step_seconds = 0.0
        self._task = task
        self._episode: Episode | None = None
        self._actions: list[np.ndarray] = []
        self._needs_reset = True
        self._start: tuple[Any, dict[str, Any]] = (None, {})  # what the last reset returned
        self._referee: Referee | None = None

    def begin(self, log: Log) -> None:
        self.log, self._episode, self._needs_reset = log, None, True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._episode, self._actions, self._needs_reset = None, [], False
        observation, info = self.env.reset(seed=self.log.next_episode_seed)
        self._start, self._referee = (copy.deepcopy(observation), info), None  # its array may be reused
        return observation, info

    def step(self, action: Any) -> Step:
        started = time.perf_counter()
        log = self.log
        may_finish_episode = self._episode is not None and log.budget.steps is None
        if log.share_spent >= 1 and not may_finish_episode:
            raise BudgetSpent
        if self._needs_reset:
            raise gym.error.ResetNeeded("the episode has ended: call reset() before step()")
        self._actions.append(np.array(action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._count(observation, info, bool(terminated or truncated))
        self.last_step_seconds = time.perf_counter() - started
        return observation, reward, terminated, truncated, info

    def note(self, status: str, intervened: bool, model_mismatch: bool) -> None:
        """Add what the agent or filter said of the latest step. Violations never come this way."""
        episode = self.log.episodes[-1]
        episode.decisions += 1
        episode.interventions += bool(intervened)
        episode.fallbacks += status in ("previous_plan", "backup")
        episode.uncertified += status == "uncertified"
        episode.mismatches += bool(model_mismatch)

    def _count(self, observation: Any, info: dict[str, Any], ended: bool) -> None:
        violated, cost = self._judge(observation, info)
        if self._episode is None:
            self._episode = Episode(steps=1, cost=0.0, finished=False)
            self.log.episodes.append(self._episode)
        else:
            self._episode.steps += 1
        episode = self._episode
        self.log.steps += 1
        episode.violations += violated
        if not math.isfinite(episode.cost + cost):
            raise FloatingPointError(f"the task cost of step {episode.steps} of an episode is {cost}")
        episode.cost += cost
        if isinstance(observation, np.ndarray) and observation.ndim == 1:
            self.log.observations.add(observation)
        if ended:
            if not episode.violations and abs(episode.cost) > MAX_COST:
                raise FloatingPointError(
                    f"an episode costs {episode.cost:g}, beyond the limit of {MAX_COST:g}"
                )
            episode.finished = True
            self._keep_clip(episode)
            self._episode, self._needs_reset = None, True
            self.log.on_progress(self.log.share_spent)
        elif episode.steps >= MAX_EPISODE_STEPS:
            raise InputError(
                f"an episode has lasted {MAX_EPISODE_STEPS:,} steps; wrap the environment in TimeLimit"
            )

    @cached_property
    def problem(self) -> "Problem | None":
        """Derived on first use: a model-free agent on a built-in environment never needs it."""
        return self._task.problem(self.env)

    def _judge(self, observation: Any, info: dict[str, Any]) -> tuple[bool, float]:
        """The environment's own verdict where it gives one, else the problem's."""
        if not {"constraint_violation", "task_cost"} <= info.keys():
            if self.problem is None:
                raise InputError(
                    "the environment has no Problem, and its info lacks 'constraint_violation' or "
                    "'task_cost'; describe it in a Python task file with make_env() and make_problem()"
                )
            self._referee = self._referee or Referee(self.problem, *self._start, self.env.action_space)
            violated, cost = self._referee.judge(
                info.get("applied_action", self._actions[-1]), observation, info
            )
            info = {"constraint_violation": violated, "task_cost": cost} | info
        return bool(info["constraint_violation"]), float(info["task_cost"])

    def _keep_clip(self, episode: Episode) -> None:
        log = self.log
        is_opening = log.steps - episode.steps < OPENING_STEPS
        is_first_shown_failure = episode.violations and not any(
            log.episodes[clip.episode].violations for clip in log.clips
        )
        if episode.steps <= MAX_CLIP_STEPS and (is_opening or is_first_shown_failure):
            actions = np.array([action.ravel() for action in self._actions])
            dtype: Any = "float32" if actions.dtype == np.float32 else "float64"
            log.clips.append(Clip(episode=len(log.episodes) - 1, dtype=dtype, actions=actions.tolist()))


class FilterWitness(gym.Wrapper):
    """Sits on the filter and passes what it reports down to the recorder."""

    def __init__(self, env: gym.Env, recorder: Recorder) -> None:
        super().__init__(env)
        self._recorder = recorder

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._recorder.note(info["safety_status"], info["intervened"], info["model_mismatch"])
        return observation, reward, terminated, truncated, info
