"""Backups that stop the plant wherever that happens to be: a brake, a constant action, and the user's own law."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.backups.backup import Backup, Kind, Parking
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.plant.model import Bounds
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.scales import lqr_gain
from safe_rl_gym.plant.symmetry import states_behind_jumps

_BRAKE_WEIGHT = 8.0
_SATURATED = 2  # a brake may saturate for long, so it is followed this many times as far


class Stop(NamedTuple):
    """The law action + gain @ x, with a gain in scales; or else the user's own, with its slopes at the anchor."""

    kind: Kind
    gain: Array
    action: Array


def stops(home: Linearised) -> Iterator[Stop]:
    plant, n, declared = home.plant, home.plant.n, home.plant.declared
    if declared.backup is not None:
        slopes = declared.backup.jacobian()(home.anchor[:n], 0).full()
        gain = np.nan_to_num(slopes, posinf=0, neginf=0) * plant.scale[:n] / plant.scale[n:, None]
        yield Stop(Kind.OWN, gain, np.zeros(plant.m))
    idle = np.clip(0, declared.action_low, declared.action_high)
    speeds = _speeds(plant)
    if speeds.any():
        braking = lqr_gain(home.a[speeds][:, speeds], home.b[speeds], np.full(speeds.sum(), _BRAKE_WEIGHT))
        if braking is not None:
            gain = np.zeros((plant.m, n))
            gain[:, speeds] = braking
            yield Stop(Kind.BRAKE, gain, idle)
    for action in np.unique([idle, declared.action_low, declared.action_high], axis=0):
        yield Stop(Kind.CONSTANT, np.zeros((plant.m, n)), action)


def settling_backup(places: list[Linearised], stop: Stop, family: int) -> Backup | None:
    """The law, about the first place at which it settles by itself. None if there is none."""
    for place in places:
        if (horizon := place.horizon(stop.gain)) < np.inf:
            return _backup(place, stop, family, horizon)
    return None


def find_parked(plant: Plant, stop: Stop) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
    """(braked, parked): states that the law takes to zero, and all that provably stand still once they are.

    Each leaves some state where it stops. The proof is CasADi's: their rates simplify to exactly zero.
    """
    declared, n = plant.declared, plant.n
    if stop.action.astype(np.float32).tolist() != stop.action.tolist():
        return
    x, p = ca.SX.sym("x", n), ca.SX.sym("p", plant.k)
    for braked in np.unique([np.zeros(n, bool), _speeds(plant)], axis=0):
        stopped = ca.vcat([0 if zero else x[i] for i, zero in enumerate(braked)])
        rate = plant.coefficients.equations(stopped, _law(plant, stop, ca.SX(stopped)), p)
        rate = rate if declared.continuous else rate - stopped
        parked = np.array([rate[i].is_zero() for i in range(n)])
        if (parked & ~braked).any() and parked[braked].all():
            yield braked, parked


def why_not_parked(
    plant: Plant, stop: Stop, braked: NDArray[np.bool_], parked: NDArray[np.bool_]
) -> str | None:
    """What would keep a parked state moving for ever, if anything does."""
    declared, names = plant.declared, np.array(plant.declared.state_names)
    drifting = ", ".join(names[parked & ~braked])
    x, p = ca.SX.sym("x", plant.n), ca.SX.sym("p", plant.k)
    closed = ca.Function("closed", [x, p], [plant.coefficients.equations(x, _law(plant, stop, x), p)])
    read = np.array(ca.which_depends(_law(plant, stop, x), x, 1, False))
    causes = {
        "model_error": declared.model_error is not None and declared.model_error[parked].any(),
        "disturbance": declared.disturbance.any(),
        "sensor_noise": declared.sensor_noise[braked | read].any(),
        "a jump in the equations": braked.any()
        and bool(states_behind_jumps(closed) & set(np.flatnonzero(braked))),
    }
    cause = next((name for name, there in causes.items() if there), None)
    return cause and f"it can stop, but nothing steers {drifting} back, so {cause} could move it on for ever"


def parking_backup(home: Linearised, stop: Stop, braked: NDArray[np.bool_], family: int) -> Backup | None:
    """The law, with the slopes that `certificate.parking` needs. None if the unparked states never settle."""
    parked = home.bounds.parked
    horizon = home.horizon(stop.gain, braked | ~parked)
    if horizon == np.inf:
        return None
    parking = Parking(braked, parked, _largest_slopes(home.bounds, stop, braked))
    return replace(_backup(home, stop, family, horizon), parking=parking)


def _speeds(plant: Plant) -> NDArray[np.bool_]:
    """The states that are zero wherever the plant rests."""
    return ~plant.settable & (np.abs(plant.anchor[: plant.n]) < 1e-6 * plant.scale[: plant.n])


def _backup(place: Linearised, stop: Stop, family: int, horizon: float) -> Backup:
    plant, n = place.plant, place.plant.n
    backup = place.backup(
        stop.kind, family, stop.gain, horizon * (1 if stop.kind is Kind.CONSTANT else _SATURATED)
    )
    anchor = np.r_[np.where(_speeds(plant), 0, place.anchor[:n]), stop.action]
    backup = replace(backup, anchor=anchor, follow=0 * backup.follow)
    if plant.declared.backup is None or stop.kind is not Kind.OWN:
        return backup
    x, centre, radius = (ca.SX.sym("s", n) for _ in range(3))
    action = plant.declared.backup(x)
    own = Kernel.of([x], [action]), Kernel.of([centre, radius], list(enclose(x, action, centre, radius)))
    return replace(backup, gain=0 * backup.gain, own=own)


def _law(plant: Plant, stop: Stop, x: Symbolic) -> Symbolic:
    declared, n = plant.declared, plant.n
    if stop.kind is Kind.OWN and declared.backup is not None:
        wanted = declared.backup(x)
    else:
        gain = plant.scale[n:, None] * stop.gain / plant.scale[:n]
        wanted = stop.action + ca.mtimes(ca.sparsify(ca.DM(gain)), x)
    return ca.fmin(ca.fmax(wanted, declared.action_low), declared.action_high)


def _largest_slopes(bounds: Bounds, stop: Stop, braked: NDArray[np.bool_]) -> Kernel:
    """Entry (i, j) bounds how much a braked state j adds to state i in a tick, with the error that goes with that."""
    plant, n, tick = bounds.plant, bounds.plant.n, bounds.tick
    x, p = ca.SX.sym("x", n), ca.SX.sym("p", plant.k)
    following, action = x, _law(plant, stop, x)
    for _ in range(tick.substeps):
        following = tick.rate.substep.function(ca.vertcat(following, action, p, tick.h))
    rows, columns = np.nonzero(np.outer(bounds.parked, braked))
    inputs, result = ca.vertcat(x, p), ca.SX(n, n)
    centre, radius = (ca.SX.sym("s", inputs.numel()) for _ in range(2))
    for i, j in zip(rows.tolist(), columns.tolist(), strict=True):
        value, remainder, slopes = enclose(inputs, ca.jacobian(following[i], x[j]), centre, radius)
        spread = ca.mtimes(ca.fabs(slopes), radius) + remainder
        result[i, j] = (
            ca.fabs(value) + spread + bounds.relative_error[i] * (ca.fabs(value - (i == j)) + spread)
        )
    return Kernel.of([centre, radius], [result])
