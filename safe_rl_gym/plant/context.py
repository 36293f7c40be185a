"""What is known of a plant's surroundings at one step: the context's values, and the time."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, as_numbers

_PREMISE_BYTES = 6  # few enough to be saved as a count


def digest(data: bytes) -> int:
    """0 for no data."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=_PREMISE_BYTES).digest()) if data else 0


@dataclass(frozen=True, eq=False)
class Context:
    """Named arrays of fixed shapes, as one vector. A change gives another `Context`."""

    places: dict[str, tuple[slice, tuple[int, ...]]]  # each name's part of the vector, and its shape
    values: Array
    binding: NDArray[np.bool_]  # the values that the equations or the constraints read
    premise: int  # equal for two contexts if a plan that is certified in one holds in the other

    @classmethod
    def of(cls, places: dict[str, Any], values: Array, binding: NDArray[np.bool_]) -> "Context":
        values.setflags(write=False)  # always, as native code would be compiled anew for each kind of array
        return cls(places, values, binding, digest(values[binding].tobytes()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Context.of, (self.places, self.values.copy(), self.binding)

    def changed(self, changes: Any, source: str = "set_context") -> "Context":
        """With these values in place of its own. Raises ValueError if any of them is malformed."""
        if not isinstance(changes, Mapping):
            raise ValueError(f"{source} must give a dictionary of context values, got {changes!r}")
        values = self.values.copy()
        for name, given in changes.items():
            if name not in self.places:
                known = ", ".join(map(repr, self.places)) or "nothing"
                raise ValueError(f"{source} names {name!r}, but the problem's `context` holds {known}")
            place, shape = self.places[name]
            numbers = as_numbers(given, f"the context {name!r} from {source}")
            if numbers.shape != shape:
                raise ValueError(
                    f"the context {name!r} has the fixed shape {shape}, but {source} gives {numbers.shape}"
                )
            values[place] = numbers.ravel()
        if values.tobytes() == self.values.tobytes():
            return self
        for name in () if np.isfinite(values).all() else changes:
            if not np.isfinite(values[self.places[name][0]]).all():
                raise ValueError(f"the context {name!r} must be finite, but {source} gives {changes[name]}")
        return Context.of(self.places, values, self.binding)

    @cached_property
    def by_name(self) -> dict[str, Any]:
        """Read-only arrays, and floats for what has no shape."""
        return {
            name: self.values[place].reshape(shape) if shape else float(self.values[place.start])
            for name, (place, shape) in self.places.items()
        }


class Moment(NamedTuple):
    context: Context
    step: int = 0  # since the reset


NOWHERE = Moment(Context.of({}, np.zeros(0), np.zeros(0, bool)))
