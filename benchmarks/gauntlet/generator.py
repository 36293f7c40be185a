"""Draws a plant from a seed. Large and slow plants are rare, because they take most of the time."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from benchmarks.gauntlet.blocks import CATALOGUE, Bench, Block, rotor
from benchmarks.gauntlet.draws import log_uniform, pick, signs, stream
from benchmarks.gauntlet.equipment import FIRST_SEED, equip
from benchmarks.gauntlet.extras import extend
from benchmarks.gauntlet.parameters import Coefficient, draw_uncertainty
from benchmarks.gauntlet.plant import Actuator, Plant, Units, Upsets
from benchmarks.gauntlet.vehicles import VEHICLES, Vehicle

STATES = {1: 27, 2: 38, 3: 13, 4: 14, 5: 2.2, 6: 2.2, 7: 0.8, 8: 0.8, 9: 0.4, 10: 0.4, 11: 0.4, 12: 0.8}
SETTLING = {(3, 10): 14, (10, 100): 77, (100, 1000): 7.3, (1000, 20_000): 1.5, (20_000, 20_000): 0.2}
SLOWEST_LARGE = 1000  # steps to settle with more than 4 states: both extremes at once would take minutes
MOST_ACTIONS = 6
EXTRAS = 0.35  # the share of plants that get signals, context, the time or limits of any shape
ROTORS = 0.05  # the share whose first block turns freely


class Structure(NamedTuple):
    names: list[str]
    blocks: list[Block]
    firsts: list[int]  # where each block's states begin
    one_sided: list[bool]
    coefficients: list[Coefficient]


def draw(seed: int) -> Plant:
    plant, make = _row(seed), pick(stream(seed, "vehicle"), VEHICLES)
    if make is not None:
        plant = _vehicle(plant, make)
    plant = extend(plant, wanted=bool(stream(seed, "extras").random() < EXTRAS))
    return equip(plant) if seed >= FIRST_SEED else plant


def _row(seed: int) -> Plant:
    stepped = bool(stream(seed, "stepped").random() < 0.2)
    structure = _structure(seed, stepped)
    blocks, placed = structure.blocks, list(zip(structure.firsts, structure.blocks, strict=True))
    uncertainty = draw_uncertainty(stream(seed, "parameters"), structure.coefficients)
    equations = tuple(rate.format(*uncertainty.expressions) for block in blocks for rate in block.rates)
    n, m = len(equations), len(blocks)
    low, high = np.array([limits for block in blocks for limits in block.limits]).T
    outputs = [first + block.output for first, block in placed]
    still = [first + i for first, block in placed for i in block.still]

    start, goal = _task(stream(seed, "task"), blocks)
    dt, settle = _pace(stream(seed, "pace"), blocks, n, stepped)
    actuators = tuple(
        _actuator(stream(seed, "actuator", j), one_sided) for j, one_sided in enumerate(structure.one_sided)
    )
    angles = [0] if structure.names[0] == "rotor" else []
    # A slanted limit on an angle would differ from turn to turn.
    constraints = (
        None if angles else _constraints(stream(seed, "constraints"), n, outputs, still, start, goal)
    )
    upsets = _upsets(seed, n, m, dt)
    odd_units = stream(seed, "odd units").random() < 0.6
    units = _units(stream(seed, "units") if odd_units else None, n, actuators, list(uncertainty.ranges))
    dtype = pick(stream(seed, "dtype"), {np.float64: 85, np.float32: 15})
    prior = pick(stream(seed, "prior"), {"nonlinear": 88, "linear": 12})
    placement = pick(stream(seed, "placement"), {"corner": 35, "inside": 20, "worst": 45})
    change = pick(stream(seed, "change"), {"redrawn": 30, "kept": 35, "never": 35})
    seeker = pick(stream(seed, "seeker"), {"filter": 65, "SafeMPC": 35})

    present = {
        "one-sided action": any(structure.one_sided),
        "dead band": any(actuator.dead_band for actuator in actuators),
        "saturation": any(actuator.saturation < 1 for actuator in actuators),
        "constraints": constraints is not None,
        "from_step": stepped,
        "odd units": odd_units,
        "float32": dtype is np.float32,
        "linear prior": prior == "linear",
        **{name: bound is not None for name, bound in upsets._asdict().items()},
    }
    features = {
        *_sizes(n, m, len(uncertainty.ranges), settle),
        *(f"block: {name}" for name in structure.names),
        *(f"dynamics: {feature}" for block in blocks for feature in block.features),
        *(f"parameter form: {form}" for form in uncertainty.forms),
        *(f"with: {name}" for name, there in present.items() if there),
        f"truth: {placement}",
        f"between episodes: {change}",
        f"goal run: {seeker}",
    }
    return Plant(
        seed=seed,
        blocks=tuple(structure.names),
        features=tuple(sorted(features)),
        equations=equations,
        actuators=actuators,
        ranges=uncertainty.ranges,
        low=low,
        high=high,
        constraints=constraints,
        outputs=outputs,
        start=start,
        goal=goal,
        dt=dt,
        settle=settle,
        stepped=stepped,
        units=units,
        upsets=upsets,
        dtype=dtype,
        prior=prior,
        placement=placement,
        change=change,
        seeker=seeker,
        angles=angles,
    )


def _vehicle(row: Plant, make: Callable[[Bench], Vehicle]) -> Plant:
    """In place of a row of blocks, whose dtype, prior, truth and seeker it keeps."""
    seed, coefficients = row.seed, []
    vehicle = make(Bench(stream(seed, make.__name__), [], "", None, coefficients, row.stepped, False))
    uncertainty = draw_uncertainty(stream(seed, "parameters"), coefficients)
    n, m, settle = len(vehicle.rates), len(vehicle.outputs), round(log_uniform(stream(seed, "pace"), 28, 60))
    dt, actuators = vehicle.settling / settle, (Actuator(-1.0),) * m
    bounds = {
        name: each for name, each in _upsets(seed, n, m, dt)._asdict().items() if name in vehicle.upsets
    }
    stepped, odd_units = row.stepped or bool(vehicle.clips), "with: odd units" in row.features
    kept = ("truth", "between episodes", "with: odd units", "with: float32", "with: linear prior")
    features = {
        *_sizes(n, m, len(uncertainty.ranges), settle),
        f"vehicle: {make.__name__}",
        *(f"parameter form: {form}" for form in uncertainty.forms),
        *(f"with: {name}" for name, bound in bounds.items() if bound is not None),
        *(["with: from_step"] if stepped else []),
        *(feature for feature in row.features if feature.startswith(kept)),
    }
    low, high = np.array(vehicle.limits).T
    return replace(
        row,
        blocks=(make.__name__,),
        features=tuple(sorted(features)),
        equations=tuple(rate.format(*uncertainty.expressions) for rate in vehicle.rates),
        actuators=actuators,
        ranges=uncertainty.ranges,
        low=low,
        high=high,
        constraints=None,
        outputs=vehicle.outputs,
        start=vehicle.steady[vehicle.outputs],
        goal=vehicle.goal,
        dt=dt,
        settle=settle,
        stepped=stepped,
        units=_units(stream(seed, "units") if odd_units else None, n, actuators, list(uncertainty.ranges)),
        upsets=Upsets(*map(bounds.get, Upsets._fields)),
        world=vehicle.world,
        angles=list(vehicle.angles),
        clips=dict(vehicle.clips),
        vehicle=make.__name__,
        steady=vehicle.steady,
    )


def _sizes(n: int, m: int, parameters: int, settle: int) -> list[str]:
    return [
        _band("states", n, (1, 2, 4, 7, 12), 1),
        _band("actions", m, (1, 3, 6), 1),
        _band("parameters", parameters, (0, 5, 12, 32), 0),
        _band("steps to settle", settle, (10, 100, 1000, 20_000), 3),
    ]


def _band(name: str, value: int, tops: tuple[int, ...], bottom: int) -> str:
    top = min(each for each in tops if value <= each)
    bottom = max([bottom, *(each + 1 for each in tops if each < value)])
    return f"{name}: {top}" if bottom == top else f"{name}: {bottom} to {top}"


def _structure(seed: int, stepped: bool) -> Structure:
    """Blocks in a row, each loaded by the output of the one before."""
    sizes = stream(seed, "sizes")
    n, first, neighbour = pick(sizes, STATES), 0, None
    structure = Structure([], [], [], [], [])
    while first < n:
        j = len(structure.blocks)
        smallest = n - first - 4 * (MOST_ACTIONS - j - 1)  # so that the actions left can cover the rest
        weights = {1: 1, 2: 3, 3: 1, 4: 1.5, 6: 0.5}
        size = pick(sizes, {k: weight for k, weight in weights.items() if smallest <= k <= n - first})
        rng = stream(seed, "block", j)
        make = pick(rng, CATALOGUE[size])
        if not j and stream(seed, "rotor").random() < ROTORS:
            make, size = rotor, 2
        states = [f"z[{first + i}]" for i in range(size)]
        bench = Bench(rng, states, f"w[{j}]", neighbour, structure.coefficients, stepped, rng.random() < 0.2)
        block = make(bench)
        structure.names.append(make.__name__)
        structure.blocks.append(block)
        structure.firsts.append(first)
        structure.one_sided.append(bench.one_sided)
        first, neighbour = first + size, states[block.output]
        if make is rotor:
            neighbour = f"sin({neighbour})"
    return structure


def _task(rng: Generator, blocks: list[Block]) -> tuple[Array, Array]:
    """The outputs' start and goal, on opposite sides."""
    side = signs(rng, len(blocks)) * [block.reach for block in blocks]
    return -side * rng.uniform(0.1, 0.5, len(blocks)), side * rng.uniform(0.4, 0.8, len(blocks))


def _pace(rng: Generator, blocks: list[Block], n: int, stepped: bool) -> tuple[float, int]:
    """dt, and the steps to settle. No block is sampled more coarsely than it can be controlled."""
    settling = max(block.settling for block in blocks)
    longest = min(block.longest_dt for block in blocks) * (0.5 if stepped else 1)
    settle = max(round(log_uniform(rng, *pick(rng, SETTLING))), math.ceil(settling / longest))
    if n > 4:
        settle = min(settle, SLOWEST_LARGE)
    return settling / settle, settle


def _actuator(rng: Generator, one_sided: bool) -> Actuator:
    dead_band, saturation = round(rng.uniform(0.03, 0.15), 2), round(rng.uniform(0.6, 0.9), 2)
    return Actuator(
        low=0.0 if one_sided else -1.0,
        dead_band=dead_band if rng.random() < 0.08 else 0.0,
        saturation=saturation if rng.random() < 0.1 else 1.0,
    )


def _constraints(
    rng: Generator, n: int, outputs: list[int], still: list[int], start: Array, goal: Array
) -> tuple[Array, Array] | None:
    """Slanted limits, on states whose rests are known, so that the start and the goal stay inside."""
    count = pick(rng, {0: 80, 1: 10, 2: 5, 4: 4, 20: 1})
    if not count or len(outputs + still) < 2:
        return None
    C = np.zeros((count, n))
    C[:, outputs + still] = rng.normal(size=(count, len(outputs + still)))
    C /= np.linalg.norm(C, axis=1, keepdims=True)
    at_rest = np.maximum(C[:, outputs] @ start, C[:, outputs] @ goal)
    return C, at_rest + rng.uniform(0.2, 0.5, count) + 0.4 * np.abs(C[:, still]).sum(axis=1)


def _upsets(seed: int, n: int, m: int, dt: float) -> Upsets:
    def bound(name: str, chance: float, count: int, low: float, high: float) -> Array | None:
        rng = stream(seed, name)
        return log_uniform(rng, low, high) * rng.uniform(0.5, 1, count) if rng.random() < chance else None

    return Upsets(
        sensor_noise=bound("sensor_noise", 0.3, n, 2e-4, 1e-2),
        disturbance=bound("disturbance", 0.25, m, 5e-3, 6e-2),
        model_error=bound("model_error", 0.35, n, 3e-3 * dt, 5e-2 * dt),
    )


def _units(rng: Generator | None, n: int, actuators: tuple[Actuator, ...], names: list[str]) -> Units:
    m = len(actuators)
    if rng is None:
        return Units(np.ones(n), np.zeros(n), np.ones(m), np.zeros(m), dict.fromkeys(names, 1.0), 1.0)
    seconds, state, action = (
        10 ** rng.uniform(-4, 4),
        10 ** rng.uniform(-4, 5, n),
        10 ** rng.uniform(-3, 4, m),
    )
    # Kelvins and pascals are far from zero.
    state_zero = state * (rng.random(n) < 0.3) * 10 ** rng.uniform(0, 2.5, n)
    action_zero = action * (rng.random(m) < 0.15) * 10 ** rng.uniform(0, 1, m)
    parameter = {name: float(10 ** rng.uniform(-6, 6)) for name in names}
    return Units(state, state_zero, action, action_zero, parameter, float(seconds))
