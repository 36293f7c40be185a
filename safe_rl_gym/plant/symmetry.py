"""Finding the states on which the dynamics do not depend, such as a cart's position, or only as an angle."""

from collections.abc import Callable

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.graphs import behind_jumps
from safe_rl_gym.plant.declaration import Declaration

_TURN = 2 * np.pi
_POINTS = 200  # at which a declared angle is tested


def find_symmetries(declared: Declaration) -> NDArray[np.bool_]:
    """(n,) true for each state that can be shifted without changing how any state moves."""
    equations, n = declared.equations, declared.n_states
    x, u, p = (ca.SX.sym("s", equations.size1_in(i)) for i in range(3))
    jacobian = ca.jacobian(equations(x, u, p), x)
    if not declared.continuous:
        jacobian -= ca.SX.eye(n)
    return np.array([jacobian[:, i].is_zero() for i in range(n)]) & ~states_behind_jumps(equations).any(
        axis=0
    )


def find_periods(declared: Declaration, anchor: Array, scale: Array, rng: np.random.Generator) -> Array:
    """(n,) 2 pi for each unlimited state that is declared as an angle, or that the equations see only as one.

    It tells which backup to try after a full turn. Safety does not rest on it.
    """
    n = declared.n_states
    z = anchor + scale * rng.uniform(-0.3, 0.3, (8, len(anchor)))
    change = _change_at(declared, z, np.r_[declared.nominal_parameters, declared.world.typical])
    alike = [_is_alike(change, move) and not _is_alike(change, move / 7) for move in _TURN * np.eye(n)]
    unlimited = np.isinf([declared.operating_low, declared.operating_high]).all(axis=0)
    return _TURN * ((np.array(alike) | declared.angles) & unlimited)


def check_angles(declared: Declaration, low: Array, high: Array, rng: np.random.Generator) -> None:
    """A reading does not tell the turn of an angle without limits, so nothing may depend on that turn."""
    n, world = declared.n_states, declared.world
    turning = np.flatnonzero(declared.angles & np.isinf(declared.operating_high - declared.operating_low))
    if not len(turning):
        return
    z, unknown = (
        rng.uniform(low, high, (_POINTS, len(low))),
        np.r_[declared.parameter_high, world.signal_ranges[1]],
    )

    times = declared.dt * rng.uniform(0, 1000, (1, _POINTS))
    moments = [(world.context.values, 0 * times), (world.probe_context, times)]
    drives = world.drives(world.probe_context, times[0, 0]).full().ravel()

    def limits(move: Array) -> Array:
        states = (z[:, :n] + move).T
        fences = [declared.fences(states, z[:, n:].T, unknown, *moment).full() for moment in moments]
        return np.vstack([np.reshape(fences, (-1, _POINTS)), declared.constraint_rows @ states]).T

    change = _change_at(declared, z, np.r_[unknown, drives])
    for i in turning:
        name, move = declared.state_names[i], _TURN * np.eye(n)[i]
        if np.isfinite([declared.operating_low[i], declared.operating_high[i]]).any():
            raise ProblemError(f"{name} is in `angles`, so it needs a limit on both sides or on neither")
        for what, function in [("the equations change", change), ("`constraints` change", limits)]:
            if not _is_alike(function, move):
                raise ProblemError(
                    f"{name} is in `angles`, but {what} when it takes a full turn. Write them with its sine and "
                    "cosine, and do not wrap it in a step"
                )


def states_behind_jumps(equations: ca.Function) -> NDArray[np.bool_]:
    """(results, n): whether a result jumps with a state, which is the function's first argument."""
    inputs = equations.sx_in()
    return behind_jumps(equations(*inputs), ca.vertsplit(inputs[0]))


def _change_at(declared: Declaration, z: Array, others: Array) -> Callable[[Array], Array]:
    def change(move: Array) -> Array:
        states = z[:, : len(move)] + move
        result = declared.equations(states.T, z[:, len(move) :].T, others).full().T
        return result if declared.continuous else result - states

    return change


def _is_alike(function: Callable[[Array], Array], move: Array) -> bool:
    here, there = (np.nan_to_num(function(each), posinf=0, neginf=0) for each in (0 * move, move))
    return bool((np.abs(there - here) <= 1e-9 * np.abs(here).max(axis=0) + 1e-14).all())
