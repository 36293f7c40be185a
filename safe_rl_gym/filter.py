"""`SafetyFilter`: the guard and its learner as a Gymnasium wrapper, for any agent."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from numbers import Real
from typing import Any, Literal, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from safe_rl_gym.compatibility import Witness, resolve_problem
from safe_rl_gym.core import Core, action_dtype
from safe_rl_gym.decision import Decision
from safe_rl_gym.guard import Plans
from safe_rl_gym.numerics.arrays import Array, as_numbers
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import make_settings
from safe_rl_gym.storage import agent_file

DEFAULT_PENALTY = 1.0
_PLANNER_SETTINGS = ("cost", "performance_horizon")


class SafetyFilter(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Passes each action on unchanged if it can be certified, and otherwise the nearest one that can.

    Each step's `info` gains `proposed_action`, `applied_action`, `intervened`, `invalid_action` (the proposal
    was not finite, or out of range), `safety_status`, `model_mismatch` and `task_reward`.

    Args:
        env: The environment, beneath any wrapper that changes actions or observations.
        problem: What the filter may know; by default, `env.unwrapped.problem`.
        penalty: The reward falls by this times the squared correction, in half-ranges of the action.
        preset: "paper" starts from the paper's settings instead of the defaults.
        settings: Any of the fields of `Settings`, such as `beta` or `safety_horizon`.

    Attributes:
        learning: Set it to False to stop learning. The watch goes on.
        last_decision: The last action with its status and plan.
    """

    problem: Problem
    _plans: np.ndarray
    _half: Array
    _witness: Witness

    def __init__(
        self,
        env: gym.Env,
        problem: Problem | None = None,
        *,
        penalty: float = DEFAULT_PENALTY,
        preset: Literal["paper"] | None = None,
        **settings: Any,
    ) -> None:
        checked = make_settings(preset, settings)
        warn_of_planner_settings(settings)
        self.penalty: float = checked_penalty(penalty)
        self.problem = resolve_problem(env, problem)
        gym.utils.RecordConstructorArgs.__init__(
            self, problem=problem, penalty=penalty, preset=preset, **settings
        )
        gym.Wrapper.__init__(self, env)
        self.core: Core = Core(self.problem, checked, action_dtype(env))
        self.learning: bool = True
        self.last_decision: Decision | None = None
        self._state: Array | None = None
        self._plans = Plans.new()
        self._half = self.problem.plant.scale[self.problem.n_states :]
        self._limits: list[list[float]] = self.core.guard.limits.tolist()
        self._witness = Witness(env, self.problem)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Marked nondeterministic: as the filter learns, the same seed and action may be corrected differently."""
        spec = super().spec
        return None if spec is None else replace(spec, nondeterministic=True)

    @property
    def advice(self) -> str | None:
        """What to change, while the promise is withdrawn or the filter lets nothing through."""
        return self.core.advice

    @property
    def parameter_ranges(self) -> dict[str, tuple[float, float]]:
        """The (low, high) that remains possible for each uncertain parameter, as of the latest episode.

        One that acts only through a term with others keeps its declared range; `report` shows the term's.
        """
        return self.core.parameter_ranges

    @property
    def context(self) -> Mapping[str, Any]:
        return dict(self.core.learner.tracks[0].situation.context.by_name)

    def set_context(self, **values: ArrayLike) -> None:
        """Change these context values from the next step on. A bad one changes nothing."""
        self.core.set_context(values)

    def report(self) -> str:
        """The problem's report, with what has been learned."""
        return self.core.report(self.problem.goal)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._state, self._plans = None, Plans.new()
        observation, info = self.env.reset(seed=seed, options=options)
        self.core.end_episodes()
        state, situation = self._read(observation, None), self.core.learner.tracks[0].situation
        situation.adopt(situation.look(self.problem.declared.world, observation, info))
        self._state = state
        return observation, info

    def step(self, action: ArrayLike) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Returns what the environment does. Safety-Gymnasium's sixth value, the cost, stays after the reward."""
        core, state = self.core, self._state
        if state is None:
            raise gym.error.ResetNeeded("call reset() on the SafetyFilter before step()")
        proposed = as_numbers(action, "the action")
        if proposed.shape != self._half.shape:
            raise ValueError(f"the action must have shape {self._half.shape}, got {proposed.shape}")
        track, (low, high) = core.learner.tracks[0], self._limits
        wanted, invalid = proposed, not all(map(_between, low, proposed.tolist(), high))
        if invalid:
            wanted, invalid = self._within_limits(proposed, state)
        decision = core.decide(track, self._plans, state, wanted, core.deadline())
        self.last_decision, applied, moment = decision, decision.action, track.situation.decided

        self._state = None  # should the environment fail, its state is unknown
        cost: list[float]
        observation, reward, *cost, terminated, truncated, info = self.env.step(applied.copy())
        following = self._read(observation, applied)
        found = track.situation.look(self.problem.declared.world, observation, info)
        self._state = following
        learn = self.learning and not terminated  # the watch still sees a step that may hold a crash
        target = core.target(following, info) if learn else following
        core.learner.observe(track, np.concatenate((state, applied)), following, target, learn)
        track.situation.adopt(found)
        core.follow(track, decision, wanted.copy(), moment=moment)
        if terminated or truncated:
            core.stop_following(track, crashed=terminated)

        info = info | {
            "proposed_action": proposed,
            "applied_action": applied.copy(),
            "intervened": decision.intervened or invalid,
            "invalid_action": invalid,
            "safety_status": decision.status.value,
            "model_mismatch": track.watch.mismatch,
            "task_reward": float(reward),
        }
        if decision.intervened:
            correction = (applied - wanted) / self._half
            reward = float(reward) - self.penalty * float(correction.dot(correction))
        return observation, reward, *cost, terminated, truncated, info  # type: ignore[return-value]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the learned model to exactly `path`. `SafeMPC.load` opens it too."""
        agent_file.save(path, self.core, {"kind": type(self).__name__, "penalty": self.penalty})

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], env: gym.Env, problem: Problem | None = None, **settings: Any
    ) -> Self:
        """Wrap `env` with the model of a saved filter or agent. `settings` override the saved ones."""
        saved = agent_file.Saved.read(path)
        with agent_file.reading(saved.path):
            penalty = checked_penalty(saved.header.get("penalty", DEFAULT_PENALTY))
        penalty = settings.pop("penalty", penalty)
        core = saved.restore(resolve_problem(env, problem), env, settings).core
        used = {
            name: value
            for name, value in asdict(core.settings).items()
            if name in settings or name not in _PLANNER_SETTINGS
        }
        wrapper = cls(env, problem, penalty=penalty, **used)
        wrapper.core = core
        return wrapper

    def _within_limits(self, proposed: Array, state: Array) -> tuple[Array, bool]:
        """The nearest action within the limits, and whether it differs by more than rounding."""
        core = self.core
        wanted = np.clip(proposed, *core.guard.limits)
        with np.errstate(over="ignore"):
            invalid = not np.array_equal(proposed.astype(core.guard.dtype), wanted)
        if np.isnan(wanted).any():
            backup = core.decide(core.learner.tracks[0], Plans.new(), state, None, 0.0).action
            wanted = np.where(np.isnan(wanted), backup, wanted)
        return wanted, invalid

    def _read(self, observation: Any, applied: np.ndarray | None) -> Array:
        state = self.problem.to_state(observation, "the environment's observation")
        self._witness.check(observation, applied)
        return state


def _between(low: float, value: float, high: float) -> bool:
    return low <= value <= high


def warn_of_planner_settings(settings: dict[str, Any]) -> None:
    for name in _PLANNER_SETTINGS:
        if settings.get(name) is not None:
            warnings.warn(
                f"{name} has no effect on a SafetyFilter, which plans for no task: it is a setting of SafeMPC",
                stacklevel=3,
            )


def checked_penalty(penalty: Any) -> float:
    if isinstance(penalty, bool) or not (isinstance(penalty, Real) and 0 <= float(penalty) < math.inf):
        raise ValueError(f"penalty must be a finite number from 0 up, got {penalty!r}")
    return float(penalty)
