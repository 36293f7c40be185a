"""Finding the states on which the dynamics do not depend, such as a cart's position, or only as an angle."""

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Declaration

# An operation that jumps has a zero derivative, which hides that its result depends on its argument.
_JUMPS = {
    *(ca.OP_SIGN, ca.OP_COPYSIGN, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_FMOD, ca.OP_REMAINDER, ca.OP_CALL),
    *(ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_NOT, ca.OP_AND, ca.OP_OR, ca.OP_IF_ELSE_ZERO),
}


def find_symmetries(declared: Declaration) -> NDArray[np.bool_]:
    """(n,) true for each state that can be shifted without changing how any state moves."""
    equations, n = declared.equations, declared.n_states
    x, u, p = (ca.SX.sym("s", equations.size1_in(i)) for i in range(3))
    jacobian = ca.jacobian(equations(x, u, p), x)
    if not declared.continuous:
        jacobian -= ca.SX.eye(n)
    hidden = states_behind_jumps(equations)
    return np.array([jacobian[:, i].is_zero() and i not in hidden for i in range(n)])


def find_periods(declared: Declaration, anchor: Array, scale: Array, rng: np.random.Generator) -> Array:
    """(n,) 2 pi for each unlimited state that the equations see only as an angle, and 0 for the others.

    It tells which backup to try after a full turn. Safety does not rest on it.
    """
    n, turn = declared.n_states, 2 * np.pi
    z = anchor + scale * rng.uniform(-0.3, 0.3, (8, len(anchor)))

    def change(states: Array) -> Array:
        result = declared.equations(states.T, z[:, n:].T, declared.nominal_parameters).full().T
        return result if declared.continuous else result - states

    here = change(z[:, :n])
    rounding = 1e-9 * np.abs(here).max(axis=0)

    def is_alike(move: Array) -> bool:
        return bool((np.abs(change(z[:, :n] + move) - here) <= rounding).all())

    alike = [is_alike(move) and not is_alike(move / 7) for move in turn * np.eye(n)]
    unlimited = np.isinf([declared.operating_low, declared.operating_high]).all(axis=0)
    return turn * (np.array(alike) & unlimited)


def states_behind_jumps(equations: ca.Function) -> set[int]:
    states_in: dict[int, set[int]] = {}  # by the graph's work slot
    behind_jumps: set[int] = set()
    for k in range(equations.n_instructions()):
        operation, sources = equations.instruction_id(k), equations.instruction_input(k)
        if operation == ca.OP_OUTPUT:
            continue
        if operation == ca.OP_INPUT:
            states = {sources[1]} if sources[0] == 0 else set()
        else:
            states = set().union(*(states_in[source] for source in sources))
        if operation in _JUMPS:
            behind_jumps |= states
        states_in |= dict.fromkeys(equations.instruction_output(k), states)
    return behind_jumps
