"""What native code knows of a plant: its steps, its limits, and the bounds on what it cannot see."""

import math
from typing import Annotated

import numpy as np

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.flow import Stepper
from safe_rl_gym.plant.scene import Scene
from safe_rl_gym.plant.sizes import (
    MAX_ACTIONS,
    MAX_CHOICES,
    MAX_CONSTRAINTS,
    MAX_LIMITS,
    MAX_MIXES,
    MAX_PARAMETERS,
    MAX_READINGS,
    MAX_STATES,
)


class Sensing(Record):
    """See `plant.sensors`."""

    count: int
    values: int  # the kernels' addresses
    enclosure: int
    noise: Annotated[Array, MAX_READINGS]
    deviation: Annotated[Array, MAX_READINGS]
    wraps: Annotated[Indices, MAX_READINGS]
    plain: Annotated[Indices, MAX_READINGS]


class Model(Record):
    """A limit is a state, an action or a row of `constraints`, numbered in that order."""

    n: int
    m: int
    k: int
    probed: int  # whether curvature is probed where it is large; see `certificate.probes`
    mixes: int
    mix: Annotated[Array, MAX_MIXES, MAX_ACTIONS]  # see `find_mixes`
    step: Stepper  # over one sampling period
    tick: Stepper  # over the periods for which a plan holds each action
    limits: int
    low: Annotated[Array, MAX_LIMITS]
    high: Annotated[Array, MAX_LIMITS]
    scale: Annotated[Array, MAX_LIMITS]
    constraints: Annotated[Array, MAX_CONSTRAINTS, MAX_STATES]
    reading: Annotated[Array, MAX_STATES]  # the most by which one is off
    disturbance: Annotated[Array, MAX_ACTIONS]
    rounding: Annotated[Array, MAX_ACTIONS]  # the part of that which is in the action as sent
    delay: int  # at most a tick's stride
    ramps: int  # whether any action has a `rate`
    rate: Annotated[Array, MAX_ACTIONS]
    sensing: Sensing  # only if the state is estimated
    ranges: Annotated[Array, 2, MAX_PARAMETERS]
    # How much each coefficient, over its declared range, bends each state's step. See `lay_out`.
    influence: Annotated[Array, MAX_PARAMETERS, MAX_STATES]
    curved: Annotated[Indices, MAX_PARAMETERS]  # whether a value inside its range can be worse than both ends
    bends: Annotated[Indices, MAX_STATES]  # whether the enclosure of the equations reads that state's radius
    periods: Annotated[Array, MAX_STATES]
    wraps: Annotated[Indices, MAX_STATES]  # whether a reading may be off by whole turns
    roams: int  # whether any state is `roaming`; see `plant.roaming`
    roaming: Annotated[Indices, MAX_STATES]
    assumed: Annotated[Array, 2, MAX_STATES]  # the range that each state keeps by itself, in place of a limit
    settable: Annotated[Array, MAX_STATES]  # 1 for the states that tell equilibria apart, unless by symmetry
    places: Annotated[
        Indices, MAX_STATES
    ]  # whether a set-point can be moved along a state that a fence reads
    # With discrete actions, `low` and `high` hold what a law may want, and a first action may lie beyond them.
    sent: Annotated[Array, 2, MAX_ACTIONS]  # the range of every action that is sent
    choices: int  # how many discrete actions there are, if any; see `plant.choices`
    table: Annotated[Array, MAX_CHOICES, MAX_ACTIONS]
    ripple: Annotated[Array, MAX_ACTIONS]
    scene: Scene


@native
def limit_value(model: Model, limit: int, z: Array) -> float:
    """A limit's value at z. A row of `constraints` reads only the state."""
    if limit < model.n + model.m:
        return z[limit]
    value = 0.0
    for i in range(model.n):
        value += model.constraints[limit - model.n - model.m, i] * z[i]
    return value


@native
def excess_of_reading(model: Model, state: Array, errors: Array, doubt: float) -> float:
    """By how much a state breaks its limits, in scales, when `doubt` times its `errors` are added."""
    most = -np.inf
    for limit in range(model.limits):
        if model.n <= limit < model.n + model.m:
            continue
        error = errors[limit] if limit < model.n else 0.0
        for i in range(model.n if limit >= model.n else 0):
            error += abs(model.constraints[limit - model.n - model.m, i]) * errors[i]
        value, low, high = limit_value(model, limit, state), model.low[limit], model.high[limit]
        if limit < model.n and doubt < 0:  # a state may rest on the end of the range that it keeps by itself
            low, high = max(low, model.assumed[0, limit]), min(high, model.assumed[1, limit])
        most = max(most, (max(value - high, low - value) + doubt * error) / model.scale[limit])
    return most


@native
def whole_turns(model: Model, i: int, difference: float) -> float:
    """The part of a difference in a state that a reading cannot show."""
    return nearest_turns(difference) if model.wraps[i] else 0.0


@native
def nearest_turns(angle: float) -> float:
    return math.tau * np.floor(angle / math.tau + 0.5) if abs(angle) < 1e15 else 0.0
