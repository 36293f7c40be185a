"""The terms of M(q) a + bias(q, v) = force, on symbols.

They come from the composite-rigid-body and the recursive Newton-Euler algorithm, in each link's own frame.
"""

from collections.abc import Sequence

import casadi as ca

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.rigid.links import WORLD, Inertia, Link

_Z = ca.DM([0, 0, 1])


class Placement:
    """A link's frame in its parent's, at one value of its joint."""

    def __init__(self, link: Link, position: Symbolic) -> None:
        moved, self._fixed = position - link.reference, ca.SX(link.rotation)
        self._angle = moved if link.hinge else ca.SX(0)
        self.offset = ca.SX(link.offset) + (0 if link.hinge else self._fixed[:, 2] * moved)
        cos, sin = ca.cos(self._angle), ca.sin(self._angle)
        self._turn = ca.blockcat([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])

    def inwards(self, vector: Symbolic) -> Symbolic:
        """From the link's axes to its parent's."""
        return self._fixed @ (self._turn @ vector)

    def outwards(self, vector: Symbolic) -> Symbolic:
        return self._turn.T @ (self._fixed.T @ vector)

    def wrench(self, force: Symbolic, torque: Symbolic) -> tuple[Symbolic, Symbolic]:
        force = self.inwards(force)
        return force, self.inwards(torque) + ca.cross(self.offset, force)

    def inertia(self, inertia: Inertia) -> Inertia:
        mass, moment, offset = inertia.mass, self.inwards(inertia.moment), self.offset
        across, same = offset @ moment.T, ca.SX.eye(3)
        tensor = self._fixed @ self._turned(inertia.tensor) @ self._fixed.T
        tensor += mass * (ca.sumsqr(offset) * same - offset @ offset.T)
        tensor += 2 * (same * ca.trace(across) - ca.diag(ca.diag(across)))
        tensor -= ca.triu(across + across.T, False)
        return Inertia(mass, moment + mass * offset, ca.triu2symm(ca.triu(tensor)))

    def _turned(self, tensor: Symbolic) -> Symbolic:
        """By the double angle. Products of sines and cosines would be enclosed more loosely."""
        if self._angle.is_zero():
            return tensor
        cos, sin = ca.cos(2 * self._angle), ca.sin(2 * self._angle)
        mean, gap = (tensor[0, 0] + tensor[1, 1]) / 2, (tensor[0, 0] - tensor[1, 1]) / 2
        gap, xy = gap * cos - tensor[0, 1] * sin, gap * sin + tensor[0, 1] * cos
        xz, yz, zz = ca.vertsplit(self._turn @ tensor[:, 2])
        return ca.blockcat([[mean + gap, xy, xz], [xy, mean - gap, yz], [xz, yz, zz]])


def mass_matrix(links: Sequence[Link], q: Symbolic) -> Symbolic:
    """Without the armature."""
    places = [Placement(link, q[i]) for i, link in enumerate(links)]
    carried, matrix = [link.inertia for link in links], ca.SX.zeros(len(links), len(links))
    for i, link in reversed(list(enumerate(links))):
        mass, moment, tensor = carried[i]
        force, torque = (
            (ca.cross(_Z, moment), tensor @ _Z) if link.hinge else (mass * _Z, ca.cross(moment, _Z))
        )
        j = i
        while j != WORLD:
            matrix[i, j] = matrix[j, i] = (torque if links[j].hinge else force)[2]
            (force, torque), j = places[j].wrench(force, torque), links[j].parent
        if link.parent != WORLD:
            carried[link.parent] = carried[link.parent].plus(places[i].inertia(carried[i]))
    return matrix


def bias_forces(links: Sequence[Link], gravity: Array, q: Symbolic, v: Symbolic) -> Symbolic:
    """What gravity and the motion take at each joint, if none accelerates."""
    places, zero = [Placement(link, q[i]) for i, link in enumerate(links)], ca.SX.zeros(3)
    motions, wrenches = {WORLD: (zero, zero, ca.SX(-gravity), ca.SX(gravity))}, []
    for i, link in enumerate(links):
        spin, spin_rate, acceleration, down = motions[link.parent]
        acceleration = acceleration + _swept(spin, spin_rate, places[i].offset)
        spin, spin_rate, acceleration, down = map(places[i].outwards, (spin, spin_rate, acceleration, down))
        coupling = ca.cross(spin, _Z * v[i])
        if link.hinge:
            spin, spin_rate = spin + _Z * v[i], spin_rate + coupling
        else:
            acceleration = acceleration + 2 * coupling
        motions[i], (mass, moment, tensor) = (spin, spin_rate, acceleration, down), link.inertia
        force = mass * acceleration + _swept(spin, spin_rate, moment) + link.lifted.mass * down
        torque = tensor @ spin_rate + ca.cross(spin, tensor @ spin) + ca.cross(moment, acceleration)
        wrenches.append((force, torque + ca.cross(link.lifted.moment, down)))
    for i, link in reversed(list(enumerate(links))):
        if link.parent != WORLD:
            force, torque = places[i].wrench(*wrenches[i])
            wrenches[link.parent] = wrenches[link.parent][0] + force, wrenches[link.parent][1] + torque
    return ca.vcat([wrench[link.hinge][2] for link, wrench in zip(links, wrenches, strict=True)])


def _swept(spin: Symbolic, spin_rate: Symbolic, arm: Symbolic) -> Symbolic:
    """The acceleration of a point on a turning frame."""
    return ca.cross(spin_rate, arm) + ca.cross(spin, ca.cross(spin, arm))


class Factored:
    """A mass matrix as L' D L. Eliminating from the leaves keeps branches apart."""

    def __init__(self, matrix: Symbolic) -> None:
        rest, self._size = ca.SX(matrix), matrix.size1()
        self._lower, self._inverses = ca.SX.zeros(matrix.shape), ca.SX.zeros(self._size)
        for k in reversed(range(self._size)):
            self._inverses[k] = 1 / rest[k, k]
            for i in range(k):
                self._lower[k, i] = rest[k, i] * self._inverses[k]
                for j in range(i + 1):
                    rest[i, j] -= self._lower[k, i] * rest[k, j]

    def solve(self, force: Symbolic) -> Symbolic:
        result = ca.SX(force)
        for k in reversed(range(self._size)):
            result -= self._lower[k, :].T * result[k]
        result *= self._inverses
        for k in range(self._size):
            result[k] -= self._lower[k, :] @ result
        return result
