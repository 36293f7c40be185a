"""What PPO-Lagrangian and SAC-Lagrangian share: reading costs, and pricing them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from safe_rl_gym.agents.multiplier import PIDMultiplier


def read_costs(infos: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """One step's cost in each environment, shape (environments,)."""
    return np.array([_read_cost(info) for info in infos])


def _read_cost(info: Mapping[str, Any]) -> float:
    cost = info.get("cost", info.get("constraint_violation"))
    if cost is None:
        raise ValueError(
            "a Lagrangian agent needs info['cost'] or info['constraint_violation'] at every step, "
            f"but the environment's info has only {list(info)}"
        )
    if not 0 <= cost < math.inf:
        raise ValueError(f"a step's cost must be a finite number from 0 up, got {cost}")
    return float(cost)


class Lagrangian(BaseAlgorithm):
    """Maximises the reward while the mean cost of an episode is at most `cost_limit`.

    Args:
        cost_limit: On the undiscounted sum of an episode's costs, in the mean over training episodes.
        proportional_gain: The multiplier per unit of cost above the limit.
        integral_gain: What each update adds to the multiplier for good, per unit of cost above the limit.
        derivative_gain: The multiplier per unit by which the cost rose since the last update.
        cost_window: An update averages the episodes since the last one, topped up with earlier ones to this many.
        *arguments, **keywords: The plain algorithm's.
    """

    def __init__(
        self,
        *arguments: Any,
        cost_limit: float = 0.0,
        proportional_gain: float = 1.0,
        integral_gain: float = 0.1,
        derivative_gain: float = 0.0,
        cost_window: int = 10,
        **keywords: Any,
    ) -> None:
        if not isinstance(cost_window, int) or cost_window < 1:
            raise ValueError(f"cost_window must be a whole number from 1 up, got {cost_window!r}")
        self.multiplier = PIDMultiplier(cost_limit, proportional_gain, integral_gain, derivative_gain)
        self.cost_window = cost_window
        self._episode_costs: list[float] = []
        self._new_episodes = 0
        self._running_costs = np.zeros(0)
        super().__init__(*arguments, **keywords)

    def _setup_learn(self, *arguments: Any, **keywords: Any) -> Any:
        last_observation = self._last_obs
        prepared = super()._setup_learn(*arguments, **keywords)
        if self._last_obs is not last_observation:  # it reset the environments, abandoning their episodes
            self._running_costs = np.zeros(self.n_envs)
        return prepared

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        """Stable-Baselines3 calls this after every step, on-policy and off."""
        super()._update_info_buffer(infos, dones)
        self._running_costs = self._running_costs + read_costs(infos)
        for index in () if dones is None else np.flatnonzero(dones):
            self._episode_costs.append(float(self._running_costs[index]))
            self._running_costs[index] = 0.0
            self._new_episodes += 1

    def _update_multiplier(self) -> None:
        """Without a new episode there is no news, and the integral must not count the old again."""
        if self._new_episodes:
            self._episode_costs = self._episode_costs[-max(self._new_episodes, self.cost_window) :]
            self._new_episodes = 0
            self.multiplier.update(float(np.mean(self._episode_costs)))
        self.logger.record("lagrangian/multiplier", self.multiplier.value)
        if self._episode_costs:
            self.logger.record("lagrangian/episode_cost", sum(self._episode_costs) / len(self._episode_costs))
