"""Calling a CasADi function through buffers: about 0.1 us of overhead instead of 16."""

import math
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic


def symbols(shapes: Mapping[str, tuple[int, ...]], kind: Any = ca.SX) -> dict[str, Symbolic]:
    """The symbols that `Buffered` binds to arrays of these shapes: the last axis runs down a column."""
    return {name: kind.sym(name, shape[-1], math.prod(shape[:-1])) for name, shape in shapes.items()}


class Buffered:
    """A dense CasADi function with one NumPy array bound to each input and output.

    Write into `arrays[name]`, call, and read `arrays[name]`; the next call overwrites the outputs.
    CasADi is column-major, so an (r, c) matrix appears as its (c, r) transpose, and a column as a vector.
    `shapes` gives an array another shape of the same size.
    """

    def __init__(self, function: ca.Function, /, **shapes: tuple[int, ...]) -> None:
        self.function, self._shapes = function, shapes
        self._buffer, self.run = function.buffer()
        self.arrays: dict[str, Array] = {}
        for index, name in enumerate(function.name_in()):
            self._buffer.set_arg(index, self._allocate(name, function.sparsity_in(index)))
        for index, name in enumerate(function.name_out()):
            self._buffer.set_res(index, self._allocate(name, function.sparsity_out(index)))

    @classmethod
    def build(
        cls,
        name: str,
        inputs: dict[str, Symbolic],
        outputs: dict[str, Symbolic],
        /,
        **shapes: tuple[int, ...],
    ) -> "Buffered":
        results = [ca.densify(output) for output in outputs.values()]
        return cls(ca.Function(name, list(inputs.values()), results, list(inputs), list(outputs)), **shapes)

    def _allocate(self, name: str, sparsity: ca.Sparsity) -> memoryview:
        rows, columns = sparsity.shape
        shape = self._shapes.get(name, (rows,) if columns == 1 else (columns, rows))
        self.arrays[name] = np.zeros(sparsity.nnz()).reshape(shape) if sparsity.nnz() else np.zeros(shape)
        return self.arrays[name].reshape(-1).data

    def stats(self) -> dict[str, Any]:
        return self._buffer.stats()

    # Buffers neither pickle nor copy, so a copy binds arrays of its own.
    def __getstate__(self) -> tuple[Any, ...]:
        return self.function, self._shapes, self.arrays

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, shapes, arrays = state
        Buffered.__init__(self, function, **shapes)
        for name, array in self.arrays.items():
            array[:] = arrays[name]
