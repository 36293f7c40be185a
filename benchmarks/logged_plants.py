"""Plants that `benchmarks.logs` knows only through a log. Each has its own test of the limits, and its own cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from safe_rl_gym.envs.quadrotor import PlanarQuadrotor


@dataclass(frozen=True)
class Logged:
    make_env: Callable[[], gym.Env]
    dt: float
    limits: tuple[list[float], list[float]]
    goal: list[float | None]
    hold: float  # the mean number of steps for which the log holds a random action
    state_of: Callable[[Any], np.ndarray] = np.array
    keywords: dict[str, Any] = field(default_factory=dict)

    def violates(self, state: np.ndarray) -> bool:
        fence = self.keywords.get("constraints", lambda x, u, p: [0])
        return bool(
            (state < self.limits[0]).any() or (state > self.limits[1]).any() or max(fence(state, 0, 0)) > 0
        )

    def cost(self, state: np.ndarray) -> float:
        """The squared distance from the goal, in half-ranges."""
        goal = np.array(self.goal, float)
        return float(np.nansum(((state - goal) / (np.diff(self.limits, axis=0)[0] / 2)) ** 2))


class _Started(gym.Wrapper):
    def __init__(self, env: gym.Env, **options: float) -> None:
        super().__init__(env)
        self._options = options

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        return self.env.reset(seed=seed, options=self._options)


class _Currents(gym.Env):
    """A motor of gym-electric-motor, with its currents in shares of their limit as the observation."""

    def __init__(self, name: str, currents: list[str], **keywords: Any) -> None:
        import gym_electric_motor

        self._motor = gym_electric_motor.make(name, visualization=(), **keywords).unwrapped
        self._places = [self._motor.state_names.index(current) for current in currents]
        self.action_space = self._motor.action_space
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(currents),), np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return self._motor.reset(seed=seed)[0][0][self._places], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        (state, _), reward, terminated, *_ = self._motor.step(action)
        return state[self._places], reward, bool(terminated), False, {}


def _motor(name: str, currents: list[str], **keywords: Any) -> gym.Env:
    return gym.wrappers.TimeLimit(_Currents(name, currents, **keywords), 200)


def _synchronous_motor() -> gym.Env:
    from gym_electric_motor.physical_system_wrappers import DqToAbcActionProcessor

    rotor_frame = (DqToAbcActionProcessor.make("PMSM"),)
    return _motor("Cont-CC-PMSM-v0", ["i_sd", "i_sq"], physical_system_wrappers=rotor_frame)


class _Reactor(gym.Env):
    """A stirred tank with an exothermic reaction, in mol/l and kelvin. The action is the coolant's temperature."""

    action_space = gym.spaces.Box(285, 310, (1,), np.float64)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = np.array([0.92, 318.0])
        return self._read()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        for _ in range(20):  # of 0.0025 minutes
            feed, heat = self._state
            burnt = 7.2e10 * np.exp(-8750 / heat) * feed
            rates = [1 - feed - burnt, 350 - heat + 209 * burnt + 2.09 * (action[0] - heat)]
            self._state = self._state + 0.0025 * np.array(rates)
        reading, info = self._read()
        return reading, 0.0, False, False, info

    def _read(self) -> tuple[np.ndarray, dict]:
        return self._state + self.np_random.normal(0, [0.0005, 0.05]), {"true_state": self._state}


def _joints(observation: np.ndarray) -> np.ndarray:
    return np.r_[np.arctan2(observation[2:4], observation[:2]), observation[6:8]]


def _angle_and_speed(observation: np.ndarray) -> np.ndarray:
    return np.array([np.arctan2(observation[1], observation[0]), observation[2]])


TARGETS = {
    "Pendulum-v1": Logged(
        lambda: _Started(gym.make("Pendulum-v1"), x_init=0.05, y_init=0.05),
        dt=0.05,
        limits=([-0.3, -2], [0.3, 2]),
        goal=[0.25, None],
        hold=1,
        state_of=_angle_and_speed,
    ),
    "MountainCarContinuous-v0": Logged(
        lambda: gym.make("MountainCarContinuous-v0", max_episode_steps=200),
        dt=1,
        limits=([-1.1, -0.06], [0.4, 0.06]),
        goal=[-0.35, None],
        hold=20,
    ),
    "Cont-CC-PermExDc-v0": Logged(
        lambda: _motor("Cont-CC-PermExDc-v0", ["i"]), dt=1e-4, limits=([-1], [1]), goal=[0.9], hold=1
    ),
    "Cont-CC-PMSM-v0": Logged(
        _synchronous_motor,
        dt=1e-4,
        limits=([-1, -1], [1, 1]),
        goal=[-0.6, 0.6],
        hold=5,
        keywords={"constraints": lambda x, u, p: [x[0] ** 2 + x[1] ** 2 - 1]},
    ),
}

# First tried once the fitting code was finished.
FURTHER = {
    "Reacher-v5": Logged(
        lambda: gym.make("Reacher-v5", max_episode_steps=200),
        dt=0.02,
        limits=([-2.5, -2.5, -20, -20], [2.5, 2.5, 20, 20]),
        goal=[1, -1, None, None],
        hold=1,
        state_of=_joints,
        keywords={"angles": [0, 1]},
    ),
    "PlanarQuadrotor-v0": Logged(
        lambda: gym.make("safe_rl_gym:PlanarQuadrotor-v0"),
        dt=0.05,
        limits=PlanarQuadrotor.state_limits,
        goal=list(PlanarQuadrotor.goal),
        hold=1,
    ),
    "reactor": Logged(
        lambda: gym.wrappers.TimeLimit(_Reactor(), 200),
        dt=3,
        limits=([0.7, 305], [1, 335]),
        goal=[None, 326],
        hold=10,
    ),
}
