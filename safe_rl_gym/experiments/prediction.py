"""Calling an agent's `predict` with those of Stable-Baselines3's arguments that it takes."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from safe_rl_gym.experiments.inputs import InputError


class EpisodePolicy:
    """Maps the observations of one episode to actions, and carries a recurrent agent's state between them."""

    def __init__(self, predict: Callable[..., Any], *, deterministic: bool, carries_state: bool) -> None:
        self._predict = predict
        parameters = list(inspect.signature(predict).parameters.values())
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        # The first takes the observation, even if it is called `state`.
        self._names = {each.name for each in parameters[1:] if each.kind is not each.POSITIONAL_ONLY}
        self._observation_name = parameters[0].name if parameters else None
        self._fixed = {"deterministic": True} if deterministic and "deterministic" in self._names else {}
        self._carries_state = carries_state
        self._state: Any = None
        self._is_first_step = True

    def __call__(self, observation: Any) -> Any:
        prediction = self._predict(observation, **self._fixed, **self._memory())
        if not isinstance(prediction, tuple) or len(prediction) != 2:
            raise InputError("the agent's predict() must return (action, state); the state may be None")
        action, self._state = prediction
        self._is_first_step = False
        return action

    def _memory(self) -> dict[str, Any]:
        if not self._carries_state:
            return {}
        memory = {"state": self._state, "episode_start": np.array([self._is_first_step])}
        # **kwargs may lead to a function that takes neither, so it gets them only once there is a state.
        wants_all = self._takes_any and self._state is not None and self._observation_name != "state"
        return {name: value for name, value in memory.items() if wants_all or name in self._names}
