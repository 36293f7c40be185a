"""Tells the library about a plant, as a user would: in the user's units, through the documented keywords."""

from typing import Any

import numpy as np

from benchmarks.gauntlet.plant import TRACEABLE, Plant
from benchmarks.gauntlet.simulator import action_limits
from safe_rl_gym import Problem


def equations(plant: Plant) -> Any:
    """`ode(x, u, p)`, or `step(x, u, p)` for a stepped plant."""
    rates, drive, units = plant.rates(TRACEABLE), plant.drive(TRACEABLE), plant.units
    state, state_zero = units.state.tolist(), units.state_zero.tolist()
    action, action_zero = units.action.tolist(), units.action_zero.tolist()

    def function(x: Any, u: Any, p: Any) -> list:
        z = [(x[i] - state_zero[i]) / state[i] for i in range(plant.n)]
        v = [(u[j] - action_zero[j]) / action[j] for j in range(plant.m)]
        found = rates(z, drive(v), {name: p[name] / unit for name, unit in units.parameter.items()})
        if plant.stepped:
            return [x[i] + state[i] * plant.dt * found[i] for i in range(plant.n)]
        return [state[i] / units.seconds * found[i] for i in range(plant.n)]

    return function


def declare(plant: Plant) -> Problem:
    units, upsets = plant.units, plant.upsets
    goal = np.zeros(plant.n)
    goal[plant.outputs] = plant.goal
    goal = units.state_zero + units.state * goal
    keywords: dict[str, Any] = {
        "state_limits": tuple(units.state_zero + units.state * limit for limit in (plant.low, plant.high)),
        "action_limits": action_limits(plant),
        "goal": {i: float(goal[i]) for i in plant.outputs},
    }
    for name, bound in upsets._asdict().items():
        if bound is not None:
            keywords[name] = bound * (units.action if name == "disturbance" else units.state)
    if plant.constraints is not None:
        C = plant.constraints[0] / units.state
        keywords["constraints"] = (C, plant.constraints[1] + C @ units.state_zero)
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
