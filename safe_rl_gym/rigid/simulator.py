"""MuJoCo's own steps, on plants drawn from the ranges, with no stop or contact in the way."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.rigid.source import Source
from safe_rl_gym.rigid.uncertainty import Quantity

_PLANTS = 64


class Steps(NamedTuple):
    """One in each row."""

    z: Array  # [state, action]
    plants: Indices
    following: Array
    bulge: Array  # (joints,) how far a position that MuJoCo looks at may lie beyond both ends of the step

    def where(self, chosen: np.ndarray) -> "Steps":
        return Steps(*(part[chosen] for part in self))

    def joined(self, other: "Steps") -> "Steps":
        return Steps(*(np.concatenate(parts) for parts in zip(self, other, strict=True)))


class Simulator:
    """factors: (plants, quantities). The first plant is the model's, and the others lie on corners of the ranges."""

    def __init__(self, source: Source, quantities: Sequence[Quantity], rng: np.random.Generator) -> None:
        self._source, self._quantities = source, quantities
        signs = rng.choice([-1.0, 1.0], (_PLANTS if quantities else 1, len(quantities)))
        signs[0] = 0
        self.factors = 1 + signs * [each.share for each in quantities]
        self._model = copy.copy(source.model)
        self._model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
        self._data = mujoco.MjData(self._model)

    def step(self, z: Array, plants: Indices | None = None) -> Steps:
        source, joints = self._source, self._source.joints
        plants = np.arange(len(z)) % len(self.factors) if plants is None else plants
        paths = np.empty((len(z), source.frames + 1, 2 * len(joints)))
        for plant in np.unique(plants):
            self._become(self.factors[plant])
            for row in np.flatnonzero(plants == plant):
                self._follow(z[row], paths[row])
        positions, speeds = np.split(paths, 2, axis=2)
        chord = np.linspace(positions[:, 0], positions[:, -1], source.frames + 1, axis=1)
        bulge = np.abs(positions - chord).max(axis=1)
        if source.integrator == "RK4":  # its stages look ahead within a frame
            bulge += source.model.opt.timestep / 4 * np.abs(np.diff(speeds, axis=1)).max(axis=1)
        return Steps(z, plants, paths[:, -1], bulge)

    def _become(self, factors: Array) -> None:
        for (field, entry, *_), factor in zip(self._quantities, factors, strict=True):
            getattr(self._model, field)[entry] = factor * getattr(self._source.model, field)[entry]
        mujoco.mj_setConst(self._model, self._data)

    def _follow(self, z: Array, path: Array) -> None:
        model, data, joints = self._model, self._data, self._source.joints
        count = len(joints)
        mujoco.mj_resetData(model, data)
        path[0] = z[: 2 * count]
        data.qpos[joints], data.qvel[joints], data.ctrl[:] = z[:count], z[count : 2 * count], z[2 * count :]
        for frame in path[1:]:
            mujoco.mj_step(model, data)
            frame[:count], frame[count:] = data.qpos[joints], data.qvel[joints]
        if has_diverged(data):
            path[1:] = np.nan


def has_diverged(data: Any) -> bool:
    """MuJoCo then resets the state, so that the step means nothing."""
    return bool(data.warning[int(mujoco.mjtWarning.mjWARN_BADQACC)].number)
