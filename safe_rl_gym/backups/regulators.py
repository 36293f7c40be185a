"""Regulators: an LQR gain for each region of equilibria, with weights chosen by how fast they let the plant travel."""

import copy
import itertools
from dataclasses import replace

import numpy as np

from safe_rl_gym.backups.backup import MAX_TICKS, Backup, Kind
from safe_rl_gym.backups.design import Linearised, settling_ticks
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.dynamics import MAX_SUBSTEPS
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.scales import lqr_gain

# LQR weights on the scaled states: on those that tell equilibria apart, and on the rest.
_SETPOINT_WEIGHTS = (0.1, 0.5, 2, 8, 30, 120, 500, 3000)
_OTHER_WEIGHTS = (0.01, 1, 10, 100)
_TYPICAL_WEIGHTS = (8, 1)
_TICKS_TO_SETTLE = 30  # a plant that needs twice as many steps or more holds each planned action for several
_FINER_FOR_TIMETABLES = 3  # a limit that tightens is kept from the start of its tick, and so too early
_AMPLE_RATE, _MOST_TICKS_TO_SETTLE = 0.3, 150  # in half-ranges for each tick
_MOST_RIPPLE = 0.02  # in scales
_MOST_TURN = 0.4  # radians, or e-foldings of growth, within a tick
_MOST_ANCHORS = 48
_MOST_SATURATED = 6  # horizons
# How far slopes, and an equilibrium from a line through it, may be off and still be served.
_ALIKE, _ALIGNED = 0.15, 0.1
_OFFSET_SHARE = 0.3  # unknown coefficients hold the plant off its set-point only until they are learned
_SETTLING_SHARE = 0.3  # the horizon also sets the time that each certificate takes
_CALM_ASTRAY = 0.01  # see `Linearised`
_OFFSET_INFLUENCE = 3.0  # what an offset of one scale under a bent sensor adds to `Bounds.influence`
_NEARNESS = 6.0  # what keeping a share of the range away from a wall costs, against that share of travel time


def choose_stride(plant: Plant, gain: Array | None) -> int:
    """For how many steps a plan holds each action. `gain`, in scales, replaces a typical regulator's."""
    a, b = plant.scaled(plant.linearise(plant.step, plant.anchor, plant.nominal))
    gain = lqr_gain(a, b, np.where(plant.settable, *_TYPICAL_WEIGHTS)) if gain is None else gain
    sizes = np.abs(np.linalg.eigvals(a if gain is None else a + b @ gain))
    stride = settling_ticks(sizes[sizes < 1 - 1e-9].max(initial=0), 0) / _TICKS_TO_SETTLE
    if plant.modulation.ripple.any():  # each choice is held for a whole tick
        steps = np.abs(b) @ (plant.modulation.ripple / plant.scale[plant.n :])
        stride = min(stride, _MOST_RIPPLE / steps.max(initial=1e-300))
    # A backup changes its action by one step's rate at each tick, so a tight rate needs short ticks.
    rate = (plant.declared.action_rate / plant.scale[plant.n :]).min()
    stride *= np.clip(rate / _AMPLE_RATE, _TICKS_TO_SETTLE / _MOST_TICKS_TO_SETTLE, 1)
    timetable = plant.declared.fence_reads[:, -1] & ~plant.scene(1).swept
    return steerable_stride(plant, stride / (_FINER_FOR_TIMETABLES if timetable.any() else 1))


def steerable_stride(plant: Plant, stride: float) -> int:
    """From the delay up to this. A mode that grows or turns must be sampled often enough to be steered and seen."""
    a = plant.scaled(plant.linearise(plant.step, plant.anchor, plant.nominal))[0]
    poles = np.log(np.linalg.eigvals(a).astype(complex) + 1e-300)
    lively = poles[poles.real > -np.abs(poles.imag)]
    stride = max(1, int(min(stride, _MOST_TURN / np.abs(lively).max(initial=1e-300))))
    while stride > 1 and plant.clock(stride).substeps > MAX_SUBSTEPS:
        stride = 3 * stride // 4
    return max(stride, plant.declared.delay)


def adjust_stride(home: Linearised) -> int:
    """The stride with which the best regulator, and not a typical one, settles in the usual number of ticks."""
    stride = home.bounds.tick.stride
    gains = [home.regulator(weights) for weights in ranked_weights(home)[:1]]
    return min(
        [
            stride,
            *(
                max(1, home.plant.declared.delay, int(stride * home.horizon(gain) / _TICKS_TO_SETTLE))
                for gain in gains
                if gain is not None
            ),
        ]
    )


def ranked_weights(home: Linearised) -> list[Array]:
    """LQR weights whose gain holds every corner plant near the anchor, best first."""
    plant = home.plant
    pairs = itertools.product(_SETPOINT_WEIGHTS, _OTHER_WEIGHTS)
    scored = []
    for weights in map(np.array, sorted({tuple(np.where(plant.settable, *pair)) for pair in pairs})):
        gain = home.regulator(weights)
        if gain is not None and (horizon := home.horizon(gain)) < np.inf:
            scored.append((_travel_time(home, gain, horizon), weights))
    return [weights for _, weights in sorted(scored, key=lambda each: each[0])]


def choose_anchors(bounds: Bounds) -> list[Array]:
    """The goal's equilibrium, and each other one that the linearisations before it do not describe."""
    plant, n = bounds.plant, bounds.plant.n
    z = np.vstack([plant.anchor, plant.equilibria])
    a, b = plant.scaled(plant.linearise(bounds.tick, z, plant.nominal))
    slopes = np.concatenate([a - np.eye(n), b], axis=2)
    if plant.sensors.bent.any():
        sensed = np.array([plant.sensors.slopes(each[:n], plant.nominal) * plant.scale[:n] for each in z])
        sensed = sensed / (np.linalg.norm(sensed, axis=2).max(axis=0)[:, None] + 1e-300)
    sizes = np.linalg.norm(slopes, axis=2) + 1e-12
    periods = np.r_[plant.periods, np.zeros(plant.m)]
    varies = np.r_[~plant.shiftable, np.ones(plant.m)]
    unserved, chosen = np.full(len(z), np.inf), list[Array]()
    while unserved.max() > 1 and len(chosen) < _MOST_ANCHORS:
        index = int(unserved.argmax())
        chosen.append(z[index])
        moves = z - z[index]
        moves = varies * (moves - periods * np.round(moves / np.maximum(periods, 1))) / plant.scale
        different = (np.linalg.norm(slopes - slopes[index], axis=2) / sizes[index]).max(axis=1) / _ALIKE
        if plant.sensors.bent.any():
            different = np.maximum(
                different, np.linalg.norm(sensed - sensed[index], axis=2).max(axis=1) / _ALIKE
            )
        off_line = (np.abs(moves @ slopes[index].T) / sizes[index]).max(axis=1) / _ALIGNED
        unserved = np.minimum(unserved, np.maximum(different, off_line))
    return chosen


def regulators(places: list[Linearised], weights: Array | None, family: int) -> list[Backup]:
    """One for each place where these weights, or else the user's gain, hold every corner plant."""
    found = []
    for place in places:
        gain = declared_gain(place.plant) if weights is None else place.regulator(weights)
        if gain is not None and (horizon := place.horizon(gain)) < np.inf:
            found.append(place.backup(Kind.REGULATOR, family, gain, horizon))
    return found


def with_calm_observer(places: list[Linearised]) -> list[Linearised]:
    """The same places, for a plant whose ranges hold it far off its set-point.

    An observer that chases such a misfit rings, so this one leans on the model. A bent sensor's remainder grows with
    the square of the set, so the ranges that cause the offset are split, even those that only add to a step.
    """
    bounds, plant = copy.copy(places[0].bounds), places[0].plant
    calm = [Linearised(bounds, place.anchor, _CALM_ASTRAY) for place in places]
    for weights in ranked_weights(calm[0])[:1] if plant.sensors.bent.any() else ():
        lasting = regulators(calm[:1], weights, 0)[0].margins[: plant.n, 1 : 1 + plant.k]
        offsets = lasting.T * np.diff(plant.coefficients.ranges, axis=0).T / (2 * plant.scale[: plant.n])
        bounds.influence = bounds.influence + _OFFSET_INFLUENCE * offsets * plant.sensors.bent
    return calm


def retuned(bounds: Bounds, backups: tuple[Backup, ...], ranges: Array) -> tuple[Backup, ...]:
    """The backups, with each regulator designed anew for coefficients in these ranges (2, k), where one can be."""
    other = copy.copy(bounds)
    other.plant = bounds.plant.with_ranges(ranges)
    ranked = ranked_weights(Linearised(other, other.plant.anchor))

    def anew(backup: Backup) -> Backup:
        if backup.kind is not Kind.REGULATOR or not ranked:
            return backup
        return next(iter(regulators([Linearised(other, backup.anchor)], ranked[0], backup.family)), backup)

    return tuple(map(anew, backups))


def with_whole_action(place: Linearised, backup: Backup) -> Backup:
    """A regulator that may saturate for long, if the plant is stable."""
    if backup.kind is not Kind.REGULATOR or np.abs(np.linalg.eigvals(place.a)).max() > 1 + 1e-6:
        return backup
    plant = place.plant
    crossing = (plant.scale[: plant.n] / plant.reach).min() * 2 / place.bounds.tick.stride
    horizon = min(backup.horizon + int(crossing), _MOST_SATURATED * backup.horizon, MAX_TICKS)
    return replace(backup, saturates=True, horizon=horizon)


def declared_gain(plant: Plant) -> Array | None:
    """In scales."""
    gain = plant.declared.backup_gain
    return None if gain is None else gain * plant.scale[: plant.n] / plant.scale[plant.n :, None]


def _travel_time(home: Linearised, gain: Array, horizon: float) -> float:
    """The ticks to cross the range behind a set-point that moves as fast as the limits allow, and to settle."""
    plant, n, size = home.plant, home.plant.n, len(home.anchor)
    loop, rates, (a, b, drift) = home.loop(gain), plant.m * plant.declared.ramps, home.corners
    responses = home.responses(loop, 2 * int(min(horizon, 500)))[:, : len(home.rows) + rates]
    offsets = (
        np.linalg.solve(np.eye(loop.size) - loop.closed(a, b), loop.entering @ drift[..., None])[..., 0]
        @ responses[0].T
    )
    noise = home.noise(loop, responses)[-1]
    lost = noise + _OFFSET_SHARE * np.ptp(offsets, axis=0) / 2

    values = home.rows @ (home.anchor / plant.scale)
    highs = (
        np.r_[plant.high, plant.declared.constraint_bounds, np.full(len(home.bounds.tick.rate.mixes), np.inf)]
        / home.units
    )
    lows = np.r_[plant.low / plant.scale, np.full(len(highs) - size, -np.inf)]
    walls = np.abs(home.rows[:, :n] @ (home.directions[:n] * plant.settable[:, None])).max(axis=1) > 1e-6
    room = np.r_[np.minimum(highs - values, values - lows).clip(0.3), np.ones(rates)]
    walls = np.r_[walls, np.zeros(rates, bool)]
    # Each equilibrium direction is scaled to one range of the state that it moves most.
    moves = np.linalg.svd(home.directions[:n], full_matrices=False)[0]
    lags = np.cumsum(responses @ loop.known @ (moves / np.abs(moves).max(axis=0)), axis=0)
    usage = np.abs(lags).max(axis=0) / np.maximum(room - noise, 0.02)[:, None]
    crossing = usage[~walls].max(axis=0, initial=0).mean()
    delay = np.abs(lags[-1, :n]).max(axis=0).mean()
    nearness = lost[walls & np.isfinite(room)].max(initial=0)
    starved = np.maximum(noise / room - 0.6, 0).max()
    spare = max(1 - (noise / room)[n:size].max(), 0.2)  # of the actions, for the unknown coefficients
    return float(
        (crossing + delay + _SETTLING_SHARE * horizon) * (1 + _NEARNESS * nearness + 10 * starved) / spare
    )
