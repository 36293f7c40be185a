"""SAC under a constraint on the mean cost of an episode."""

import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.utils import polyak_update
from torch.nn.functional import poisson_nll_loss, softplus

from safe_rl_gym.agents.lagrangian import Lagrangian, read_costs

Values = tuple[torch.Tensor, ...]


class CostCritic(ContinuousCritic):
    """Its values are positive, or the actor would chase the negative errors of a cost that is nearly always 0."""

    def forward(self, obs: torch.Tensor, actions: torch.Tensor) -> Values:
        return tuple(map(softplus, super().forward(obs, actions)))


class SACLagrangian(Lagrangian, SAC):
    """SAC whose actor maximises Q_reward - multiplier * Q_cost, beside its entropy.

    It takes the arguments of `SAC` and of `Lagrangian`. The multiplier is updated before the first training step
    after an episode's end. The replay buffer gains an array `costs`, which is saved with it.
    """

    cost_critic: CostCritic
    cost_critic_target: CostCritic

    def _setup_model(self) -> None:
        super()._setup_model()
        if isinstance(self.replay_buffer, HerReplayBuffer):
            raise ValueError("SACLagrangian cannot use HerReplayBuffer, which has no costs for new goals")
        policy = self.policy
        # The least of twin critics would understate the cost, so there is one.
        network = policy.critic_kwargs | {"n_critics": 1, "share_features_extractor": False}
        self.cost_critic = CostCritic(**policy._update_features_extractor(network)).to(self.device)
        self.cost_critic.set_training_mode(False)
        self.cost_critic_target = copy.deepcopy(self.cost_critic)
        options: dict[str, Any] = {"lr": self.lr_schedule(1), **policy.optimizer_kwargs}
        self.cost_critic.optimizer = policy.optimizer_class(self.cost_critic.parameters(), **options)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        _costs_in(replay_buffer)[replay_buffer.pos] = read_costs(infos)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self._update_multiplier()
        self._fit_cost_critic(gradient_steps, batch_size)
        with self.critic.register_forward_hook(self._charge_the_actor):
            super().train(gradient_steps, batch_size)

    def _charge_the_actor(self, _: torch.nn.Module, inputs: tuple[Any, ...], values: Values) -> Values:
        """SAC asks its critic about stored actions to fit it, and about differentiable ones to improve the actor."""
        observations, actions = inputs
        if not actions.requires_grad:
            return values
        charge = self.multiplier.value * self.cost_critic(observations, actions)[0]
        return tuple(value - charge for value in values)

    def _cost_replay(self) -> ReplayBuffer:
        """A view of the replay buffer with costs for rewards, which ends and bootstraps episodes in the same way."""
        assert self.replay_buffer is not None
        replay = copy.copy(self.replay_buffer)
        replay.rewards = _costs_in(self.replay_buffer)
        vars(replay)["_normalize_reward"] = lambda costs, env: costs  # the rewards' scale is not theirs
        return replay

    def _fit_cost_critic(self, gradient_steps: int, batch_size: int) -> None:
        critic, replay, losses = self.cost_critic, self._cost_replay(), []
        self._update_learning_rate(critic.optimizer)
        critic.set_training_mode(True)
        for step in range(gradient_steps):
            batch = replay.sample(batch_size, env=self._vec_normalize_env)
            with torch.no_grad():
                if self.use_sde:
                    self.actor.reset_noise()
                (later,) = self.cost_critic_target(
                    batch.next_observations, self.actor(batch.next_observations)
                )
                discount = self.gamma if batch.discounts is None else batch.discounts
                target = batch.rewards + discount * (1 - batch.dones) * later
            # Like the squared error this is least at the mean, but it keeps its slope at a cost that was thought rare.
            loss = poisson_nll_loss(critic(batch.observations, batch.actions)[0], target, log_input=False)
            critic.optimizer.zero_grad()
            loss.backward()
            critic.optimizer.step()
            losses.append(loss.item())
            if step % self.target_update_interval == 0:
                polyak_update(critic.parameters(), self.cost_critic_target.parameters(), self.tau)
                for own, targets in zip(critic.buffers(), self.cost_critic_target.buffers(), strict=True):
                    targets.copy_(own)  # such as batch normalisation's statistics
        critic.set_training_mode(False)
        self.logger.record("lagrangian/cost_critic_loss", np.mean(losses))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        modules, tensors = super()._get_torch_save_params()
        return [*modules, "cost_critic", "cost_critic.optimizer", "cost_critic_target"], tensors


def _costs_in(buffer: ReplayBuffer) -> np.ndarray:
    """They are kept on the buffer, so that any class of buffer will do."""
    if "costs" not in vars(buffer):
        if buffer.size():
            raise ValueError("this replay buffer holds no costs: load one that SACLagrangian filled")
        vars(buffer)["costs"] = np.zeros_like(buffer.rewards)
    return vars(buffer)["costs"]
