"""The forces at the joints, and MuJoCo's integrators, as functions of (state, action, factors)."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.rigid.dynamics import Factored, bias_forces, mass_matrix
from safe_rl_gym.rigid.links import find_links
from safe_rl_gym.rigid.source import Source
from safe_rl_gym.rigid.uncertainty import Quantity

Pair = tuple[Symbolic, Symbolic]
_BLOCKS = (1, 2, 4, 8)
_SMALL_GRAPH = 1500  # operations, up to which an exact step costs too little to be worth approximating
_LARGEST_GRAPH = 10_000  # beyond which compiling its enclosure takes minutes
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
        self._h = float(source.model.opt.timestep)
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

    def schemes(self) -> list[Scheme]:
        """The cheapest first. Frame by frame, a step is MuJoCo's own, but for the Coriolis slopes of its `implicit`."""
        frames, own = self._source.frames, "follow MuJoCo's integrator frame by frame"
        size, found = frames * self.derivative.n_instructions(), []
        if self._source.integrator == "RK4":
            found.append(
                Scheme(self.derivative, True, self._runge_kutta(_FINER * frames), "are in continuous time")
            )
            if 4 * size <= _LARGEST_GRAPH:
                found.append(Scheme(step := self._runge_kutta(frames), False, step, own))
            return found
        if size <= _LARGEST_GRAPH or frames == 1:
            found.append(Scheme(step := self._euler(frames, False, self._frames), False, step, own))
        ways = {"acceleration": self._leap, "mass matrix and the bias forces": self._frames}
        for blocks, corrected, held in itertools.product(_BLOCKS, (False, True), ways):
            if size > _SMALL_GRAPH and 2 * blocks <= frames and (corrected or blocks == 1):
                wording = f"hold the {held} for up to {-(-frames // blocks)} frames"
                found.append(Scheme(step := self._euler(blocks, corrected, ways[held]), False, step, wording))
        found.sort(key=lambda scheme: scheme.step.n_instructions())
        return found[:1] + [scheme for scheme in found[1:] if scheme.step.n_instructions() <= _LARGEST_GRAPH]

    def _runge_kutta(self, count: int) -> ca.Function:
        x, h, held = self._x, self._source.dt / count, (self._u, self._factors)
        for _ in range(count):
            k1 = self.derivative(x, *held)
            k2 = self.derivative(x + h / 2 * k1, *held)
            k3 = self.derivative(x + h / 2 * k2, *held)
            x = x + h / 6 * (k1 + 2 * (k2 + k3) + self.derivative(x + h * k3, *held))
        return self._function(x)

    def _euler(self, blocks: int, corrected: bool, advance: Callable[..., Pair]) -> ca.Function:
        """The rigid bodies' terms are taken once for each block of frames, where its middle is expected.

        If `corrected`, a first pass gives the speeds there for the bias forces.
        """
        q, v = self._halves(self._x)
        for count in map(len, np.array_split(np.arange(self._source.frames), blocks)):
            middle = q + (count - 1) / 2 * self._h * v
            mass, bias = self._mass(middle, self._factors), self._bias(middle, v, self._factors)
            if corrected:
                change = self._leap(q, v, mass, bias, count)[1] - v
                bias = self._bias(middle, v + (count - 1) / (2 * count) * change, self._factors)
            q, v = advance(q, v, mass, bias, count)
        return self._function(ca.vertcat(q, v))

    def _frames(self, q: Symbolic, v: Symbolic, mass: Symbolic, bias: Symbolic, count: int) -> Pair:
        for _ in range(count):
            q, v = self._leap(q, v, mass, bias, 1)
        return q, v

    def _leap(self, q: Symbolic, v: Symbolic, mass: Symbolic, bias: Symbolic, count: int) -> Pair:
        """So many frames at the acceleration of their middle. One frame is exactly MuJoCo's."""
        h, lead = self._h, (count - 1) / 2 * self._h
        force, servo_damping = self._forces(q + lead * v, v)
        damping = implicit = self._damping + servo_damping
        if self._source.integrator == "EULER":
            implicit = self._damping * self._source.has("EULERDAMP")
        acceleration = Factored(mass + ca.diag(h * implicit + lead * damping)).solve(force - bias)
        return q + count * h * v + count * (count + 1) / 2 * h**2 * acceleration, v + count * h * acceleration

    def _forces(self, q: Symbolic, v: Symbolic) -> Pair:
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

    def _actuator(self, index: int, position: Symbolic, speed: Symbolic) -> Pair:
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

    def _halves(self, x: Symbolic) -> Pair:
        return x[: self._count], x[self._count :]

    def _function(self, result: Symbolic) -> ca.Function:
        return ca.Function("rigid", [self._x, self._u, self._factors], [result], {"cse": True})


def _clipped(value: Symbolic, limits: Array) -> Symbolic:
    return ca.fmin(ca.fmax(value, limits[0]), limits[1])


def _exceeds(values: Array, limits: Array) -> bool:
    return bool(values.min() < limits[0] or values.max() > limits[1])
