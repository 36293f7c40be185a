"""What the user hands over: an environment, a model or a file. Nothing here changes it."""

import copy
import os
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, SupportsInt

import gymnasium as gym
import mujoco
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Indices


@dataclass(frozen=True, eq=False)
class Source:
    model: Any  # a copy of the MjModel
    frames: int  # MuJoCo's steps in one of ours
    env: gym.Env | None

    @property
    def dt(self) -> float:
        return float(self.frames * self.model.opt.timestep)

    @cached_property
    def joints(self) -> Indices:
        """Those of each tree that has an actuator. Out of contact, no other tree can affect them.

        Hinges and slides have one coordinate each, so these also index qpos and qvel.
        """
        trees = self.model.dof_treeid
        return np.flatnonzero(np.isin(trees, trees[self.model.actuator_trnid[:, 0]]))

    @property
    def is_fully_actuated(self) -> bool:
        return bool(np.isin(self.joints, self.model.actuator_trnid[:, 0]).all())

    @cached_property
    def hinges(self) -> np.ndarray:
        return np.asarray(self.model.jnt_type[self.joints] == int(mujoco.mjtJoint.mjJNT_HINGE))

    @cached_property
    def state_names(self) -> list[str]:
        names = [self.name("joint", joint) for joint in self.joints]
        return [*names, *(f"{name} speed" for name in names)]

    def name(self, kind: str, index: SupportsInt) -> str:
        return str(getattr(self.model, kind)(int(index)).name or f"{kind} {index}")

    def has(self, *features: str) -> bool:
        """Whether none of these is switched off by the model's flags. Older versions have fewer flags."""
        bits = [int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{feature}", 0)) for feature in features]
        return not self.model.opt.disableflags & sum(bits)

    @property
    def integrator(self) -> str:
        return str(mujoco.mjtIntegrator(self.model.opt.integrator).name).removeprefix("mjINT_")


def load(given: Any, dt: float | None) -> Source:
    if not (dt is None or (isinstance(dt, Real) and not isinstance(dt, bool) and 0 < dt < np.inf)):
        raise ProblemError(f"dt must be a positive number of seconds, got {dt!r}")
    if isinstance(given, gym.Env):
        return _of_environment(given, dt)
    if isinstance(given, str | os.PathLike):
        given = _read(os.fspath(given))
    if not isinstance(given, mujoco.MjModel):
        raise TypeError(
            f"source must be one Gymnasium environment, an MjModel or a path, got {type(given).__name__}"
        )
    frames = 1 if dt is None else dt / given.opt.timestep
    if abs(frames - round(frames)) > 1e-6 * frames:
        raise ProblemError(
            f"dt must be a multiple of the model's timestep, {given.opt.timestep:g}; got {dt:g}"
        )
    return Source(copy.copy(given), round(frames), None)


def _of_environment(env: gym.Env, dt: float | None) -> Source:
    model, frames = getattr(env.unwrapped, "model", None), getattr(env.unwrapped, "frame_skip", None)
    if not isinstance(model, mujoco.MjModel) or frames is None:
        raise ProblemError(
            f"{env.unwrapped} is no MuJoCo environment, as it lacks a `model` or a `frame_skip`: pass an MjModel or "
            "a path, with dt"
        )
    source = Source(copy.copy(model), int(frames), env)
    if dt is not None and abs(dt - source.dt) > 1e-6 * dt:
        raise ProblemError(f"dt is {dt:g}, but the environment steps by {source.dt:g} seconds: leave dt out")
    return source


def _read(path: str) -> Any:
    if path.lstrip().startswith("<"):
        raise ProblemError("source is XML text, and not a path: pass mujoco.MjModel.from_xml_string(text)")
    read = mujoco.MjModel.from_binary_path if path.endswith(".mjb") else mujoco.MjModel.from_xml_path
    try:
        return read(path)
    except ValueError as error:
        raise ProblemError(f"MuJoCo cannot load {path}: {error}") from error
