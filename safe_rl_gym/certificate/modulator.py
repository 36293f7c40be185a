"""Sending only a plant's choices; see `plant.choices`."""

import math

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.model import Model


@native
def is_choice(model: Model, action: Array) -> bool:
    found = False
    for choice in range(model.choices):
        same = True
        for j in range(model.m):
            same &= model.table[choice, j] == action[j]
        found |= same
    return found


@native
def snap(model: Model, action: Array) -> None:
    """Replace an action by the nearest choice."""
    nearest, least = 0, math.inf
    for choice in range(model.choices):
        square = 0.0
        for j in range(model.m):
            square += ((model.table[choice, j] - action[j]) / model.scale[model.n + j]) ** 2
        if square < least:
            nearest, least = choice, square
    for j in range(model.m if model.choices else 0):
        action[j] = model.table[nearest, j]


@native
def modulate(model: Model, action: Array, owed: Array) -> None:
    """Replace a law's wanted action by the choice to send, and update what is owed."""
    for j in range(model.m):
        owed[j] += min(max(action[j], model.low[model.n + j]), model.high[model.n + j])
        action[j] = owed[j]
    snap(model, action)
    for j in range(model.m):
        owed[j] -= action[j]
