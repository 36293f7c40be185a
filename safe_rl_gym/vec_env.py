"""`VecSafetyFilter`: the filter on a Stable-Baselines3 `VecEnv`."""

import os
import re
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.compatibility import REPEATERS, refuse_wrapper, resolve_for_batch
from safe_rl_gym.filtering import DEFAULT_PENALTY, Filtering, Sent, restore
from safe_rl_gym.observations import rows_of
from safe_rl_gym.problem import Problem

try:
    from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'VecSafetyFilter needs Stable-Baselines3: run pip install ".[sb3]" in a clone of safe-rl-gym'
    ) from error

_OWN = ("learning", "penalty")
_MASKS = "action_masks"  # which sb3-contrib asks of each environment


class VecSafetyFilter(Filtering, VecEnvWrapper):
    """`SafetyFilter` for every environment of a `VecEnv`. The arguments are those of `VectorSafetyFilter`."""

    def __init__(
        self,
        venv: VecEnv,
        problem: Problem | None = None,
        *,
        penalty: float = DEFAULT_PENALTY,
        threads: int = 1,
        preset: Literal["paper"] | None = None,
        **settings: Any,
    ) -> None:
        problem = _resolve(venv, problem)
        VecEnvWrapper.__init__(self, venv)
        self._set_up(problem, venv.action_space, venv.num_envs, penalty, threads, preset, settings)
        self._sent: list[Sent] = []

    def action_masks(self) -> NDArray[np.bool_]:
        """A row of `SafetyFilter.action_masks` for each environment."""
        return self._masks(range(self.num_envs))

    def has_attr(self, attr_name: str) -> bool:
        return self._masks_for(attr_name) or self.venv.has_attr(attr_name)

    def env_method(
        self, method_name: str, *arguments: Any, indices: Any = None, **keywords: Any
    ) -> list[Any]:
        if self._masks_for(method_name):
            return list(self._masks(list(self._get_indices(indices))))
        if method_name == "set_context" and self.context and not self.venv.has_attr(method_name):
            for index in (chosen := list(self._get_indices(indices))):
                self.set_context_of(index, **keywords)
            return [None] * len(chosen)
        return self.venv.env_method(method_name, *arguments, indices=indices, **keywords)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name in _OWN:
            return [getattr(self, attr_name) for _ in self._get_indices(indices)]
        return self.venv.get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if attr_name not in _OWN:
            return self.venv.set_attr(attr_name, value, indices)
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise ValueError(f"{attr_name} is the filter's, and one for all its environments")
        setattr(self, attr_name, value)

    def reset(self) -> Any:
        for index in range(self.num_envs):
            self._forget(index)
        observations = self.venv.reset()
        for index, observation in enumerate(rows_of(observations)):
            self._begin(index, observation, self.unwrapped.reset_infos[index])
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        if np.shape(actions)[:1] != (self.num_envs,):
            raise ValueError(
                f"step needs an action for each of {self.num_envs} environments, got {np.shape(actions)}"
            )
        self._sent = self._decide(range(self.num_envs), list(actions))
        self.venv.step_async(np.array([each.action for each in self._sent]))

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        rewards, infos = rewards.copy(), list(infos)
        steps = zip(self._sent, rows_of(observations), rewards.tolist(), dones.tolist(), infos, strict=True)
        for index, (sent, observation, reward, done, info) in enumerate(steps):
            truncated = done and info.get("TimeLimit.truncated", False)
            last = info["terminal_observation"] if done else observation
            penalty, added = self._observe(index, sent, last, reward, done and not truncated, truncated, info)
            rewards[index], infos[index] = reward - penalty, info | added
            if done:
                self._begin(index, observation, self.unwrapped.reset_infos[index])
        return observations, rewards, dones, infos

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        venv: VecEnv,
        problem: Problem | None = None,
        *,
        threads: int = 1,
        **settings: Any,
    ) -> Self:
        """Wrap `venv` with the models of a saved filter or agent, for any number of environments."""
        problem = _resolve(venv, problem)
        core, keywords = restore(path, problem, venv.action_space, settings)
        wrapper = cls(venv, problem, threads=threads, **keywords)
        wrapper._take_over(core)
        return wrapper

    def _masks_for(self, name: str) -> bool:
        return name == _MASKS and self.problem.declared.discrete_actions is not None


def _resolve(venv: VecEnv, problem: Problem | None) -> Problem:
    if not isinstance(venv, VecEnv):
        raise TypeError(
            f"venv must be a Stable-Baselines3 VecEnv, got {type(venv).__name__}. One environment takes "
            "SafetyFilter, and a Gymnasium vector environment takes VectorSafetyFilter"
        )
    layer = venv
    while isinstance(layer, VecEnvWrapper):
        normalises = isinstance(layer, VecNormalize) and layer.norm_obs
        if normalises or layer.observation_space != layer.venv.observation_space:
            refuse_wrapper(type(layer).__name__, "observations")
        layer = layer.venv
    if not hasattr(layer, "envs"):  # they are in other processes
        problem = _resolve_from_afar(layer, problem)
    return resolve_for_batch(getattr(layer, "envs", []), venv.observation_space, venv.action_space, problem)


def _resolve_from_afar(venv: VecEnv, problem: Problem | None) -> Problem | None:
    """A wrapper there shows only by its class and its name."""
    for name in sorted(
        set(re.findall(r"\w+", " ".join(venv.env_method("__str__")))) & {"Autoreset", *REPEATERS}
    ):
        refuse_wrapper(name, "which steps are taken")
    declared = None if problem is None else problem.declared
    reads_them = declared is not None and declared.state_from_observation is not None
    if any(venv.env_is_wrapped(gym.wrappers.NormalizeObservation if reads_them else gym.ObservationWrapper)):
        refuse_wrapper("beneath it", "observations")
    rescaled, clipped = map(venv.env_is_wrapped, (gym.wrappers.RescaleAction, gym.wrappers.ClipAction))
    for changes, rescales, clips in zip(
        venv.env_is_wrapped(gym.ActionWrapper), rescaled, clipped, strict=True
    ):
        in_its_units = declared is not None and (rescales or declared.discrete_actions is not None)
        if changes and not in_its_units and (rescales or not clips):
            refuse_wrapper("beneath it", "actions")
    return venv.get_attr("problem", 0)[0] if problem is None and venv.has_attr("problem") else problem
