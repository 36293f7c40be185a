"""Logged steps, checked, and put in the form in which they are fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.plant.declaration import Declaration

Mask = NDArray[np.bool_]
MAX_STEPS = 200_000
TURN = 2 * np.pi
_STRETCHES, _HELD_OUT_EVERY = 60, 3
_LARGEST = 1e100  # so that squares stay finite
_ROUNDING = 1e-6  # of a range


@dataclass(frozen=True, eq=False)
class Log:
    """The steps that have all their numbers, and that start inside the limits. Each array has a row for each."""

    z: Array  # [state, the action that took effect]
    change: Array  # of the state, the short way round for an angle
    rows: Indices  # where each is in the caller's arrays
    goes_on: Mask  # whether it starts where the step before it ended
    names: tuple[str, ...]  # over z
    angles: Mask  # over z
    left_out: dict[str, int]  # how many other rows there were, by what is said of them

    @property
    def n_states(self) -> int:
        return int(self.change.shape[1])

    @property
    def following(self) -> Array:
        return self.z[:, : self.n_states] + self.change

    @property
    def stretch(self) -> Indices:
        """The number of each step's stretch. Neighbouring steps err alike, so they are held out together."""
        return np.arange(len(self.z)) * _STRETCHES // len(self.z)

    @property
    def held_out(self) -> Mask:
        return self.stretch % _HELD_OUT_EVERY == 1


def wrapped(angle: Array) -> Array:
    return angle - TURN * np.round(angle / TURN)


def middle_of_arc(angle: Array) -> float:
    """The direction opposite the widest gap among these angles, on the turn that is nearest to their median."""
    ordered = np.sort(wrapped(angle))
    gaps = np.diff(ordered, append=ordered[0] + TURN)
    middle = ordered[gaps.argmax()] + gaps.max() / 2 + np.pi
    return float(np.median(angle) + wrapped(middle - np.median(angle)))


def as_log(states: ArrayLike, actions: ArrayLike, next_states: ArrayLike, declared: Declaration) -> Log:
    """`declared` gives the limits, the angles and the delay."""
    n, m = declared.n_states, declared.n_actions
    x, u = _as_table(states, "states", n, "state_limits"), _as_table(actions, "actions", m, "action_limits")
    following = _as_table(next_states, "next_states", n, "state_limits")
    if not len(x) == len(u) == len(following):
        raise ProblemError(
            f"a log needs one row per step: got {len(x)} states, {len(u)} actions and {len(following)} next_states"
        )
    change = np.where(declared.angles, wrapped(following - x), following - x)
    goes_on = np.r_[False, (x[1:] == following[:-1]).all(axis=1)][: len(x)]
    u, is_known = _taking_effect(u, goes_on, declared.delay)
    is_whole = np.isfinite(np.hstack([x, u, following])).all(axis=1)
    low, high = declared.operating_low, declared.operating_high
    for i in np.flatnonzero(declared.angles & is_whole.any()):
        middle = (low[i] + high[i]) / 2 if np.isfinite(high[i] - low[i]) else middle_of_arc(x[is_whole, i])
        x[:, i] = middle + wrapped(x[:, i] - middle)

    spare = _ROUNDING * (declared.action_high - declared.action_low)
    is_allowed = (declared.action_low - spare <= u) & (u <= declared.action_high + spare)
    kept, left_out = np.ones(len(x), bool), {}
    for fault, passes in [
        ("follow an action that the delay hides", is_known),
        ("lack a number or a next state", is_whole),
        ("start outside the limits", ((low <= x) & (x <= high)).all(axis=1)),
        ("have an action beyond action_limits", is_allowed.all(axis=1)),
    ]:
        left_out[fault], kept = int((kept & ~passes).sum()), kept & passes
    return Log(
        z=np.hstack([x, u])[kept],
        change=change[kept],
        rows=np.flatnonzero(kept),
        goes_on=(goes_on & np.roll(kept, 1))[kept],
        names=(*declared.state_names, *(f"u[{j}]" for j in range(m))),
        angles=np.r_[declared.angles, np.zeros(m, bool)],
        left_out={fault: count for fault, count in left_out.items() if count},
    )


def refuse_undeclared_angles(log: Log) -> None:
    for i in np.flatnonzero(~log.angles[: log.n_states]):
        for turn, remedy in [(TURN, "declare it"), (360, "give it in radians, and declare it")]:
            width, jumps = np.ptp(log.z[:, i]) / turn, np.abs(log.change[:, i]) / turn
            if 0.9 < width <= 1 + _ROUNDING and (jumps > 0.9).sum() >= 2 and np.quantile(jumps, 0.8) < 0.1:
                raise ProblemError(
                    f"{log.names[i]} jumps by a full turn in the log, so {remedy} with angles=[{i}]"
                )


def _as_table(given: Any, name: str, width: int, limits: str) -> Array:
    """With NaN for whatever is not finite."""
    try:
        table = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise ProblemError(f"{name} must be an array of numbers, with one row per step: {error}") from None
    table = table[:, None] if table.ndim == 1 and width == 1 else table
    if table.ndim != 2 or table.shape[1] != width:
        hint = ". Each row is a state, and not an observation" * (name != "actions")
        raise ProblemError(
            f"{name} must have shape (steps, {width}), as {limits} has; got {table.shape}{hint}"
        )
    if len(table) > MAX_STEPS:
        raise ProblemError(
            f"the log has {len(table):,} steps, and the limit is {MAX_STEPS:,}: give a part of it"
        )
    return np.where(np.abs(table) < _LARGEST, table, np.nan)


def _taking_effect(sent: Array, goes_on: Mask, delay: int) -> tuple[Array, Mask]:
    """The action that takes effect in each step, and whether the log tells it."""
    index = np.arange(len(sent))
    since_break = index - np.maximum.accumulate(np.where(goes_on, 0, index))
    return np.roll(sent, delay, axis=0), since_break >= delay
