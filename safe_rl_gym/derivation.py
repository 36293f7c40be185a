"""Deriving a plant's backups: propose them, and let the certificate choose."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from safe_rl_gym.backups.backup import Backup, Kind, build_laws
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.backups.regulators import (
    adjust_stride,
    choose_anchors,
    choose_stride,
    declared_gain,
    ranked_weights,
    regulators,
)
from safe_rl_gym.backups.stopping import find_parked, parking_backup, settling_backup, stops, why_not_parked
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.explanations.refusal import explain_refusal
from safe_rl_gym.guard import UNCERTIFIED, Guard, Plans
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.model import DEFAULT_MODEL_ERROR, Bounds
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.settings import Settings

_FINER_ERRORS = (DEFAULT_MODEL_ERROR / 100, DEFAULT_MODEL_ERROR / 10)  # the largest that serves is taken
_WEIGHTS_TRIED = 8
_RESTS_TRIED = 6
_ENOUGH = 0.8  # the share of those from which a regulator must be certified, for no other to be tried


@dataclass(frozen=True, eq=False)
class Safeguards:
    """A plant's bounds and backups, and the same as native records."""

    bounds: Bounds
    backups: tuple[Backup, ...]
    probed: bool = False  # see `certificate.probes`

    def guard(self, settings: Settings, dtype: Any) -> Guard:
        return Guard(self.models, self.laws, self.backups, settings, dtype)

    def certifies(self, states: Array, box: Array | None = None) -> np.ndarray:
        """For each state, whether a way back is found from it, for the plants in the box or else for all declared."""
        guard = self.guard(Settings(), np.float64)
        box = self.bounds.plant.declared_box.copy() if box is None else box
        return np.array(
            [guard.decide(Plans.new(), box, np.array(state), None)[0] != UNCERTIFIED for state in states]
        )

    @property
    def models(self) -> np.ndarray:
        return self._records[0]

    @property
    def laws(self) -> np.ndarray:
        return self._records[1]

    @cached_property
    def _records(self) -> tuple[np.ndarray, np.ndarray]:
        models = self.bounds.build(self.probed)
        for backup in self.backups:
            models["curved"][0, : len(backup.resonant)] |= backup.resonant
        return models, build_laws(self.backups)

    def __reduce__(self) -> tuple[Any, ...]:  # the records hold addresses
        return Safeguards, (self.bounds, self.backups, self.probed)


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
    bounds, plant, rests = places[0].bounds, places[0].plant, _rests(places[0].plant)
    probed, (backups, count) = False, _best_regulators(places, rests, False)
    if count < _ENOUGH * len(rests) and (other := _best_regulators(places, rests, True))[1] > count + 1:
        probed, (backups, count) = True, other
    if not backups and plant.declared.backup_gain is not None and plant.declared.backup is None:
        return None
    for stop in stops(places[0]):
        # Regulators hold all of a plant that one linearisation describes.
        if stop.kind is Kind.OWN or len(places) > 1 or not backups:
            family = backups[-1].family + 1 if backups else 0
            backup = settling_backup(places, stop, family)
            if backup and Safeguards(bounds, (replace(backup, family=0),), probed).certifies(rests).any():
                backups.append(backup)
                if stop.kind is not Kind.OWN:
                    break
    return Safeguards(bounds, tuple(backups), probed) if backups else _park(places[0], rests, rng)


def _park(home: Linearised, rests: Array, rng: np.random.Generator) -> Safeguards | str | None:
    plant, obstacle = home.plant, None
    for stop in stops(home):
        for braked, parked in find_parked(plant, stop):
            if obstacle := why_not_parked(plant, stop, braked, parked):
                continue
            clock = plant.clock(choose_stride(plant, stop.gain))
            bounds = Bounds(plant, clock, parked, rng, home.bounds.error_share)
            backup = parking_backup(Linearised(bounds, plant.anchor), stop, braked, 0)
            if backup and (safeguards := Safeguards(bounds, (backup,))).certifies(rests).any():
                return safeguards
    return obstacle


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
    z = plant.equilibria
    room = (np.minimum(z - plant.low, plant.high - z) / plant.scale).min(axis=1)
    inner = z[np.argsort(-room)[: max(1, 2 * len(z) // 3)]]
    return np.vstack([plant.anchor, inner[:: -(-len(inner) // (_RESTS_TRIED - 1)) or 1]])[:, : plant.n]


def _best_regulators(places: list[Linearised], rests: Array, probed: bool) -> tuple[list[Backup], int]:
    bounds, best, most = places[0].bounds, [], 0
    given = bounds.plant.declared.backup_gain is not None
    candidates = [None] if given else next(filter(None, map(ranked_weights, places[:4])), [])
    for weights in candidates[:_WEIGHTS_TRIED]:
        family = regulators(places, weights, 0)
        count = Safeguards(bounds, tuple(family), probed).certifies(rests).sum() if family else 0
        if count > most:
            best, most = family, count
        if count >= _ENOUGH * len(rests):
            break
    return best, most
