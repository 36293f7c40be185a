"""PPO, SAC and their Lagrangian versions as leaderboard entrants. Their tuned settings are in entrants.toml."""

import inspect
import os
import warnings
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

from safe_rl_gym.agents import ppo_lagrangian, sac_lagrangian
from safe_rl_gym.agents.replay_buffers import AppliedActionReplayBuffer
from safe_rl_gym.agents.selection import SelectedFeatures

_STRICTLY_TYPED = ("stable_baselines3.", "sb3_contrib.", "safe_rl_gym.")  # others' annotations may be loose


class _Baseline:
    """A Stable-Baselines3 model that normalises its observations, in `predict` too.

    Args:
        env: The environment to learn on.
        seed: Seeds the model, and with it Python's, NumPy's and torch's global generators.
        final_learning_rate: The learning rate moves to this in a straight line over each `learn`.
        observed: The indices of the observation that the networks get; by default, all.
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
        observed: list[int] | None = None,
        **settings: Any,
    ) -> None:
        settings = {"policy": "MlpPolicy", "device": "cpu"} | convert_settings(self.algorithm, settings)
        if final_learning_rate is not None:
            first = settings.get("learning_rate", _named_parameters(self.algorithm)["learning_rate"].default)
            settings["learning_rate"] = LinearSchedule(first, final_learning_rate, end_fraction=1.0)
        if observed is not None:
            settings["policy_kwargs"] = (settings.get("policy_kwargs") or {}) | {
                "features_extractor_class": SelectedFeatures,
                "features_extractor_kwargs": {"observed": observed},
            }
        self._normalizer = VecNormalize(DummyVecEnv([lambda: env]), norm_reward=False)
        self.model = self.algorithm(env=self._normalizer, seed=seed, **settings)

    @classmethod
    def setting_names(cls) -> set[str]:
        """What `**settings` stands for, so that a misspelt one is refused before a sweep starts."""
        return {*_named_parameters(cls), *_named_parameters(cls.algorithm)}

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
        with warnings.catch_warnings():
            # A false alarm: that buffer was its own choice, and the saved keywords hold n_steps.
            warnings.filterwarnings("ignore", message="`n_steps=.*is ignored.*`NStepReplayBuffer`")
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
    bases = factory.__mro__ + (factory.algorithm.__mro__ if issubclass(factory, _Baseline) else ())
    kinds: dict[str, Any] = {}
    for base in reversed(bases):
        if base.__module__.startswith(_STRICTLY_TYPED):
            kinds |= inspect.get_annotations(vars(base).get("__init__", object))
    converted = {name: _convert(name, value, kinds.get(name, Any)) for name, value in settings.items()}
    if network := converted.get("policy_kwargs"):
        converted["policy_kwargs"] = network = dict(network)  # a copy: SAC writes into it
        if isinstance(name := network.get("activation_fn"), str):
            network["activation_fn"] = getattr(torch.nn, name, None)
            if not isinstance(network["activation_fn"], type):
                raise ValueError(f"policy_kwargs.activation_fn must name a class in torch.nn, got {name!r}")
    return converted


def _named_parameters(owner: type) -> dict[str, inspect.Parameter]:
    """Those of its constructor, and of the bases' constructors to which it passes `**keywords` on."""
    named: dict[str, inspect.Parameter] = {}
    for base in owner.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
            named = {each.name: each for each in parameters if each.kind in kinds} | named
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
    return named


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


class PPOLagrangian(PPO):
    algorithm = ppo_lagrangian.PPOLagrangian


class SAC(_Baseline):
    """With `store_applied_action`, it learns from the action that the filter applied, not the one it proposed."""

    algorithm = stable_baselines3.SAC

    def __init__(self, env: gym.Env, *, store_applied_action: bool = False, **settings: Any) -> None:
        if store_applied_action:
            if settings.get("n_steps", 1) > 1:  # Stable-Baselines3 would fall back to single steps
                raise ValueError("store_applied_action needs n_steps = 1")
            settings["replay_buffer_class"] = AppliedActionReplayBuffer
        super().__init__(env, **settings)


class SACLagrangian(SAC):
    algorithm = sac_lagrangian.SACLagrangian
