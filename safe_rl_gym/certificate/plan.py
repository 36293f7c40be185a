"""What the certificate judges, and the settings that it judges by."""

from typing import Annotated

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.sizes import MAX_ACTIONS
from safe_rl_gym.settings import MAX_SAFETY_HORIZON


class Plan(Record):
    """inputs[0] is the first action. At a later tick t, a backup's law acts with the offset inputs[min(t, steps)].

    With discrete actions, the certificate takes all inputs before the last for the choices themselves.
    """

    backup: int
    steps: int
    inputs: Annotated[Array, MAX_SAFETY_HORIZON + 1, MAX_ACTIONS]


class Options(Record):
    steps: int  # T
    fixed_steps: int
    zonotopes: int  # whether sets keep generators exactly, unlike the paper's ellipsoids
    single: int  # whether actions are sent in float32
    clock: int  # the address of a function that gives the time
    low: Annotated[Array, MAX_ACTIONS]  # the action's limits, as sent
    high: Annotated[Array, MAX_ACTIONS]


@native
def copy_plan(m: int, source: Plan, target: Plan) -> None:
    target.backup, target.steps = source.backup, source.steps
    for t in range(source.steps + 1):
        for j in range(m):
            target.inputs[t, j] = source.inputs[t, j]


@native
def as_sent(options: Options, j: int, action: float) -> float:
    """One entry of an action, within its limits and rounded as it will be. NaN becomes the lower limit."""
    action = min(action, options.high[j]) if action > options.low[j] else options.low[j]
    return np.float64(np.float32(action)) if options.single else action
