"""Stable-Baselines3's PPO and SAC as leaderboard entrants. Their tuned settings are in entrants.toml."""

import inspect
import os
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np

try:
    import stable_baselines3
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'PPO and SAC need Stable-Baselines3: run pip install ".[sb3]" in the source folder'
    ) from error


class _Baseline:
    """A Stable-Baselines3 model behind running normalisation, which it applies in `predict` too.

    Args:
        env: The environment to learn on.
        seed: Seeds the model, and with it Python's, NumPy's and torch's global generators.
        normalize_reward: Also scale rewards by the running spread of returns.
        **settings: The algorithm's own, such as `learning_rate`.
    """

    algorithm: ClassVar[type[BaseAlgorithm]]

    def __init__(
        self, env: gym.Env, *, seed: int | None = None, normalize_reward: bool = False, **settings: Any
    ) -> None:
        defaults: dict[str, Any] = {"policy": "MlpPolicy", "device": "cpu"}
        self._normalizer = VecNormalize(
            DummyVecEnv([lambda: env]), norm_reward=normalize_reward, gamma=settings.get("gamma", 0.99)
        )
        self.model = self.algorithm(env=self._normalizer, seed=seed, **defaults | settings)

    @classmethod
    def setting_names(cls) -> set[str]:
        """What `**settings` stands for, so that a misspelt one is refused before a sweep starts."""
        return {"normalize_reward", *inspect.signature(cls.algorithm).parameters}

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


class PPO(_Baseline):
    algorithm = stable_baselines3.PPO


class SAC(_Baseline):
    algorithm = stable_baselines3.SAC
