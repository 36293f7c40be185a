"""What one control step returns. Later steps change none of it, and all is in the user's units."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from safe_rl_gym.backups.backup import Backup
from safe_rl_gym.numerics.arrays import Array


class Status(StrEnum):
    """What was checked for an action."""

    CERTIFIED = "certified"  # a new plan passed the certificate
    PREVIOUS_PLAN = "previous_plan"  # the last certified plan, and every step since went as it allowed
    BACKUP = "backup"  # a backup controller, from where the certificate showed it to be safe
    UNCERTIFIED = "uncertified"  # none of these: a best effort, with no guarantee


class SafetyPlan:
    """A certified way back in T ticks: the action, then u = clip(backup.gain @ x + offset) with each offset in turn.

    With discrete actions, all offsets but the last are the choices themselves. The last offset holds for ever.
    It reads the guard's numbers only when asked, as most plans are never looked at.
    """

    __slots__ = ("_backups", "_numbers")

    def __init__(self, numbers: Array, backups: tuple[Backup, ...]) -> None:
        self._numbers, self._backups = numbers, backups

    @property
    def backup(self) -> Backup:
        return self._backups[int(self._parts()[2][0])]

    @property
    def gain(self) -> Array:
        """(m, n)"""
        return self.backup.gain

    @property
    def offsets(self) -> Array:
        """(T, m)"""
        return self._parts()[3][1:]

    @property
    def centres(self) -> Array:
        """(T, n) the middles of the boxes that hold every plant's set after each tick."""
        return self._parts()[4].mean(axis=0)

    @property
    def extents(self) -> Array:
        """(T, n) their half-widths."""
        return np.diff(self._parts()[4], axis=0)[0] / 2

    @property
    def next_state_bounds(self) -> tuple[Array, Array]:
        low, high = self._parts()[1]
        return low, high

    def _parts(self) -> tuple[Array, ...]:
        """The action, the next state's bounds, [backup, T], the inputs, and the tube's bounds."""
        m, n = self._backups[0].gain.shape
        steps = int(self._numbers[m + 2 * n + 1])
        shapes = [(m,), (2, n), (2,), (steps + 1, m), (2, steps, n)]
        parts = np.split(self._numbers, np.cumsum([np.prod(shape) for shape in shapes]))
        return tuple(part.reshape(shape) for part, shape in zip(parts, shapes, strict=False))


class PerformancePlan(NamedTuple):
    """The Gaussian trajectory over H ticks, as linearised for the last optimisation."""

    stages: Array  # (H, n + m) the mean state after each tick, and the action in it
    covariances: Array  # (H, n, n)
    astray: int = 0  # for how many steps in a row a far plan has ended off its goal

    @property
    def states(self) -> Array:
        return self.stages[:, : self.covariances.shape[1]]

    @property
    def actions(self) -> Array:
        return self.stages[:, self.covariances.shape[1] :]


class Decision(NamedTuple):
    """One action and the grounds for it."""

    state: Array  # (n,) as observed, or with `sensors` its estimate
    action: Array  # (m,) as sent, or the vector that a discrete action stands for
    status: Status
    intervened: bool  # the action is not the one that was proposed
    model_mismatch: bool  # recent transitions did not fit the model
    safety: SafetyPlan | None  # the plan that was certified on this step, if one was
    performance: PerformancePlan | None = None
    state_error: Array | float = 0.0  # (n,) the most by which `state` is off
    # With a delay, `next_state_bounds`; the plans then start that much later.
    delayed_bounds: Array | None = None
    left_out: tuple[str, ...] = ()  # the sensors whose readings were dropped, wild or stuck on this step
    state_doubted: bool = False  # the plant may have left the set, so `state_error` is only a guess

    @property
    def state_bounds(self) -> tuple[Array, Array]:
        """The box (low, high), each (n,), that holds the true state. It is infinite if `state_doubted`."""
        error = np.inf if self.state_doubted else self.state_error
        return self.state - error, self.state + error

    @property
    def next_state_bounds(self) -> tuple[Array, Array] | None:
        """The box (low, high), each (n,), that holds the next state of every plant that remains possible."""
        if self.safety is None:
            return None
        if self.delayed_bounds is None:
            return self.safety.next_state_bounds
        return self.delayed_bounds[0], self.delayed_bounds[1]
