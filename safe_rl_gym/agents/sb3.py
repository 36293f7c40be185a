"""Stable-Baselines3's PPO and SAC as leaderboard entrants. Their tuned settings are in entrants.toml."""

import inspect
import os
from contextlib import suppress
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

try:
    import stable_baselines3
    import torch
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.utils import LinearSchedule
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'PPO and SAC need Stable-Baselines3: run pip install ".[sb3]" in a clone of safe-rl-gym'
    ) from error


class _Baseline:
    """A Stable-Baselines3 model that normalises its observations, in `predict` too.

    Args:
        env: The environment to learn on.
        seed: Seeds the model, and with it Python's, NumPy's and torch's global generators.
        final_learning_rate: The learning rate moves to this in a straight line over each `learn`.
        **settings: The algorithm's own, such as `learning_rate`. They may be in TOML's types: see
            `convert_settings`.
    """

    algorithm: ClassVar[type[BaseAlgorithm]]

    def __init__(
        self,
        env: gym.Env,
        *,
        seed: int | None = None,
        final_learning_rate: float | None = None,
        **settings: Any,
    ) -> None:
        settings = {"policy": "MlpPolicy", "device": "cpu"} | convert_settings(self.algorithm, settings)
        if final_learning_rate is not None:
            default = inspect.signature(self.algorithm).parameters["learning_rate"].default
            first = settings.get("learning_rate", default)
            settings["learning_rate"] = LinearSchedule(first, final_learning_rate, end_fraction=1.0)
        self._normalizer = VecNormalize(DummyVecEnv([lambda: env]), norm_reward=False)
        self.model = self.algorithm(env=self._normalizer, seed=seed, **settings)

    @classmethod
    def setting_names(cls) -> set[str]:
        """What `**settings` stands for, so that a misspelt one is refused before a sweep starts."""
        return {"final_learning_rate", *inspect.signature(cls.algorithm).parameters}

    def learn(self, total_timesteps: int) -> Self:
        self.model.learn(total_timesteps)
        return self

    def predict(
        self,
        observation: np.ndarray,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        normalized = self._normalizer.normalize_obs(np.asarray(observation))
        return self.model.predict(normalized, state, episode_start, deterministic)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write Stable-Baselines3's zip file, with the normalisation inside it."""
        self.model.__dict__["normalizer"] = self._normalizer
        self.model.save(os.fspath(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: gym.Env) -> Self:
        """This unpickles, which can run any code: load only files that you trust."""
        agent = cls.__new__(cls)
        agent.model = cls.algorithm.load(os.fspath(path), device="cpu")
        agent._normalizer = agent.model.__dict__["normalizer"]
        agent._normalizer.set_venv(DummyVecEnv([lambda: env]))
        agent.model.set_env(agent._normalizer)
        return agent


def convert_settings(factory: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings in TOML's types as an algorithm takes them, or a ValueError that starts with the wrong one's name.

    A list stands for a tuple, 1e5 for an integer, and `policy_kwargs["activation_fn"]` may name a class in
    `torch.nn`.
    """
    algorithm = factory.algorithm if issubclass(factory, _Baseline) else factory
    kinds: dict[str, Any] = {"final_learning_rate": float}
    for base in reversed(algorithm.__mro__):
        if base.__module__.startswith(("stable_baselines3.", "sb3_contrib.")):  # others' may be loose
            kinds |= inspect.get_annotations(vars(base).get("__init__", object))
    converted = {name: _convert(name, value, kinds.get(name, Any)) for name, value in settings.items()}
    if network := converted.get("policy_kwargs"):
        converted["policy_kwargs"] = network = dict(network)  # a copy: SAC writes into it
        if isinstance(name := network.get("activation_fn"), str):
            network["activation_fn"] = getattr(torch.nn, name, None)
            if not isinstance(network["activation_fn"], type):
                raise ValueError(f"policy_kwargs.activation_fn must name a class in torch.nn, got {name!r}")
    return converted


def _convert(name: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, str | int | float | list | dict):
        return value
    with suppress(ValidationError):
        converted = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
        # Only the type may change: pydantic would also read a number out of text.
        if (list(converted) if isinstance(converted, tuple) else converted) == value:
            return converted
    raise ValueError(f"{name} must be of type {inspect.formatannotation(kind)}, got {value!r}")


class PPO(_Baseline):
    algorithm = stable_baselines3.PPO


class SAC(_Baseline):
    algorithm = stable_baselines3.SAC
