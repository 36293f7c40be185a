"""`SafetyFilter`: the guard and its learner as a Gymnasium wrapper, for any agent."""

import os
from dataclasses import replace
from typing import Any, Literal, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from safe_rl_gym.compatibility import Witness, resolve_problem
from safe_rl_gym.decision import Decision
from safe_rl_gym.filtering import DEFAULT_PENALTY, Filtering, restore
from safe_rl_gym.problem import Problem


class SafetyFilter(Filtering, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Passes each action on unchanged if it can be certified, and otherwise the nearest one that can.

    Each step's `info` gains `proposed_action`, `applied_action`, `intervened`, `invalid_action` (the proposal
    was not finite, or out of range), `safety_status`, `model_mismatch` and `task_reward`.

    Args:
        env: The environment, beneath any wrapper that changes actions or observations.
        problem: What the filter may know; by default, `env.unwrapped.problem`.
        penalty: The reward falls by this times the squared correction, in half-ranges of the action.
        preset: "paper" starts from the paper's settings instead of the defaults.
        settings: Any of the fields of `Settings`, such as `beta` or `safety_horizon`.
    """

    def __init__(
        self,
        env: gym.Env,
        problem: Problem | None = None,
        *,
        penalty: float = DEFAULT_PENALTY,
        preset: Literal["paper"] | None = None,
        **settings: Any,
    ) -> None:
        self._set_up(resolve_problem(env, problem), env.action_space, 1, penalty, 1, preset, settings)
        gym.utils.RecordConstructorArgs.__init__(
            self, problem=problem, penalty=penalty, preset=preset, **settings
        )
        gym.Wrapper.__init__(self, env)
        self._witness = Witness(env, self.problem)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Marked nondeterministic: as the filter learns, the same seed and action may be corrected differently."""
        spec = super().spec
        return None if spec is None else replace(spec, nondeterministic=True)

    @property
    def last_decision(self) -> Decision | None:
        """The last action with its status and plan."""
        return self.last_decisions[0]

    def action_masks(self) -> NDArray[np.bool_]:
        """For each discrete action, whether it would pass unchanged now. At least one is true.

        With several axes, each axis's flags follow the last one's, and every combination of flagged values passes.
        """
        return self._masks([0])[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._forget(0)
        observation, info = self.env.reset(seed=seed, options=options)
        self._witness.check(observation, None)
        self._begin(0, observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Returns what the environment does. Safety-Gymnasium's sixth value, the cost, stays after the reward."""
        (sent,) = self._decide((0,), (action,))
        cost: list[float]
        observation, reward, *cost, terminated, truncated, info = self.env.step(sent.action)
        self._witness.check(observation, sent.decision.action)
        penalty, added = self._observe(0, sent, observation, float(reward), terminated, truncated, info)
        reward = float(reward) - penalty if penalty else reward
        return observation, reward, *cost, terminated, truncated, info | added  # type: ignore[return-value]

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], env: gym.Env, problem: Problem | None = None, **settings: Any
    ) -> Self:
        """Wrap `env` with the model of a saved filter or agent. `settings` override the saved ones."""
        core, keywords = restore(path, resolve_problem(env, problem), env.action_space, settings)
        wrapper = cls(env, problem, **keywords)
        wrapper._take_over(core)
        return wrapper
