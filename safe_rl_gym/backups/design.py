"""What follows from a gain, on the plant linearised about one equilibrium."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_lyapunov

from safe_rl_gym.backups.backup import GROWTH_TICKS, MAX_TICKS, Backup, Kind, Observer
from safe_rl_gym.backups.loop import Loop, kalman_observer
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.plant import ACTION_SECANT, STATE_SECANT
from safe_rl_gym.plant.scales import lqr_gain
from safe_rl_gym.settings import Settings

_SETTLED = 0.06  # the share of a deviation that may be left at the horizon
_LEAST_HORIZON = 6
_ASTRAY = 0.1  # in scales: how far from its anchor an observer reckons that the plant and the action are
_SETTLING_DOUBT = 128  # ticks
_FORGOTTEN = 2.0  # time constants
_NO_RATE = 4.0  # half-ranges
_RINGING = 0.1  # the share of a limit's largest response that counts as more


class Linearised:
    """Everything here is in scales, about the anchor. A tick takes the nominal plant to a x + b u.

    The values of the limits, and then of the mixes, are rows @ [x, u], and the plant rests at directions @ s for any s.
    """

    def __init__(self, bounds: Bounds, anchor: Array, astray: float = _ASTRAY) -> None:
        self.bounds, self.plant, self.anchor = bounds, (plant := bounds.plant), anchor
        self._astray, n, scale = astray, plant.n, plant.scale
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
        moves *= plant.declared.secant_share
        z = np.clip(
            self.anchor + np.vstack([0 * moves[0], moves, -moves]) * plant.scale, plant.low, plant.high
        )
        following = self.bounds.tick.step_many(z, plant.nominal) / plant.scale[:n]
        off_line = following - following[0] - (z - self.anchor) / plant.scale @ np.hstack([self.a, self.b]).T
        error, tick = self.bounds.tick_error / plant.scale[:n], self.bounds.tick
        carried = tick.carry * (tick.stride > 1) * (np.abs(self.a) * (1 - np.eye(n))) @ error
        return error + carried + np.nan_to_num(np.abs(off_line)).max(axis=0) * ~self.bounds.parked

    @cached_property
    def sensed(self) -> Array:
        """(r, n) the readings' slopes. One that moves with a roaming state tells a backup nothing."""
        plant = self.plant
        slopes = plant.sensors.slopes(self.anchor[: plant.n], plant.nominal) * plant.scale[: plant.n]
        return slopes * ~slopes[:, plant.roaming].any(axis=1, keepdims=True)

    @cached_property
    def misreading(self) -> Array:
        """(r,)"""
        return self.plant.sensors.noise + Settings.beta * self.plant.sensors.deviation

    @cached_property
    def tick_errors(self) -> Array:
        """(n, any) the generators of all that a tick may add at the anchor."""
        pushed = self.bounds.disturbance / self.plant.scale[self.plant.n :]
        return np.hstack([np.diag(self.error), self.b * pushed, self.pushes[0]])

    @cached_property
    def observer(self) -> Observer | None:
        a, b, drift = self.corners
        misfit = self._astray * np.hstack([*(a - self.a), *(b - self.b), (drift - drift.mean(axis=0)).T])
        errors = np.hstack([self.tick_errors, misfit / np.sqrt(len(a))])
        return kalman_observer(
            self.a, self.b, self.sensed, errors, self.misreading, self.plant.declared.delay > 0
        )

    @cached_property
    def doubt(self) -> Array:
        """(n,) about how far an estimate is off once it has settled."""
        plant, observer = self.plant, self.observer
        doubt = self.bounds.reading / plant.scale[: plant.n]
        if observer is None or not plant.declared.estimated:
            return doubt
        delayed, powers = plant.declared.delay > 0, _powers(observer.keeps, _SETTLING_DOUBT)
        errors = self.tick_errors - (not delayed) * observer.heeds @ self.sensed @ self.tick_errors
        summed = np.abs(powers @ np.hstack([errors, observer.heeds * self.misreading])).sum(axis=(0, 2))
        return doubt + summed * (
            plant.declared.delay / self.bounds.tick.stride if plant.declared.sensors is None else 1
        )

    @property
    def memory(self) -> int:
        """The steps after which an estimate's error has mostly died away."""
        if self.observer is None:
            return 0
        radius = np.abs(np.linalg.eigvals(self.observer.keeps)).max()
        return int(
            self.bounds.tick.stride * min(_FORGOTTEN / -np.log(np.clip(radius, 1e-9, 1 - 1e-9)), MAX_TICKS)
        )

    def regulator(self, weights: Array) -> Array | None:
        """The LQR gain. With a rate limit, that prices the action's changes too, and is followed by its lag."""
        plant, n, m = self.plant, self.plant.n, self.plant.m
        if not plant.declared.ramps:
            return lqr_gain(self.a, self.b, weights)
        a, b = (
            np.block([[self.a, self.b], [np.zeros((m, n)), np.eye(m)]]),
            np.vstack([self.b, np.eye(m)]) * self.rates,
        )
        changes = lqr_gain(a, b, np.r_[weights, np.ones(m)])
        if changes is None:
            return None
        changes = self.rates[:, None] * changes
        return np.hstack([np.linalg.solve(-changes[:, n:], changes[:, :n]), np.eye(m) + changes[:, n:]])

    @property
    def rates(self) -> Array:
        """(m,) an action without a limit has one that never binds."""
        return np.minimum(self.plant.declared.action_rate / self.plant.scale[self.plant.n :], _NO_RATE)

    def loop(self, gain: Array, reads: bool | None = None) -> Loop:
        """The gain may be followed by a lag. `reads` is whether the law looks at the state at all."""
        declared, n = self.plant.declared, self.plant.n
        lag = gain[:, n:] if gain.shape[1] > n else np.zeros((len(gain), len(gain)))
        observes = declared.estimated and (gain.any() if reads is None else reads)
        return Loop(
            gain[:, :n],
            lag if declared.ramps else None,
            self.observer if observes else None,
            self.sensed,
            declared.delay > 0,
        )

    def horizon(self, gain: Array, moving: NDArray[np.bool_] | None = None) -> float:
        """The ticks in which the `moving` states of the slowest corner plant settle. Infinite if one does not."""
        (a, b, _), loop = self.corners, self.loop(gain)
        if self.plant.declared.estimated and gain.any() and loop.observer is None:
            return np.inf
        closed = loop.closed(np.concatenate([a, [self.a]]), np.concatenate([b, [self.b]]))
        if moving is not None:
            kept = np.r_[moving, np.ones(loop.size - len(moving), bool)]
            closed = closed[:, kept][:, :, kept]
        return settling_ticks(np.abs(np.linalg.eigvals(closed)).max(initial=0), closed.shape[1])

    def responses(self, loop: Loop, ticks: int) -> Array:
        """(ticks, rows, size): each row's value, so many ticks after a unit deviation in the loop.

        The limits and the mixes are followed by the actions' changes, in rates, if any is limited, and the memory.
        """
        n, m, same = self.plant.n, self.plant.m, np.eye(loop.size)
        changes = [] if loop.lag is None else [(loop.feedback - same[-m:]) / self.rates[:, None]]
        rows = np.vstack([self.rows[:, :n] @ same[:n] + self.rows[:, n:] @ loop.feedback, *changes, same[n:]])
        return rows @ _powers(loop.closed(self.a, self.b), ticks)

    def noise(self, loop: Loop, responses: Array) -> Array:
        """(ticks, rows) how far noise and error can move each row's value, within so many ticks."""
        plant, n = self.plant, self.plant.n
        reading = self.bounds.reading / plant.scale[:n]
        misread, sent = np.abs(loop.feedback[:, :n]) @ reading, responses @ loop.sending(self.b)
        each_tick = np.abs(sent) @ misread + np.abs(responses @ loop.entering @ self.tick_errors).sum(axis=2)
        each_tick += np.abs(responses @ loop.misread) @ self.misreading
        each_tick += np.abs(np.diff(sent, axis=0, prepend=0)) @ (plant.modulation.ripple / plant.scale[n:])
        summed, at_once = np.cumsum(each_tick, axis=0), np.zeros(responses.shape[1])
        at_once[: len(self.rows)] = np.abs(self.rows) @ np.r_[reading, misread]
        if loop.lag is not None:
            at_once[len(self.rows) :][: plant.m] = misread / self.rates
        if plant.declared.estimated:
            summed = np.maximum.accumulate(summed + np.abs(responses[:, :, :n]) @ self.doubt)
        return summed + at_once

    def backup(self, kind: Kind, family: int, gain: Array, horizon: float) -> Backup:
        """From a gain in scales."""
        plant, n, m, scale = self.plant, self.plant.n, self.plant.m, self.plant.scale
        ticks, loop = int(min(horizon, MAX_TICKS)), self.loop(gain, kind is not Kind.CONSTANT)
        responses, gain = self.responses(loop, max(2 * ticks, GROWTH_TICKS)), loop.gain
        noise, entered = self.noise(loop, responses), responses @ loop.entering
        widths = np.diag(np.diff(plant.coefficients.ranges, axis=0)[0] / 2)
        ends = [self.bounds.tick.step_many(self.anchor, plant.nominal + side * widths) for side in (1, -1)]
        by_coefficient = (ends[0] - ends[1]).T / (2 * scale[:n, None] * widths.diagonal())
        lasting = np.abs(np.cumsum(entered @ by_coefficient, axis=0)).max(axis=0)
        unmodelled = self.bounds.tick.stride * plant.declared.unmodelled / scale[:n]
        driven = np.abs(entered).sum(axis=0) @ np.abs(self.pushes[1])

        # Of all its equilibria, the plant stops at the one that takes the least action, and a little motion.
        weighted = responses[:, : len(scale)] @ loop.known * np.r_[np.full(n, 0.05), np.ones(m)][:, None]
        effort = np.einsum("tli,tlj->ij", weighted, weighted)
        rests, holding = self.directions[:n], self.directions[n:]
        setpoint = np.linalg.pinv(rests.T @ effort @ rests, rtol=1e-9) @ rests.T @ effort
        closed, sending = loop.closed(self.a, self.b), loop.sending(self.b)
        contracting = closed / max(1.0, np.abs(np.linalg.eigvals(closed)).max() + 0.1 / ticks)
        metric = solve_discrete_lyapunov(contracting.T, np.eye(loop.size) + loop.feedback.T @ loop.feedback)
        ramped, observer = scale[n:][: m * (loop.lag is not None)], loop.observer
        sizes = np.r_[np.tile(scale[:n], 1 + (observer is not None)), ramped]
        units = np.r_[self.units, ramped * self.rates[: len(ramped)], sizes[n:]]
        return Backup(
            kind=kind,
            family=family,
            gain=scale[n:, None] * gain / scale[:n],
            anchor=self.anchor,
            follow=scale[n:, None] * ((holding - gain @ rests) @ setpoint) / scale[:n],
            horizon=ticks,
            margins=np.column_stack([noise[-1], lasting, driven]) * units[:, None],
            learnable=np.abs(entered).sum(axis=0) @ unmodelled * units,
            growth=(noise[:GROWTH_TICKS] / np.maximum(noise[-1], 1e-300)).T,
            resonant=self._resonant(loop, ticks),
            metric=metric / np.outer(sizes, sizes),
            harm=np.sqrt(np.r_[np.diag(metric), np.diag(sending.T @ metric @ sending)])
            / np.r_[sizes, scale[n:]],
            lag=np.zeros((m, m)) if loop.lag is None else scale[n:, None] * loop.lag / scale[n:],
            observer=observer
            and Observer(
                *(
                    scale[:n, None] * part
                    for part in (observer.keeps / scale[:n], observer.acts / scale[n:], observer.heeds)
                )
            ),
            parked=self.bounds.parked,
            creep=self.bounds.creep,
            saturates=kind is not Kind.REGULATOR,
        )

    def gain_of(self, backup: Backup) -> Array:
        """In scales, with its lag."""
        return (
            np.hstack([backup.gain, backup.lag]) * self.plant.scale / self.plant.scale[self.plant.n :, None]
        )

    @cached_property
    def _along_ranges(self) -> tuple[Array, Array]:
        """The a and b of the plants with each coefficient in turn moved along its range."""
        plant = self.plant
        plants = plant.along_ranges
        return plant.scaled(plant.linearise(self.bounds.tick, self.anchor, plants.reshape(-1, plant.k)))

    @np.errstate(all="ignore")
    def _resonant(self, loop: Loop, ticks: int) -> NDArray[np.bool_]:
        """(k,) whether a value inside a range passes more of a deviation on to a state than both ends do."""
        k, n = self.plant.k, self.plant.n
        if not k:
            return np.zeros(0, bool)
        closed = loop.closed(*self._along_ranges)
        power, energy = closed, np.zeros((len(closed), n, n))
        for _ in range(ticks):
            energy += (power[:, :n] @ loop.known) ** 2
            power = power @ closed
        sizes = np.sqrt(energy).reshape(k, -1, n, n)
        ends = sizes[:, [0, -1]].max(axis=1)
        return (sizes.max(axis=1) - ends > _RINGING * ends.max(axis=2, keepdims=True)).any(axis=(1, 2))


def _powers(matrix: Array, count: int) -> Array:
    powers = np.eye(len(matrix))[None]
    while len(powers) < count:
        powers = np.concatenate([powers, powers @ (powers[-1] @ matrix)])
    return powers[:count]


def settling_ticks(radius: float, states: int) -> float:
    """For a closed loop of this spectral radius."""
    if not radius < 1 - 1e-9:
        return np.inf
    return max(np.ceil(np.log(_SETTLED) / np.log(max(radius, 0.1))) + min(states, 4), _LEAST_HORIZON)
