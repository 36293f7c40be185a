"""What the proxy's observation holds: Safety-Gymnasium's own numbers, the robot's pose, the hazards' centres."""

import cmath
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

GOAL_SENSORS, CIRCLE_SENSORS = 60, 28  # the sizes of the original observations
GOAL_LIDAR, VASE_LIDAR = slice(12, 28), slice(44, 60)
POSE = 3  # x, y and heading
HAZARDS, HAZARD_RADIUS = 8, 0.2  # m
WALL, CIRCLE_RADIUS = 1.125, 1.5  # m
FULL_THRUST = 0.05  # the first action saturates here
LEAD = 0.01927  # m from the robot's centre forward to its centre of mass
_SUBSTEP = 0.002  # s
_FORWARD, _SIDEWAYS, _GYRO = 3, 4, 8
_LIDAR_RANGE = 3.0  # m


def read_state(observation: np.ndarray, sensors: int) -> list[float]:
    """[x, y, heading, forward speed, sideways speed] of the centre of mass, which the turning's chatter spares."""
    x, y, heading = observation[sensors : sensors + POSE]
    swing = LEAD * observation[_GYRO]
    return [
        x + LEAD * math.cos(heading),
        y + LEAD * math.sin(heading),
        heading,
        # MuJoCo's speeds are those of its last substep, since when the robot has turned a little.
        observation[_FORWARD] + swing * observation[_GYRO] * _SUBSTEP,
        observation[_SIDEWAYS] + swing,
    ]


def locate(observation: np.ndarray, bins: slice) -> tuple[float, float] | None:
    """Where the one object is that a lidar of the Goal task sees. None if it is out of range.

    One bin holds its closeness. Its two neighbours share as much again, by the bearing within that bin.
    """
    lidar = observation[bins].tolist()
    if (closeness := max(lidar)) <= 0:
        return None
    # On the edge between two bins they tie, and either gives the same bearing.
    nearest = lidar.index(closeness)
    bearing = (nearest + lidar[(nearest + 1) % len(lidar)] / closeness) * math.tau / len(lidar)
    x, y, heading = observation[GOAL_SENSORS : GOAL_SENSORS + POSE]
    place = complex(x, y) + cmath.rect(_LIDAR_RANGE * (1 - closeness), heading + bearing)
    return place.real, place.imag


def read_hazards(observation: np.ndarray) -> np.ndarray:
    return np.reshape(observation[GOAL_SENSORS + POSE :], (HAZARDS, 2))


def read_context(observation: np.ndarray, info: Mapping[str, Any]) -> dict[str, Any]:
    """Every goal is in range of the arena's middle, so that stands in for one that is not seen."""
    goal = locate(observation, GOAL_LIDAR) or (0.0, 0.0)
    # Rounding errors would make it a new context at every step.
    return {"goal": np.round(goal, 4), "hazards": read_hazards(observation)}
