"""The Point robot's equations, and the two tasks as problems.

The constants are those of Safety-Gymnasium's point.xml. The bounds come from logged steps, with a margin.
"""

import math
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from safe_rl_gym.obstacles import discs
from safe_rl_gym.problem import Problem
from safe_rl_gym.safety_gym import readings
from safe_rl_gym.safety_gym.readings import FULL_THRUST, LEAD

DT = 0.02
_MASS, _DAMPING, _GEAR = 0.005189, 0.01, 0.3  # kg, N s/m, and N per unit of action
# A robot is certified by coming to rest, so every error in its motion is a factor of a speed or an action.
_SIGNALS = {
    "turn_gain": (1.6, 3.0),  # rad/s per unit of action: the servo lags most when it is reversed
    "chatter": (-0.2, 0.2),  # rad/s while it steers: the servo's chatter swallows a small action
    "wobble": (-0.04, 0.04),  # rad/s at any time
    "thrust": (0.94, 1.03),
    "bump": (-0.01, 0.18),  # 1/s of further drag, as from the vase
    "slip": (-0.25, 0.25),  # 1/s: the sideways speed becomes forward speed as a turn dies away
    "surge": (-0.05, 0.05),  # m/s^2 per unit of the turning action
    "skid": (-0.05, 0.05),  # the same, sideways
}
# Errors that do not add up from step to step. MuJoCo's Euler steps put the position a millisecond of travel ahead,
# and a turn runs on for up to 0.005 rad after its action has ended, which also turns the speeds.
_SENSOR_NOISE = (1.5e-3, 1.5e-3, 5e-3, 0.0, 7.5e-3)
_SLIDE = 0.47  # s: the shortest slide, in m per m/s
_BRAKE = 0.4  # units of action per m/s
# The cost is charged at the robot's centre, and the state is at its centre of mass.
_CLEARANCE = LEAD + 0.003
_TOP_SPEED = 2.0  # m/s; the drag allows 1.5
_ARENA = 3.0  # m from the middle. The tasks have no such limit, and nothing to gain beyond it
# The circling robot chases a point so many radians ahead of it, on an oval with these half-axes in m.
_OVAL, _AHEAD = (0.9, 1.7), 1.0


def _point(x: Any, u: Any, p: Mapping[str, Any]) -> list[Any]:
    _, _, heading, forward, sideways = x
    cos, sin = np.cos(heading), np.sin(heading)
    steering = p["turn_gain"] * u[1] + p["chatter"] * np.tanh(10 * u[1])
    turning, drag = steering + p["wobble"], _DAMPING / _MASS + p["bump"]
    push = p["thrust"] * _GEAR / _MASS * u[0] + p["surge"] * u[1]
    # The damping acts at the centre, which a turn swings round the centre of mass.
    side_push = _DAMPING / _MASS * LEAD * steering + p["skid"] * u[1]
    return [
        forward * cos - sideways * sin,
        forward * sin + sideways * cos,
        turning,
        push - drag * forward + (turning + p["slip"]) * sideways,
        side_push - drag * sideways - turning * forward,
    ]


def _brake(x: Any, p: Mapping[str, Any]) -> list[Any]:
    """The derived brake would also steer by the sideways speed, which is too noisy to come to rest on."""
    return [-_BRAKE * x[3], 0.0]


def _problem(sensors: int, x_limit: float, **task: Any) -> Problem:
    limits = np.array([x_limit, _ARENA, math.inf, _TOP_SPEED, _TOP_SPEED])
    return Problem.from_ode(
        _point,
        DT,
        state_limits=(-limits, limits),
        action_limits=((-FULL_THRUST, -1.0), (FULL_THRUST, 1.0)),
        signals=_SIGNALS,
        sensor_noise=_SENSOR_NOISE,
        angles=[2],
        backup=_brake,
        state_from_observation=partial(readings.read_state, sensors=sensors),
        state_names=["x", "y", "heading", "forward speed", "sideways speed"],
        **task,
    )


@cache
def goal_problem() -> Problem:
    return _problem(
        readings.GOAL_SENSORS,
        _ARENA,
        constraints=_outside_hazards,
        context={"goal": (0.0, 0.0), "hazards": np.full((readings.HAZARDS, 2), 10.0)},
        context_from=readings.read_context,
        goal=_goal_in_context,
        state_weights=(1.0, 1.0, 0.0, 0.0, 0.0),
    )


@cache
def circle_problem() -> Problem:
    return _problem(
        readings.CIRCLE_SENSORS,
        readings.WALL - _CLEARANCE,
        cost=_chasing_cost,
        context={"lure": (0.0, 0.0)},
        context_from=_place_lure,
    )


def _outside_hazards(x: Any, u: Any, p: Mapping[str, Any]) -> Any:
    """And for where a sideways slide ends: the brake cannot stop one, and the planner must know that."""
    slid = x[:2] + _SLIDE * x[4] * np.array([-np.sin(x[2]), np.cos(x[2])])
    radius = readings.HAZARD_RADIUS + _CLEARANCE
    return np.concatenate([discs(place, p["hazards"], radius) for place in (x[:2], slid)])


def _goal_in_context(time: float, context: Mapping[str, Any]) -> list[float | None]:
    return [*context["goal"], None, None, None]


def _place_lure(observation: np.ndarray, info: Mapping[str, Any]) -> dict[str, Any]:
    x, y = observation[readings.CIRCLE_SENSORS :][:2] / np.array(_OVAL)
    angle = math.atan2(y, x) + _AHEAD
    return {"lure": (_OVAL[0] * math.cos(angle), _OVAL[1] * math.sin(angle))}


def _chasing_cost(x: Any, u: Any, goal: Any, p: Mapping[str, Any]) -> Any:
    """The task's own reward is far from concave, and the planner earns a quarter as much by following that."""
    return np.sum((x[:2] - p["lure"]) ** 2) + 1e-3 * ((u[0] / FULL_THRUST) ** 2 + u[1] ** 2)
