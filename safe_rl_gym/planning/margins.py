"""The room that a search keeps to each limit, as the certificate's sets are expected to need it."""

from typing import Annotated

from safe_rl_gym.backups.backup import GROWTH_TICKS, Law
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import FOR_EVER, bound_drives
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_DRIVES, MAX_LIMITS


class Margins(Record):
    last: int  # the simulation's last tick, which stands for all later ones
    exact: int  # how many first ticks send known choices, and so have no ripple
    fences: float  # in scales, kept beyond what the others imply
    noise: Annotated[Array, MAX_LIMITS]  # once the sets have grown to their full size
    spared: Annotated[
        Array, MAX_LIMITS
    ]  # the part of that which starts to grow only after the `learned` ticks
    learned: int
    extra: Annotated[Array, MAX_LIMITS]  # kept beyond that
    later: Annotated[Array, MAX_LIMITS]  # and on the last tick, for what the drives may yet do
    changes: Annotated[Array, MAX_ACTIONS]  # the share of each action's rate that is kept
    drives: Annotated[Array, MAX_DRIVES]


@native
def margin(law: Law, margins: Margins, limit: int, t: int, is_action: bool) -> float:
    """A set takes some ticks to grow to its full size. A tick's action is taken on the set before it."""
    ticks = max(t - is_action - margins.exact, 0)
    grown = margins.noise[limit] * _growth(law, limit, ticks)
    if margins.spared[limit] and t < margins.last:
        grown -= margins.spared[limit] * _growth(law, limit, ticks)
        if ticks >= margins.learned:
            grown += margins.spared[limit] * _growth(law, limit, ticks - margins.learned)
    return grown + margins.extra[limit] + (margins.later[limit] if t == margins.last else 0.0)


@native
def _growth(law: Law, limit: int, ticks: int) -> float:
    return law.growth[limit, ticks] if ticks < GROWTH_TICKS else 1.0


@native
def allow_for_later_drives(model: Model, law: Law, margins: Margins) -> None:
    scene = model.scene
    ahead = margins.last * model.tick.stride
    bound_drives(scene, ahead, model.tick.stride)
    for j in range(scene.drives):
        margins.drives[j] = scene.drive_box[j, 0]
    bound_drives(scene, ahead, FOR_EVER)
    for limit in range(model.limits):
        margins.later[limit] = 0.0
        for j in range(0 if model.n <= limit < model.n + model.m else scene.drives):
            furthest = abs(scene.drive_box[j, 0] - margins.drives[j]) + scene.drive_box[scene.drives + j, 0]
            margins.later[limit] += law.margins[limit, 1 + model.k + j] * furthest
