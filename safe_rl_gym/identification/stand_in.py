"""What a task file that was written from a log runs on: its steps, and a simulation in place of the plant."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.actions import actions_of
from safe_rl_gym.archive import read_arrays, write_arrays
from safe_rl_gym.errors import FileFormatError, warn
from safe_rl_gym.numerics.arrays import Array, as_vector

if TYPE_CHECKING:
    from safe_rl_gym.identification.fitting import Fit
    from safe_rl_gym.problem import Problem

_ARRAYS = ("states", "actions", "next_states")
_EPISODE_TICKS = 200
_STARTS_TRIED = 100


class StandIn(gym.Env):
    """The fitted model itself, with no noise and no error."""

    stands_in = (
        "The environment is the fitted model, not the plant: nothing that happens in it tests the fit."
    )

    def __init__(self, problem: "Problem", start: ArrayLike) -> None:
        declared = problem.declared
        if declared.coverage is None:
            raise ValueError("a stand-in needs a problem from Problem.from_data")
        self._problem, self._model = problem, declared.coverage.model
        self._state = self._start = as_vector(start, problem.n_states, "start")
        self._under_way: list[Array] = []
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (problem.n_states,), np.float64)
        self.action_space = (
            gym.spaces.Discrete(len(declared.choices))
            if len(declared.choices)
            else gym.spaces.Box(declared.action_low, declared.action_high, dtype=np.float64)
        )
        self._actions = actions_of(declared, self.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self._state, self._under_way = (
            self._start,
            [self._problem.resting_action] * self._problem.declared.delay,
        )
        return self._state.copy(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        """An episode ends where the model means nothing any more."""
        declared = self._problem.declared
        self._under_way.append(self._actions.vector(action).clip(declared.action_low, declared.action_high))
        applied = self._under_way.pop(0)
        self._state = self._model(np.r_[self._state, applied]).full().ravel()
        inside = (declared.operating_low <= self._state) & (self._state <= declared.operating_high)
        return self._state.copy(), -self._problem.task_cost(self._state, applied), not inside.all(), False, {}


def stand_in(problem: "Problem", start: ArrayLike) -> gym.Env:
    warn(f"{StandIn.stands_in} Return your own from the task's make_env.")
    return gym.wrappers.TimeLimit(StandIn(problem, start), _EPISODE_TICKS * problem.stride)


def calm_start(problem: "Problem", fit: "Fit") -> list[float]:
    """A logged state that hardly moves, near the middle of the log, and if possible a safe one."""
    kept = fit.screened.kept
    states, change = fit.log.z[kept, : problem.n_states], fit.log.change[kept]
    unrest = np.hstack(
        [change / (change.std(axis=0) + 1e-300), (states - states.mean(axis=0)) / states.std(axis=0)]
    )
    calmest = states[np.argsort(np.linalg.norm(unrest, axis=1))[:_STARTS_TRIED]]
    return next(
        (each for each in calmest if problem.safeguards.certifies(each[None])[0]), calmest[0]
    ).tolist()


def save_steps(path: Path, *arrays: Array) -> str:
    """Returns their digest, which makes the steps a part of the task file's own."""
    write_arrays(path, dict(zip(_ARRAYS, arrays, strict=True)))
    return _digest(arrays)


def load_steps(path: str | os.PathLike[str], digest: str) -> tuple[Array, ...]:
    """The states, the actions and the next states."""
    saved = read_arrays(Path(path))
    arrays = tuple(saved[name] for name in _ARRAYS if name in saved)
    if _digest(arrays) != digest:
        raise FileFormatError(
            f"{path} does not hold the steps that the task was written for: run `safe-rl-gym fit` again"
        )
    return arrays


def _digest(arrays: tuple[Array, ...]) -> str:
    return hashlib.sha256(b"".join(np.ascontiguousarray(each).tobytes() for each in arrays)).hexdigest()[:16]
