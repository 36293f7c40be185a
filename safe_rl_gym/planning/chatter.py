"""Noticing that corrections swing to and fro while the wanted action does not.

A plan that rides a limit as closely as it can may be unstable in its action, and it amplifies noise. The backup
is damped. So once corrections chatter, the search aims only a little beyond the backup's own action.
"""

from typing import Annotated

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_ACTIONS

SWING = 0.04  # in half-ranges of the action: a smaller change is no swing
_REVERSALS = 3


class Chatter(Record):
    corrections: int  # in a row, of about the same wanted action
    reversals: int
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
def record_action(model: Model, chatter: Chatter, wanted: Array, applied: Array) -> None:
    corrected, agreement = False, 0.0
    for j in range(model.m):
        swing = (applied[j] - chatter.applied[j]) / model.scale[model.n + j]
        corrected |= applied[j] != wanted[j]
        agreement += swing * chatter.swing[j]
        chatter.applied[j], chatter.swing[j] = applied[j], swing
        if not chatter.corrections:
            chatter.wanted[j] = wanted[j]
    chatter.corrections = chatter.corrections + 1 if corrected else 0
    chatter.reversals = chatter.reversals + (agreement < -(SWING**2)) if chatter.corrections > 2 else 0
