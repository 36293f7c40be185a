"""A dense quadratic programme of fixed size, solved by DAQP."""

import math

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.buffered import Buffered


class QuadraticProgram:
    """Minimise y' hessian y / 2 + gradient' y, with low <= y <= high and row_low <= rows y <= row_high.

    Fill the arrays in place, then `solve`. Every bound starts infinite.
    """

    def __init__(self, n_variables: int, n_rows: int) -> None:
        sparsity = {
            "h": ca.Sparsity.dense(n_variables, n_variables),
            "a": ca.Sparsity.dense(n_rows, n_variables),
        }
        options = {"error_on_fail": False, "daqp": {"iter_limit": 50 + 5 * (n_variables + n_rows)}}
        solver = ca.conic("qp", "daqp", sparsity, options)
        self.__setstate__(Buffered(solver, h=(n_variables, n_variables), a=(n_variables, n_rows)))
        self.low[:] = self.row_low[:] = -np.inf
        self.high[:] = self.row_high[:] = np.inf

    def __getstate__(self) -> Buffered:
        return self._call

    def __setstate__(self, call: Buffered) -> None:
        self._call, arrays = call, call.arrays
        self.hessian, self.gradient, self.rows = arrays["h"], arrays["g"], arrays["a"].T
        self.low, self.high = arrays["lbx"], arrays["ubx"]
        self.row_low, self.row_high = arrays["lba"], arrays["uba"]

    def solve(self) -> Array | None:
        """The minimiser, or None if the solver failed. It is a proposal: nobody should trust it."""
        try:
            self._call.run()
        except (RuntimeError, SystemError):  # how CasADi reports bounds that are NaN or crossed
            return None
        solution = self._call.arrays["x"]
        # DAQP reports success on NaN data.
        if self._call.stats()["success"] and math.isfinite(solution @ solution):
            return solution.copy()
        return None
