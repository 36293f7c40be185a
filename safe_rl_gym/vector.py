"""`VectorSafetyFilter`: the filter on a Gymnasium vector environment."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from safe_rl_gym.compatibility import refuse_wrapper, resolve_for_batch
from safe_rl_gym.filtering import DEFAULT_PENALTY, Filtering, restore
from safe_rl_gym.problem import Problem


class VectorSafetyFilter(Filtering, VectorWrapper):
    """`SafetyFilter` for every environment of a batch. Each keeps its own plan, ranges and watch.

    The filter's keys in `info` are arrays, each with Gymnasium's mask, which is false on a step that only resets.

    Args:
        envs: The vector environment, beneath any wrapper that changes actions or observations.
        problem: What the filter may know; by default, the environments' own.
        threads: On how many to certify. The results do not depend on it.
        settings: As for `SafetyFilter`, like `penalty` and `preset`.
    """

    def __init__(
        self,
        envs: VectorEnv,
        problem: Problem | None = None,
        *,
        penalty: float = DEFAULT_PENALTY,
        threads: int = 1,
        preset: Literal["paper"] | None = None,
        **settings: Any,
    ) -> None:
        problem = _resolve(envs, problem)
        VectorWrapper.__init__(self, envs)
        self._set_up(problem, envs.single_action_space, envs.num_envs, penalty, threads, preset, settings)
        # The metadata may be shared with other vector environments of the same class, so it comes second.
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._keys: dict[str, Any] = {}
        self._resetting = np.zeros(envs.num_envs, bool)
        self._sent: Any = gym.vector.utils.create_empty_array(envs.single_action_space, envs.num_envs)

    def action_masks(self) -> NDArray[np.bool_]:
        """A row of `SafetyFilter.action_masks` for each environment. One that the next step resets allows all."""
        masks = self._masks(range(self.num_envs))
        return masks | self._resetting[:, None]

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        chosen = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))).tolist()
        observations, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        for index in chosen:
            self._forget(index)
        rows, self._resetting[chosen] = self._rows(observations), False
        for index in chosen:
            self._begin(index, rows[index], _InfoOf(infos, index))
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if np.shape(actions)[:1] != (self.num_envs,):
            raise ValueError(
                f"step needs an action for each of {self.num_envs} environments, got {np.shape(actions)}"
            )
        stepping, proposals = ~self._resetting, np.asarray(actions)
        indices = np.flatnonzero(stepping).tolist()
        sent = self._decide(indices, list(proposals[stepping]))
        if sent:
            self._sent[stepping] = [each.action for each in sent]
        observations, rewards, terminated, truncated, infos = self.env.step(self._sent.copy())

        rows, ended = self._rows(observations), terminated | truncated
        restarted = ended if self._mode is AutoresetMode.SAME_STEP else self._resetting
        outcomes = list(zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True))
        penalties, added = np.zeros(self.num_envs, np.result_type(rewards, np.float32)), []
        for index, each, is_final in zip(indices, sent, restarted[stepping].tolist(), strict=True):
            last = infos["final_obs"][index] if is_final else rows[index]
            info = _InfoOf(infos.get("final_info", {}) if is_final else infos, index)
            penalties[index], keys = self._observe(index, each, last, *outcomes[index], info)
            added.append(keys)
        for index in np.flatnonzero(restarted).tolist():
            self._begin(index, rows[index], _InfoOf(infos, index))
        self._resetting = ended & (self._mode is AutoresetMode.NEXT_STEP)

        self._keys = (
            added[0] if added else self._keys
        )  # a step that only resets has come after one that did not
        columns = {
            key: _column([each[key] for each in added or [self._keys]], stepping) for key in self._keys
        }
        infos = infos | columns | {f"_{key}": stepping.copy() for key in columns}
        if "final_info" in infos:
            infos["final_info"] = infos["final_info"] | columns | {f"_{key}": ended.copy() for key in columns}
        return observations, rewards - penalties, terminated, truncated, infos

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        envs: VectorEnv,
        problem: Problem | None = None,
        *,
        threads: int = 1,
        **settings: Any,
    ) -> Self:
        """Wrap `envs` with the models of a saved filter or agent, for any number of environments."""
        problem = _resolve(envs, problem)
        core, keywords = restore(path, problem, envs.single_action_space, settings)
        wrapper = cls(envs, problem, threads=threads, **keywords)
        wrapper._take_over(core)
        return wrapper

    def _rows(self, observations: Any) -> list[Any]:
        return list(gym.vector.utils.iterate(self.observation_space, observations))


class _InfoOf(Mapping[str, Any]):
    """One environment's part of a batched `info`. Most steps never look at it."""

    def __init__(self, infos: Mapping[str, Any], index: int) -> None:
        self._infos, self._index = infos, index

    def __getitem__(self, key: str) -> Any:
        value, mask = self._infos[key], self._infos.get(f"_{key}")
        if mask is not None and not mask[self._index]:
            raise KeyError(key)
        return _InfoOf(value, self._index) if isinstance(value, Mapping) else value[self._index]

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if not (key[:1] == "_" and key[1:] in self._infos) and key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _column(values: list[Any], mask: NDArray[np.bool_]) -> np.ndarray:
    given = np.array(values, object if isinstance(values[0], str) else None)
    column = np.full((len(mask), *given.shape[1:]), None if given.dtype == object else 0, given.dtype)
    column[mask] = given[: mask.sum()]
    return column


def _resolve(envs: VectorEnv, problem: Problem | None) -> Problem:
    if not isinstance(envs, VectorEnv):
        raise TypeError(
            f"envs must be a Gymnasium vector environment, got {type(envs).__name__}. One environment takes "
            "SafetyFilter, and Stable-Baselines3's VecEnv takes safe_rl_gym.vec_env.VecSafetyFilter"
        )
    layer, spaces = envs, (envs.single_observation_space, envs.single_action_space)
    while isinstance(layer, VectorWrapper):
        if isinstance(layer, gym.vector.VectorObservationWrapper | gym.wrappers.vector.DictInfoToList):
            refuse_wrapper(type(layer).__name__, "observations or their `info`")
        if isinstance(layer, gym.vector.VectorActionWrapper) and not isinstance(
            layer, gym.wrappers.vector.ClipAction
        ):
            refuse_wrapper(type(layer).__name__, "actions")
        layer = layer.env
    if isinstance(
        layer, gym.vector.AsyncVectorEnv
    ):  # its own are in other processes, so one of each kind is built
        kinds = {name: index for index, name in reversed(list(enumerate(layer.call("__str__"))))}
        with ExitStack() as specimens:
            members = [specimens.enter_context(layer.env_fns[index]()) for index in sorted(kinds.values())]
            return resolve_for_batch(members, *spaces, problem)
    return resolve_for_batch(getattr(layer, "envs", []), *spaces, problem)
