"""What native code knows of a plant: its steps, its limits, and the bounds on what it cannot see."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.dynamics import MAX_SUBSTEPS, Clock
from safe_rl_gym.plant.flow import Stepper
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.sizes import (
    MAX_ACTIONS,
    MAX_CONSTRAINTS,
    MAX_LIMITS,
    MAX_MIXES,
    MAX_PARAMETERS,
    MAX_STATES,
)

DEFAULT_MODEL_ERROR = 0.005  # of `reach`, or of its own change for a state that is parked
_NUMERICAL_ERROR = 1e-4  # likewise: allowed for even where no model error is declared
_POINTS_PER_STATE, _LEAST_POINTS = 700, 4000
_FINEST, _MOST_REFINEMENT = 16, 4  # times the substeps: for the true flow, and for a clock that misses it
_TRUSTED = 0.25  # of what halving shows; with all of it, the rest would peak too narrowly to be sampled
_HARMLESS = 0.3  # of the other errors in a step
_SEEN = (
    0.05  # of the largest `reach`: a difference this large is taken to show the integrator's error by itself
)
_CURVED = 0.02  # of a coefficient's largest effect: how far a value inside its range may beat both ends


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
    ranges: Annotated[Array, 2, MAX_PARAMETERS]
    # How much each coefficient, over its declared range, bends each state's step. See `lay_out`.
    influence: Annotated[Array, MAX_PARAMETERS, MAX_STATES]
    curved: Annotated[Indices, MAX_PARAMETERS]  # whether a value inside its range can be worse than both ends
    bends: Annotated[Indices, MAX_STATES]  # whether the enclosure of the equations reads that state's radius
    periods: Annotated[Array, MAX_STATES]
    settable: Annotated[Array, MAX_STATES]  # 1 for the states that tell equilibria apart, unless by symmetry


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
def excess_of_reading(model: Model, state: Array, doubt: float) -> float:
    """By how much a state breaks its limits, in scales, when `doubt` times a reading's error is added."""
    most = -np.inf
    for limit in range(model.limits):
        if model.n <= limit < model.n + model.m:
            continue
        error = model.reading[limit] if limit < model.n else 0.0
        for i in range(model.n if limit >= model.n else 0):
            error += abs(model.constraints[limit - model.n - model.m, i]) * model.reading[i]
        value = limit_value(model, limit, state)
        most = max(
            most,
            (max(value - model.high[limit], model.low[limit] - value) + doubt * error) / model.scale[limit],
        )
    return most


class Bounds:
    """What may go wrong in a step and in a tick, given which states a backup leaves where they stop.

    No backup can undo an error that goes on at rest in such a `parked` state, so its default error vanishes there.
    """

    def __init__(
        self,
        plant: Plant,
        tick: Clock,
        parked: NDArray[np.bool_],
        rng: np.random.Generator,
        error_share: float = DEFAULT_MODEL_ERROR,
    ) -> None:
        declared, n = plant.declared, plant.n
        self.plant, self.parked, self.error_share = plant, parked, error_share
        given = declared.model_error
        self.model_error = np.where(parked, 0, error_share * plant.reach) if given is None else given
        self.relative_error: Array = parked.astype(float) * (
            error_share if given is None else _NUMERICAL_ERROR
        )
        self.reading = declared.sensor_noise + plant.rounding[:n]
        self.disturbance = declared.disturbance + plant.rounding[n:]

        each_step = self.model_error + ~parked * _NUMERICAL_ERROR * plant.reach
        points = _awkward_points(plant, rng)
        self.step, unseen = _refine(plant, plant.step, points, np.where(parked, np.inf, each_step))
        self.step_error = each_step + ~parked * unseen
        if tick.stride > 1:
            tick, unseen = _refine(plant, tick, points, np.where(parked, np.inf, tick.stride * each_step))
        self.tick = tick if tick.stride > 1 else self.step
        self.tick_error = tick.stride * each_step + ~parked * unseen
        nearby = np.clip(plant.anchor + np.outer([-0.5, 0.5], plant.scale), plant.low, plant.high)
        self.influence, self.curved = self._influence(
            rng.uniform(nearby[0], nearby[1], (12, len(plant.anchor)))
        )

    def build(self, probed: bool) -> np.ndarray:
        plant, declared, rows = self.plant, self.plant.declared, self.plant.declared.constraint_rows
        models = Model.new(
            n=plant.n,
            m=plant.m,
            k=plant.k,
            probed=probed,
            mixes=len(self.tick.rate.mixes),
            mix=self.tick.rate.mixes,
            limits=len(plant.low) + len(rows),
            low=np.r_[plant.low, np.full(len(rows), -np.inf)],
            high=np.r_[plant.high, declared.constraint_bounds],
            scale=np.r_[plant.scale, np.linalg.norm(rows * plant.scale[: plant.n], axis=1)],
            constraints=rows,
            reading=self.reading,
            disturbance=self.disturbance,
            ranges=plant.coefficients.ranges,
            influence=self.influence,
            curved=self.curved,
            bends=self.tick.rate.bends,
            periods=plant.periods,
            settable=plant.settable & ~plant.symmetric,
        )
        self.step.write(models["step"], error=self.step_error, relative_error=self.relative_error)
        self.tick.write(models["tick"], error=self.tick_error, relative_error=self.relative_error)
        return models

    def _influence(self, z: Array) -> tuple[Array, NDArray[np.bool_]]:
        plant = self.plant
        plants = plant.along_ranges
        with np.errstate(invalid="ignore"):
            following = self.tick.step_many(z[:, None, None], plants)
            typical = np.nanmax(
                np.abs(following - z[:, None, None, : plant.n]), axis=(0, 1, 2), initial=1e-300
            )
            following = np.nan_to_num(following / typical, posinf=0, neginf=0)
        effects = np.ptp(following, axis=2) / 2  # (point, coefficient, state)
        inside = np.ptp(following, axis=2) - np.abs(following[:, :, -1] - following[:, :, 0])
        curved = inside.max(axis=(0, 2), initial=0) > 2 * _CURVED * effects.max(axis=(0, 2), initial=0) + 1e-9
        # A coefficient that only adds to a step is enclosed exactly, so it counts for little.
        varying = np.ptp(following[:, :, -1] - following[:, :, 0], axis=0) / 4
        return varying + 0.2 * effects.max(axis=0), curved


def _awkward_points(plant: Plant, rng: np.random.Generator) -> Array:
    """Points over z, with entries crowded towards rest, where friction switches, and towards the limits."""
    ends = np.clip(plant.anchor + np.outer([-2, 2], plant.scale), plant.low, plant.high)
    points = rng.uniform(
        ends[0], ends[1], (max(_POINTS_PER_STATE * plant.n, _LEAST_POINTS), len(plant.anchor))
    )
    zero = np.where((ends[0] < 0) & (ends[1] > 0), 0, plant.anchor)
    at_limit = min(
        0.25, 0.5 / plant.n
    )  # with more, a large plant would leave its limits from nearly every point
    kinds = rng.choice(4, points.shape, p=[0.5 - at_limit] * 2 + [at_limit] * 2)
    targets = np.choose(kinds, [plant.anchor, zero, *ends])
    return targets + (points - targets) * np.minimum(10 ** rng.uniform(-3, 2, points.shape), 1)


@np.errstate(invalid="ignore")
def _refine(plant: Plant, clock: Clock, z: Array, other_errors: Array) -> tuple[Clock, Array]:
    """The clock, with more substeps if it needs them, and the error that halving those does not show.

    That happens by chance, where a step crosses a jump or a steep bend. The error is sampled, and doubled.
    """
    n, plants = plant.n, plant.corners[np.arange(len(z)) % len(plant.corners)]
    if clock.rate.stages == 1:
        return clock, np.zeros(n)
    steps = clock if plant.declared.continuous else replace(plant.step, substeps=clock.stride)
    exact, first = steps.step_many(z, plants, _FINEST), clock.substeps
    inside = (
        (plant.low[:n] - 0.1 * plant.scale[:n] <= exact) & (exact <= plant.high[:n] + 0.1 * plant.scale[:n])
    ).all(axis=1)
    z, plants, exact = z[inside], plants[inside], exact[inside]
    seen = _SEEN * clock.stride * (plant.reach / plant.scale[:n]).max() * plant.scale[:n]
    while True:
        coarse, fine = clock.step_many(z, plants), clock.step_many(z, plants, 2)
        unseen = np.nan_to_num(np.abs(fine - exact) - _TRUSTED * np.abs(fine - coarse), posinf=0)
        glaring = (np.abs(fine - coarse) > seen).any(axis=1)
        error = 2 * unseen[~glaring].max(axis=0, initial=0)
        if (error <= _HARMLESS * other_errors).all() or 2 * clock.substeps > min(
            _MOST_REFINEMENT * first, MAX_SUBSTEPS
        ):
            return clock, error
        clock = replace(clock, substeps=2 * clock.substeps, h=clock.h / 2)
