"""Deriving a plant's backups: propose them, and let the certificate choose."""

import copy
import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.backups.backup import Backup, Kind, build_laws
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.backups.regulators import (
    adjust_stride,
    choose_anchors,
    choose_stride,
    declared_gain,
    ranked_weights,
    regulators,
    with_calm_observer,
    with_whole_action,
)
from safe_rl_gym.backups.stopping import (
    Standstill,
    find_parked,
    gentler,
    longest_stride,
    parking_backup,
    settling_backup,
    stops,
    why_not_parked,
)
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.estimation.joint_set import LEAST_RING, MAX_RING
from safe_rl_gym.estimation.outset import usual_outset
from safe_rl_gym.explanations.refusal import explain_refusal
from safe_rl_gym.guard import Guard, Request
from safe_rl_gym.guarded_step import UNCERTIFIED, Plans
from safe_rl_gym.homing import HomingGuard
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import DEFAULT_MODEL_ERROR, Bounds
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.roaming import find_drifting, find_outermost
from safe_rl_gym.plant.steady_motion import in_retreat, in_steady_motion
from safe_rl_gym.plant.switches import without_switches
from safe_rl_gym.settings import Settings

_FINER_ERRORS = (DEFAULT_MODEL_ERROR / 100, DEFAULT_MODEL_ERROR / 10)  # the largest that serves is taken
_WEIGHTS_TRIED = 8
_GENTLE_WEIGHTS = (0.02, 0.1)  # on the states that tell equilibria apart, and on the rest
_RESTS_TRIED, _FENCED_RESTS = 6, 40
_AT_GOAL = 0.02  # in scales
_ENOUGH = 0.8  # the share of those from which a regulator must be certified, for no other to be tried
_WEIGHTS_TRIED_IN_MOTION, _ENOUGH_IN_MOTION = 12, 0.95


@dataclass(frozen=True, eq=False)
class Safeguards:
    """A plant's bounds and backups, and the same as native records."""

    bounds: Bounds
    backups: tuple[Backup, ...]
    probed: bool = False  # see `certificate.probes`
    fenced: bool = True  # backups are chosen without the fences, which may be elsewhere when they are used

    def guard(self, settings: Settings, dtype: Any, gains: int = 0) -> Guard:
        start = Moment(self.bounds.plant.declared.world.context)
        usual = (
            self.usual.copy()
        )  # a problem freezes its own, and a read-only array would be compiled for anew
        arguments = self.models, self.laws, self.backups, settings, dtype, usual, start, gains
        coverage = self.bounds.plant.declared.coverage if self.fenced else None
        return HomingGuard(self.bounds.plant, coverage, *arguments) if coverage else Guard(*arguments)

    @cached_property
    def usual(self) -> Array:
        """What a step has sensed, once the estimate has settled. It has no last action, and no readings."""
        plant = self.bounds.plant
        doubt = (
            Linearised(self.bounds, plant.anchor).doubt * plant.scale[: plant.n]
            if plant.declared.estimated
            else self.bounds.reading
        )
        return usual_outset(doubt, plant.m, len(plant.sensors))

    @cached_property
    def ring(self) -> int:
        """How many generators the estimator keeps. Those that it merges while they still matter widen its set."""
        plant = self.bounds.plant
        if plant.declared.sensors is None:
            return LEAST_RING
        each_step = plant.n + plant.m + plant.declared.world.n_signals + len(plant.sensors)
        return min(max(each_step * Linearised(self.bounds, plant.anchor).memory, LEAST_RING), MAX_RING)

    def certifies(self, states: Array, box: Array | None = None, moment: Moment | None = None) -> np.ndarray:
        """For each state, whether a way back is found from it, for the plants in the box or else for all declared."""
        guard = self.guard(Settings(), np.float64)
        box = self.bounds.plant.declared_box.copy() if box is None else box
        return np.array(
            [
                guard.decide(Plans.new(), Request(box, np.array(state), None, moment=moment))[0]
                != UNCERTIFIED
                for state in states
            ]
        )

    @property
    def models(self) -> np.ndarray:
        return self._records[0]

    @property
    def laws(self) -> np.ndarray:
        return self._records[1]

    @cached_property
    def _records(self) -> tuple[np.ndarray, np.ndarray]:
        models = self.bounds.build(self.probed, self.fenced)
        for backup in self.backups:
            models["curved"][0, : len(backup.resonant)] |= backup.resonant
        return models, build_laws(self.backups)

    def __reduce__(self) -> tuple[Any, ...]:  # the records hold addresses
        return Safeguards, (self.bounds, self.backups, self.probed, self.fenced)


def safeguard(declared: Declaration, goal: Array, rng: np.random.Generator) -> Safeguards:
    """Backups that bring the plant to rest, or to a steady motion where that is the goal or there is no rest."""
    try:
        smooth = without_switches(Plant(declared, goal, copy.deepcopy(rng))) if declared.estimated else None
    except ProblemError:
        smooth = None
    if smooth is not None:  # an estimate never knows which side of a switch the plant rests on
        with suppress(ProblemError):
            return _safeguard(smooth, goal, copy.deepcopy(rng))
    return _safeguard(declared, goal, rng)


def _safeguard(declared: Declaration, goal: Array, rng: np.random.Generator) -> Safeguards:
    drifting, plants, refusals = find_drifting(declared), list[Plant](), list[ProblemError]()
    try:
        plants.append(Plant(declared, goal, rng))
    except ProblemError as error:
        refusals.append(error)
    follows = plants and plants[0].world.any() and (drifting & ~plants[0].world).any()
    if follows and (found := _for_follower(plants[0], drifting, rng)):
        return _check_fences(found)
    # Among obstacles that it could drift into, a plant that can stop should.
    in_the_way = declared.fence_reads[:, np.flatnonzero(drifting)].any()
    if drifting.any():
        miss = (
            np.nan_to_num((plants[0].anchor[: len(goal)] - goal) / plants[0].scale[: len(goal)])
            if plants
            else 1
        )
        moves_first = np.abs(miss).max() > _AT_GOAL and np.isnan(goal[drifting]).all() and not in_the_way
        moving = in_steady_motion(declared, goal, drifting, rng)
        candidates = itertools.chain(moving, plants) if moves_first else itertools.chain(plants, moving)
    else:
        candidates = itertools.chain(plants)
    for plant in candidates:
        try:
            return _check_fences(derive(plant, rng))
        except ProblemError as error:
            refusals.insert(0 if plant in plants else len(refusals), error)
    raise refusals[-1] if not plants else refusals[0]


def _for_follower(resting: Plant, drifting: NDArray[np.bool_], rng: np.random.Generator) -> Safeguards | None:
    """One that can stand still does. Any other backs away, if it can."""
    found = None
    with suppress(ProblemError):
        found = derive(resting, rng)
    stands = found and found.backups[0].kind is not Kind.REGULATOR
    if not stands and (plant := in_retreat(resting, find_outermost(resting.declared, drifting), rng)):
        with suppress(ProblemError):
            found = derive(plant, rng)
            first = with_whole_action(Linearised(found.bounds, found.backups[0].anchor), found.backups[0])
            return replace(found, backups=(replace(first, fixed=True),))
    return found


def _check_fences(safeguards: Safeguards) -> Safeguards:
    """Raises `ProblemError` if fences that no context moves let the plant rest, and yet no backup holds it there."""
    plant, declared = safeguards.bounds.plant, safeguards.bounds.plant.declared
    if not declared.n_fences or declared.world.context.binding.any():
        return safeguards
    z = np.vstack([plant.anchor, plant.equilibria])
    broken = [
        declared.broken_fences(each[: plant.n], each[plant.n :], declared.world.context, 0) for each in z
    ]
    rests = z[[not len(each) for each in broken], : plant.n]
    if len(rests) and not any(safeguards.certifies(rest[None])[0] for rest in rests[:_FENCED_RESTS]):
        raise ProblemError(
            "the safe set is empty: no backup is shown to keep constraints(x, u, p) for all time, from any rest that "
            "was tried. There must be a place where the plant can stay whatever the time and the signals are"
        )
    return safeguards


def derive(plant: Plant, rng: np.random.Generator) -> Safeguards:
    """Raises `ProblemError`, with the cause, if no backup is certified at any equilibrium that was tried."""
    places = _places(plant, DEFAULT_MODEL_ERROR, rng)
    found = _choose_backups(places, rng)
    if isinstance(found, Safeguards):
        return found
    # The default is a share of the action's reach, and so too coarse for a strong action on a delicate plant.
    finer = None
    for share in _FINER_ERRORS if plant.declared.model_error is None else ():
        if not isinstance(other := _choose_backups(_places(plant, share, rng), rng), Safeguards):
            break
        finer = other
    if finer is None:
        raise ProblemError(explain_refusal(places[0], found, derive))
    return finer


def _choose_backups(places: list[Linearised], rng: np.random.Generator) -> Safeguards | str | None:
    """If there are none, what stood in the way of parking the plant, where that was tried."""
    plant, rests = places[0].plant, _rests(places[0].plant)
    backups, probed, count = _best_regulators(places, rests)
    may_calm = count < _ENOUGH * len(rests) and plant.declared.estimated and plant.k
    if may_calm and (other := _best_regulators(calm := with_calm_observer(places), rests))[2] > count:
        places, (backups, probed, count) = calm, other
    bounds = places[0].bounds
    # It cannot stop short of an obstacle, so it must reach a free lane, however far aside that is.
    if (
        backups
        and (plant.roaming & plant.declared.fence_reads[:, : plant.n].any(axis=0) & ~plant.world).any()
    ):
        backups += regulators(places, np.where(plant.settable, *_GENTLE_WEIGHTS), 1)
    if plant.declared.world.timed:  # a limit that tightens later is met at the last moment
        backups = [with_whole_action(Linearised(bounds, backup.anchor), backup) for backup in backups]
    if not backups and plant.declared.backup_gain is not None and plant.declared.backup is None:
        return None
    for stop in stops(places[0]):
        # Regulators hold all of a plant that one linearisation describes.
        if stop.kind is Kind.OWN or len(places) > 1 or not backups:
            family = backups[-1].family + 1 if backups else 0
            backup = settling_backup(places, stop, family)
            if (
                backup
                and Safeguards(bounds, (replace(backup, family=0),), probed, False).certifies(rests).any()
            ):
                backups.append(backup)
                if stop.kind is not Kind.OWN:
                    break
    return Safeguards(bounds, tuple(backups), probed) if backups else _park(places[0], rests, rng)


def _park(home: Linearised, rests: Array, rng: np.random.Generator) -> Safeguards | str | None:
    plant, obstacle = home.plant, None
    found = [(stop, standstill) for stop in stops(home) for standstill in find_parked(plant, stop)]
    in_the_way = plant.declared.fence_reads[:, : plant.n].any(axis=0)
    for stop, standstill in sorted(found, key=lambda each: _looseness(each[1])):
        braked, parked, creeping = standstill
        if (cause := why_not_parked(plant, stop, standstill)) or (obstacle and (creeping & in_the_way).any()):
            obstacle = cause or obstacle
            continue
        clock = plant.clock(
            max(min(choose_stride(plant, stop.gain), longest_stride(plant, braked)), plant.declared.delay)
        )
        place = Linearised(Bounds(plant, clock, parked, rng, home.bounds.error_share, creeping), plant.anchor)
        backup = parking_backup(place, stop, braked, 0)
        if backup and Safeguards(place.bounds, (backup,), fenced=False).certifies(rests * ~braked).any():
            limited = stop.kind is Kind.BRAKE and plant.scene(1).acts.any()
            gentle = parking_backup(place, gentler(stop), braked, 1) if limited else None
            return Safeguards(place.bounds, (backup, gentle) if gentle else (backup,))
    return obstacle


def _looseness(standstill: Standstill) -> tuple[int, int]:
    """The fewer states creep, the better. What is braked no longer drives them."""
    return standstill.creeping.sum(), -standstill.braked.sum() * standstill.creeping.any()


def _places(plant: Plant, error_share: float, rng: np.random.Generator) -> list[Linearised]:
    """The plant about each anchor, on a clock that suits its best regulator."""

    def on_clock(stride: int) -> Linearised:
        bounds = Bounds(plant, plant.clock(stride), np.zeros(plant.n, bool), rng, error_share)
        return Linearised(bounds, plant.anchor)

    home = on_clock(stride := choose_stride(plant, declared_gain(plant)))
    if stride > 1 and plant.declared.backup_gain is None and (better := adjust_stride(home)) < stride:
        home = on_clock(better)
    return [home, *(Linearised(home.bounds, anchor) for anchor in choose_anchors(home.bounds)[1:])]


def _rests(plant: Plant) -> Array:
    """A few states at rest: at the goal, and the others that are furthest from the limits."""
    inner = _inner_rests(plant)
    return np.vstack([plant.anchor, inner[:: -(-len(inner) // (_RESTS_TRIED - 1)) or 1]])[:, : plant.n]


def _inner_rests(plant: Plant) -> Array:
    z = plant.equilibria
    room = (np.minimum(z - plant.low, plant.high - z) / plant.scale).min(axis=1)
    return z[np.argsort(-room)[: max(1, 2 * len(z) // 3)]]


def _best_regulators(places: list[Linearised], rests: Array) -> tuple[list[Backup], bool, int]:
    """The family, whether it needs probes, and the number of rests from which it is certified."""
    bounds, plant = places[0].bounds, places[0].plant
    given = plant.declared.backup_gain is not None
    candidates = [None] if given else next(filter(None, map(ranked_weights, places[:4])), [])
    tried, enough = _WEIGHTS_TRIED, _ENOUGH
    if hints := plant.declared.hints:  # a regulator that holds a plant at rest may still not let it move
        rests = np.vstack(
            [rests, np.resize(_inner_rests(plant)[:, : plant.n], hints.shoves.shape) + hints.shoves]
        )
        tried, enough = _WEIGHTS_TRIED_IN_MOTION, _ENOUGH_IN_MOTION
    designs = itertools.tee(regulators(places, weights, 0) for weights in candidates[:tried])

    def best_of(families: Iterator[list[Backup]], probed: bool) -> tuple[list[Backup], bool, int]:
        best, most = list[Backup](), 0
        for family in families:
            count = Safeguards(bounds, tuple(family), probed, False).certifies(rests).sum() if family else 0
            if count > most:
                best, most = family, count
            if count >= enough * len(rests):
                break
        return best, probed, most

    found = best_of(designs[0], False)
    may_probe = found[2] < enough * len(rests) and not plant.roaming.any()
    return other if may_probe and (other := best_of(designs[1], True))[2] > found[2] + 1 else found
