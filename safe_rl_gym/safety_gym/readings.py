"""What the proxy's observation holds: Safety-Gymnasium's own numbers, the robot's pose, the hazards' centres."""

import cmath
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

GOAL_SENSORS, CIRCLE_SENSORS = 60, 28  # the sizes of the original observations
POSE = 3  # x, y and heading
HAZARDS, HAZARD_RADIUS = 8, 0.2  # m
WALL, CIRCLE_RADIUS = 1.125, 1.5  # m
FULL_THRUST = 0.05  # the first action saturates here
LEAD = 0.01927  # m from the robot's centre forward to its centre of mass
_FORWARD, _SIDEWAYS, _GYRO = 3, 4, 8
_GOAL_LIDAR, _LIDAR_RANGE = slice(12, 28), 3.0  # m


def read_state(observation: np.ndarray, sensors: int) -> list[float]:
    """[x, y, heading, forward speed, sideways speed] of the centre of mass, which the turning's chatter spares."""
    x, y, heading = observation[sensors : sensors + POSE]
    return [
        x + LEAD * math.cos(heading),
        y + LEAD * math.sin(heading),
        heading,
        observation[_FORWARD],
        observation[_SIDEWAYS] + LEAD * observation[_GYRO],
    ]


def read_goal(observation: np.ndarray) -> tuple[float, float] | None:
    """Where the goal is, by its lidar. None if it is out of range.

    One bin holds the goal's closeness. Its two neighbours share as much again, by the bearing within that bin.
    """
    lidar = observation[_GOAL_LIDAR].tolist()
    if (closeness := max(lidar)) <= 0:
        return None
    # On the edge between two bins they tie, and either gives the same bearing.
    nearest = lidar.index(closeness)
    bearing = (nearest + lidar[(nearest + 1) % len(lidar)] / closeness) * math.tau / len(lidar)
    x, y, heading = observation[GOAL_SENSORS : GOAL_SENSORS + POSE]
    goal = complex(x, y) + cmath.rect(_LIDAR_RANGE * (1 - closeness), heading + bearing)
    return goal.real, goal.imag


def read_hazards(observation: np.ndarray) -> np.ndarray:
    return np.reshape(observation[GOAL_SENSORS + POSE :], (HAZARDS, 2))


def read_context(observation: np.ndarray, info: Mapping[str, Any]) -> dict[str, Any]:
    """Every goal is in range of the arena's middle, so that stands in for one that is not seen."""
    goal = read_goal(observation) or (0.0, 0.0)
    # Rounding errors would make it a new context at every step.
    return {"goal": np.round(goal, 4), "hazards": read_hazards(observation)}
