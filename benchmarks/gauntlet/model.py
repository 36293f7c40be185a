"""The rests and slopes of a plant whose parameters are known."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import expm
from scipy.optimize import root

from benchmarks.gauntlet.plant import SMOOTH, Plant, Values

SECANT = 0.1  # wide, so that dry friction does not look like a huge damping
LOOK_AHEAD = 0.5  # long enough for a push on a speed to show in its position


class Model:
    def __init__(self, plant: Plant, values: Values) -> None:
        self.plant, self.values, self._rates = plant, plant.world.typical | values, plant.rates(SMOOTH)
        self._drive, self._actuators = plant.drive(SMOOTH), np.array(plant.actuators).T

    def rates(self, z: Array, w: Array) -> Array:
        return np.array(self._rates(z.tolist(), w.tolist(), self.values))

    def rest(self, outputs: Array) -> tuple[Array, Array]:
        """The z and w at which it rests with these outputs, or the nearest that were found."""
        plant = self.plant
        if plant.steady is not None:
            z = plant.steady.copy()
            z[plant.outputs] = outputs
            return z, np.zeros(plant.m)

        def miss(both: Array) -> Array:
            z, w = both[: plant.n], both[plant.n :]
            return np.concatenate([self.rates(z, w), z[plant.outputs] - outputs])

        guess = np.concatenate([np.zeros(plant.n), (plant.action_low + 1) / 2])
        guess[plant.outputs] = outputs
        both = root(miss, guess).x.round(12)  # rounded, so that a speed at rest is zero
        return both[: plant.n], both[plant.n :]

    def slopes(self, z: Array, w: Array) -> tuple[Array, Array]:
        """A and B of dz/dt."""
        n = self.plant.n
        columns = [
            self.rates(z + step[:n], w + step[n:]) - self.rates(z - step[:n], w - step[n:])
            for step in SECANT * np.eye(n + self.plant.m)
        ]
        both = np.array(columns).T / (2 * SECANT)
        return both[:, :n], both[:, n:]

    def command(self, w: Array) -> Array:
        """The v that the actuators make this w of, or the nearest within the limits."""
        _, dead_band, saturation = self._actuators
        v = (saturation - dead_band) * w + dead_band * np.sign(w)
        return np.minimum(np.maximum(v, self.plant.action_low), 1)

    def after(self, z: Array, actions: Iterable[Array]) -> Array:
        """About where these actions lead, with no upset."""
        plant = self.plant
        for v in actions:
            w = np.array(self._drive(v.tolist()))
            z = z + plant.dt * self.rates(z if plant.stepped else z + plant.dt / 2 * self.rates(z, w), w)
        return z

    @cached_property
    def influence(self) -> tuple[Array, Array]:
        """How a nudge to each state (n, n), and to each action (n, m), moves the state a little later."""
        A, B = self.slopes(*self.rest(self.plant.start if self.plant.vehicle else np.zeros(self.plant.m)))
        flow = expm(LOOK_AHEAD * A)
        return flow, flow @ B

    def ram(self, sides: Array) -> Array:
        """The extreme action that drives each output to its side, +1 or -1."""
        raises = np.diag(self.influence[1][self.plant.outputs]) > 0
        return np.where(raises == (sides > 0), 1.0, self.plant.action_low)


def middle_model(plant: Plant) -> Model:
    return Model(plant, {name: (low + high) / 2 for name, (low, high) in plant.ranges.items()})
