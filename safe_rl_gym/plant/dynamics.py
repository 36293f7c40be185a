"""One step of any plausible plant: symbolically, linearised, or at many points at once."""

import itertools

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.batched import Batched
from safe_rl_gym.plant.declaration import Declaration

MAX_SUBSTEPS = 50
_MAX_CORNERS = 64
_RATE_PER_SUBSTEP = 0.9  # a Runge-Kutta step is then accurate to about 0.5% on the fastest mode


class Dynamics:
    """The declared equations as a step (z, p) -> next state, with z = [state, action].

    `parameters`, of shape (plants, k), holds the nominal plant and then the corners of the declared ranges.
    """

    def __init__(self, declared: Declaration, equilibrium: Array, rng: np.random.Generator) -> None:
        self.declared = declared
        self.parameters = np.vstack([declared.nominal_parameters, self._corners(rng)])
        z, p = ca.SX.sym("z", len(equilibrium)), ca.SX.sym("p", len(declared.parameter_names))
        self.substeps = self._count_substeps(z, p, equilibrium) if declared.continuous else 1
        self.step = ca.Function("step", [z, p], [self._integrate(z, p, self.substeps)], {"cse": True})
        self.step_many = Batched(self.step)
        # The learner's floor is measured against this one, so it covers the error of `step` too.
        self.step_many_finely = Batched(
            ca.Function("fine", [z, p], [self._integrate(z, p, 3 * self.substeps)])
        )
        following = self.step(z, p)
        self._linearise = ca.Function("linearise", [z, p], [following, ca.jacobian(following, z)])

    def linearise(self, z: Array, parameters: Array) -> tuple[Array, Array]:
        """Each plant's next state, (plants, n), and Jacobian, (plants, n, n + m)."""
        values, jacobians = self._linearise.map(len(parameters))(z, parameters.T)
        values = values.full().T
        jacobians = np.array(np.hsplit(jacobians.full(), len(parameters)))
        if not (np.isfinite(values).all() and np.isfinite(jacobians).all()):
            raise ProblemError(
                f"the model or its derivative is not finite at the equilibrium {z}: keep the parameter ranges "
                "off any division by zero, and smooth a square root that starts there"
            )
        return values, jacobians

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        """Plausible plants, (count, k). Half the values lie on an end of their range, where trouble is."""
        low, high = self.declared.parameter_low, self.declared.parameter_high
        return low + (high - low) * np.clip(rng.uniform(-0.5, 1.5, (count, len(low))), 0, 1)

    def _corners(self, rng: np.random.Generator) -> Array:
        low, high = self.declared.parameter_low, self.declared.parameter_high
        if 2 ** len(low) > _MAX_CORNERS:
            return np.where(rng.random((_MAX_CORNERS, len(low))) < 0.5, low, high)
        return np.array(list(itertools.product(*zip(low, high, strict=True))))

    def _count_substeps(self, z: ca.SX, p: ca.SX, equilibrium: Array) -> int:
        n = self.declared.n_states
        rate = self.declared.equations(z[:n], z[n:], p)
        jacobian = ca.Function("jacobian", [z, p], [ca.jacobian(rate, z[:n])])
        matrices = np.nan_to_num(
            [jacobian(equilibrium, plant).full() for plant in self.parameters], posinf=0, neginf=0
        )
        fastest = np.abs(np.linalg.eigvals(matrices)).max()
        count = max(1, int(np.ceil(fastest * self.declared.dt / _RATE_PER_SUBSTEP)))
        if count > MAX_SUBSTEPS:
            raise ProblemError(
                f"the equations are too stiff for dt: their fastest mode, {fastest:.3g} per second, needs {count} "
                f"integration steps and the limit is {MAX_SUBSTEPS}. Leave that mode out, or use Problem.from_step"
            )
        return count

    def _integrate(self, z: ca.SX, p: ca.SX, substeps: int) -> ca.SX:
        n, f = self.declared.n_states, self.declared.equations
        x, u, h = z[:n], z[n:], self.declared.dt / substeps
        if not self.declared.continuous:
            return f(x, u, p)
        for _ in range(substeps):
            k1 = f(x, u, p)
            k2 = f(x + h / 2 * k1, u, p)
            k3 = f(x + h / 2 * k2, u, p)
            k4 = f(x + h * k3, u, p)
            x = x + h / 6 * (k1 + 2 * (k2 + k3) + k4)
        return x
