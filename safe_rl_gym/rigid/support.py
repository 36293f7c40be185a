"""Refusing, by name, the parts of a model that the equations do not describe."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.rigid.source import Source

_MOST_NAMED = 8
_INTEGRATORS = ("EULER", "RK4", "IMPLICIT", "IMPLICITFAST")
# The model's arrays that must be zero. Not every version of MuJoCo has them all.
_UNSUPPORTED = {
    "joint": {
        "dof_dampingpoly": "nonlinear damping",
        "jnt_stiffnesspoly": "a nonlinear spring",
        "jnt_springyield": "a spring that yields",
        "jnt_actgravcomp": "gravity compensation through its actuator",
    },
    "actuator": {
        "actuator_dyntype": "dynamics of its own (dyntype)",
        "actuator_gaintype": "a gain that is not fixed (gaintype)",
        "actuator_delay": "a delay",
        "actuator_armature": "an armature (give it to the joint)",
        "actuator_damping": "damping (give it to the joint)",
        "actuator_dampingpoly": "nonlinear damping",
    },
}
_CALLBACKS = ("control", "passive", "contactfilter")


def check_support(source: Source) -> None:
    # The later checks index by joint, which the first ones make valid.
    faults = [*_of_structure(source)] or [*_of_forces(source)]
    if faults:
        more = f"; and {len(faults) - _MOST_NAMED} more" * (len(faults) > _MOST_NAMED)
        raise ProblemError(
            f"from_mujoco cannot model this: {'; '.join(faults[:_MOST_NAMED])}{more}. It describes rigid bodies on "
            "hinges and slides, out of contact. Change the model, or write the equations for Problem.from_ode"
        )


def _of_structure(source: Source) -> Iterator[str]:
    model, joint, transmission = source.model, mujoco.mjtJoint, mujoco.mjtTrn
    for kind, word in [(joint.mjJNT_FREE, "free"), (joint.mjJNT_BALL, "ball")]:
        for index in np.flatnonzero(model.jnt_type == int(kind)).tolist():
            yield f"the {word} joint {source.name('joint', index)!r}"
    for index in range(model.ntendon):
        yield f"the tendon {source.name('tendon', index)!r}"
    for index in range(model.neq if source.has("EQUALITY", "CONSTRAINT") else 0):
        yield f"the equality constraint {source.name('equality', index)!r}"
    on_joint = [int(transmission.mjTRN_JOINT), int(transmission.mjTRN_JOINTINPARENT)]
    for index in np.flatnonzero(~np.isin(model.actuator_trntype, on_joint)).tolist():
        yield f"the actuator {source.name('actuator', index)!r} acts on no joint"
    if model.nflex:
        yield "a flex"
    if model.nplugin:
        yield "a plugin"
    if not (model.nu and source.has("ACTUATION")):
        yield "there is no actuator"


def _of_forces(source: Source) -> Iterator[str]:
    model, options = source.model, source.model.opt
    indices = {"joint": source.joints, "actuator": np.arange(len(model.actuator_trnid))}
    rubs = {"dof_frictionloss": "friction loss"} if source.has("FRICTIONLOSS", "CONSTRAINT") else {}
    for kind, fields in _UNSUPPORTED.items():
        for field, what in (fields | rubs if kind == "joint" else fields).items():
            values: Any = getattr(model, field, None)
            for index in indices[kind] if values is not None else ():
                if np.any(values[index]):
                    yield f"the {kind} {source.name(kind, index)!r} has {what}"
    for index in indices["actuator"]:
        name, group = source.name("actuator", index), int(model.actuator_group[index])
        if model.actuator_biastype[index] > int(mujoco.mjtBias.mjBIAS_AFFINE):
            yield f"the actuator {name!r} has a bias that is not affine (biastype)"
        if group >= 0 and options.disableactuator >> group & 1:
            yield f"the actuator {name!r} is in a disabled group"
    for joint in source.joints:
        if model.body_mocapid[root := model.body_rootid[model.jnt_bodyid[joint]]] >= 0:
            yield f"the joint {source.name('joint', joint)!r} rides on the mocap body {source.name('body', root)!r}"
    if options.density or options.viscosity:
        yield "fluid forces (the options density and viscosity)"
    if source.integrator not in _INTEGRATORS:
        yield f"the integrator {source.integrator.lower()}"
    if options.enableflags & int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0)):
        yield "bodies that sleep"
    for callback in _CALLBACKS:
        if getattr(mujoco, f"get_mjcb_{callback}")() is not None:
            yield f"the callback mjcb_{callback}"
