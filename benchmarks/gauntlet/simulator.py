"""The true plant, integrated by SciPy, as a Gymnasium environment in the user's units."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy import ndarray as Array
from scipy.integrate import ode

from benchmarks.gauntlet.adversary import Adversary
from benchmarks.gauntlet.draws import stream
from benchmarks.gauntlet.episodes import Episode
from benchmarks.gauntlet.instruments import Actuation, Sensing
from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import FAST, Plant
from benchmarks.gauntlet.surroundings import Surroundings

TOLERANCE = 1e-12  # of the integrator, in normal units. The default model_error is above 1e-10
ROUNDING = 1e-9  # by which a state may pass a limit or a bound before that counts


def action_limits(plant: Plant) -> tuple[Array, Array]:
    """In the user's units, and exact in the action space's dtype."""
    units = plant.units
    low, high = units.action_zero + units.action * plant.action_low, units.action_zero + units.action
    return low.astype(plant.dtype).astype(float), high.astype(plant.dtype).astype(float)


class Simulator(gym.Env):
    """Set `episode` before each reset.

    Attributes:
        z: The true state.
        excess: By how much the last step broke its worst limit: with its action, on its path or at its end.
        changed: Whether the context changed after the last step.
        turns: (n,) What wrapping took off the last reading.
        resting: (m,) What was sent before a reset. At first it is what holds the middle plant at its goal.
    """

    episode: Episode

    def __init__(self, middle: Model) -> None:
        self.middle, self.plant = middle, middle.plant
        plant = self.plant
        self._action_limits = action_limits(plant)
        self.action_space = gym.spaces.Box(
            *(limit.astype(plant.dtype) for limit in self._action_limits), dtype=plant.dtype
        )
        shown = sum(map(np.size, plant.world.context.values())) * (plant.world.telling == "observation")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (plant.readings + shown,), plant.dtype)
        held = np.zeros(plant.m) if plant.world.aim == "none" else plant.goal
        self.resting = middle.command(middle.rest(held)[1])
        self._least_angle = -math.pi if stream(plant.seed, "wrap").random() < 0.7 else 0.0
        self._rates, self._drive = plant.rates(FAST), plant.drive(FAST)
        self._upset = any(bound is not None for bound in plant.upsets) or bool(plant.world.signals)
        self._upset |= bool(plant.hardware.sensors)
        self._error = plant.upsets.model_error
        if self._error is not None and not plant.stepped:
            self._error = self._error - 10 * TOLERANCE  # the integrator's own error counts against the bound
        self._solver = ode(self._derivative)
        self._solver.set_integrator(
            "dop853", rtol=TOLERANCE, atol=TOLERANCE, first_step=plant.dt, nsteps=10**5
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.z, self._steps = self.episode.start, 0
        plant, episode = self.plant, self.episode
        self.around, self.changed, self._w = Surroundings(plant, episode.values), False, [0.0] * plant.m
        self._rng, self._changes = stream(plant.seed, "context", episode.index), set()
        if plant.world.context:
            self.around.redraw(self._rng, self.z, 0.1)
        if plant.world.restless:
            self._changes = set(self._rng.integers(1, episode.steps, self._rng.integers(4)).tolist())
        self._adversary = Adversary(self.middle, episode, self.around)
        self.actuation = Actuation(plant, self.resting)
        self._sensing = Sensing(plant, episode, self._least_angle) if plant.hardware.sensors else None
        self._choose()
        return self._observe(), self._info()

    @property
    def glitch(self) -> str | None:
        """What was wrong with the last readings, if anything."""
        return self._sensing and self._sensing.glitch

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        units = self.plant.units
        self.advance((np.asarray(action, self.plant.dtype) - units.action_zero) / units.action)
        return self._observe(), 0.0, False, False, self._info()

    def to_action(self, v: Array) -> Array:
        units, (low, high) = self.plant.units, self._action_limits
        return np.minimum(np.maximum(units.action_zero + units.action * v, low), high).astype(
            self.plant.dtype
        )

    def advance(self, v: Array) -> None:
        """One step, in normal units."""
        plant, around, before = self.plant, self.around, self.z
        v, too_fast = self.actuation.send(v)
        excess = max(around.excess_of_action(before, v), too_fast)
        if plant.upsets.disturbance is not None:
            v = v + plant.upsets.disturbance * self._action_shares
        self._w = self._drive(v.tolist())
        z = self._state_at(1.0)
        if around.shapes:
            ends = [(0.0, before), (plant.dt, z)]
            slopes = [
                z - before if plant.stepped else plant.dt * np.array(self._derivative(*end)) for end in ends
            ]
            excess = max(
                excess, around.excess_on_path(before, np.array([z - before, *slopes]), self._state_at)
            )
        self.z = z
        self._steps += 1
        around.set_time(self._steps * plant.dt)
        self._choose()
        self.excess = max(around.excess(z), excess)  # in this order, a NaN is kept
        self.changed = self._steps in self._changes
        if self.changed:
            # The run for the goal is spared an ambush, from which there may be no way out.
            ambush = self.episode.index and self._rng.random() < 0.6
            around.redraw(self._rng, z, 0.3, z - before if ambush else None)

    def _derivative(self, t: float, z: Array) -> list[float]:
        self.around.p["time"] = self.around.time + t
        return self._rates(z.tolist(), self._w, self.around.p)

    def _state_at(self, share: float) -> Array:
        """At this share of the step. The error builds up evenly, and a stepped plant moves in a straight line."""
        plant = self.plant
        if plant.stepped:
            z = self.z + share * plant.dt * np.array(self._derivative(0.0, self.z))
            for i, (low, high) in plant.clips.items():
                z[i] = min(max(z[i], low), high)
        else:
            z = self._solver.set_initial_value(self.z.copy()).integrate(share * plant.dt).copy()
            if not self._solver.successful():
                raise RuntimeError(f"the gauntlet's own integrator failed from z = {self.z}")
        return z if self._error is None else z + share * self._error * self._state_shares

    def _choose(self) -> None:
        if self._upset:
            self._state_shares, self._action_shares = self._adversary.choose(self.z, self._steps)
            self._adversary.set_signals(self.z, self._w, self._state_shares)

    def _info(self) -> dict[str, Any]:
        return {"context": dict(self.around.told)} if self.plant.world.telling == "info" else {}

    def _observe(self) -> Array:
        if self.plant.world.telling != "observation":
            return self._read()
        return np.concatenate(
            [self._read(), *map(np.ravel, self.around.told.values())], dtype=self.plant.dtype
        )

    def _read(self) -> Array:
        plant, units = self.plant, self.plant.units
        x, self.turns = units.state_zero + units.state * self.z, np.zeros(plant.n)
        if self._sensing:
            return self._sensing.read(self.z, self._state_shares, self._steps)
        bound = None if plant.upsets.sensor_noise is None else units.state * plant.upsets.sensor_noise
        for i in plant.angles:
            noisy = x[i] if bound is None else x[i] - bound[i] * self._state_shares[i]
            self.turns[i] = math.tau * math.floor((noisy - self._least_angle) / math.tau)
        x = x - self.turns
        if bound is None:
            return x.astype(plant.dtype)
        seen = (x - bound * self._state_shares).astype(plant.dtype)
        # Rounding must not carry a reading past the declared bound.
        return np.where(np.abs(seen - x) > bound, np.nextafter(seen, x.astype(plant.dtype)), seen)
