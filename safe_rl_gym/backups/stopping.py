"""Backups that stop the plant wherever that happens to be: a brake, a constant action, and the user's own law."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.backups.backup import MAX_TICKS, Backup, Kind, Parking
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.numerics.arrays import FAR, Array, Symbolic
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.graphs import reads, with_branches
from safe_rl_gym.numerics.intervals import evaluate_bounds
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.roaming import any_surroundings, change_in_step, find_drifting
from safe_rl_gym.plant.scales import lqr_gain
from safe_rl_gym.plant.symmetry import states_behind_jumps

_BRAKE_WEIGHT = 8.0
_NO_GAIN = 1e-9  # of the largest: rounding, which would make the law read a state for nothing
_TICKS_TO_STOP = 12  # from one scale
_LONGEST_STOP = 10  # times the ticks in which a brake settles once it is no longer saturated
_SATURATED = 2  # a brake may saturate for long, so it is followed this many times as far


class Stop(NamedTuple):
    """The law action + gain @ x, with a gain in scales; or else the user's own, with its slopes at the anchor."""

    kind: Kind
    gain: Array
    action: Array


class Standstill(NamedTuple):
    """Each is (n,), and true for some states."""

    braked: NDArray[np.bool_]  # those that a law takes to zero
    parked: NDArray[np.bool_]  # those, and all that provably stand still once they are zero
    creeping: NDArray[np.bool_]  # those that may still move on, such as the gap to a lead car


def stops(home: Linearised) -> Iterator[Stop]:
    plant, n, declared = home.plant, home.plant.n, home.plant.declared
    if declared.backup is not None:
        slopes = declared.backup.jacobian()(home.anchor[:n], 0).full()
        gain = np.nan_to_num(slopes, posinf=0, neginf=0) * plant.scale[:n] / plant.scale[n:, None]
        yield Stop(Kind.OWN, gain, np.zeros(plant.m))
    idle = np.clip(0, declared.action_low, declared.action_high)
    for speeds in filter(np.any, _speed_sets(plant)):
        braking = lqr_gain(home.a[speeds][:, speeds], home.b[speeds], np.full(speeds.sum(), _BRAKE_WEIGHT))
        if braking is not None:
            gain = np.zeros((plant.m, n))
            gain[:, speeds] = np.where(np.abs(braking) > _NO_GAIN * np.abs(braking).max(), braking, 0)
            yield Stop(Kind.BRAKE, gain, idle)
            quiet = gain * (
                declared.sensor_noise == 0
            )  # noise on a speed that it reads would keep the plant moving
            if quiet.any() and (quiet != gain).any():
                yield Stop(Kind.BRAKE, quiet, idle)
    for action in _constant_actions(plant, idle):
        yield Stop(Kind.CONSTANT, np.zeros((plant.m, n)), action)


def settling_backup(places: list[Linearised], stop: Stop, family: int) -> Backup | None:
    """The law, about the first place at which it settles by itself. None if there is none."""
    for place in places:
        if (horizon := place.horizon(stop.gain)) < np.inf:
            return _backup(place, stop, family, horizon)
    return None


def find_parked(plant: Plant, stop: Stop) -> Iterator[Standstill]:
    """The ways in which a law leaves some state where it stops.

    The proof that a state stands still is CasADi's, or interval arithmetic's: its change is exactly zero.
    """
    declared, n = plant.declared, plant.n
    if len(declared.choices) and stop.kind is not Kind.CONSTANT:  # a modulator never comes to rest
        return
    if not len(declared.choices) and stop.action.astype(np.float32).tolist() != stop.action.tolist():
        return
    erring = (declared.unmodelled > 0) | (declared.model_error is not None and declared.model_error > 0)
    may_creep = (find_drifting(declared) | (plant.periods > 0)) & ~plant.roaming
    for braked in np.unique([np.zeros(n, bool), *_speed_sets(plant)], axis=0):
        still = _stands_still(plant, stop, braked, np.zeros(plant.m))
        creeping = may_creep & ~braked & (~still | erring)
        if ((still | creeping) & ~braked).any() and still[braked].all():
            yield Standstill(braked, still & ~creeping, creeping)


def _stands_still(
    plant: Plant, stop: Stop, braked: NDArray[np.bool_], disturbance: Array
) -> NDArray[np.bool_]:
    """(n,) once the braked states are zero, whatever the others, the parameters and the surroundings are."""
    declared, n, equations = plant.declared, plant.n, plant.coefficients.equations
    x, pushed, others = (ca.SX.sym("s", equations.size1_in(i)) for i in range(3))
    around = any_surroundings(declared)[:, len(declared.parameter_names) :]
    if (
        stop.kind is Kind.CONSTANT and stop.action.any()
    ):  # it has a reserve, and each certificate checks its context
        around[:, declared.world.n_signals :] = declared.world.drive_ranges
    states = np.array([plant.low[:n], plant.high[:n]])
    ends = [states, np.array([-disturbance, disturbance]), plant.coefficients.ranges, around]
    stopped = ca.densify(x * ca.DM(1.0 - braked))
    action = _law(plant, stop, stopped) + pushed * ca.DM(1.0 * (disturbance > 0))
    change = change_in_step(equations, declared, stopped, action, others)
    found = evaluate_bounds(ca.vertcat(x, pushed, others), change, *np.hstack(ends).clip(-FAR, FAR))
    return ~found.any(axis=0) & ~plant.roaming


def why_not_parked(plant: Plant, stop: Stop, standstill: Standstill) -> str | None:
    """What would keep a parked state moving for ever, if anything does."""
    declared, (braked, parked, creeping) = plant.declared, standstill
    drifting = ", ".join(np.array(declared.state_names)[(parked | creeping) & ~braked])
    x, p = ca.SX.sym("x", plant.n), ca.SX.sym("p", plant.coefficients.equations.size1_in(2))
    closed = ca.Function("closed", [x, p], [plant.coefficients.equations(x, _law(plant, stop, x), p)])
    read = reads(_law(plant, stop, x), ca.vertsplit(x)).any(axis=0)
    causes = {
        "model_error": declared.model_error is not None and declared.model_error[parked].any(),
        "unmodelled": declared.unmodelled[parked].any(),
        "disturbance": declared.disturbance.any()
        and not _stands_still(plant, stop, braked, declared.disturbance)[parked].all(),
        "sensor_noise": declared.sensor_noise[read].any(),
        "an error in the estimate that a brake would act on": declared.estimated and read.any(),
        "a jump in the equations": states_behind_jumps(closed)[:, braked].any(),
    }
    cause = next((name for name, there in causes.items() if there), None)
    return cause and f"it can stop, but nothing steers {drifting} back, so {cause} could move it on for ever"


def parking_backup(home: Linearised, stop: Stop, braked: NDArray[np.bool_], family: int) -> Backup | None:
    """The law, with the slopes that `certificate.parking` needs. None if the unparked states never settle."""
    bounds, plant = home.bounds, home.plant
    if (
        stop.action.any() and braked.any()
    ):  # a full brake stops a clipped speed at once, as coasting would not
        home = Linearised(bounds, np.r_[home.anchor[: plant.n] * ~braked, stop.action])
    horizon = home.horizon(stop.gain, braked | ~bounds.parked)
    if horizon == np.inf:
        return None

    def at_rest(z: Symbolic) -> Symbolic:
        stopped = z[: plant.n] * ca.DM(1.0 - braked)
        disturbed = plant.declared.disturbance.any()  # the box of actions then holds the law's, and more
        return ca.vertcat(stopped, z[plant.n :] if disturbed else _law(plant, stop, ca.densify(stopped)))

    backup = _backup(home, stop, family, horizon)
    stopping = (plant.scale[: plant.n] / plant.reach)[braked].max(initial=0) * _SATURATED / bounds.tick.stride
    return replace(
        backup,
        anchor=backup.anchor * np.r_[~braked, np.ones(plant.m)],
        horizon=max(backup.horizon, int(min(horizon + stopping, _LONGEST_STOP * horizon, MAX_TICKS))),
        parking=Parking(braked, _largest_slopes(bounds, stop, braked)),
        creep=bounds.creep_where(at_rest) if bounds.roaming.any() or plant.drives else None,
    )


def longest_stride(plant: Plant, braked: NDArray[np.bool_]) -> int:
    """With which a full action takes some ticks to stop the plant, however slowly it would coast to rest."""
    limits = np.array([plant.low[: plant.n], plant.high[: plant.n]])
    if (
        braked & (limits == 0) & (plant.assumed != 0)
    ).any():  # from rest on a limit, no stride is shown to keep it
        return 1
    return max(1, int((plant.scale[: plant.n] / plant.reach)[braked].min(initial=1e9) / _TICKS_TO_STOP))


def gentler(stop: Stop) -> Stop:
    """A brake that asks for half of each action at most, where a fence may forbid the whole."""
    return stop._replace(gain=stop.gain / np.maximum(2 * np.abs(stop.gain).sum(axis=1, keepdims=True), 1))


def _constant_actions(plant: Plant, idle: Array) -> Array:
    choices, ends = plant.declared.choices, np.array([idle, *_inner_limits(plant)])
    if len(choices):
        ends = choices[np.abs((ends[:, None] - choices) / plant.scale[plant.n :]).sum(axis=2).argmin(axis=1)]
    return np.unique(ends, axis=0)


def _inner_limits(plant: Plant) -> Array:
    """The action's, rounded inwards to what float32 can send."""
    limits = np.array([plant.declared.action_low, plant.declared.action_high])
    rounded = limits.astype(np.float32)
    outside = (rounded < limits[0]) | (rounded > limits[1])
    return np.where(outside, np.nextafter(rounded, rounded[::-1]), rounded).astype(float)


def _speed_sets(plant: Plant) -> list[NDArray[np.bool_]]:
    """Under signals, the plant may have to stop although the equilibria, which know one value of each, say not."""
    if not plant.declared.world.n_signals:
        return [_speeds(plant)]
    moving = ~(plant.symmetric | plant.roaming) & (plant.periods == 0)
    stoppable = moving & (plant.low[: plant.n] <= 0) & (plant.high[: plant.n] >= 0)
    return [_speeds(plant), stoppable][: 1 + (stoppable != _speeds(plant)).any()]


def _speeds(plant: Plant) -> NDArray[np.bool_]:
    """The states that are zero wherever the plant rests."""
    return ~(plant.settable | plant.roaming) & (
        np.abs(plant.anchor[: plant.n]) < 1e-6 * plant.scale[: plant.n]
    )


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
    """See `Parking.slopes`. Each bound includes the error that goes with the change."""
    plant, n, tick = bounds.plant, bounds.plant.n, bounds.tick
    x, p = ca.SX.sym("x", n), ca.SX.sym("p", plant.k + len(plant.expected))
    pushed, disturbance = ca.SX.sym("pushed", plant.m), plant.declared.disturbance
    following, action = x, _law(plant, stop, x) + pushed * ca.DM(1.0 * (disturbance > 0))
    for _ in range(tick.substeps):
        following = tick.rate.substep.function(ca.vertcat(following, action, p, tick.h))
    following = with_branches(following)
    rows, columns = np.nonzero(np.outer(bounds.parked, braked))
    inputs, result, kept = ca.vertcat(x, p), ca.SX(n, n), ca.SX(n, 1)
    centre, radius = (ca.SX.sym("s", inputs.numel()) for _ in range(2))
    box = ca.vertcat(centre, 0 * disturbance), ca.vertcat(radius, disturbance)
    for i, j in zip(rows.tolist(), columns.tolist(), strict=True):
        slope = ca.jacobian(following[i], x[j])
        value, remainder, slopes = enclose(
            ca.vertcat(inputs, pushed), slope, *box, vague=len(plant.expected) + plant.m
        )
        spread = ca.mtimes(ca.fabs(slopes), box[1]) + remainder
        spread += bounds.relative_error[i] * (ca.fabs(value - (i == j)) + spread)
        result[i, j] = ca.fabs(value) + spread
        kept[i] += value - spread if i == j else -FAR * result[i, j]
    return Kernel.of([centre, radius], [result, kept])
