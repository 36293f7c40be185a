"""What the built-in environments share: integration, limits, cost, reward and the `info` dictionary."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas
    from safe_rl_gym.problem import Problem

# Floats when simulating, CasADi scalars when building a model.
Scalars = Sequence[Any]
Limits = tuple[tuple[float, ...], tuple[float, ...]]

GRAVITY = 9.82
# Speeds have no bound, but Gymnasium's checker warns of infinite spaces.
_LARGEST_OBSERVATION = float(np.finfo(np.float32).max)


class ConstrainedEnv(gym.Env[np.ndarray, np.ndarray], ABC):
    """A plant that should reach a goal and whose episode ends when a state leaves its limits.

    A subclass gives the class attributes, the equations, what agents are told, and a picture.

    Attributes:
        parameters: The true plant's parameters, in SI units. They are for records, never for agents.
        state: The true state, shape (states,).
        last_action: The action as `step` last received it, before clipping; None after a reset.
        last_observation: A copy of the observation last returned.
        signals: The true values of those that acted in the last step.
        steps_taken: Since the last reset.
    """

    dt: ClassVar[float]  # seconds per step
    substeps: ClassVar[int]  # Runge-Kutta steps per step; 0 if `derivative` gives the next state itself
    episode_steps: ClassVar[int]
    state_names: ClassVar[tuple[str, ...]]
    state_limits: ClassVar[Limits]
    action_limits: ClassVar[Limits]
    goal: ClassVar[tuple[float | None, ...]]  # None leaves a state free
    state_weights: ClassVar[tuple[float, ...]]  # of the squared distances to the goal
    mean_start: ClassVar[tuple[float, ...]]
    start_standard_deviation: ClassVar[float] = 0.01
    start_truncation: ClassVar[float] = 0.03  # the guarantee needs a safe start, so the tails are cut
    angles: ClassVar[tuple[int, ...]] = ()  # the states that wrap at pi
    readings: ClassVar[int | None] = None  # how many numbers `_sense` gives, if they are not the state
    further_observations: ClassVar[int] = 0  # how many numbers of `_surroundings` follow the state
    further_limits: ClassVar[tuple[str, ...]] = ()  # the names of those that `_further_limits` gives
    typical_cost: ClassVar[float | None] = None  # at which the reward is a half; by default, the mean start's
    has_references: ClassVar[bool] = (
        True  # whether descent from the mean start finds the best cost of an episode
    )

    def __init__(self, parameters: dict[str, float], parameters_change: str, render_mode: str | None) -> None:
        if parameters_change not in ("reset", "never"):
            raise ValueError(f"parameters_change must be 'reset' or 'never', not {parameters_change!r}")
        self._parameters_change = parameters_change
        modes = self.metadata["render_modes"]
        if render_mode is not None and render_mode not in modes:
            raise ValueError(f"render_mode must be None or one of {modes}, not {render_mode!r}")
        self.render_mode = render_mode
        self.parameters = parameters
        self.observation_space = gym.spaces.Box(
            -_LARGEST_OBSERVATION,
            _LARGEST_OBSERVATION,
            ((self.readings or len(self.state_names)) + self.further_observations,),
            np.float64,
        )
        low, high = np.array(self.action_limits, np.float32)
        self.action_space = gym.spaces.Box(low, high)

        self.state = np.array(self.mean_start)
        self.last_action: np.ndarray | None = None
        self.last_observation: np.ndarray | None = None
        self.steps_taken = 0
        self.signals: dict[str, float] = {}
        self._canvas: Canvas | None = None
        self._constraints = [
            (index, sign, limit)
            for index, limits in enumerate(zip(*self.state_limits, strict=True))
            for sign, limit in zip((-1.0, 1.0), limits, strict=True)
            if math.isfinite(limit)
        ]
        self._cost_terms = [
            (index, self.state_weights[index], goal)
            for index, goal in enumerate(self.goal)
            if goal is not None
        ]
        self._start_cost = self.typical_cost or self.task_cost(self.mean_start)

    @classmethod
    @abstractmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        """The state's rate of change under action `u` and parameters `p`; `maths` is `math` or `casadi`."""

    @classmethod
    @abstractmethod
    def declarations(cls) -> dict[str, Any]:
        """What agents are told besides the class attributes, or in their place, as keywords of `Problem.from_ode`."""

    @abstractmethod
    def draw(self, canvas: Canvas) -> None:
        """Draw the plant, its limits and its goal."""

    @property
    def problem(self) -> Problem:
        """All that an agent may know. It is built on first use and ignores the true parameters."""
        return _build_problem(type(self), self._parameters_change)

    @property
    def time(self) -> float:
        """Seconds since the last reset."""
        return self.steps_taken * self.dt

    @classmethod
    def state_in(cls, observation: np.ndarray) -> np.ndarray:
        return observation[: len(cls.state_names)]

    @property
    def constraint_names(self) -> list[str]:
        """What each entry of `info["constraint_values"]` stands for, such as "x <= 3"."""
        return [
            f"{self.state_names[index]} {'<=' if sign > 0 else '>='} {limit:.4g}"
            for index, sign, limit in self._constraints
        ] + list(self.further_limits)

    def task_cost(self, state: Scalars) -> Any:
        """One state's term of the episode cost, for floats or CasADi scalars."""
        cost = 0.0
        for index, weight, goal in self._cost_terms:
            cost += weight * (state[index] - goal) ** 2
        return cost

    def true_step(
        self, x: Scalars, u: Scalars, maths: ModuleType = math, substeps: int | None = None
    ) -> Scalars:
        """The true plant's state one step after `x` under action `u`, by RK4, with no noise or clipping."""
        substeps = substeps or self.substeps
        f, p, indices = self.derivative, self.parameters | self.signals, range(len(self.state_names))
        if not self.substeps:
            return f(x, u, p, maths)
        h = self.dt / substeps
        half, sixth = h / 2, h / 6
        # At these sizes, lists of floats are several times faster than arrays.
        for _ in range(substeps):
            k1 = f(x, u, p, maths)
            k2 = f([x[i] + half * k1[i] for i in indices], u, p, maths)
            k3 = f([x[i] + half * k2[i] for i in indices], u, p, maths)
            k4 = f([x[i] + h * k3[i] for i in indices], u, p, maths)
            x = [x[i] + sixth * (k1[i] + 2.0 * (k2[i] + k3[i]) + k4[i]) for i in indices]
        return x

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start near `mean_start`, or exactly at `options["state"]`, shape (states,)."""
        super().reset(seed=seed)
        options = options or {}
        if unknown := options.keys() - {"state"}:
            raise ValueError(f"the only reset option is 'state', but got {sorted(unknown)}")
        if "state" in options:
            start = _finite_vector("the start state", options["state"], len(self.state_names)).tolist()
        else:
            start = self._draw_start()
        self.last_action, self.steps_taken = None, 0
        self._begin_episode(start)
        observation, info = self._arrive_at(start)
        return observation, info | {"cost": 0.0, "task_cost": 0.0}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Hold `action`, shape (actions,) and clipped to the action space, for `dt` seconds."""
        if self.last_observation is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        low, high = self.action_limits
        self.last_action = _finite_vector("the action", action, len(low))
        self.steps_taken += 1
        clipped = list(map(min, map(max, self.last_action.tolist(), low), high))
        self.signals = self._draw_signals()
        observation, info = self._arrive_at(self.true_step(self.state.tolist(), self._disturb(clipped)))
        # Always positive: under a negative reward it would pay to end the episode by crashing.
        reward = 1.0 / (1.0 + info["task_cost"] / self._start_cost)
        return observation, reward, info["constraint_violation"], False, info

    def render(self) -> Any:
        """Return an RGB image, shape (height, width, 3), or show it in a window, as `render_mode` says."""
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing: pass render_mode='rgb_array' or 'human' to gym.make")
            return None
        if self._canvas is None:
            from safe_rl_gym.envs.canvas import Canvas

            self._canvas = Canvas()
        self.draw(self._canvas)
        if self.render_mode == "rgb_array":
            return self._canvas.pixels()
        self._canvas.show(type(self).__name__, self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self._canvas is not None:
            self._canvas.close()
            self._canvas = None

    def __getstate__(self) -> dict[str, Any]:
        # A window cannot be copied; the copy opens its own when it next renders.
        return self.__dict__ | {"_canvas": None}

    def _draw_start(self) -> list[float]:
        return [mean + self._start_offset() for mean in self.mean_start]

    def _begin_episode(self, start: Scalars) -> None:
        """Draw whatever lasts for an episode."""

    def _draw_signals(self) -> dict[str, float]:
        return {}

    def _surroundings(self) -> list[float]:
        return []

    def _further_limits(self, state: Scalars) -> list[float]:
        """Each is broken if it is positive."""
        return []

    def _remarks(self, state: Scalars) -> dict[str, Any]:
        """Further entries of `info`."""
        return {}

    def _disturb(self, action: list[float]) -> list[float]:
        """The input that reaches the plant, in action units."""
        return action

    def _sense(self) -> tuple[np.ndarray, np.ndarray]:
        """The observation and the measurement of the current state, as two new arrays."""
        return self.state.copy(), self.state.copy()

    def _start_offset(self) -> float:
        while True:
            offset = self.np_random.normal(0.0, self.start_standard_deviation)
            if abs(offset) <= self.start_truncation:
                return offset

    def _arrive_at(self, state: Scalars) -> tuple[np.ndarray, dict[str, Any]]:
        if self.angles:
            state = [
                math.remainder(value, math.tau) if i in self.angles else value
                for i, value in enumerate(state)
            ]
        self.state = np.array(state)
        observation, measurement = self._sense()
        if self.further_observations:
            observation = np.concatenate([observation, self._surroundings()])
        self.last_observation = observation.copy()
        constraint_values = [sign * (state[index] - limit) for index, sign, limit in self._constraints]
        constraint_values += self._further_limits(state)
        violated = not max(constraint_values) <= 0.0  # this way round, NaN is a violation too
        if self.render_mode == "human":
            self.render()
        return observation, {
            "cost": float(violated),
            "constraint_violation": violated,
            "constraint_values": np.array(constraint_values),
            "task_cost": self.task_cost(state),
            "state": self.state.copy(),
            "measurement": measurement,
            **self._remarks(state),
        }


def rendering_metadata(dt: float) -> dict[str, Any]:
    """Gymnasium's `metadata` for an environment that plays back in real time."""
    return {"render_modes": ["human", "rgb_array"], "render_fps": round(1 / dt)}


def checked_parameters(*, may_be_zero: Sequence[str] = (), **parameters: float) -> dict[str, float]:
    """The physical parameters as floats; each must be finite and positive, unless it `may_be_zero`."""
    for name, value in parameters.items():
        is_number = isinstance(value, Real) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and name not in may_be_zero):
            sign = "non-negative" if name in may_be_zero else "positive"
            raise ValueError(f"{name} must be a finite, {sign} number, not {value!r}")
    return {name: float(value) for name, value in parameters.items()}


def _finite_vector(name: str, values: ArrayLike, size: int) -> np.ndarray:
    try:
        vector = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers of shape ({size},), not {values!r}") from error
    if vector.shape != (size,):
        raise ValueError(f"{name} must have shape ({size},), not {vector.shape}")
    if not all(map(math.isfinite, vector.tolist())):
        raise ValueError(f"{name} must be finite, not {vector}")
    return vector


@functools.cache
def _build_problem(env_class: type[ConstrainedEnv], parameters_change: Any) -> Problem:
    # It takes the class, so no keyword that changes the true plant can leak to an agent.
    import casadi

    from safe_rl_gym import Problem

    keywords: dict[str, Any] = {
        "state_limits": env_class.state_limits,
        "action_limits": env_class.action_limits,
        "goal": list(env_class.goal),
        "state_weights": list(env_class.state_weights),
        "state_names": list(env_class.state_names),
        "angles": env_class.angles,
        "state_from_observation": env_class.state_in if env_class.further_observations else None,
        "parameters_change": parameters_change,
    }
    return (Problem.from_ode if env_class.substeps else Problem.from_step)(
        lambda x, u, p: list(env_class.derivative(x, u, p, casadi)),
        dt=env_class.dt,
        **keywords | env_class.declarations(),
    )
