"""Finding the states that need never come to rest. They *roam*: the certificate gives each a box of its own.

A state of the *world*, such as a lead car's speed, follows a signal and no action. A *drifting* one, such as a car's
distance along its road, moves on while the rest of the plant holds a steady motion.
"""

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import FAR, Array, Symbolic
from safe_rl_gym.numerics.graphs import reads
from safe_rl_gym.numerics.intervals import evaluate_bounds
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.symmetry import states_behind_jumps

Mask = NDArray[np.bool_]
_POINTS = 200


def change_in_step(equations: ca.Function, declared: Declaration, *inputs: Symbolic) -> Symbolic:
    """What a step adds to each state, or would at its present rate. One that is only added to is gone from its row."""
    x, u, others = (ca.SX.sym("s", equations.size1_in(i)) for i in range(3))
    change = declared.dt * equations(x, u, others) if declared.continuous else equations(x, u, others) - x
    hidden = states_behind_jumps(equations).diagonal()
    for i in range(x.numel()):
        if not hidden[i] and ca.jacobian(change[i], x[i]).is_zero():
            change[i] = ca.substitute(change[i], x[i], ca.SX(0))
    return ca.Function("change", [x, u, others], [change])(*inputs)


def find_world(declared: Declaration, rng: np.random.Generator) -> Mask:
    """(n,) the states that follow a signal and no action, unless they settle by themselves."""
    n, world = declared.n_states, np.zeros(declared.n_states, bool)
    if not declared.world.n_signals:
        return world
    upstream = _upstream(declared)
    x, u, others = _symbols(declared)
    slopes = ca.jacobian(change_in_step(declared.equations, declared, x, u, others), x)
    function = ca.Function("slopes", [x, u, others], [slopes])
    matrices = np.nan_to_num([function(*point).full() for point in zip(*_points(declared, rng), strict=True)])
    for i in np.flatnonzero(upstream[:, n + 1 :].any(axis=1) & ~upstream[:, n]):
        poles = np.linalg.eigvals(matrices[:, upstream[i, :n]][:, :, upstream[i, :n]])
        world[i] = (poles.real if declared.continuous else np.abs(1 + poles) - 1).max() > -1e-9
    return world


def signals_of(declared: Declaration, states: Mask) -> Mask:
    """(signals,) those that reach any of these states."""
    return np.any(_upstream(declared)[states, declared.n_states + 1 :], axis=0)


def find_drifting(declared: Declaration) -> Mask:
    """(n,) the states that have room to drift: each has an open side, and only others of them depend on it."""
    n, upstream = declared.n_states, _upstream(declared)
    x, u, others = _symbols(declared)
    feeds_itself = reads(
        change_in_step(declared.equations, declared, x, u, others), ca.vertsplit(x)
    ).diagonal()
    drifting = np.isinf(declared.operating_high - declared.operating_low) & ~feeds_itself
    return drifting & ~upstream[~drifting, :n].any(axis=0)


def find_outermost(declared: Declaration, states: Mask) -> Mask:
    """(n,) those of these states on which no other depends, such as a gap and not the speed that closes it."""
    n = declared.n_states
    return states & ~(_upstream(declared)[:, :n] & ~np.eye(n, dtype=bool)).any(axis=0)


def find_assumed(declared: Declaration, world: Mask, rng: np.random.Generator) -> Array:
    """(2, n) the range that each state keeps whatever the action is, which is infinite for most.

    Nothing steers a state of the world, so its limits can only be a promise of the world's. A step that clips a
    speed at a limit of zero keeps that limit itself.
    """
    limits = np.array([declared.operating_low, declared.operating_high])
    assumed = np.where(world, limits, [[-np.inf], [np.inf]])
    if not declared.continuous and (world.any() or (limits == 0).any()):
        inputs = _symbols(declared)
        applied = [declared.action_low - declared.disturbance, declared.action_high + declared.disturbance]
        ends = np.hstack([limits, applied, any_surroundings(declared)])
        clipped = evaluate_bounds(ca.vcat(inputs), declared.equations(*inputs), *ends.clip(-FAR, FAR))
        exact = (declared.unmodelled == 0) & (declared.model_error is None or declared.model_error == 0)
        usable = (np.abs(clipped) < FAR**0.5) & exact & (world | ((limits == 0) & (clipped == 0)))
        assumed[0] = np.where(usable[0], np.fmax(assumed[0], clipped[0]), assumed[0])
        assumed[1] = np.where(usable[1], np.fmin(assumed[1], clipped[1]), assumed[1])
    for i in np.flatnonzero(world & (assumed[0] < 0) & (assumed[1] > 0)).tolist():
        if _stops_at_zero(declared, i, rng):
            assumed[0, i] = 0
    return assumed


def any_surroundings(declared: Declaration) -> Array:
    """(2, parameters + signals + drives): the ranges of the equations' third argument, in any context."""
    terms, (context, time) = declared.world.drives, declared.world.drives.sx_in()
    drives = np.where(
        reads(terms(context, time), [context])[:, 0], [[-FAR], [FAR]], declared.world.drive_ranges
    )
    return np.hstack([declared.parameter_ranges.reshape(2, -1), declared.world.signal_ranges, drives])


def _stops_at_zero(declared: Declaration, i: int, rng: np.random.Generator) -> bool:
    """Whether the equations let a state fall to zero and no further, as a braking car's speed. This is sampled."""
    x, u, others = _points(declared, rng)

    def least_change(value: Array | float) -> float:
        x[:, i] = value
        result = declared.equations(x.T, u.T, others.T).full()[i]
        return float((result if declared.continuous else result - x[:, i]).min())

    return least_change(np.abs(x[:, i])) < 0 <= least_change(0.0)


def _upstream(declared: Declaration) -> Mask:
    """(n, n + 1 + signals): whether each state is reached by each state, by an action, and by each signal."""
    n, (x, u, others) = declared.n_states, _symbols(declared)
    first = len(declared.parameter_names)
    parts = [*ca.vertsplit(x), u, *(others[first + i] for i in range(declared.world.n_signals))]
    reached = reads(change_in_step(declared.equations, declared, x, u, others), parts)
    reached[:, :n] |= np.eye(n, dtype=bool)
    for _ in range(n.bit_length()):
        reached = reached[:, :n] @ reached
    return reached


def _symbols(declared: Declaration) -> list[Symbolic]:
    return [ca.SX.sym("s", declared.equations.size1_in(i)) for i in range(3)]


def _points(declared: Declaration, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """States, actions, and the equations' third argument, with the signals often at an end."""
    low, high, world = declared.operating_low, declared.operating_high, declared.world
    # An open side says nothing of the unit, so it is sampled over many decades.
    sizes = 10 ** rng.uniform(-8, 8, (_POINTS, len(low)))
    inner = np.clip(0, low, high)
    low, high = (
        np.where(np.isfinite(low), low, inner - sizes),
        np.where(np.isfinite(high), high, inner + sizes),
    )
    shares = rng.uniform(-0.5, 1.5, (_POINTS, world.n_signals)).clip(0, 1)
    signals = world.signal_ranges[0] + shares * np.diff(world.signal_ranges, axis=0)
    drives = np.tile(world.typical[world.n_signals :], (_POINTS, 1))
    return (
        rng.uniform(low, high, sizes.shape),
        rng.uniform(declared.action_low, declared.action_high, (_POINTS, declared.n_actions)),
        np.hstack([declared.draw_parameters(_POINTS, rng), signals, drives]),
    )
