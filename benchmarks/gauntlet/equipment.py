"""Draws a plant's hardware, in sizes that an engineer could control it with."""

from dataclasses import replace

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from benchmarks.gauntlet.draws import log_uniform, pick, signs, stream
from benchmarks.gauntlet.episodes import free_start
from benchmarks.gauntlet.hardware import Hardware, Sensor
from benchmarks.gauntlet.model import Model, middle_model
from benchmarks.gauntlet.plant import FAST, Plant

FIRST_SEED = 100_000
KITS = {
    ("sensors",): 28,
    ("delay",): 10,
    ("rate",): 10,
    ("sensors", "delay"): 15,
    ("sensors", "rate"): 10,
    ("delay", "rate"): 7,
    ("sensors", "delay", "rate"): 20,
}
PARKING = ("unicycle", "bicycle", "follower")  # the library refuses these with sensors or a delay
LONGEST_LAG, MOST_DELAY = 0.5, 8  # in response times, and in steps
MOST_PARAMETERS = 32
FAINT = 1e-3  # a state that moves the readings' derivatives by less is not revealed
BENDS = (
    "{s} + {c} * {s} ** 3 / 2",
    "tanh({c} * {s}) / {c}",
    "exp({c} * {s}) / {c}",
    "{s} + {c} * sin(2 * {s}) / 2",
)


def equip(plant: Plant) -> Plant:
    """Every plant from `FIRST_SEED` up gets some."""
    seed, middle = plant.seed, middle_model(plant)
    response, kit = _response_time(middle), set(pick(stream(seed, "kit"), KITS))
    if plant.vehicle in PARKING:
        kit = {"rate"}
    if plant.dt > LONGEST_LAG * response:
        kit = kit - {"delay"} or {"rate"}
    hardware, names = Hardware(), set[str]()
    if "sensors" in kit:
        plant, hardware, names = _sense(middle)
    if "delay" in kit:
        lag = stream(seed, "delay").uniform(0.05, 0.8 * LONGEST_LAG) * response
        hardware = replace(hardware, delay=int(np.clip(round(lag / plant.dt), 1, MOST_DELAY)))
        names.add("delay of 1 step" if hardware.delay == 1 else "delay of several steps")
    if "rate" in kit:
        hardware = replace(hardware, rate=_rate(stream(seed, "rate"), plant, response))
    features = {*plant.features, *(f"hardware: {name}" for name in kit | names)}
    features.add(f"kit: {' + '.join(sorted(kit))}")
    return replace(plant, hardware=hardware, features=tuple(sorted(features)))


def _response_time(middle: Model) -> float:
    """A fifth of the settling time, or less if a mode grows or turns faster than that."""
    plant = middle.plant
    poles = np.concatenate([np.linalg.eigvals(middle.slopes(*middle.rest(each))[0]) for each in plant.stops])
    return 1 / max(5 / plant.settling, poles.real.max(), np.abs(poles.imag).max())


def _rate(rng: Generator, plant: Plant, response: float) -> Array:
    """Of several actions, some may have no limit."""
    crossing = log_uniform(rng, 0.3, 1.5) * response * rng.uniform(0.7, 1, plant.m)
    rate = (1 - plant.action_low) * np.minimum(plant.dt / crossing, 0.8)
    free = (rng.random(plant.m) < 0.25) & (np.arange(plant.m) != rng.integers(plant.m))
    return np.where(free, np.inf, rate)


def _sense(middle: Model) -> tuple[Plant, Hardware, set[str]]:
    """The plant with its sensors' parameters, the sensors, and their features' names."""
    plant, seed, rng = middle.plant, middle.plant.seed, stream(middle.plant.seed, "sensors")
    share = pick(rng, {0.0: 60, 0.4: 25, 1.0: 15})
    read = [i for i in range(plant.n) if i in plant.outputs or rng.random() < share]
    sensors, names = _shape(
        stream(seed, "shapes"), plant, _revealing(middle, [_plain(plant, i) for i in read])
    )
    sensors = _revealing(middle, sensors)  # a mixture may have hidden a mode
    plant, sensors, doubts = _miscalibrate(stream(seed, "calibration"), plant, sensors)
    names |= doubts | ({"hidden states"} if len({each.state for each in sensors}) < plant.n else set())

    rng = stream(seed, "reading noise")
    size = log_uniform(rng, 1e-4, 5e-3) * rng.uniform(0.5, 1, len(sensors))
    manner = pick(rng, {"hostile": 50, "quantised": 25, "biased": 18, None: 7})
    gaussian = rng.random() < 0.18
    if gaussian and rng.random() < 0.6:
        manner = None
    rng = stream(seed, "glitches")
    glitches = tuple(kind for kind in ("dropped", "wild") if rng.random() < 0.15)
    start, kind = _start_box(stream(seed, "start box"), middle, sensors)
    names |= {kind, *(f"{glitch} readings" for glitch in glitches)}
    names |= {f"{manner} noise"} if manner else set() if gaussian else {"no noise"}
    names |= {"Gaussian noise"} if gaussian else set()
    hardware = Hardware(
        sensors=tuple(sensors),
        noise=size if manner else None,
        manner=manner or "hostile",
        deviation=size / 2 if gaussian else None,
        glitches=glitches,
        start=start,
    )
    features = tuple(each for each in plant.features if each != "with: sensor_noise")
    return replace(plant, upsets=plant.upsets._replace(sensor_noise=None), features=features), hardware, names


def _plain(plant: Plant, i: int) -> Sensor:
    return Sensor(f"z[{i}]", i, float(plant.units.state_zero[i]), float(plant.units.state[i]))


def _showing(rng: Generator, plant: Plant, sensor: Sensor, value: str) -> Sensor:
    """With odd units, it shows something like volts or counts."""
    if "with: odd units" not in plant.features:
        return Sensor(value, sensor.state, 0.0, 1.0)
    unit = float(10 ** rng.uniform(-3, 4))
    return Sensor(value, sensor.state, unit * float(rng.random() < 0.3) * rng.uniform(1, 30), unit)


def _revealing(middle: Model, sensors: list[Sensor]) -> list[Sensor]:
    """With a sensor added for each state in turn that these leave hidden, at the start or at the goal."""
    plant = middle.plant
    for outputs in (plant.start, plant.goal):
        z, w = middle.rest(outputs)
        A = middle.slopes(z, w)[0]
        for i in range(plant.n):
            more = [*sensors, _plain(plant, i)]
            if _rank(A, z, sensors) < _rank(A, z, more):
                sensors = more
    return sensors


def _rank(A: Array, z: Array, sensors: list[Sensor]) -> int:
    """How many directions of the state they reveal."""
    values = Hardware(tuple(sensors)).values(FAST)
    C = np.array([np.subtract(values(z + step, {}), values(z - step, {})) for step in 1e-4 * np.eye(len(z))])
    rows = [C.T / 2e-4 @ np.linalg.matrix_power(A, k) for k in range(min(len(z), 6))]
    return int(np.linalg.matrix_rank(np.vstack(rows), tol=FAINT))


def _is_free(plant: Plant, i: int) -> bool:
    """Whether the state goes on for ever, so that a gain's error or a bend would too."""
    return i in plant.angles or (plant.vehicle == "car" and i == 0)


def _shape(rng: Generator, plant: Plant, sensors: list[Sensor]) -> tuple[list[Sensor], set[str]]:
    mixes, bends, shaped, names = rng.random() < 0.3, rng.random() < 0.3, [], set()
    for sensor in sensors:
        i, value = sensor.state, sensor.value
        others = [j for j in range(plant.n) if j != i and not _is_free(plant, j)]
        if i in plant.angles and rng.random() < 0.4:
            shaped += [_showing(rng, plant, sensor, f"{name}({value})") for name in ("sin", "cos")]
            names.add("sine and cosine")
            continue
        if mixes and others and not _is_free(plant, i) and rng.random() < 0.75:
            value += f" + {signs(rng, 1)[0] * rng.uniform(0.1, 0.4):.2f} * z[{rng.choice(others)}]"
            names.add("mixed readings")
        if bends and not _is_free(plant, i) and rng.random() < 0.75:
            value = BENDS[rng.integers(len(BENDS))].format(s=f"({value})", c=f"{rng.uniform(0.15, 0.4):.2f}")
            names.add("nonlinear readings")
        shaped.append(sensor if value == sensor.value else _showing(rng, plant, sensor, value))
    return shaped, names


def _miscalibrate(
    rng: Generator, plant: Plant, sensors: list[Sensor]
) -> tuple[Plant, list[Sensor], set[str]]:
    """A gain or an offset becomes a parameter, on up to two of the sensors."""
    ranges, units, sensors, names = dict(plant.ranges), dict(plant.units.parameter), list(sensors), set()
    for j in rng.permutation(len(sensors))[: pick(rng, {0: 75, 1: 18, 2: 7})]:
        kind, size = pick(rng, {"gain": 1, "offset": 1}), log_uniform(rng, 0.004, 0.03)
        if _is_free(plant, sensors[j].state) or len(ranges) == MOST_PARAMETERS:
            continue
        name, sign, usual = f"{kind}{j}", *(("*", 1) if kind == "gain" else ("+", 0))
        sensors[j] = _showing(rng, plant, sensors[j], f"({sensors[j].value}) {sign} p['{name}']")
        ranges[name], units[name] = (usual - size, usual + size), sensors[j].unit
        names.add(f"uncertain {kind}")
    return replace(plant, ranges=ranges, units=plant.units._replace(parameter=units)), sensors, names


def _start_box(rng: Generator, middle: Model, sensors: list[Sensor]) -> tuple[Array | None, str]:
    """Round the rest at the start. It may be left out if each state has limits or is shown as it is."""
    plant = middle.plant
    shown = np.isin(np.arange(plant.n), [each.state for each in sensors if each.plain])
    widths = log_uniform(rng, 0.005, 0.08) * rng.uniform(0.5, 1, plant.n)
    kind = pick(rng, {"start near a rest": 55, "start open where read": 25, "no start": 20})
    if kind == "no start" and (shown | np.isfinite(plant.high - plant.low)).all():
        return None, kind
    if kind == "start near a rest" or shown.all() or not shown.any():
        kind = "start near a rest"
    else:
        kind, widths = "start open where read", np.where(shown, np.inf, widths)
    return free_start(middle, None) + np.outer([-1, 1], widths), kind
