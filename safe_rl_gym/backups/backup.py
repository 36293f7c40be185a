"""A backup law, as the derivation gives it and as native code reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.numerics.native import Record, fill
from safe_rl_gym.plant.sizes import (
    MAX_ACTIONS,
    MAX_DRIVES,
    MAX_LIMITS,
    MAX_LOOP,
    MAX_MIXES,
    MAX_PARAMETERS,
    MAX_POINT,
    MAX_READINGS,
    MAX_STATES,
)

MAX_TICKS = 400  # that a search looks ahead
GROWTH_TICKS = 32
_MOST_ROWS = MAX_LIMITS + MAX_MIXES + MAX_ACTIONS + MAX_LOOP


class Kind(IntEnum):
    REGULATOR = 0
    BRAKE = 1
    CONSTANT = 2
    OWN = 3


@dataclass(frozen=True, eq=False)
class Parking:
    """How a law stops the states that it leaves parked. See `certificate.parking`."""

    braked: NDArray[np.bool_]  # (n,) the states that it takes to zero
    # A box of all inputs but the action -> the most by which each braked state moves each, and then for each state
    # the least share of itself that it keeps.
    slopes: Kernel


@dataclass(frozen=True, eq=False)
class Observer:
    """A backup's own estimate of the state, which it takes through each tick as

        estimate = keeps @ estimate + acts @ action + heeds @ readings + a constant that the plan chooses.

    The readings are those at the tick's end. With a delay they are those at its start, which come in time for the
    next action, as no tick is shorter than the delay.
    """

    keeps: Array  # (n, n)
    acts: Array  # (n, m)
    heeds: Array  # (n, r)


@dataclass(frozen=True, eq=False)
class Backup:
    """The law u = clip(gain @ x + offset + own(x)). A plan may choose the offset, and with it where to rest.

    With an `observer`, x is its estimate. With a rate limit, `lag` @ (the last action - that law's) is added before
    the clip, which then also keeps the change from one tick to the next within the limit of one step.

    All but the law itself, `parked`, `parking`, `creep` and `resonant` only helps to find a plan, or to keep
    its enclosure tight.
    """

    kind: Kind
    family: int  # backups of one family differ only in the equilibrium that they were designed for
    gain: Array  # (m, n)
    anchor: Array  # (n + m,) that equilibrium
    follow: Array  # (m, n) the offset that stops a plant soonest from x is the anchor's, plus follow @ (x - anchor)
    horizon: int  # the ticks in which it settles
    # The limits are followed by the mixes, the actions' changes and the memory; see `design.Loop`.
    margins: Array  # (limits, 1 + k + drives) how far noise, and a unit of the others, move each
    learnable: Array  # (limits,) the part of the noise's margin that is for the unmodelled term
    growth: Array  # (limits, GROWTH_TICKS) the share of the noise's margin that each first tick needs
    resonant: NDArray[np.bool_]  # (k,) whether a value inside a coefficient's range rings more than both ends
    metric: Array  # in which the state and the memory contract
    harm: Array  # the size, in that metric, of what a unit error in each of those, or in an action, does
    lag: Array  # (m, m)
    observer: Observer | None
    parked: NDArray[np.bool_]  # (n,) the states that it pulls back nowhere: braked, left standing, or roaming
    creep: Kernel | None  # see `Bounds.creep_where`
    saturates: bool  # whether a plan may count on it while it asks for more than the action can give
    own: tuple[Kernel, Kernel] | None = None  # x -> u, and [centre, radius] -> [value, remainder, slopes]
    parking: Parking | None = None
    fixed: bool = False  # whether a regulator's offset is no choice, as a brake's and the user's never is

    @property
    def memory(self) -> list[Array]:
        """The rest of the law's matrices."""
        return [self.lag, *(vars(self.observer).values() if self.observer else ())]

    @property
    def offset(self) -> Array:
        n = self.gain.shape[1]
        return np.zeros(len(self.gain)) if self.own else self.anchor[n:] - self.gain @ self.anchor[:n]


class Law(Record):
    """A `Backup`."""

    regulates: int
    saturates: int
    family: int
    fixed: int  # whether its offset is no choice
    horizon: int
    own: int  # the kernels' addresses, or 0
    own_enclosure: int
    parking: int
    creep: int
    size: int  # of its loop: the states, then the observer's estimate if it `observes`, then the last action
    observes: int
    feedback: Annotated[Array, MAX_ACTIONS, MAX_LOOP]  # it wants feedback @ loop + direct @ offset
    direct: Annotated[Array, MAX_ACTIONS, MAX_ACTIONS]
    indirect: Annotated[Array, MAX_ACTIONS, MAX_ACTIONS]  # the inverse of that
    keeps: Annotated[Array, MAX_STATES, MAX_STATES]
    acts: Annotated[Array, MAX_STATES, MAX_ACTIONS]
    heeds: Annotated[Array, MAX_STATES, MAX_READINGS]
    heeded: Annotated[Indices, MAX_READINGS]
    gain: Annotated[Array, MAX_ACTIONS, MAX_STATES]
    offset: Annotated[Array, MAX_ACTIONS]
    anchor: Annotated[Array, MAX_POINT]
    follow: Annotated[Array, MAX_ACTIONS, MAX_STATES]
    metric: Annotated[Array, MAX_LOOP, MAX_LOOP]
    harm: Annotated[Array, MAX_LOOP + MAX_ACTIONS]
    braked: Annotated[Indices, MAX_STATES]
    parked: Annotated[Indices, MAX_LOOP]
    margins: Annotated[Array, _MOST_ROWS, 1 + MAX_PARAMETERS + MAX_DRIVES]
    learnable: Annotated[Array, _MOST_ROWS]
    growth: Annotated[Array, _MOST_ROWS, GROWTH_TICKS]


def build_laws(backups: Sequence[Backup]) -> np.ndarray:
    laws = Law.new(len(backups))
    for index, backup in enumerate(backups):
        law = laws[index : index + 1]
        fill(law, regulates=backup.kind is Kind.REGULATOR, family=backup.family, horizon=backup.horizon)
        fill(law, gain=backup.gain, offset=backup.offset, anchor=backup.anchor, follow=backup.follow)
        fill(
            law,
            metric=backup.metric,
            harm=backup.harm,
            margins=backup.margins,
            learnable=backup.learnable,
            growth=backup.growth,
            fixed=bool(backup.fixed or backup.own or backup.parking),
        )
        fill(
            law,
            saturates=backup.saturates,
            parked=backup.parked,
            creep=backup.creep.address if backup.creep else 0,
        )
        direct, observer, (m, n) = np.eye(len(backup.lag)) - backup.lag, backup.observer, backup.gain.shape
        feedback = np.hstack([np.zeros((m, n if observer else 0)), direct @ backup.gain, backup.lag])
        fill(law, size=len(backup.metric), feedback=feedback[:, : len(backup.metric)])
        fill(law, direct=direct, indirect=np.linalg.inv(direct), observes=observer is not None)
        if observer:
            fill(law, keeps=observer.keeps, acts=observer.acts, heeds=observer.heeds)
            fill(law, heeded=observer.heeds.any(axis=0))
        if backup.own:
            fill(law, own=backup.own[0].address, own_enclosure=backup.own[1].address)
        if parking := backup.parking:
            fill(law, parking=parking.slopes.address, braked=parking.braked)
    return laws
