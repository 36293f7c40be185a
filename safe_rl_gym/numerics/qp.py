"""A dense quadratic programme of fixed size, solved by DAQP."""

import math

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.buffered import Buffered


class QuadraticProgram:
    """Minimise y' hessian y / 2 + gradient' y, with low <= y <= high and row_low <= y @ columns <= row_high.

    Fill the arrays in place, then `solve`. Every bound starts infinite.
    """

    def __init__(self, n_variables: int, n_rows: int) -> None:
        self.hessian = np.zeros((n_variables, n_variables))
        self.gradient = np.zeros(n_variables)
        self.low, self.high = np.full(n_variables, -np.inf), np.full(n_variables, np.inf)
        self.columns = np.zeros((n_variables, n_rows))
        self.row_low, self.row_high = np.full(n_rows, -np.inf), np.full(n_rows, np.inf)
        sparsity = {
            "h": ca.Sparsity.dense(n_variables, n_variables),
            "a": ca.Sparsity.dense(n_rows, n_variables),
        }
        options = {"error_on_fail": False, "daqp": {"iter_limit": 50 + 5 * (n_variables + n_rows)}}
        bounds = {"lbx": self.low, "ubx": self.high, "lba": self.row_low, "uba": self.row_high}
        self._call = Buffered(
            ca.conic("qp", "daqp", sparsity, options),
            {"h": self.hessian, "g": self.gradient, "a": self.columns} | bounds,
        )

    def share(self, *names: str) -> dict[str, Array]:
        """These arrays, as outputs for a `Buffered` function that fills them."""
        return {name: getattr(self, name) for name in names}

    def solve(self) -> Array | None:
        """The minimiser, or None if the solver failed. It is a proposal: nobody should trust it."""
        try:
            self._call.run()
        except (RuntimeError, SystemError):  # how CasADi reports bounds that are NaN or crossed
            return None
        solution = self._call.arrays["x"]
        # DAQP reports success on NaN data.
        if self._call.stats()["success"] and math.isfinite(solution.dot(solution)):
            return solution.copy()
        return None
