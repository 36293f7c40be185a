"""Deriving the backups: one at the goal, and more where a nonlinear plant outgrows its linearisation."""

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.safe_set.backup import Backup
from safe_rl_gym.safe_set.gains import ranked_gains
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.simulation import Simulator
from safe_rl_gym.safe_set.tightening import most_steps, tighten
from safe_rl_gym.safe_set.travel import starting_points

MAX_BACKUPS = 6
_GAINS_TRIED = 4
_SATURATION = 0.2  # see `LinearFamily.safe_set`; with more, the runs that fail cost more than it gains
_WORTH_COVERING = 0.1  # equilibria nearer than this to a limit, in scales, get no backup of their own
_RANGE_BEYOND_SAFE_SET = 0.35  # on each side, as a share of what the backups' runs visited


def derive_backups(
    plant: Plant, state_weights: Array, rng: np.random.Generator
) -> tuple[tuple[Backup, ...], Array]:
    """The backups, and the operating range (2, n) that holds their safe sets with room to spare."""
    weights = state_weights * plant.scale[: plant.n] ** 2
    home, simulator = LinearFamily(plant, plant.anchor), Simulator(plant)
    found = [_derive(simulator, home, weights, _GAINS_TRIED, rng)]
    room = home.room - (plant.equilibria - plant.anchor) / plant.scale @ home.limits.T
    waiting = plant.equilibria[room.min(axis=1) > _WORTH_COVERING]
    counted = plant.varies / plant.scale
    for _ in range(MAX_BACKUPS - 1):
        waiting = waiting[[not any(_holds(backup, z, plant) for backup, _ in found) for z in waiting]]
        anchors = np.array([backup.anchor for backup, _ in found])
        gaps = np.linalg.norm((waiting[:, None] - anchors) * counted, axis=2).min(axis=1)
        waiting, gaps = waiting[gaps > _WORTH_COVERING], gaps[gaps > _WORTH_COVERING]
        if not len(waiting):
            break
        nearest = np.argmin(gaps)  # so that the sets overlap, and the plant can pass from one to the next
        anchor, waiting = waiting[nearest], np.delete(waiting, nearest, axis=0)
        try:
            found.append(_derive(simulator, LinearFamily(plant, anchor), weights, 1, rng))
        except ProblemError:
            continue  # the plant cannot rest safely there, which leaves the other backups as they are

    visited = np.vstack([box for _, box in found])
    low, high = visited.min(axis=0), visited.max(axis=0)
    spare = _RANGE_BEYOND_SAFE_SET * (high - low)
    operating = np.clip([low - spare, high + spare], plant.low[: plant.n], plant.high[: plant.n])
    return tuple(backup for backup, _ in found), operating


def _derive(
    simulator: Simulator, family: LinearFamily, weights: Array, tries: int, rng: np.random.Generator
) -> tuple[Backup, Array]:
    starts = starting_points(family, rng)
    for gain, steps in ranked_gains(family, weights, starts, most_steps(simulator), rng)[:tries]:
        safe_set = family.safe_set(gain, steps, _SATURATION)
        centre = safe_set.centre()
        if centre is None:
            continue
        checked = tighten(simulator, family, gain, safe_set, centre, starts, steps, rng)
        if checked is not None:
            return family.to_backup(gain, checked.safe_set, checked.simulations), checked.visited
    raise ProblemError(
        "the safe set is empty: in simulation, the nonlinear plants leave the limits, or do not settle, even from "
        "near rest. Narrow the parameter ranges, lower the noise or model_error, or move the goal away from the limits"
    )


def _holds(backup: Backup, equilibrium: Array, plant: Plant) -> bool:
    return backup.best_setpoint(equilibrium[: plant.n], plant.declared.sensor_noise)[1] <= 0
