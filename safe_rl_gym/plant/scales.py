"""The natural size of each state, which makes every later step independent of units."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from safe_rl_gym.numerics.arrays import Array

_LONG_DRIVE = 12  # steps at a typical speed
_POINTS = 200
_UNSTEERED = 100  # steps in which a state that no action moves is taken to cross its range


@np.errstate(invalid="ignore")  # in SciPy, on a plant that the action cannot steer
def lqr_gain(a: Array, b: Array, state_weights: Array) -> Array | None:
    """The gain K, for u = K x, that minimises the sum of state_weights * x^2 + u^2. None if none stabilises."""
    try:
        value = solve_discrete_are(a, b, np.diag(state_weights), np.eye(b.shape[1]))
        gain = -np.linalg.solve(np.eye(b.shape[1]) + b.T @ value @ b, b.T @ value @ a)
        return gain if np.abs(np.linalg.eigvals(a + b @ gain)).max() < 1 - 1e-9 else None
    except (np.linalg.LinAlgError, ValueError):
        return None


def find_reach(a: Array, b: Array, sizes: Array) -> Array:
    """The largest change in one step that follows, within two steps of its start, from one full action.

    The plant steps to a x + b u, with u in half-ranges. `sizes` are the widths of the states' limits.
    """
    n = len(a)
    changes = [b]
    for _ in range(n):
        changes.append((a - np.eye(n)) @ b if len(changes) == 1 else a @ changes[-1])
    amounts = np.abs(changes).sum(axis=2)
    start = (amounts > 1e-9 * amounts.max(axis=0)).argmax(axis=0)
    reach = np.maximum(amounts[start, range(n)], amounts[np.minimum(start + 1, n), range(n)])
    return np.where(reach > 0, reach, np.where(np.isfinite(sizes), sizes / _UNSTEERED, 1.0))


def find_scale(
    a: Array, b: Array, reach: Array, limits: Array, anchor: Array, symmetric: NDArray[np.bool_]
) -> Array:
    """Half the range of a limited state; for the others, how far they swing under feedback."""
    low, high = limits
    limited = np.isfinite(high - low)
    room = np.where(limited, (high - low) / 2, np.minimum(high - anchor, anchor - low))
    room = np.where(limited, room, np.maximum(room, 3 * reach))
    scale = _swing(a, b, room, reach)
    # Nothing says how far off a symmetric state may start, so allow for a long drive, and for one from 0.
    unbounded = symmetric & ~limited
    for _ in range(3 * unbounded.any()):
        drive = _LONG_DRIVE * np.abs(a - np.eye(len(a))) @ scale
        far = np.max([np.nan_to_num(room, posinf=0), np.abs(anchor), drive, 3 * reach], axis=0)
        room = np.where(unbounded, far, room)
        scale = _swing(a, b, room, reach)
    return np.where(limited, room, scale)


def drive_far(
    step: Callable[[Array], Array], anchor: Array, scale: Array, reach: Array, free: NDArray[np.bool_]
) -> Array:
    """`scale`, with a long drive for each `free` state. Slopes at rest do not show where a wheeled robot can go."""
    n = len(free)
    z = anchor + scale * np.random.default_rng(0).uniform(-1, 1, (_POINTS, len(scale)))
    speeds = np.nan_to_num(np.abs(step(z) - z[:, :n]), posinf=0).max(axis=0)
    accelerated = ~free & (reach > speeds / 4)
    steps = max(_LONG_DRIVE, 3 * (scale[:n] / reach)[accelerated].min(initial=_UNSTEERED))
    return np.where(
        np.r_[free & (speeds > 0), np.zeros(len(scale) - n, bool)],
        np.resize(steps * speeds, len(scale)),
        scale,
    )


def _swing(a: Array, b: Array, room: Array, reach: Array) -> Array:
    """How far each state goes under a gentle feedback, when one with a finite `room`, or an action, fills it."""
    known = np.isfinite(room)
    unit = np.where(known, room, reach)
    a, b = a * unit / unit[:, None], b / unit[:, None]
    gain = lqr_gain(a, b, np.where(known, 1, 1e-8 if known.any() else 1e-3))
    if gain is None:
        return np.where(known, room, _LONG_DRIVE * reach)
    swing = solve_discrete_lyapunov(a + b @ gain, b @ b.T)
    spread = np.sqrt(np.abs(np.diag(swing)))
    first_limit = np.r_[spread[known], np.sqrt(np.abs(np.diag(gain @ swing @ gain.T))), 1e-12].max()
    sizes = [reach, unit * spread / first_limit]
    if np.abs(np.linalg.eigvals(a)).max() < 1 - 1e-6:  # a stable plant goes as far as its input takes it
        sizes.append(unit * np.abs(np.linalg.solve(np.eye(len(a)) - a, b)).sum(axis=1))
    return np.max([*sizes, np.where(known, room, 0)], axis=0)
