"""The forces at the joints, and MuJoCo's integrators, as functions of (state, action, factors)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.rigid.dynamics import Factored, bias_forces, mass_matrix
from safe_rl_gym.rigid.links import find_links
from safe_rl_gym.rigid.source import Source
from safe_rl_gym.rigid.uncertainty import Quantity

_SMALL_GRAPH = 1500  # operations, up to which an exact step costs too little to be worth approximating
_FINER = 3  # times MuJoCo's steps, with which Runge and Kutta's method stands for the true flow


@dataclass(frozen=True, eq=False)
class Scheme:
    """One way to describe a step."""

    equations: ca.Function  # the derivative if it is `continuous`, and otherwise the next state
    continuous: bool
    step: ca.Function
    wording: str


class Equations:
    """`factors` multiply the uncertain quantities. `actions`, (2, m), holds all that can reach the actuators."""

    def __init__(self, source: Source, quantities: Sequence[Quantity], actions: Array) -> None:
        self._source, self._actions, self._count = source, actions, len(source.joints)
        self._x, self._u = ca.SX.sym("x", 2 * self._count), ca.SX.sym("u", actions.shape[1])
        self._factors = ca.SX.sym("factors", len(quantities))
        self._places = {(each.field, each.entry): place for place, each in enumerate(quantities)}
        links, (q, v) = find_links(source, self._factor), self._halves(self._x)
        gravity = source.model.opt.gravity * source.has("GRAVITY")
        mass = mass_matrix(links, q) + ca.diag(self._at_joints("dof_armature"))
        self._mass = ca.Function("mass", [q, self._factors], [mass])
        self._bias = ca.Function("bias", [q, v, self._factors], [bias_forces(links, gravity, q, v)])
        self._damping = self._at_joints("dof_damping") * source.has("DAMPER", "PASSIVE")

    @cached_property
    def derivative(self) -> ca.Function:
        q, v = self._halves(self._x)
        force = self._forces(q, v)[0] - self._bias(q, v, self._factors)
        return self._function(ca.vertcat(v, Factored(self._mass(q, self._factors)).solve(force)))

    def schemes(self) -> Iterator[Scheme]:
        """The cheapest first. The last is MuJoCo's own, but for the Coriolis slopes of its `implicit`."""
        frames, own = self._source.frames, "follow MuJoCo's integrator frame by frame"
        if self._source.integrator == "RK4":
            yield Scheme(self.derivative, True, self._runge_kutta(_FINER * frames), "are in continuous time")
            yield Scheme(exact := self._runge_kutta(frames), False, exact, own)
            return
        large, blocks = frames * self.derivative.n_instructions() > _SMALL_GRAPH, 1
        while large and 2 * blocks <= frames:
            wording = f"hold the mass matrix and the bias forces for up to {-(-frames // blocks)} frames"
            for corrected in (False, True)[blocks > 1 : 1 + (2 * blocks < frames)]:
                yield Scheme(step := self._euler(blocks, corrected), False, step, wording)
            blocks *= 2
        yield Scheme(exact := self._euler(frames, False), False, exact, own)

    def _runge_kutta(self, count: int) -> ca.Function:
        x, h, held = self._x, self._source.dt / count, (self._u, self._factors)
        for _ in range(count):
            k1 = self.derivative(x, *held)
            k2 = self.derivative(x + h / 2 * k1, *held)
            k3 = self.derivative(x + h / 2 * k2, *held)
            x = x + h / 6 * (k1 + 2 * (k2 + k3) + self.derivative(x + h * k3, *held))
        return self._function(x)

    def _euler(self, blocks: int, corrected: bool) -> ca.Function:
        """The rigid bodies' terms are taken once for each block of frames, where its middle is expected.

        If `corrected`, a first pass to that middle gives the speeds for the bias forces.
        """
        q, v = self._halves(self._x)
        for count in map(len, np.array_split(np.arange(self._source.frames), blocks)):
            middle = q + (count - 1) / 2 * self._source.model.opt.timestep * v
            mass, bias = self._mass(middle, self._factors), self._bias(middle, v, self._factors)
            if corrected:
                before = self._frames(q, v, mass, bias, (count - 1) // 2)
                after = self._frames(*before, mass, bias, 1 - count % 2)
                bias = self._bias(middle, (before[1] + after[1]) / 2, self._factors)
            q, v = self._frames(q, v, mass, bias, count)
        return self._function(ca.vertcat(q, v))

    def _frames(
        self, q: Symbolic, v: Symbolic, mass: Symbolic, bias: Symbolic, count: int
    ) -> tuple[Symbolic, Symbolic]:
        source, h = self._source, self._source.model.opt.timestep
        for _ in range(count):
            force, servo_damping = self._forces(q, v)
            implicit = self._damping + servo_damping
            if source.integrator == "EULER":
                implicit = self._damping * source.has("EULERDAMP")
            v = v + h * Factored(mass + h * ca.diag(implicit)).solve(force - bias)
            q = q + h * v
        return q, v

    def _forces(self, q: Symbolic, v: Symbolic) -> tuple[Symbolic, Symbolic]:
        """Of the actuators, springs and dampers; and how fast the actuators' force falls with the speed."""
        source, model, joints = self._source, self._source.model, self._source.joints
        driving, damping = ca.SX.zeros(self._count), ca.SX.zeros(self._count)
        for actuator, j in enumerate(np.searchsorted(joints, model.actuator_trnid[:, 0]).tolist()):
            force, slope = self._actuator(actuator, q[j], v[j])
            driving[j] += force
            damping[j] -= slope
        for j in np.flatnonzero(model.jnt_actfrclimited[joints]).tolist():
            driving[j] = _clipped(driving[j], model.jnt_actfrcrange[joints[j]])
        stiffness = model.jnt_stiffness[joints] * source.has("SPRING", "PASSIVE")
        return driving - ca.SX(stiffness) * (q - model.qpos_spring[joints]) - self._damping * v, damping

    def _actuator(self, index: int, position: Symbolic, speed: Symbolic) -> tuple[Symbolic, Symbolic]:
        """Its force at the joint, and that force's slope along the speed. A clip that cannot bind is left out."""
        model, control, reached = self._source.model, self._u[index], self._actions[:, index]
        gear = float(model.actuator_gear[index, 0]) * self._factor("actuator_gear", index)
        gain, bias = model.actuator_gainprm[index, 0], model.actuator_biasprm[index, :3]
        constant, by_length, by_speed = (bias * bool(model.actuator_biastype[index])).tolist()
        clamps = model.actuator_ctrllimited[index] and self._source.has("CLAMPCTRL")
        if clamps and _exceeds(reached, model.actuator_ctrlrange[index]):
            control = _clipped(control, model.actuator_ctrlrange[index])
            reached = reached.clip(*model.actuator_ctrlrange[index])
        force = float(gain) * control + constant + gear * (by_length * position + by_speed * speed)
        slope, limits = by_speed * gear * gear, model.actuator_forcerange[index]
        may_bind = by_length or by_speed or _exceeds(gain * reached + constant, limits)
        if model.actuator_forcelimited[index] and may_bind:
            slope *= (force > limits[0]) * (force < limits[1])
            force = _clipped(force, limits)
        return gear * force, slope

    def _factor(self, field: str, entry: int) -> Symbolic:
        place = self._places.get((field, entry))
        return ca.SX(1) if place is None else self._factors[place]

    def _at_joints(self, field: str) -> Symbolic:
        values = getattr(self._source.model, field)
        return ca.vcat([float(values[joint]) * self._factor(field, joint) for joint in self._source.joints])

    def _halves(self, x: Symbolic) -> tuple[Symbolic, Symbolic]:
        return x[: self._count], x[self._count :]

    def _function(self, result: Symbolic) -> ca.Function:
        return ca.Function("rigid", [self._x, self._u, self._factors], [result], {"cse": True})


def _clipped(value: Symbolic, limits: Array) -> Symbolic:
    return ca.fmin(ca.fmax(value, limits[0]), limits[1])


def _exceeds(values: Array, limits: Array) -> bool:
    return bool(values.min() < limits[0] or values.max() > limits[1])
