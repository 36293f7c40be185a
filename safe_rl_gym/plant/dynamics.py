"""One step of any plausible plant: symbolically, linearised, or at many points at once."""

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.batched import Batched
from safe_rl_gym.plant.declaration import Declaration

MAX_SUBSTEPS = 50
FINE = 3  # how many times more substeps stand for the true flow
_PLANTS_FOR_STIFFNESS = 64
_RATE_PER_SUBSTEP = 0.9  # a Runge-Kutta step is then accurate to about 0.5% on the fastest mode


class Dynamics:
    """The declared equations as a step (z, p) -> next state, with z = [state, action]."""

    def __init__(self, declared: Declaration, equilibrium: Array, rng: np.random.Generator) -> None:
        self.declared, n = declared, declared.n_states
        z, p = ca.SX.sym("z", len(equilibrium)), ca.SX.sym("p", len(declared.parameter_names))
        self.substeps = self._count_substeps(z, p, equilibrium, rng) if declared.continuous else 1
        following = z[:n]
        for _ in range(self.substeps):
            following = self._substep(following, z[n:], p, declared.dt / self.substeps)
        self.step = ca.Function("step", [z, p], [following], {"cse": True})
        following = self.step(z, p)
        self._linearise = ca.Function("linearise", [z, p], [following, ca.jacobian(following, z)])

        seconds = ca.SX.sym("seconds")
        substep = self._substep(z[:n], z[n:], p, seconds)
        self._substep_many = Batched(
            ca.Function("substep", [z[:n], ca.vertcat(z[n:], p), seconds], [substep], {"cse": True})
        )

    def step_many(self, z: Array, parameters: Array, refinement: int = 1) -> Array:
        """(n + m, N) and (k, N) -> (n, N), with `refinement` times the substeps of `step`."""
        declared, n = self.declared, self.declared.n_states
        count = self.substeps * refinement if declared.continuous else 1
        return self._substep_many(
            z[:n], np.concatenate((z[n:], parameters)), np.array([declared.dt / count]), count
        )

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

    def _count_substeps(self, z: ca.SX, p: ca.SX, equilibrium: Array, rng: np.random.Generator) -> int:
        """An estimate, which safety does not rest on: the integrator's error is measured, and allowed for."""
        declared, n = self.declared, self.declared.n_states
        rate = declared.equations(z[:n], z[n:], p)
        jacobian = ca.Function("jacobian", [z, p], [ca.jacobian(rate, z[:n])])
        plants = [*declared.parameter_ranges, *declared.draw_parameters(_PLANTS_FOR_STIFFNESS, rng)]
        matrices = np.nan_to_num(
            [jacobian(equilibrium, plant).full() for plant in plants], posinf=0, neginf=0
        )
        fastest = np.abs(np.linalg.eigvals(matrices)).max()
        count = max(1, int(np.ceil(fastest * declared.dt / _RATE_PER_SUBSTEP)))
        if count > MAX_SUBSTEPS:
            raise ProblemError(
                f"the equations are too stiff for dt: their fastest mode, {fastest:.3g} per second, needs {count} "
                f"integration steps and the limit is {MAX_SUBSTEPS}. Leave that mode out, or use Problem.from_step"
            )
        return count

    def _substep(self, x: ca.SX, u: ca.SX, p: ca.SX, h: Symbolic) -> ca.SX:
        f = self.declared.equations
        if not self.declared.continuous:
            return f(x, u, p)
        k1 = f(x, u, p)
        k2 = f(x + h / 2 * k1, u, p)
        k3 = f(x + h / 2 * k2, u, p)
        k4 = f(x + h * k3, u, p)
        return x + h / 6 * (k1 + 2 * (k2 + k3) + k4)
