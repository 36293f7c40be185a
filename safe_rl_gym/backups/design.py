"""What follows from a gain, on the plant linearised about one equilibrium."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_lyapunov

from safe_rl_gym.backups.backup import GROWTH_TICKS, MAX_TICKS, Backup, Kind
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.plant import ACTION_SECANT, STATE_SECANT

_SETTLED = 0.06  # the share of a deviation that may be left at the horizon
_LEAST_HORIZON = 6
_RINGING = 0.1  # the share of a limit's largest response that counts as more


class Linearised:
    """Everything here is in scales, about the anchor. A tick takes the nominal plant to a x + b u.

    The values of the limits, and then of the mixes, are rows @ [x, u], and the plant rests at directions @ s for any s.
    """

    def __init__(self, bounds: Bounds, anchor: Array) -> None:
        self.bounds, self.plant, self.anchor = bounds, (plant := bounds.plant), anchor
        n, scale = plant.n, plant.scale
        self.a, self.b = plant.scaled(plant.linearise(bounds.tick, anchor, plant.nominal))
        self.directions = np.linalg.svd(np.hstack([self.a - np.eye(n), self.b]))[2][n:].T
        constraints = np.pad(plant.declared.constraint_rows, [(0, 0), (0, plant.m)])
        rows = scale * np.vstack(
            [np.eye(len(scale)), constraints, np.pad(bounds.tick.rate.mixes, [(0, 0), (n, 0)])]
        )
        self.units = np.linalg.norm(rows, axis=1)
        self.rows = rows / self.units[:, None]

    @cached_property
    def corners(self) -> tuple[Array, Array, Array]:
        """The a, b and drift of the plants at the corners of the ranges."""
        plant, tick = self.plant, self.bounds.tick
        drift = (tick.step_many(self.anchor, plant.corners) - self.anchor[: plant.n]) / plant.scale[: plant.n]
        return (*plant.scaled(plant.linearise(tick, self.anchor, plant.corners)), drift * ~plant.roaming)

    @cached_property
    def pushes(self) -> tuple[Array, Array]:
        """What a tick adds for each signal at an end of its range, (n, signals), and for a unit of each drive."""
        plant, world = self.plant, self.plant.declared.world
        units = 1e-4 * np.maximum(np.abs(plant.expected[world.n_signals :]), 1)
        moves = np.diag(np.r_[np.diff(world.signal_ranges, axis=0)[0] / 2 * ~self.bounds.ridden, units])
        ends = [
            self.bounds.tick.step_many(
                self.anchor,
                np.hstack([np.tile(plant.nominal, (len(moves), 1)), plant.expected + side * moves]),
            )
            for side in (1, -1)
        ]
        effects = np.nan_to_num((ends[0] - ends[1]) / 2 / plant.scale[: plant.n] * ~plant.roaming).T
        return effects[:, : world.n_signals], effects[:, world.n_signals :] / units

    @cached_property
    def error(self) -> Array:
        """(n,) what a tick may add: its error, and half of what a kink or a jump near the anchor hides from a line."""
        plant, n = self.plant, self.plant.n
        moves = np.diag(np.r_[np.full(n, STATE_SECANT / 8), np.full(plant.m, ACTION_SECANT / 3)])
        z = np.clip(
            self.anchor + np.vstack([0 * moves[0], moves, -moves]) * plant.scale, plant.low, plant.high
        )
        following = self.bounds.tick.step_many(z, plant.nominal) / plant.scale[:n]
        off_line = following - following[0] - (z - self.anchor) / plant.scale @ np.hstack([self.a, self.b]).T
        error, tick = self.bounds.tick_error / plant.scale[:n], self.bounds.tick
        carried = tick.carry * (tick.stride > 1) * (np.abs(self.a) * (1 - np.eye(n))) @ error
        return error + carried + np.nan_to_num(np.abs(off_line)).max(axis=0) * ~self.bounds.parked

    def horizon(self, gain: Array, moving: NDArray[np.bool_] | slice = slice(None)) -> float:
        """The ticks in which the `moving` states of the slowest corner plant settle. Infinite if one does not."""
        a, b, _ = self.corners
        closed = np.concatenate([a + b @ gain, [self.a + self.b @ gain]])[:, moving][:, :, moving]
        return settling_ticks(np.abs(np.linalg.eigvals(closed)).max(initial=0), closed.shape[1])

    def responses(self, gain: Array, ticks: int) -> Array:
        """(ticks, limits, n): each limit's value, so many ticks after a unit deviation of each state."""
        closed, n = self.a + self.b @ gain, self.plant.n
        powers = np.eye(n)[None]
        while len(powers) < ticks:
            powers = np.concatenate([powers, powers @ (powers[-1] @ closed)])
        return (self.rows[:, :n] + self.rows[:, n:] @ gain) @ powers[:ticks]

    def noise(self, gain: Array, responses: Array) -> Array:
        """(ticks, limits) how far noise and error can move each limit's value, within so many ticks."""
        plant, n = self.plant, self.plant.n
        misread = np.abs(gain) @ (self.bounds.reading / plant.scale[:n])
        pushed = misread + self.bounds.disturbance / plant.scale[n:]
        each_tick = np.abs(responses @ self.b) @ pushed + np.abs(responses) @ self.error
        owing = np.diff(responses @ self.b, axis=0, prepend=0)
        each_tick += np.abs(owing) @ (plant.modulation.ripple / plant.scale[n:])
        summed = np.cumsum(each_tick + np.abs(responses @ self.pushes[0]).sum(axis=2), axis=0)
        return summed + np.abs(self.rows) @ np.r_[self.bounds.reading / plant.scale[:n], misread]

    def backup(self, kind: Kind, family: int, gain: Array, horizon: float) -> Backup:
        """From a gain in scales."""
        plant, n, scale = self.plant, self.plant.n, self.plant.scale
        ticks = int(min(horizon, MAX_TICKS))
        responses = self.responses(gain, max(2 * ticks, GROWTH_TICKS))
        noise = self.noise(gain, responses)
        widths = np.diag(np.diff(plant.coefficients.ranges, axis=0)[0] / 2)
        ends = [self.bounds.tick.step_many(self.anchor, plant.nominal + side * widths) for side in (1, -1)]
        by_coefficient = (ends[0] - ends[1]).T / (2 * scale[:n, None] * widths.diagonal())
        lasting = np.abs(np.cumsum(responses @ by_coefficient, axis=0)).max(axis=0)
        driven = np.abs(responses).sum(axis=0) @ np.abs(self.pushes[1])

        # Of all its equilibria, the plant stops at the one that takes the least action, and a little motion.
        weighted = responses[:, : len(scale)] * np.r_[np.full(n, 0.05), np.ones(plant.m)][:, None]
        effort = np.einsum("tli,tlj->ij", weighted, weighted)
        rests, holding = self.directions[:n], self.directions[n:]
        setpoint = np.linalg.pinv(rests.T @ effort @ rests, rtol=1e-9) @ rests.T @ effort
        closed = self.a + self.b @ gain
        contracting = closed / max(1.0, np.abs(np.linalg.eigvals(closed)).max() + 0.1 / ticks)
        metric = solve_discrete_lyapunov(contracting.T, np.eye(n) + gain.T @ gain)
        return Backup(
            kind=kind,
            family=family,
            gain=scale[n:, None] * gain / scale[:n],
            anchor=self.anchor,
            follow=scale[n:, None] * ((holding - gain @ rests) @ setpoint) / scale[:n],
            horizon=ticks,
            margins=np.column_stack([noise[-1], lasting, driven]) * self.units[:, None],
            growth=(noise[:GROWTH_TICKS] / np.maximum(noise[-1], 1e-300)).T,
            resonant=self._resonant(gain, ticks),
            metric=metric / np.outer(scale[:n], scale[:n]),
            harm=np.sqrt(np.r_[np.diag(metric), np.diag(self.b.T @ metric @ self.b)]) / scale,
            parked=self.bounds.parked,
            creep=self.bounds.creep,
            saturates=kind is not Kind.REGULATOR,
        )

    @cached_property
    def _along_ranges(self) -> tuple[Array, Array]:
        """The a and b of the plants with each coefficient in turn moved along its range."""
        plant = self.plant
        plants = plant.along_ranges
        return plant.scaled(plant.linearise(self.bounds.tick, self.anchor, plants.reshape(-1, plant.k)))

    @np.errstate(all="ignore")
    def _resonant(self, gain: Array, ticks: int) -> NDArray[np.bool_]:
        """(k,) whether a value inside a range passes more of a deviation on to a state than both ends do."""
        k, n = self.plant.k, self.plant.n
        if not k:
            return np.zeros(0, bool)
        a, b = self._along_ranges
        closed = a + b @ gain
        power, energy = closed, np.zeros_like(closed)
        for _ in range(ticks):
            energy += power**2
            power = power @ closed
        sizes = np.sqrt(energy).reshape(k, -1, n, n)
        ends = sizes[:, [0, -1]].max(axis=1)
        return (sizes.max(axis=1) - ends > _RINGING * ends.max(axis=2, keepdims=True)).any(axis=(1, 2))


def settling_ticks(radius: float, states: int) -> float:
    """For a closed loop of this spectral radius."""
    if not radius < 1 - 1e-9:
        return np.inf
    return max(np.ceil(np.log(_SETTLED) / np.log(max(radius, 0.1))) + min(states, 4), _LEAST_HORIZON)
