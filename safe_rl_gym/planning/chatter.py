"""Noticing that corrections swing to and fro while the wanted action does not.

A plan that rides a limit as closely as it can may be unstable in its action, and it amplifies noise. The backup
is damped. So once corrections chatter, the search aims only a little beyond the backup's own action, or beyond the
last one if the backup would stop the plant. It aims further again once an obstacle is out of the way.
"""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_ACTIONS

SWING = 0.04  # in half-ranges of the action: a smaller change is no swing
_REVERSALS = 3


class Chatter(Record):
    corrections: int  # in a row, of about the same wanted action
    reversals: int
    unhindered: int  # steps in a row whose calmed aim was not corrected
    wanted: Annotated[Array, MAX_ACTIONS]
    applied: Annotated[Array, MAX_ACTIONS]
    swing: Annotated[Array, MAX_ACTIONS]


@native
def is_chattering(model: Model, chatter: Chatter, wanted: Array) -> bool:
    for j in range(model.m):
        if abs(wanted[j] - chatter.wanted[j]) > SWING * model.scale[model.n + j]:
            chatter.corrections = chatter.reversals = 0
    return chatter.reversals >= _REVERSALS


@native
def calm(model: Model, law: Law, chatter: Chatter, wanted: Array, aim: Array) -> None:
    """`aim` comes with the backup's action."""
    may_clear = model.scene.fences > 0 or model.scene.drives > 0 or model.roams != 0
    waited = chatter.unhindered // model.tick.stride - (0 if law.fixed else law.horizon)
    swings = 1 + max(waited, 0) ** 2 if may_clear or law.fixed else 1
    for j in range(model.m):
        centre, step = chatter.applied[j] if law.fixed else aim[j], swings * SWING * model.scale[model.n + j]
        aim[j] = min(max(wanted[j], centre - step), centre + step)


@native
def record_action(model: Model, chatter: Chatter, wanted: Array, aim: Array, applied: Array) -> None:
    corrected, hindered, agreement = False, chatter.reversals < _REVERSALS, 0.0
    for j in range(model.m):
        swing = (applied[j] - chatter.applied[j]) / model.scale[model.n + j]
        corrected |= applied[j] != wanted[j]
        hindered |= abs(applied[j] - aim[j]) > SWING / 10 * model.scale[model.n + j]
        agreement += swing * chatter.swing[j]
        chatter.applied[j], chatter.swing[j] = applied[j], swing
        if not chatter.corrections:
            chatter.wanted[j] = wanted[j]
    chatter.unhindered = 0 if hindered else chatter.unhindered + 1
    chatter.corrections = chatter.corrections + 1 if corrected else 0
    chatter.reversals = chatter.reversals + (agreement < -(SWING**2)) if chatter.corrections > 2 else 0
