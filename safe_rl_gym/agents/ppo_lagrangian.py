"""PPO under a constraint on the mean cost of an episode."""

import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from safe_rl_gym.agents.lagrangian import Lagrangian, read_costs


class PPOLagrangian(Lagrangian, PPO):
    """PPO on the advantage (A_reward - multiplier * A_cost) / (1 + multiplier).

    It takes the arguments of `PPO` and of `Lagrangian`. The multiplier is updated once a rollout.
    """

    cost_critic: ActorCriticPolicy

    def _setup_model(self) -> None:
        super()._setup_model()
        # A second policy, of which only the value is used, suits whatever observations the first one does.
        self.cost_critic = type(self.policy)(
            self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs
        ).to(self.device)
        self.cost_critic.set_training_mode(False)
        self._step_costs = np.zeros((self.n_steps, self.n_envs), np.float32)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        costs = read_costs(infos)
        for index, info in enumerate(infos):
            # A time limit ends the episode but not its costs, so the critic stands in for the rest.
            if info.get("TimeLimit.truncated") and "terminal_observation" in info:
                last, _ = self.cost_critic.obs_to_tensor(info["terminal_observation"])
                costs[index] += self.gamma * self._cost_values(last).item()
        self._step_costs[self.rollout_buffer.pos] = costs

    def train(self) -> None:
        self._update_multiplier()
        costs, price = self._cost_rollout(), self.multiplier.value
        rewards = self.rollout_buffer
        rewards.advantages = (rewards.advantages - price * costs.advantages) / (1 + price)
        self._fit_cost_critic(costs)
        super().train()

    def _cost_rollout(self) -> RolloutBuffer:
        """The finished rollout with costs for rewards, and so with their advantages and returns."""
        rollout = copy.deepcopy(self.rollout_buffer)
        rollout.rewards = self._step_costs
        seen: Any = rollout.observations
        for index in range(self.n_envs):
            own = {key: seen[key][:, index] for key in seen} if isinstance(seen, dict) else seen[:, index]
            rollout.values[:, index] = self._cost_values(obs_as_tensor(own, self.device)).cpu().numpy()
        assert self._last_obs is not None and self._last_episode_starts is not None
        last_values = self._cost_values(obs_as_tensor(self._last_obs, self.device))
        rollout.compute_returns_and_advantage(last_values, self._last_episode_starts)
        return rollout

    @torch.no_grad()
    def _cost_values(self, observations: Any) -> torch.Tensor:
        return self.cost_critic.predict_values(observations).flatten()

    def _fit_cost_critic(self, costs: RolloutBuffer) -> None:
        critic, losses = self.cost_critic, []
        self._update_learning_rate(critic.optimizer)
        critic.set_training_mode(True)
        for _ in range(self.n_epochs):
            for batch in costs.get(self.batch_size):
                loss = (critic.predict_values(batch.observations).flatten() - batch.returns).square().mean()
                critic.optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(critic.parameters(), self.max_grad_norm)
                critic.optimizer.step()
                losses.append(loss.item())
        critic.set_training_mode(False)
        self.logger.record("lagrangian/cost_critic_loss", np.mean(losses))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        modules, tensors = super()._get_torch_save_params()
        return [*modules, "cost_critic", "cost_critic.optimizer"], tensors
