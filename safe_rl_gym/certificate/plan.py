"""What the certificate judges, and the settings that it judges by."""

from typing import Annotated

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.model import Model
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
    beta: float
    limits: Annotated[Array, 2, MAX_ACTIONS]  # the action's, as sent
    # These are set for each step, by `open_window`.
    last: Annotated[Array, MAX_ACTIONS]  # the action that was sent before, or NaN if any may follow
    low: Annotated[Array, MAX_ACTIONS]  # what this step's action may be
    high: Annotated[Array, MAX_ACTIONS]


@native
def open_window(model: Model, last: Array, options: Options) -> None:
    for j in range(model.m):
        low, high, options.last[j] = options.limits[0, j], options.limits[1, j], last[j]
        if model.ramps and last[j] == last[j]:
            now = min(max(last[j], low), high)
            low = _rounded_towards(options, max(now - model.rate[j], low), now)
            high = _rounded_towards(options, min(now + model.rate[j], high), now)
        options.low[j], options.high[j] = low, high


@native
def _rounded_towards(options: Options, end: float, inside: float) -> float:
    if not options.single:
        return end
    near = np.float32(end)
    if (near - end) * (inside - end) < 0:
        near = np.nextafter(near, np.float32(inside))
    return np.float64(near)


@native
def copy_plan(m: int, source: Plan, target: Plan) -> None:
    target.backup, target.steps = source.backup, source.steps
    for t in range(source.steps + 1):
        for j in range(m):
            target.inputs[t, j] = source.inputs[t, j]


@native
def as_sent(options: Options, j: int, action: float) -> float:
    """One entry of an action, within the window and rounded as it will be. NaN becomes the lower limit."""
    return rounded(options, min(action, options.high[j]) if action > options.low[j] else options.low[j])


@native
def rounded(options: Options, action: float) -> float:
    return np.float64(np.float32(action)) if options.single else action
