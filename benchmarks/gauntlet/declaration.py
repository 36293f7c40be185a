"""Tells the library about a plant, as a user would: in the user's units, through the documented keywords."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.gauntlet.plant import TRACEABLE, Plant
from benchmarks.gauntlet.simulator import action_limits
from benchmarks.gauntlet.surroundings import Surroundings
from safe_rl_gym import Problem


def _normal(plant: Plant, x: Any, u: Any, p: Any) -> tuple[list, list, dict]:
    """z, v and p, in normal units."""
    units = plant.units
    state, state_zero = units.state.tolist(), units.state_zero.tolist()
    action, action_zero = units.action.tolist(), units.action_zero.tolist()
    z = [(x[i] - state_zero[i]) / state[i] for i in range(plant.n)]
    v = [(u[j] - action_zero[j]) / action[j] for j in range(plant.m)]
    return z, v, {name: p[name] / unit for name, unit in units.parameter.items()}


def equations(plant: Plant) -> Any:
    """`ode(x, u, p)`, or `step(x, u, p)` for a stepped plant."""
    rates, drive, units = plant.rates(TRACEABLE), plant.drive(TRACEABLE), plant.units
    state = units.state.tolist()

    def function(x: Any, u: Any, p: Any) -> list:
        z, v, normal = _normal(plant, x, u, p)
        found = rates(z, drive(v), normal)
        if plant.stepped:
            following = [x[i] + state[i] * plant.dt * found[i] for i in range(plant.n)]
            for i, (low, high) in plant.clips.items():
                following[i] = np.maximum(following[i], state[i] * low)
                if high < math.inf:
                    following[i] = np.minimum(following[i], state[i] * high)
            return following
        return [state[i] / units.seconds * found[i] for i in range(plant.n)]

    return function


def _constraints(plant: Plant) -> Any:
    """`g(x, u, p)`, with the slanted limits too, as the keyword takes only one form."""
    fences = plant.fences(TRACEABLE)
    rows = list(zip(*(part.tolist() for part in plant.constraints), strict=True)) if plant.constraints else []

    def function(x: Any, u: Any, p: Any) -> list:
        z, v, normal = _normal(plant, x, u, p)
        slanted = [sum(c * each for c, each in zip(row, z, strict=True) if c) - d for row, d in rows]
        return [*fences(z, v, normal), *slanted, *(_obstacles(plant, x, p) if plant.world.obstacles else ())]

    return function


def _obstacles(plant: Plant, x: Any, p: Any) -> list:
    from safe_rl_gym import obstacles  # only here, as an older copy of the library lacks it

    world, values = plant.world, []
    position, (zero, unit) = [x[i] for i in world.plane], plant.context_units("")
    for kind in ("disc", "box", "polygon"):
        chosen, points = [each for each in world.obstacles if each.kind == kind], []
        for each in chosen:
            points.append(p[each.name] if each.name else zero + unit * each.points)
            if each.sway:
                swing = unit * np.sin(each.sway[2] / plant.units.seconds * p["time"])
                points[-1] = [
                    [a + each.sway[0] * swing, b + each.sway[1] * swing] for a, b in points[-1].tolist()
                ]
        margins = [unit * each.margin for each in chosen]
        if chosen and kind == "disc":
            values += list(obstacles.discs(position, [each[0] for each in points], margins))
        elif chosen and kind == "box":
            values += list(
                obstacles.boxes(position, *([each[k] for each in points] for k in (0, 1)), margins)
            )
        elif chosen:
            values += list(obstacles.polygons(position, points, margins))
    return values


def _goal(plant: Plant) -> Any:
    units = plant.units

    def at(outputs: np.ndarray) -> dict[int, float]:
        goal = units.state_zero[plant.outputs] + units.state[plant.outputs] * outputs
        return dict(zip(plant.outputs, goal.tolist(), strict=True))

    def moving(time: float) -> dict[int, float]:
        """It weaves its way from the start, and stays at the goal."""
        share = min(time / units.seconds / (0.7 * plant.settling), 1)
        return at(plant.start + (share + 0.15 * math.sin(3 * math.pi * share)) * (plant.goal - plant.start))

    return {"fixed": at(plant.goal), "moving": moving, "none": None}[plant.world.aim]


def _world(plant: Plant) -> dict[str, Any]:
    """The keywords for what surrounds the plant, with none that it has no need of."""
    world, unit, n = plant.world, plant.units.parameter, plant.readings
    context = Surroundings(plant, {}).told
    ends = np.cumsum([n, *map(np.size, context.values())]).tolist()

    def from_observation(observation: np.ndarray, info: Mapping[str, Any]) -> dict[str, Any]:
        parts = zip(context.items(), ends, ends[1:], strict=False)
        return {name: observation[start:end].reshape(value.shape) for (name, value), start, end in parts}

    readers = {"observation": from_observation, "info": lambda observation, info: info["context"]}
    keywords = {
        "signals": {
            name: (low * unit[name], high * unit[name]) for name, (low, high) in world.signals.items()
        },
        "context": context,
        "context_from": readers.get(world.telling),
        "state_from_observation": (lambda seen: seen[:n]) if world.telling == "observation" else None,
        "angles": plant.angles,
        "constraints": _constraints(plant) if world.fences or world.obstacles else None,
    }
    return {name: value for name, value in keywords.items() if value}


def sensors(plant: Plant) -> Any:
    """`h(x, p)`"""
    values = plant.hardware.values(TRACEABLE)

    def function(x: Any, p: Any) -> list:
        z, _, normal = _normal(plant, x, [0.0] * plant.m, p)
        found = zip(plant.hardware.sensors, values(z, normal), strict=True)
        return [x[each.state] if each.plain else each.zero + each.unit * value for each, value in found]

    return function


def _hardware(plant: Plant) -> dict[str, Any]:
    """The keywords for the hardware that it has."""
    hardware, units = plant.hardware, plant.units
    shown = np.array([each.unit for each in hardware.sensors])
    # sensor_std alone says that each state is read.
    whole = [each.value for each in hardware.sensors] == [f"z[{i}]" for i in range(plant.n)]
    implied = whole and hardware.deviation is not None
    keywords = {
        "sensors": sensors(plant) if hardware.sensors and not implied else None,
        "sensor_noise": None if hardware.noise is None else shown * hardware.noise,
        "sensor_std": None if hardware.deviation is None else shown * hardware.deviation,
        "start": None if hardware.start is None else tuple(units.state_zero + units.state * hardware.start),
        "delay": hardware.delay or None,
        "action_rate": None if hardware.rate is None else units.action * hardware.rate,
    }
    return {name: value for name, value in keywords.items() if value is not None}


def resting_action(plant: Plant, problem: Problem) -> np.ndarray:
    """What the library takes to have been sent before a reset, in normal units."""
    return (problem.resting_action - plant.units.action_zero) / plant.units.action


def declare(plant: Plant) -> Problem:
    units, upsets = plant.units, plant.upsets
    keywords: dict[str, Any] = {
        "state_limits": tuple(units.state_zero + units.state * limit for limit in (plant.low, plant.high)),
        "action_limits": action_limits(plant),
        "goal": _goal(plant),
    }
    for name, bound in upsets._asdict().items():
        if bound is not None:
            keywords[name] = bound * (units.action if name == "disturbance" else units.state)
    if plant.constraints is not None:
        C = plant.constraints[0] / units.state
        keywords["constraints"] = (C, plant.constraints[1] + C @ units.state_zero)
    keywords |= _world(plant) | _hardware(plant)
    if plant.prior != "nonlinear":
        keywords["prior"] = plant.prior

    ranges = {
        name: (low * units.parameter[name], high * units.parameter[name])
        for name, (low, high) in plant.ranges.items()
    }
    build = Problem.from_step if plant.stepped else Problem.from_ode
    arguments = (equations(plant), plant.dt * units.seconds, ranges)
    if plant.change == "never":
        try:
            return build(*arguments, **keywords, parameters_change="never")
        except TypeError as error:
            if "parameters_change" not in str(error):  # version 0.1.0 lacks it, and assumes one plant
                raise
    return build(*arguments, **keywords)
