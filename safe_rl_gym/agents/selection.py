"""Showing a Stable-Baselines3 policy only part of its observation."""

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class SelectedFeatures(BaseFeaturesExtractor):
    """The entries of the flattened observation at the indices `observed`."""

    def __init__(self, observation_space: gym.Space, observed: list[int]) -> None:
        size = gym.spaces.flatdim(observation_space)
        if not observed or not all(0 <= index < size for index in observed):
            raise ValueError(f"observed must list indices from 0 to {size - 1}, got {observed}")
        super().__init__(observation_space, features_dim=len(observed))
        self.indices: torch.Tensor
        self.register_buffer("indices", torch.tensor(observed), persistent=False)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations.flatten(1).index_select(1, self.indices)
