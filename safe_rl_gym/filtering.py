"""What every filter does, for one environment or for many: check proposals, certify them, and learn from the steps."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from safe_rl_gym.actions import Choices, Continuous, actions_of
from safe_rl_gym.core import Core
from safe_rl_gym.decision import Decision
from safe_rl_gym.errors import warn
from safe_rl_gym.face import Face
from safe_rl_gym.guarded_step import Plans
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import make_settings
from safe_rl_gym.storage import agent_file

DEFAULT_PENALTY = 1.0
MAX_THREADS = 256
_PLANNER_SETTINGS = ("cost", "performance_horizon")


class Sent(NamedTuple):
    """A step that was decided, and has not been observed yet."""

    action: Any  # for the environment
    proposed: Any
    wanted: Array
    invalid: bool
    decision: Decision


class Filtering(Face):
    """The part of a filter's interface that does not depend on what it wraps. Environments go by their index.

    Attributes:
        learning: Set it to False to stop learning. The watch goes on.
        last_decisions: Each environment's last action with its status and plan.
    """

    problem: Problem
    penalty: float
    learning: bool
    _actions: Continuous | Choices
    _threads: int
    _plans: np.ndarray
    _half: Array

    def _set_up(
        self,
        problem: Problem,
        action_space: gym.Space,
        count: int,
        penalty: float,
        threads: int,
        preset: Literal["paper"] | None,
        settings: dict[str, Any],
    ) -> None:
        checked = make_settings(preset, settings)
        warn_of_planner_settings(settings)
        if isinstance(threads, bool) or not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
            raise ValueError(f"threads must be a whole number from 1 to {MAX_THREADS}, got {threads!r}")
        self.problem, self.penalty, self.learning = problem, checked_penalty(penalty), True
        self.last_decisions: list[Decision | None] = [None] * count
        self._actions, self._threads = actions_of(problem.declared, action_space), int(threads)
        self._states: list[Array | None] = [None] * count
        self._plans, self._half = Plans.new(count), problem.plant.scale[problem.n_states :]
        self._take_over(Core(problem, checked, self._actions.dtype))

    def _take_over(self, core: Core) -> None:
        self.core = core
        core.learner.separate(len(self._states))

    def set_context_of(self, index: int, /, **values: ArrayLike) -> None:
        """`set_context`, in one environment."""
        self.core.learner.tracks[index].situation.tell(values)

    def report(self) -> str:
        """The problem's report, with what has been learned."""
        return self.core.report(self.problem.goal)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the learned model to exactly `path`. Every filter and agent opens it."""
        agent_file.save(path, self.core, {"kind": type(self).__name__, "penalty": self.penalty})

    def _forget(self, index: int) -> None:
        """Until the environment has been reset."""
        self._states[index] = None
        self._plans[index : index + 1].view(np.uint8)[:] = 0

    def _begin(self, index: int, observation: Any, info: Mapping[str, Any]) -> None:
        self._forget(index)
        track = self.core.learner.tracks[index]
        self.core.end_episode(track)
        state = self.core.perception.state(track, self._read(index, observation))
        track.situation.adopt(track.situation.look(self.problem.declared.world, observation, info))
        self._states[index] = state

    def _decide(self, indices: Sequence[int], actions: Sequence[Any]) -> list[Sent]:
        """The states are then unknown until each step is observed, as an environment may fail."""
        self.core.timekeeper.start()
        states, read = [self._state(index) for index in indices], list(map(self._actions.read, actions))
        for index, state, (_, wanted, invalid) in zip(indices, states, read, strict=True):
            if invalid and (missing := np.isnan(wanted)).any():
                track = self.core.learner.tracks[index]
                wanted[missing] = self.core.decide(track, Plans.new(), state, None, 0.0).action[missing]
        decisions = self.core.decide_all(
            indices, self._plans, states, [each[1] for each in read], self._threads
        )
        sent = []
        for index, decision, (proposed, wanted, invalid) in zip(indices, decisions, read, strict=True):
            self.last_decisions[index], self._states[index] = decision, None
            self.core.perception.send(self.core.learner.tracks[index], decision.action)
            sent.append(
                Sent(self._actions.action(decision.action, proposed), proposed, wanted, invalid, decision)
            )
        if len(sent) == 1:  # each of a batch has the whole deadline
            self.core.timekeeper.finish()
        return sent

    def _observe(
        self,
        index: int,
        sent: Sent,
        observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        info: Mapping[str, Any],
    ) -> tuple[float, dict[str, Any]]:
        """The penalty, and what the filter adds to `info`."""
        core, decision, track = self.core, sent.decision, self.core.learner.tracks[index]
        following, moment = self._read(index, observation), track.situation.decided
        found = track.situation.look(self.problem.declared.world, observation, info)
        learn = self.learning and not terminated  # the watch still sees a step that may hold a crash
        target = core.target(following, info) if learn else following
        self._states[index] = core.perception.observe(
            track, decision.state, decision.action, following, target, learn
        )
        track.situation.adopt(found)
        core.follow(track, decision, sent.wanted, moment=moment)
        if terminated or truncated:
            core.stop_following(track, crashed=terminated)
        penalty = 0.0
        if decision.intervened:
            correction = (decision.action - sent.wanted) / self._half
            penalty = self.penalty * float(correction.dot(correction))
        return penalty, {
            "proposed_action": sent.proposed,
            "applied_action": self._actions.action(decision.action, sent.proposed),
            "intervened": decision.intervened or sent.invalid,
            "invalid_action": sent.invalid,
            "safety_status": decision.status.value,
            "model_mismatch": track.watch.mismatch,
            "task_reward": reward,
        }

    def _masks(self, indices: Sequence[int]) -> NDArray[np.bool_]:
        actions = self._actions
        if not isinstance(actions, Choices):
            raise TypeError("action_masks() is for a problem with discrete_actions")
        states = [self._state(index) for index in indices]
        return np.array(
            list(map(actions.mask, self.core.passing(indices, self._plans, states, self._threads)))
        )

    def _state(self, index: int) -> Array:
        if (state := self._states[index]) is None:
            raise gym.error.ResetNeeded(f"call reset() on the {type(self).__name__} before step()")
        return state

    def _read(self, index: int, observation: Any) -> Array:
        many = len(self._states) > 1
        return self.problem.to_reading(
            observation, f"environment {index}'s observation" if many else "the environment's observation"
        )


def restore(
    path: str | os.PathLike[str], problem: Problem, space: gym.Space, settings: dict[str, Any]
) -> tuple[Core, dict[str, Any]]:
    """The core of a saved filter or agent, and the keywords with which to build a filter for it."""
    saved, settings = agent_file.Saved.read(path), dict(settings)
    with agent_file.reading(saved.path):
        penalty = checked_penalty(saved.header.get("penalty", DEFAULT_PENALTY))
    keywords = {"penalty": settings.pop("penalty", penalty)}
    core = saved.restore(problem, space, settings).core
    used = asdict(core.settings).items()
    return core, keywords | {
        name: value for name, value in used if name in settings or name not in _PLANNER_SETTINGS
    }


def warn_of_planner_settings(settings: dict[str, Any]) -> None:
    for name in _PLANNER_SETTINGS:
        if settings.get(name) is not None:
            warn(
                f"{name} has no effect on a SafetyFilter, which plans for no task: it is a setting of SafeMPC"
            )


def checked_penalty(penalty: Any) -> float:
    if isinstance(penalty, bool) or not (isinstance(penalty, Real) and 0 <= float(penalty) < math.inf):
        raise ValueError(f"penalty must be a finite number from 0 up, got {penalty!r}")
    return float(penalty)
