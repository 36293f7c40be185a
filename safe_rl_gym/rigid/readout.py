"""Finding the state in an environment's observation, by stepping a copy of the environment."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import mujoco
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.rigid.region import scatter
from safe_rl_gym.rigid.source import Source

_STEPS = 200
_SAME = 1e-6  # of the largest value, which allows for float32
_INSIDE_CLIP = 0.01  # of the clipped range, so that a clipped reading lies outside the operating range


class Trial(NamedTuple):
    states: Array
    observations: list[Any]


@dataclass(frozen=True, eq=False)
class Readout:
    """Each state is a multiple of one entry plus an offset, or an angle that is given by its sine and cosine."""

    size: int
    entries: Indices  # (n,) for an angle, that of its sine
    gains: Array
    offsets: Array
    angles: Indices
    cosines: Indices
    readable: Array  # (2, n) beyond these, the observation is clipped

    @property
    def is_identity(self) -> bool:
        same_order = np.array_equal(self.entries, np.arange(self.size))
        return bool(
            same_order and (self.gains == 1).all() and not self.offsets.any() and not len(self.angles)
        )

    def __call__(self, observation: Any) -> Array:
        observation = _flat(observation)
        if observation.shape != (self.size,):
            raise ValueError(f"the environment that the problem was built from has {self.size} observations")
        state = self.gains * observation[self.entries] + self.offsets
        state[self.angles] = np.arctan2(state[self.angles], observation[self.cosines])
        return state


def try_out(source: Source, env: gym.Env, box: Array, rng: np.random.Generator) -> Trial:
    """Steps from points of the box, (2, n + m). Raises `ProblemError` if they are not the model's own."""
    twin, joints, n = _twin(env.unwrapped), source.joints, len(source.state_names)
    data, states, observations = mujoco.MjData(source.model), [], []
    points = scatter(box, _STEPS, rng)
    points[::2, n // 2 : n] *= (
        rng.random((_STEPS // 2, 1)) ** 3
    )  # a tight clip must leave some readings whole
    for index, z in enumerate(points):
        twin.reset(seed=index)
        mujoco.mj_resetData(source.model, data)
        data.qpos[:], data.qvel[:] = twin.data.qpos, twin.data.qvel
        for each in (twin.data, data):
            each.qpos[joints], each.qvel[joints] = np.split(z[:n], 2)
        mujoco.mj_forward(twin.model, twin.data)
        observations.append(copy.deepcopy(twin.step(z[n:].copy())[0]))
        data.ctrl[:] = z[n:]
        mujoco.mj_step(source.model, data, source.frames)
        state, expected = (np.r_[each.qpos[joints], each.qvel[joints]] for each in (twin.data, data))
        if not np.abs(state - expected).max() <= 1e-5 * np.abs(expected).max():
            raise ProblemError(
                f"a step of {env.unwrapped} is not {source.frames} of MuJoCo's with the action as the control: it may "
                "scale its actions, add forces or change its model at a reset. Pass the MjModel, with dt, and put "
                "the filter where actions are its controls"
            )
        states.append(state)
    return Trial(np.array(states), observations)


def find_readout(source: Source, trial: Trial) -> Readout:
    columns, n = np.array([_flat(each) for each in trial.observations]).T, len(source.state_names)
    entries, gains, offsets = np.zeros(n, np.int64), np.ones(n), np.zeros(n)
    readable, cosines = np.outer([-np.inf, np.inf], np.ones(n)), {}
    for i, values in enumerate(trial.states.T):
        lines = [(entry, *line) for entry, column in enumerate(columns) if (line := _line(column, values))]
        waves = [
            np.flatnonzero(np.abs(columns - wave(values)).max(axis=1) < _SAME) for wave in (np.sin, np.cos)
        ]
        if lines:
            entries[i], gains[i], offsets[i], readable[:, i] = max(lines, key=lambda each: np.ptp(each[3]))
        elif i < n // 2 and source.hinges[i] and all(map(len, waves)):
            entries[i], cosines[i] = waves[0][0], waves[1][0]
        else:
            raise ProblemError(
                f"no entry of the observation shows {source.state_names[i]}, as a multiple or by its sine and "
                "cosine: give state_from_observation, or describe the readings with `sensors`"
            )
    angles, their_cosines = (np.array(list(each), np.int64) for each in (cosines, cosines.values()))
    return Readout(len(columns), entries, gains, offsets, angles, their_cosines, readable)


def _line(column: Array, values: Array) -> tuple[float, float, Array] | None:
    """The gain and the offset that give the values from a column which may be clipped, and where they do."""
    whole = (column.min() < column) & (column < column.max())
    if whole.sum() < _STEPS // 20 or not np.ptp(column[whole]):
        return None
    tolerance = _SAME * np.abs(values).max()
    for gain, offset in [(1.0, 0.0), tuple(np.polyfit(column[whole], values[whole], 1))]:
        read = gain * column + offset
        if np.abs(read - np.clip(values, read.min(), read.max())).max() <= tolerance:
            clipped = [values.min() < read.min() - tolerance, values.max() > read.max() + tolerance]
            ends = np.array([read.min(), read.max()]) + _INSIDE_CLIP * np.ptp(read) * np.array([1, -1])
            return gain, offset, np.where(clipped, ends, [-np.inf, np.inf])
    return None


def _flat(observation: Any) -> Array:
    if isinstance(observation, dict):
        return np.concatenate([_flat(observation[key]) for key in sorted(observation)])
    if isinstance(observation, tuple):
        return np.concatenate([_flat(part) for part in observation])
    return np.ravel(np.asarray(observation, float))


def _twin(env: Any) -> Any:
    """Gymnasium's own copy is built from the constructor's arguments, and so loses changes to the model."""
    twin = object.__new__(type(env))
    drawing = {"mujoco_renderer": None, "render_mode": None}
    try:
        vars(twin).update(copy.deepcopy(vars(env) | drawing, {id(env): twin}))
    except (TypeError, copy.Error) as error:
        raise ProblemError(
            f"{env} cannot be copied, to try out its step ({error}): pass its MjModel, with dt and "
            "state_from_observation"
        ) from error
    return twin
