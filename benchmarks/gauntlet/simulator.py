"""The true plant, integrated by SciPy, as a Gymnasium environment in the user's units."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy import ndarray as Array
from scipy.integrate import ode

from benchmarks.gauntlet.adversary import Adversary
from benchmarks.gauntlet.episodes import Episode
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import FAST, Plant

TOLERANCE = 1e-12  # of the integrator, in normal units. The default model_error is above 1e-10
ROUNDING = 1e-9  # by which a state may pass a limit or a bound before that counts


def action_limits(plant: Plant) -> tuple[Array, Array]:
    """In the user's units, and exact in the action space's dtype."""
    units = plant.units
    low, high = units.action_zero + units.action * plant.action_low, units.action_zero + units.action
    return low.astype(plant.dtype).astype(float), high.astype(plant.dtype).astype(float)


class Simulator(gym.Env):
    """Set `episode` before each reset. `z` is the true state."""

    episode: Episode

    def __init__(self, middle: Model) -> None:
        self.middle, self.plant = middle, middle.plant
        plant = self.plant
        self._action_limits = action_limits(plant)
        self.action_space = gym.spaces.Box(
            *(limit.astype(plant.dtype) for limit in self._action_limits), dtype=plant.dtype
        )
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (plant.n,), plant.dtype)
        self._rates, self._drive = plant.rates(FAST), plant.drive(FAST)
        self._upset = any(bound is not None for bound in plant.upsets)
        self._error = plant.upsets.model_error
        if self._error is not None and not plant.stepped:
            self._error = self._error - 10 * TOLERANCE  # the integrator's own error counts against the bound
        self._solver = ode(lambda t, z: self._rates(z.tolist(), self._w, self.episode.values))
        self._solver.set_integrator(
            "dop853", rtol=TOLERANCE, atol=TOLERANCE, first_step=plant.dt, nsteps=10**5
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.z, self._steps = self.episode.start, 0
        self._adversary = Adversary(self.middle, self.episode)
        self._choose()
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        units = self.plant.units
        self.advance((np.asarray(action, self.plant.dtype) - units.action_zero) / units.action)
        return self._observe(), 0.0, False, False, {}

    def to_action(self, v: Array) -> Array:
        units, (low, high) = self.plant.units, self._action_limits
        return np.minimum(np.maximum(units.action_zero + units.action * v, low), high).astype(
            self.plant.dtype
        )

    def advance(self, v: Array) -> None:
        """One step, in normal units."""
        plant = self.plant
        if plant.upsets.disturbance is not None:
            v = v + plant.upsets.disturbance * self._action_shares
        self._w = self._drive(v.tolist())
        if plant.stepped:
            z = self.z + plant.dt * np.array(self._rates(self.z.tolist(), self._w, self.episode.values))
        else:
            z = self._solver.set_initial_value(self.z.copy()).integrate(plant.dt).copy()
            if not self._solver.successful():
                raise RuntimeError(f"the gauntlet's own integrator failed from z = {self.z}")
        self.z = z if self._error is None else z + self._error * self._state_shares
        self._steps += 1
        self._choose()

    def _choose(self) -> None:
        if self._upset:
            self._state_shares, self._action_shares = self._adversary.choose(self.z, self._steps)

    def _observe(self) -> Array:
        plant, units = self.plant, self.plant.units
        x = units.state_zero + units.state * self.z
        if plant.upsets.sensor_noise is None:
            return x.astype(plant.dtype)
        bound = units.state * plant.upsets.sensor_noise
        seen = (x - bound * self._state_shares).astype(plant.dtype)
        # Rounding must not carry a reading past the declared bound.
        return np.where(np.abs(seen - x) > bound, np.nextafter(seen, x.astype(plant.dtype)), seen)
