"""Which of a model's numbers are uncertain, and the few parameters that stand for them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.sizes import MAX_PARAMETERS
from safe_rl_gym.rigid.links import carried_bodies
from safe_rl_gym.rigid.source import Source

Uncertainty = float | Mapping[str, float]
_KINDS = {
    "mass": ("body_mass", "body"),
    "inertia": ("body_inertia", "body"),
    "armature": ("dof_armature", "joint"),
    "damping": ("dof_damping", "joint"),
    "gear": ("actuator_gear", "actuator"),
}
_ALIKE = 1e-9


class Quantity(NamedTuple):
    field: str  # an array of the model
    entry: int
    share: float
    name: str


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each parameter multiplies one quantity, its leader, and also stands for those that act just like that one."""

    ranges: dict[str, tuple[float, float]]
    leaders: list[int]
    weights: Array  # (parameters, quantities): a plant's parameters are 1 + weights @ (its factors - 1)
    left_to_error: list[str]  # these have an effect and no parameter, so the model error must hold it

    def factors(self, parameters: Sequence[Any]) -> list[Any]:
        """Those that the equations get."""
        given = dict(zip(self.leaders, parameters, strict=True))
        return [given.get(place, 1.0) for place in range(self.weights.shape[1])]

    def represent(self, factors: Array) -> Array:
        """For each row of a plant's true factors, those that the equations get."""
        result = np.ones_like(factors)
        result[:, self.leaders] += (factors - 1) @ self.weights.T
        return result


def find_quantities(source: Source, uncertainty: Uncertainty) -> list[Quantity]:
    shares = dict(uncertainty) if isinstance(uncertainty, Mapping) else dict.fromkeys(_KINDS, uncertainty)
    for kind, share in shares.items():
        if kind not in _KINDS:
            raise ProblemError(f"uncertainty names {kind!r}, and the kinds are {', '.join(_KINDS)}")
        if isinstance(share, bool) or not (isinstance(share, Real) and 0 <= share < 1):
            raise ProblemError(
                f"uncertainty must be a share from 0 to below 1, such as 0.1 for 10%; got {share!r}"
            )
    entries = {
        "body": list(carried_bodies(source)),
        "joint": source.joints.tolist(),
        "actuator": range(source.model.nu),
    }
    return [
        Quantity(field, entry, float(shares[kind]), f"{kind} of {source.name(owner, entry)}")
        for kind, (field, owner) in _KINDS.items()
        for entry in entries[owner]
        if shares.get(kind) and np.any(getattr(source.model, field)[entry])
    ]


def group(quantities: Sequence[Quantity], derivative: ca.Function, z: Array, negligible: Array) -> Grouping:
    """By the quantities' effects at rows of [state, action]. Together, the weakest may move each rate by `negligible`.

    The balance of forces is linear in the factors, so two whose effects are in proportion act only through a sum.
    """
    count, n, inputs = len(quantities), len(negligible), derivative.sx_in()
    if not count:
        return Grouping({}, [], np.zeros((0, 0)), [])
    slopes = ca.Function("slopes", inputs, [ca.densify(ca.jacobian(derivative(*inputs), inputs[2])).T])
    effects = slopes(z[:, :n].T, z[:, n:].T, np.ones(count)).full().reshape(count, -1, n) / negligible
    flat, shares = effects.reshape(count, -1), np.array([each.share for each in quantities])
    sizes, members = np.linalg.norm(flat, axis=1), dict[int, Array]()
    for i in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > _ALIKE)].tolist():
        for leader, weights in members.items():
            ratio = flat[i] @ flat[leader] / sizes[leader] ** 2
            if np.linalg.norm(flat[i] - ratio * flat[leader]) < _ALIKE * sizes[i]:
                weights[i] = ratio
                break
        else:
            members[i] = np.eye(count)[i]
    widths = {leader: float(np.abs(weights) @ shares) for leader, weights in members.items()}
    harms = {leader: width * np.abs(effects[leader]) for leader, width in widths.items()}
    names = {
        leader: " with ".join(
            quantities[i].name for i in sorted(np.flatnonzero(weights).tolist(), key=lambda i: i != leader)
        )
        for leader, weights in members.items()
    }
    kept, total = sorted(members), np.zeros(effects.shape[1:])
    for leader in sorted(members, key=lambda each: harms[each].max()):
        if len(kept) > MAX_PARAMETERS or (total + harms[leader]).max() <= 1:
            kept.remove(leader)
            total += harms[leader]
    return Grouping(
        ranges={names[leader]: (1 - widths[leader], 1 + widths[leader]) for leader in kept},
        leaders=kept,
        weights=np.reshape([members[leader] for leader in kept], (-1, count)),
        left_to_error=[names[leader] for leader in sorted(members) if leader not in kept],
    )
