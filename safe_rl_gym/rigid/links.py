"""A model's bodies as a tree of links, one for each joint.

A link's frame sits on its joint, with z along the axis. That leaves most entries of its transform exactly zero, which
keeps the graph small, and shows the states on which the dynamics do not depend.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import mujoco
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.rigid.source import Source

Factor = Callable[[str, int], Any]  # (an array of the model, an index) -> what that entry is multiplied by
WORLD = -1
_ROUNDING = 1e-13


class Inertia(NamedTuple):
    """About a frame's origin, and in its axes."""

    mass: Symbolic
    moment: Symbolic  # the mass times its centre
    tensor: Symbolic

    def plus(self, other: "Inertia") -> "Inertia":
        return Inertia(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(eq=False)
class Link:
    parent: int
    hinge: bool
    reference: float  # the joint's coordinate in the model's own pose
    rotation: Array  # of its frame in that pose, in the parent's
    offset: Array
    inertia: Inertia
    lifted: Inertia  # the part of it whose weight is compensated


def find_links(source: Source, factor: Factor) -> list[Link]:
    """Parents come before their children."""
    model, data = source.model, mujoco.MjData(source.model)
    mujoco.mj_kinematics(model, data)
    nothing = Inertia(ca.SX(0), ca.SX.zeros(3), ca.SX.zeros(3, 3))
    places = {int(joint): place for place, joint in enumerate(source.joints)}
    frames, links = {WORLD: (np.eye(3), np.zeros(3))}, []
    for joint, place in places.items():
        parent = places.get(int(model.dof_parentid[joint]), WORLD)
        outer, origin = frames[parent]
        frames[place] = _along(data.xaxis[joint], outer), data.xanchor[joint].copy()
        links.append(
            Link(
                parent=parent,
                hinge=bool(source.hinges[place]),
                reference=float(model.qpos0[joint]),
                rotation=_cleaned(outer.T @ frames[place][0]),
                offset=_cleaned(outer.T @ (frames[place][1] - origin)),
                inertia=nothing,
                lifted=nothing,
            )
        )
    for body, joint in carried_bodies(source).items():
        link, (axes, origin) = links[places[joint]], frames[places[joint]]
        centre, principal = axes.T @ (data.xipos[body] - origin), axes.T @ data.ximat[body].reshape(3, 3)
        mass, centre = model.body_mass[body] * ca.SX(factor("body_mass", body)), _cleaned(centre)
        own = _cleaned(principal * model.body_inertia[body] @ principal.T, model.body_inertia[body].max())
        shifted = centre @ centre * np.eye(3) - np.outer(centre, centre)
        tensor = ca.SX(own) * factor("body_inertia", body) + ca.SX(shifted) * mass
        inertia = Inertia(mass, ca.SX(centre) * mass, tensor)
        link.inertia = link.inertia.plus(inertia)
        link.lifted = link.lifted.plus(
            Inertia(*(float(model.body_gravcomp[body]) * part for part in inertia))
        )
    return links


def carried_bodies(source: Source) -> dict[int, int]:
    """Each body that the state moves, with the last joint that moves it."""
    model = source.model
    last = (model.body_jntadr + model.body_jntnum - 1)[model.body_weldid]
    return {body: int(joint) for body, joint in enumerate(last) if joint in source.joints}


def _along(axis: Array, outer: Array) -> Array:
    """Axes with this z, and with x as near to one of the outer ones as can be."""
    x = outer[:, np.abs(axis @ outer).round(9).argmin()]
    x = x - (x @ axis) * axis
    x /= np.linalg.norm(x)
    return np.column_stack([x, np.cross(axis, x), axis])


def _cleaned(values: Array, size: float = 1.0) -> Array:
    """With the zeros and ones that rounding has blurred."""
    whole = size * np.round(values / size) if size else values
    return np.where(np.abs(values - whole) <= _ROUNDING * size, whole, values) + 0.0
