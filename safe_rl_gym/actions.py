"""Between an environment's actions and the vectors of numbers that the equations take."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import DTypeLike, NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, as_numbers, as_vector
from safe_rl_gym.plant.declaration import Declaration

_DISCRETE = (gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


class Continuous:
    def __init__(self, declared: Declaration, dtype: DTypeLike) -> None:
        self.dtype, self.shape = np.dtype(dtype), (declared.n_actions,)
        self._limits = np.array([declared.action_low, declared.action_high]).astype(dtype).astype(float)
        self._low, self._high = self._limits.tolist()

    def vector(self, action: Any) -> Array:
        return as_vector(action, self.shape[0], "the action")

    def vectors(self, actions: Any, count: int) -> Array | None:
        """A row for each, or None if there are not so many."""
        rows, m = as_numbers(actions, "actions"), self.shape[0]
        if not np.isfinite(rows).all():
            raise ValueError("actions must be finite")
        return rows.reshape(-1, m) if rows.shape in [(count, m), (count * m,)] else None

    def read(self, action: Any) -> tuple[Any, Array, bool]:
        """A copy of a proposal, the nearest vector within the limits, and whether it is further off than rounding."""
        proposed = as_numbers(action, "the action")
        if proposed.shape != self.shape:
            raise ValueError(f"the action must have shape {self.shape}, got {proposed.shape}")
        if all(map(_between, self._low, proposed.tolist(), self._high)):
            return proposed, proposed.copy(), False
        wanted = np.clip(proposed, *self._limits)
        with np.errstate(over="ignore"):
            return proposed, wanted, not np.array_equal(proposed.astype(self.dtype), wanted)

    def action(self, vector: np.ndarray, proposed: Any = None) -> Any:
        return vector.copy()


class Choices:
    """The indices of a discrete space. Several axes count through the problem's table as `itertools.product` does."""

    dtype = np.dtype(np.float64)

    def __init__(self, declared: Declaration, space: gym.Space | None) -> None:
        assert declared.discrete_actions is not None
        self._table, sizes = declared.choices, declared.discrete_actions.shape[:-1]
        self._kind = np.dtype(np.int64) if space is None else space.dtype
        if isinstance(space, gym.spaces.MultiBinary):
            self._sizes = np.full(space.shape, 2)
        else:
            self._sizes = np.array(getattr(space, "nvec", getattr(space, "n", np.squeeze(sizes))))
        self._start, self.shape = getattr(space, "start", 0), self._sizes.shape
        if self._sizes.prod() != len(self._table) or (self.shape and sizes[1:] and sizes != self._axes):
            raise ProblemError(
                f"the action space {space} has {self._sizes.prod()} actions, but discrete_actions has shape "
                f"{declared.discrete_actions.shape}: give one vector for each. For several axes, list them in the "
                "order of itertools.product"
            )
        self._actions = np.array(list(np.ndindex(self._axes))).reshape(-1, *self.shape) + self._start
        self._by_action = {tuple(np.ravel(each).tolist()): i for i, each in enumerate(self._actions)}
        self._by_vector = {tuple(row): i for i, row in reversed(list(enumerate(self._table.tolist())))}

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(self._sizes.ravel().tolist())

    def vector(self, action: Any) -> Array:
        _, vector, invalid = self.read(action)
        if invalid:
            raise ValueError(f"the action {action} is none of the {len(self._table)} discrete ones")
        return vector

    def vectors(self, actions: Any, count: int) -> Array | None:
        rows = as_numbers(actions, "actions")
        return np.array([self.vector(row) for row in rows]) if rows.shape[:1] == (count,) else None

    def read(self, action: Any) -> tuple[Any, Array, bool]:
        """As `Continuous.read`. What is no index gives NaN."""
        proposed = as_numbers(action, "the action")
        if proposed.shape != self.shape and (proposed.size != 1 or self._sizes.size != 1):
            raise ValueError(f"the action must be an index of shape {self.shape}, got shape {proposed.shape}")
        index = self._by_action.get(tuple(proposed.ravel().tolist()))
        if index is None:
            return proposed.reshape(self.shape), np.full(self._table.shape[1], np.nan), True
        return self._actions[index].astype(self._kind), self._table[index].copy(), False

    def action(self, vector: np.ndarray, proposed: Any = None) -> Any:
        """The `proposed` index if that stands for the vector, as several may."""
        index = None if proposed is None else self._by_action.get(tuple(proposed.ravel().tolist()))
        if index is None or self._table[index].tolist() != vector.tolist():
            index = self._by_vector[tuple(vector.tolist())]
        return self._actions[index].astype(self._kind)

    def mask(self, passing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A flag for each value of each axis, such that every combination of the flagged ones passes."""
        grid = passing.reshape(self._axes)
        kept = [np.arange(size) == i for size, i in zip(grid.shape, np.argwhere(grid)[0], strict=True)]
        for turn in range(max(grid.shape)):  # by turns, so that no axis takes all the freedom
            for flags in kept:
                if turn < len(flags) and not flags[turn]:
                    flags[turn] = True
                    flags[turn] = grid[np.ix_(*kept)].all()
        return np.concatenate(kept)


def actions_of(declared: Declaration, space: gym.Space | None) -> Continuous | Choices:
    """Raises `ProblemError` if the space is not the problem's. Without one, continuous actions are float32."""
    if declared.discrete_actions is not None:
        if space is not None and not isinstance(space, _DISCRETE):
            raise ProblemError(f"the problem has discrete_actions, but the action space is {space}")
        return Choices(declared, space)
    if space is None:
        return Continuous(declared, np.float32)
    if isinstance(space, _DISCRETE):
        raise ProblemError(
            f"the action space is {space}: give the problem discrete_actions, the vector that each index stands for"
        )
    if not isinstance(space, gym.spaces.Box) or space.dtype.kind != "f":
        raise ProblemError(f"the action space must be discrete or a Box of floats, got {space}")
    if space.shape != (declared.n_actions,):
        raise ProblemError(
            f"the action space has shape {space.shape}, but action_limits has shape ({declared.n_actions},)"
        )
    low, high = declared.action_low, declared.action_high
    if (low.astype(space.dtype) < space.low).any() or (high.astype(space.dtype) > space.high).any():
        raise ProblemError(
            f"action_limits, {low} to {high}, reach beyond the action space, {space.low} to {space.high}: "
            "write the model and its limits in the environment's own action units"
        )
    return Continuous(declared, space.dtype)


def _between(low: float, value: float, high: float) -> bool:
    return low <= value <= high
