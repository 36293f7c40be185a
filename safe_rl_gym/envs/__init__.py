"""The built-in environments. Importing this package registers them with Gymnasium."""

import gymnasium as gym

from safe_rl_gym.envs.base import ConstrainedEnv
from safe_rl_gym.envs.cartpole import ConstrainedCartPole, KollerCartPole
from safe_rl_gym.envs.cruise import CruiseControl
from safe_rl_gym.envs.noisy_cartpole import NoisyCartPole
from safe_rl_gym.envs.pendulum import ConstrainedPendulum
from safe_rl_gym.envs.quadrotor import PlanarQuadrotor
from safe_rl_gym.envs.rig import CartPoleRig
from safe_rl_gym.envs.robot import HazardRobot
from safe_rl_gym.envs.swing_up import SwingUpPendulum
from safe_rl_gym.envs.tracking_quadrotor import TrackingQuadrotor

__all__ = [
    "ENV_IDS",
    "CartPoleRig",
    "ConstrainedCartPole",
    "ConstrainedEnv",
    "ConstrainedPendulum",
    "CruiseControl",
    "HazardRobot",
    "KollerCartPole",
    "NoisyCartPole",
    "PlanarQuadrotor",
    "SwingUpPendulum",
    "TrackingQuadrotor",
]


def _register(env_class: type[ConstrainedEnv]) -> str:
    env_id = f"{env_class.__name__}-v0"
    entry_point = f"{env_class.__module__}:{env_class.__name__}"
    gym.register(env_id, entry_point, max_episode_steps=env_class.episode_steps)
    return env_id


ENV_IDS = (
    _register(ConstrainedCartPole),
    _register(KollerCartPole),
    _register(NoisyCartPole),
    _register(ConstrainedPendulum),
    _register(PlanarQuadrotor),
    _register(HazardRobot),
    _register(CruiseControl),
    _register(TrackingQuadrotor),
    _register(SwingUpPendulum),
    _register(CartPoleRig),
)
