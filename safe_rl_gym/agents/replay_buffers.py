"""Stable-Baselines3 replay buffers that store the action that the filter applied, not the proposed one."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

_ROUNDING = 1e-3  # in half-ranges: far more than rescaling loses in float32


class AppliedActionMixin:
    """Put it before a replay buffer among a class's bases, and that stores `info["applied_action"]`.

    The reward is stored as it comes, so the filter's penalty on a correction is charged to the corrected action.
    """

    action_space: gym.Space

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        applied = [self._applied(proposed, info) for proposed, info in zip(action, infos, strict=True)]
        super().add(obs, next_obs, np.array(applied), reward, done, infos)  # type: ignore[misc]

    def _applied(self, proposed: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        if "applied_action" not in info:
            raise ValueError("this replay buffer needs info['applied_action']: wrap the env in SafetyFilter")
        space = self.action_space
        if not isinstance(space, gym.spaces.Box):
            return np.asarray(info["applied_action"])
        if "proposed_action" in info and np.any(
            np.abs(_rescaled(info["proposed_action"], space) - proposed) > _ROUNDING
        ):
            raise ValueError(
                "a wrapper between the agent and the filter changes actions, so info['applied_action'] is not in "
                "the agent's units: remove it (off-policy algorithms rescale actions themselves)"
            )
        return _rescaled(info["applied_action"], space)


def _rescaled(action: np.ndarray, space: gym.spaces.Box) -> np.ndarray:
    """To [-1, 1], in which the buffers hold continuous actions."""
    return (2 * np.reshape(action, space.shape) - space.low - space.high) / (space.high - space.low)


class AppliedActionReplayBuffer(AppliedActionMixin, ReplayBuffer):
    """In place of `ReplayBuffer`."""


class AppliedActionDictReplayBuffer(AppliedActionMixin, DictReplayBuffer):
    """In place of `DictReplayBuffer`, for Dict observations."""


class AppliedActionHerReplayBuffer(AppliedActionMixin, HerReplayBuffer):
    """In place of `HerReplayBuffer`."""
