"""Taking arrays out of a file, so that it is refused when it is opened and not while it is used."""

from dataclasses import dataclass

import numpy as np

from safe_rl_gym.numerics.arrays import Array

MAX_COUNT = 2**53  # far from where a native counter would overflow


@dataclass(frozen=True)
class Checked:
    """The arrays whose names start with `prefix`. A missing one raises KeyError, and an impossible one ValueError."""

    arrays: dict[str, np.ndarray]
    prefix: str = ""

    def under(self, name: str | int) -> "Checked":
        return Checked(self.arrays, f"{self.prefix}{name}.")

    def numbers(self, name: str, *shape: int | None, least: float = -np.inf, infinite: bool = False) -> Array:
        """A copy as native code takes it. None in the shape stands for any size."""
        array = np.array(self._get(name, "fiu", shape), np.float64, order="C")
        self.require(infinite or np.isfinite(array).all(), name, "is not finite")
        self.require((array >= least).all(), name, f"is NaN, or below {least}")
        return array

    def readings(self, name: str, size: int) -> Array:
        """A vector in which NaN stands for one that is missing."""
        return np.array(self._get(name, "f", (size,)), np.float64)

    def optional(self, name: str, size: int) -> Array | None:
        """A vector, which is saved empty if there is none."""
        return None if self.arrays[self.prefix + name].shape == (0,) else self.numbers(name, size)

    def count(self, name: str, most: int = MAX_COUNT) -> int:
        value = int(self._get(name, "iu", ()))
        self.require(0 <= value <= most, name, f"is {value}, and not from 0 to {most}")
        return value

    def flag(self, name: str) -> bool:
        return bool(self._get(name, "b", ()))

    def require(self, condition: bool | np.bool_, name: str, fault: str) -> None:
        if not condition:
            raise ValueError(f"{self.prefix}{name} {fault}")

    def _get(self, name: str, kinds: str, shape: tuple[int | None, ...]) -> np.ndarray:
        array = self.arrays[self.prefix + name]
        fits = array.ndim == len(shape) and all(
            a in (None, b) for a, b in zip(shape, array.shape, strict=True)
        )
        self.require(fits and array.dtype.kind in kinds, name, f"holds {array.dtype} of shape {array.shape}")
        return array


def prefixed(prefix: str | int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
