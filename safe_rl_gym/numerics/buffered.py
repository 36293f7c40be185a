"""Calling a CasADi function through buffers: about 0.1 us of overhead instead of 16."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic


class Buffered:
    """A dense CasADi function with a NumPy array bound to each input and output.

    Write into `arrays[name]`, `run()`, and read `arrays[name]`; the next run overwrites the outputs. Functions
    that share an array pass data without a copy. CasADi is column-major, so an array's last axis runs down a
    column: an array (T, n) is the matrix n by T, and an array (m, n) is its own transpose.
    """

    def __init__(self, function: ca.Function, arrays: Mapping[str, Array]) -> None:
        """Inputs and outputs that `arrays` does not name get a new, flat array."""
        self.function, self.arrays = function, {}
        self._buffer, self.run = function.buffer()
        for names, size, bind in [
            (function.name_in(), function.nnz_in, self._buffer.set_arg),
            (function.name_out(), function.nnz_out, self._buffer.set_res),
        ]:
            for index, name in enumerate(names):
                array = self.arrays[name] = arrays.get(name, np.zeros(size(index)))
                # CasADi checks none of this, and would read scrambled numbers.
                if size(index) and not (
                    array.size == size(index) and array.dtype == float and array.flags.c_contiguous
                ):
                    raise ValueError(
                        f"{name} needs {size(index)} contiguous float64 numbers, got {array.shape}"
                    )
                bind(index, array.reshape(-1).data)

    @classmethod
    def build(
        cls,
        body: Callable[..., Mapping[str, Symbolic]],
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array | tuple[int, ...]] | None = None,
        kind: Any = ca.MX,
    ) -> "Buffered":
        """Trace `body`, which takes a symbol for each array of `inputs` and returns named results.

        `outputs` gives a result its array, or the shape of a new one. MX suits matrix algebra, SX scalar algebra.
        """
        symbols = {name: kind.sym(name, a.shape[-1], math.prod(a.shape[:-1])) for name, a in inputs.items()}
        results = {name: ca.densify(result) for name, result in body(**symbols).items()}
        function = ca.Function(
            "function", list(symbols.values()), list(results.values()), list(symbols), list(results)
        )
        arrays = {
            name: np.zeros(results[name].numel()).reshape(given) if isinstance(given, tuple) else given
            for name, given in (outputs or {}).items()
        }
        return cls(function, {**inputs, **arrays})

    def stats(self) -> dict[str, Any]:
        return self._buffer.stats()

    def __reduce__(self) -> tuple[Any, ...]:
        # Buffers neither pickle nor copy, so a copy binds itself to the copied arrays.
        return Buffered, (self.function, self.arrays)
