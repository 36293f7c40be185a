"""How far a planner looks, and on which clock. All of it follows from the plant, and none of it bears on safety.

A few ticks and a terminal value serve where the way to the goal is straight. A goal or a limit that moves needs
preview. Among obstacles, on wheels, or where the plant must swing, the planner looks *far*: on a coarse clock, and
along a route that it has searched for.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from safe_rl_gym.backups.backup import Backup, Kind
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.backups.regulators import ranked_weights, regulators, steerable_stride
from safe_rl_gym.backups.stopping import stops
from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.planning.route import MAX_MOVES, MOVE_TICKS
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.plant import Plant

FAR_TICKS = 24
# Coarser ticks see further for the same time, and steer less finely.
_TICKS_TO_CROSS, _TICKS_TO_SPEED_UP = 12, 36  # a scale
_POINTS, _RUN_UP = 200, 3  # moves
_CELL = 0.6  # of what a move changes: with larger cells, a search could not leave them
_SATURATION = 4.0  # a stable plant may be asked for so much more action, as that soon falls off
_USAGE, _LONGEST_LEAD = 0.6, 0.5  # of the room that a moved set-point may take up, and in scales


@dataclass(frozen=True, eq=False)
class FarOutlook:
    safeguards: Safeguards  # on the coarse clock. Only their equations and gains are used
    steered: bool  # whether a move shifts a regulator's set-point, and is not an action itself
    moves: Array  # (count, m)
    cells: Array  # (n,) within which a search takes two states for the same
    pace: Array  # (n,) the most that a move changes each state


@lru_cache(16)
def look_far(safeguards: Safeguards) -> FarOutlook | None:
    """None if a straight way serves."""
    bounds, first, rng = safeguards.bounds, safeguards.backups[0], np.random.default_rng(0)
    plant = bounds.plant
    wheeled = (
        first.parking is not None and (bounds.parked & ~first.parking.braked & ~plant.world).sum() > plant.m
    )
    connected = plant.rests_on_the_way()
    if connected and not (wheeled or plant.scene(1).bent.any()):
        return None
    low, high = np.clip(plant.anchor + np.outer([-1, 1], plant.scale), plant.low, plant.high)
    z = rng.uniform(low, high, (_POINTS, len(low)))
    coarse = _on_clock(safeguards, _coarse_stride(plant, z, bounds.tick.stride), rng)
    home = coarse.backups[0]
    steered = connected and home.kind is Kind.REGULATOR
    directions, half = _directions(plant.m, rng), plant.scale[plant.n :]
    actions = (plant.low[plant.n :] + half) + half * directions
    moves = _leads(Linearised(coarse.bounds, home.anchor), home, directions) if steered else actions
    if steered:  # most of the box is far from where a regulator keeps the plant
        z = np.where(np.r_[plant.settable, [False] * plant.m], z, plant.anchor)
        chosen = moves[rng.integers(len(moves), size=len(z)), None]
        for _ in range(_RUN_UP):
            z[:, : plant.n] += _changes(coarse.bounds, home, True, z[:, : plant.n], chosen)[:, 0]
    changes = _changes(coarse.bounds, home, steered, z[:, : plant.n], moves)
    spread = np.median(np.ptp(changes, axis=1), axis=0) / 2
    cells = _CELL * np.maximum(spread, plant.settable * np.median(np.abs(changes), axis=(0, 1)))
    cells = np.where(plant.world | (cells == 0), np.inf, cells)
    return FarOutlook(coarse, steered, moves, cells, np.quantile(np.abs(changes), 0.95, axis=(0, 1)))


def _coarse_stride(plant: Plant, z: Array, least: int) -> int:
    changes = np.nan_to_num(np.abs(plant.step.step_many(z, plant.nominal) - z[:, : plant.n]), posinf=0)
    speeds = np.quantile(changes, 0.95, axis=0) / plant.scale[: plant.n]
    places = plant.settable & (plant.periods == 0)
    crossing = 1 / speeds[places if places.any() else plant.settable].max(initial=1e-9)
    speeding_up = (plant.scale[: plant.n] / plant.reach)[~plant.settable].min(initial=np.inf)
    stride = max(crossing / _TICKS_TO_CROSS, np.nan_to_num(speeding_up, posinf=0) / _TICKS_TO_SPEED_UP)
    return max(least, steerable_stride(plant, min(round(stride), _TICKS_TO_CROSS * least)))


def _on_clock(safeguards: Safeguards, stride: int, rng: np.random.Generator) -> Safeguards:
    """With a gain that is stable on that clock."""
    bounds, plant = safeguards.bounds, safeguards.bounds.plant
    if stride == bounds.tick.stride:
        return safeguards
    coarse = Bounds(plant, plant.clock(stride), bounds.parked, rng, bounds.error_share, bounds.roaming)
    home, first = Linearised(coarse, plant.anchor), safeguards.backups[0]
    if first.kind is Kind.REGULATOR:
        places = [
            Linearised(coarse, each.anchor) for each in safeguards.backups if each.family == first.family
        ]
        found = [each for weights in ranked_weights(home)[:1] for each in regulators(places, weights, 0)]
        return Safeguards(coarse, tuple(found)) if found else safeguards
    stop = next(each for each in stops(home) if each.kind is not Kind.OWN)
    return Safeguards(coarse, (home.backup(stop.kind, 0, stop.gain, FAR_TICKS / 2),))


def _directions(m: int, rng: np.random.Generator) -> Array:
    """(count, m) within [-1, 1]: the ends and the middle of each action, and random ones to fill the lanes."""
    if m <= 3:
        chosen = np.array(list(itertools.product([0, 1, -1], repeat=m)), float)
    else:
        chosen = np.vstack([np.zeros(m), np.eye(m), -np.eye(m), rng.choice([-1, 0, 1], (LANES, m))])[
            :MAX_MOVES
        ]
    extra = rng.uniform(-0.7, 0.7, (-len(chosen) % LANES, m))
    extra[1::2] = -extra[:-1:2]
    return np.vstack([chosen, extra])


def _leads(home: Linearised, backup: Backup, directions: Array) -> Array:
    """The changes of a regulator's offset that put its set-point as far ahead in each direction as the limits allow."""
    plant, n = home.plant, home.plant.n
    gain = backup.gain * plant.scale[:n] / plant.scale[n:, None]
    leads = directions @ home.directions.T
    loop = home.loop(home.gain_of(backup))
    responses = home.responses(loop, backup.horizon)[:, : len(plant.scale)] @ loop.known
    peaks = np.abs(responses @ leads[:, :n].T).max(axis=0)
    room = np.minimum(plant.high - home.anchor, home.anchor - plant.low) / plant.scale
    room = np.where(np.r_[plant.settable, [False] * plant.m], _LONGEST_LEAD, _USAGE * room.clip(0.1, 1))
    if np.abs(np.linalg.eigvals(home.a)).max() <= 1 + 1e-6:
        room[n:] *= _SATURATION
    leads *= (np.abs(directions).max(axis=1) / (peaks / room[:, None]).max(axis=0, initial=1e-9))[:, None]
    return (leads[:, n:] - leads[:, :n] @ gain.T) * plant.scale[n:]


@np.errstate(all="ignore")
def _changes(bounds: Bounds, backup: Backup, steered: bool, states: Array, moves: Array) -> Array:
    """(states, moves, n): what each move adds to each state."""
    plant, n = bounds.plant, bounds.plant.n
    x = np.repeat(states[:, None], moves.shape[-2], axis=1)
    offsets = backup.offset + (x - backup.anchor[:n]) @ backup.follow.T + moves
    for _ in range(MOVE_TICKS):
        wanted = offsets + x @ backup.gain.T if steered else np.broadcast_to(moves, offsets.shape)
        z = np.concatenate([x, wanted.clip(plant.low[n:], plant.high[n:])], axis=2)
        x = bounds.tick.step_many(z, plant.nominal)
    return np.nan_to_num(x - states[:, None], posinf=0, neginf=0)
