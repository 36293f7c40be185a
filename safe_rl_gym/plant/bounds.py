"""The bounds on what a plant's equations cannot see, and the `Model` that holds them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.graphs import behind_jumps, reads
from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.numerics.native import fill
from safe_rl_gym.plant.dynamics import MAX_SUBSTEPS, Clock
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.roaming import change_in_step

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


class Bounds:
    """What may go wrong in a step and in a tick, given which states a backup leaves where they stop.

    No backup can undo an error that goes on at rest in such a `parked` state, so its default error vanishes there.
    The same goes for one that roams: the plant's own, and those that may still be `creeping` once it has parked.
    """

    def __init__(
        self,
        plant: Plant,
        tick: Clock,
        parked: NDArray[np.bool_],
        rng: np.random.Generator,
        error_share: float = DEFAULT_MODEL_ERROR,
        creeping: NDArray[np.bool_] | None = None,
    ) -> None:
        declared, n = plant.declared, plant.n
        self.roaming = plant.roaming if creeping is None else plant.roaming | creeping
        # About a plant that parks, no linear margin describes a signal.
        self.ridden = plant.ridden | (parked & ~plant.roaming).any()
        parked = parked | self.roaming
        self.plant, self.parked, self.error_share = plant, parked, error_share
        given = declared.model_error
        self.model_error = np.where(parked, 0, error_share * plant.reach) if given is None else given
        self.relative_error: Array = parked.astype(float) * (
            error_share if given is None else _NUMERICAL_ERROR
        )
        # A share of all that the world may add would, at every tick, also be taken from the least that it adds.
        self.relative_error[self.roaming & (plant.world | ~plant.roaming)] = _NUMERICAL_ERROR
        self.reading = declared.sensor_noise + plant.rounding[:n]
        self.disturbance = declared.disturbance + plant.rounding[n:]

        each_step = self.model_error + declared.unmodelled + ~parked * _NUMERICAL_ERROR * plant.reach
        points = _awkward_points(plant, rng)
        self.step, unseen = _refine(plant, plant.step, points, np.where(parked, np.inf, each_step))
        self.step_error = each_step + ~parked * (unseen + _switching_error(plant, self.step, points))
        if tick.stride > 1:
            tick, unseen = _refine(plant, tick, points, np.where(parked, np.inf, tick.stride * each_step))
        self.tick = tick if tick.stride > 1 else self.step
        self.tick_error = tick.stride * each_step + ~parked * (
            unseen + _switching_error(plant, self.tick, points)
        )
        nearby = np.clip(plant.anchor + np.outer([-0.5, 0.5], plant.scale), plant.low, plant.high)
        self.influence, self.curved = self._influence(
            rng.uniform(nearby[0], nearby[1], (12, len(plant.anchor)))
        )

    def build(self, probed: bool, fenced: bool = True) -> np.ndarray:
        plant, declared, rows = self.plant, self.plant.declared, self.plant.declared.constraint_rows
        low, high, n = plant.low.copy(), plant.high.copy(), plant.n
        low[:n][plant.assumed[0] >= low[:n]], high[:n][plant.assumed[1] <= high[:n]] = -np.inf, np.inf
        low[n:], high[n:] = plant.modulation.usable
        models = Model.new(
            sent=[plant.low[n:], plant.high[n:]],
            choices=len(declared.choices),
            table=declared.choices,
            ripple=plant.modulation.ripple,
            n=plant.n,
            m=plant.m,
            k=plant.k,
            probed=probed,
            mixes=len(self.tick.rate.mixes),
            mix=self.tick.rate.mixes,
            limits=len(plant.low) + len(rows),
            low=np.r_[low, np.full(len(rows), -np.inf)],
            high=np.r_[high, declared.constraint_bounds],
            scale=np.r_[plant.scale, np.linalg.norm(rows * plant.scale[: plant.n], axis=1)],
            constraints=rows,
            reading=self.reading,
            disturbance=self.disturbance,
            rounding=plant.rounding[n:],
            delay=declared.delay,
            ramps=declared.ramps,
            rate=declared.action_rate,
            ranges=plant.coefficients.ranges,
            influence=self.influence,
            curved=self.curved | _bend_fences(plant) | _bend(plant.coefficients.sensors, 1, plant.k),
            bends=self.tick.rate.bends,
            periods=plant.periods,
            wraps=declared.angles,
            roams=self.roaming.any(),
            roaming=self.roaming,
            assumed=plant.assumed,
            places=plant.settable & ~self.parked & declared.fence_reads[:, :n].any(axis=0),
            settable=(plant.settable & ~plant.shiftable)
            * (declared.hints.anchor_weights if declared.hints else 1),
        )
        scene, sensors = plant.scene(self.tick.stride), plant.sensors
        bulges = bool(declared.delay and scene.swept.any())
        self.step.write(models["step"], bulges, error=self.step_error, relative_error=self.relative_error)
        if declared.estimated:
            values, enclosure = (kernel.address for kernel in sensors.kernels)
            fill(
                models["sensing"], count=len(sensors), values=values, enclosure=enclosure, plain=sensors.plain
            )
            fill(models["sensing"], noise=sensors.noise, deviation=sensors.deviation, wraps=sensors.wraps)
        within = bool(scene.swept.any() or self.roaming.any())
        self.tick.write(models["tick"], within, error=self.tick_error, relative_error=self.relative_error)
        scene.write(models["scene"], fenced)
        fill(models["scene"], expected=plant.expected[: len(self.ridden)], ridden=self.ridden)
        fill(models["scene"], signal_ranges=declared.world.signal_ranges)
        return models

    @cached_property
    def creep(self) -> Kernel | None:
        return self.creep_where(lambda z: z) if self.roaming.any() else None

    def creep_where(self, held: Callable[[Symbolic], Symbolic]) -> Kernel:
        """On a scene's first box, the least and then the most that a step adds to each parked state at held(z)."""
        plant, declared, frame = self.plant, self.plant.declared, self.plant.scene(self.tick.stride).frame()
        z, others = held(frame.z), ca.vertcat(frame.unknown, declared.world.drives(frame.context, frame.time))
        change = change_in_step(plant.coefficients.equations, declared, z[: plant.n], z[plant.n :], others)
        found = frame.bound(change * ca.DM(self.parked.astype(float)), False, True)
        lows, highs = (ca.vcat(ends) for ends in zip(*found, strict=True))
        return frame.kernel([lows - self.parked * self.step_error, highs + self.parked * self.step_error])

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


def _bend_fences(plant: Plant) -> NDArray[np.bool_]:
    """(k,) the coefficients in which a fence is not linear, so that their ends may not be the worst."""
    if plant.scene(1).swept.any():  # two plants may pass on either side of what one between them meets
        return np.ones(plant.k, bool)
    return _bend(plant.coefficients.fences, 2, plant.k)


def _bend(function: ca.Function, place: int, k: int) -> NDArray[np.bool_]:
    """The coefficients in which a function is not linear. They begin its input at this place."""
    inputs = function.sx_in()
    values, coefficients = function(*inputs), [inputs[place][i] for i in range(k)]
    bent = [reads(ca.densify(ca.jacobian(values, each)), [each]).any() for each in coefficients]
    return np.array(bent, bool) | behind_jumps(values, coefficients).any(axis=0)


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
def _switching_error(plant: Plant, clock: Clock, z: Array) -> Array:
    """A signal is held, but a switch may flip on the way. What a flip in the middle adds is sampled."""
    world, error = plant.declared.world, np.zeros(plant.n)
    if not world.switches or clock.rate.stages == 1:
        return error
    half, plants = replace(clock, h=clock.h / 2), plant.corners[np.arange(len(z)) % len(plant.corners)]
    for j in range(world.n_signals - world.switches, world.n_signals):
        ends = []
        for order in (1, -1):
            point, others = z.copy(), np.hstack([plants, np.tile(plant.expected, (len(z), 1))])
            for value in world.signal_ranges[::order, j]:
                others[:, plant.k + j] = value
                point[:, : plant.n] = half.step_many(point, others)
            ends.append(point[:, : plant.n])
        error += np.nan_to_num(np.abs(ends[0] - ends[1]) / 2, posinf=0).max(axis=0)
    return error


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
