"""One environment's readings and actions, as far as its next decision needs them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from safe_rl_gym.estimation.joint_set import LEAST_RING, MAX_RING, new_set
from safe_rl_gym.numerics.arrays import FAR, Array, Indices
from safe_rl_gym.plant.context import Context, Moment
from safe_rl_gym.plant.plant import Plant

# The steps for which a reading has not changed, and its misses in those; its misses in a row; its fits since it
# was last absent, and since the set was last guessed.
UNCHANGED, WHILE_UNCHANGED, IN_A_ROW, FITTED, BORNE_OUT = _ROWS = range(5)
CONFIRMED = 2  # fits. With fewer, a reading that misses may be the right one, and the one before it wild
_SINGLE = 2e-7  # of a value: what a cast to float32 may change


class Overdue(NamedTuple):
    """A step that a decision has taken in before it was observed."""

    reading: Array  # at its start
    sent: Array
    applied: Array  # the action that took effect in it
    moment: Moment


@dataclass(eq=False)
class Senses:
    actions: Array  # (delay + 1, m) the last that were sent, oldest first. All but the oldest are under way
    reading: Array  # (r,) the latest
    latest: Array  # (r,) each sensor's last one that came
    heard: Array  # (r,) what a backup may take for it
    estimate: Array  # (2, n) of the present state, and its radius
    following: Array  # (2, n) with a delay, a box around the next one
    # With sensors, the set and its frame; see `joint_set` and `updates`.
    frame: Array
    points: Array
    added: Indices  # the generators so far, and at the last renewal of the coefficients
    record: Indices  # (5, r) for each sensor, in the rows named above
    moment: Moment  # at which the last action was sent
    foreseen: tuple[Context, Array, Array] | None = None  # what `look_ahead` found, in that context
    overdue: Overdue | None = None
    begun: bool = False  # whether there has been a reading
    waiting: bool = False  # whether the last action's step has yet to be taken in
    broken: bool = False  # whether the last step went as no plan allowed
    adrift: bool = False  # whether it is `unsure` since the set was lost
    unsure: int = 0  # for so many steps, nothing rests on the estimate
    vague: int = 0  # the steps for which the set has been too wide to use
    guessed: int = 0  # of the actions that are under way, after a jump
    left_out: int = 0  # a bit for each of the latest readings that was not used

    @classmethod
    def at_reset(cls, plant: Plant, ring: int = LEAST_RING) -> "Senses":
        n, r, k = plant.n, len(plant.sensors), plant.k * plant.declared.estimated
        return cls(
            actions=np.tile(plant.resting_action, (plant.declared.delay + 1, 1)),
            reading=np.zeros(r),
            latest=np.full(r, np.nan),
            heard=np.zeros(r),
            estimate=np.zeros((2, n)),
            following=np.outer([-FAR, FAR], np.ones(n)),
            frame=np.zeros((2, n + k)),
            points=new_set(n, k, ring) if plant.declared.estimated else np.zeros((0, 0)),
            added=np.zeros(2, np.int64),
            record=np.zeros((len(_ROWS), r), np.int64),
            moment=Moment(plant.declared.world.context),
        )

    @property
    def doubted(self) -> bool:
        """Whether the plant may have left the set."""
        if self.unsure or not any(misses := self.record[IN_A_ROW].tolist()):
            return self.unsure > 0
        return bool((misses > (self.record[FITTED] >= CONFIRMED)).any())

    def suits(self, plant: Plant) -> bool:
        """Native code checks no index."""
        own = vars(Senses.at_reset(plant, ring_of(plant, self.points))).items()
        return all(
            getattr(self, name).shape == each.shape for name, each in own if isinstance(each, np.ndarray)
        )

    def shows(self, reading: Array) -> bool:
        return self.begun and is_same(self.reading, reading)

    def send(self, action: Array, moment: Moment) -> None:
        self.actions[:-1] = self.actions[1:]
        self.actions[-1], self.waiting, self.moment = action, True, moment

    def copy(self) -> "Senses":
        arrays: dict[str, Any] = {
            name: value.copy() for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


def is_same(first: Array, second: Array) -> bool:
    """Whether these are one reading, perhaps in two precisions."""
    return first.tobytes() == second.tobytes() or all(
        abs(a - b) <= _SINGLE * abs(a) or (a != a and b != b)
        for a, b in zip(first.tolist(), second.tolist(), strict=True)
    )


def ring_of(plant: Plant, points: Array) -> int:
    """The length of a set's ring, or else the nearest that is allowed."""
    return min(max(points.shape[-1] - new_set(plant.n, plant.k, 0).shape[1], LEAST_RING), MAX_RING)
