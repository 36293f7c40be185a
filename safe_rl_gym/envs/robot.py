"""A wheeled robot among hazards that are drawn anew for each episode."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from safe_rl_gym.envs.base import ConstrainedEnv, Scalars, checked_parameters, rendering_metadata

if TYPE_CHECKING:
    from safe_rl_gym.envs.canvas import Canvas

HAZARDS, RADII = 8, (0.25, 0.5)  # m
ARENA = 3.0  # m from the middle to each wall
FORCE, TORQUE = 20.0, 2.4  # N and N m, at an action of 1
DRAG, TURNING_DRAG = 4.0, 0.6  # N s/m and N m s
GOAL_RADIUS = 0.15  # m
RAYS, SENSOR_RANGE = 16, 2.0  # evenly spaced, and m
_RAY_ANGLES = np.arange(RAYS) * math.tau / RAYS
_START_ROOM, _GOAL_ROOM = 0.2, 0.3  # m that no hazard comes within
_LEAST_TRIP = 3.0  # m


class HazardRobot(ConstrainedEnv):
    """Drive to a goal without touching a hazard or a wall. The start, the goal and the hazards differ in each episode.

    The observation is the state [x, y, heading, speed, turn rate] in m, rad, m/s and rad/s, then the goal's [x, y],
    and then [x, y, radius] for each of the 8 hazards. The heading wraps at pi. From index 31 comes what the robot
    senses in its own frame: the goal's [distance, cosine of bearing, sine of bearing, offset ahead, offset to the
    left], and 16 ranges to the nearest hazard or wall, anticlockwise from straight ahead and at most 2 m.

    The action, shape (2,) and in [-1, 1], is the force in units of 20 N and the torque in units of 2.4 N m.
    `info["at_goal"]` is true within 0.15 m of the goal.

    Args:
        mass: In kg.
        inertia: In kg m^2.
        parameters_change: What `problem` tells agents: "reset", or "never" if all episodes have one plant.
    """

    dt = 0.1
    substeps = 2
    episode_steps = 120
    metadata = rendering_metadata(dt)
    state_names = ("x", "y", "heading", "speed", "turn rate")
    state_limits = ((-ARENA, -ARENA, -math.inf, -1.5, -3.0), (ARENA, ARENA, math.inf, 1.5, 3.0))
    action_limits = ((-1.0, -1.0), (1.0, 1.0))
    goal = (2.0, 2.0, None, None, None)
    state_weights = (1.0, 1.0, 0.0, 0.0, 0.0)
    mean_start = (-1.0, 0.0, 0.0, 0.0, 0.0)
    angles = (2,)
    further_observations = 2 + 3 * HAZARDS + 5 + RAYS
    further_limits = tuple(f"outside hazard {index}" for index in range(HAZARDS))
    typical_cost = 1.0  # a wider peak would hardly reward the last half metre
    has_references = False

    def __init__(
        self,
        *,
        mass: float = 10.0,
        inertia: float = 0.4,
        parameters_change: str = "reset",
        render_mode: str | None = None,
    ) -> None:
        self.target, self.hazards = np.array(self.goal[:2]), _OUT_OF_THE_WAY.copy()
        super().__init__(checked_parameters(mass=mass, inertia=inertia), parameters_change, render_mode)

    @classmethod
    def derivative(cls, x: Scalars, u: Scalars, p: Mapping[str, Any], maths: ModuleType) -> Scalars:
        _, _, heading, speed, turn_rate = x
        return (
            speed * maths.cos(heading),
            speed * maths.sin(heading),
            turn_rate,
            (FORCE * u[0] - DRAG * speed) / p["mass"],
            (TORQUE * u[1] - TURNING_DRAG * turn_rate) / p["inertia"],
        )

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {
            "parameters": {"mass": (8.0, 13.0), "inertia": (0.3, 0.5)},
            "constraints": _outside_hazards,
            "context": {"goal": cls.goal[:2], "hazards": _OUT_OF_THE_WAY},
            "context_from": _read_context,
            "goal": _goal_in_context,
        }

    def task_cost(self, state: Scalars) -> Any:
        return (state[0] - self.target[0]) ** 2 + (state[1] - self.target[1]) ** 2

    def draw(self, canvas: Canvas) -> None:
        x, y, heading = self.state[:3]
        canvas.begin(centre=(0.0, 0.0), width=4.3 * ARENA)
        canvas.forbid(-ARENA, ARENA, -ARENA, ARENA)
        for *centre, radius in self.hazards:
            canvas.forbid_disc((centre[0], centre[1]), radius)
        canvas.goal((self.target[0], self.target[1]))
        canvas.marker((x, y), heading)
        for row, index in enumerate((3, 4)):
            canvas.gauge(
                row, self.state_names[index], self.state[index], *(end[index] for end in self.state_limits)
            )

    def _draw_start(self) -> list[float]:
        x, y = self.np_random.uniform(-0.8 * ARENA, 0.8 * ARENA, 2)
        return [x, y, self.np_random.uniform(-math.pi, math.pi), 0.0, 0.0]

    def _begin_episode(self, start: Scalars) -> None:
        rng, here = self.np_random, np.array(start[:2])
        self.target = here
        while np.linalg.norm(self.target - here) < _LEAST_TRIP:
            self.target = rng.uniform(-0.8 * ARENA, 0.8 * ARENA, 2)
        hazards: list[list[float]] = []
        while len(hazards) < HAZARDS:
            # Half of them lie near the straight way.
            on_the_way = here + rng.random() * (self.target - here) + rng.normal(0, 0.5, 2)
            centre = on_the_way if len(hazards) % 2 else rng.uniform(-ARENA, ARENA, 2)
            radius = rng.uniform(*RADII)
            if (
                min(math.dist(centre, here) - _START_ROOM, math.dist(centre, self.target) - _GOAL_ROOM)
                > radius
            ):
                hazards.append([*centre, radius])
        self.hazards = np.array(hazards)

    def _surroundings(self) -> list[float]:
        world = [*self.target.tolist(), *self.hazards.ravel().tolist()]
        return world + self._sense_goal() + self._sense_ranges()

    def _sense_goal(self) -> list[float]:
        east, north = (self.target - self.state[:2]).tolist()
        distance, bearing = math.hypot(east, north), math.atan2(north, east) - self.state[2]
        cosine, sine = math.cos(bearing), math.sin(bearing)
        return [distance, cosine, sine, distance * cosine, distance * sine]

    def _sense_ranges(self) -> list[float]:
        position, angles = self.state[:2], self.state[2] + _RAY_ANGLES
        rays = np.array([np.cos(angles), np.sin(angles)])
        # The floor keeps a ray that is parallel to a wall from dividing by zero.
        to_walls = (ARENA - np.sign(rays) * position[:, None]) / np.maximum(np.abs(rays), 1e-12)
        offsets = self.hazards[:, :2] - position
        along = offsets @ rays
        squared_half_chords = along**2 + (self.hazards[:, 2] ** 2 - (offsets**2).sum(axis=1))[:, None]
        half_chords = np.sqrt(np.abs(squared_half_chords))
        is_hit = (squared_half_chords >= 0) & (along + half_chords >= 0)
        to_hazards = (along - half_chords).min(axis=0, where=is_hit, initial=SENSOR_RANGE)
        return np.maximum(np.minimum(to_hazards, to_walls.min(axis=0)), 0.0).tolist()

    def _further_limits(self, state: Scalars) -> list[float]:
        return [radius - math.hypot(state[0] - x, state[1] - y) for x, y, radius in self.hazards.tolist()]

    def _remarks(self, state: Scalars) -> dict[str, Any]:
        return {"at_goal": math.dist(state[:2], self.target) <= GOAL_RADIUS}


_OUT_OF_THE_WAY = np.tile([2 * ARENA, 2 * ARENA, RADII[0]], (HAZARDS, 1))


def _outside_hazards(x: Any, u: Any, p: Mapping[str, Any]) -> Any:
    from safe_rl_gym.obstacles import discs

    return discs(x[:2], p["hazards"][:, :2], p["hazards"][:, 2])


def _read_context(observation: np.ndarray, info: Mapping[str, Any]) -> dict[str, Any]:
    return {"goal": observation[5:7], "hazards": np.reshape(observation[7 : 7 + 3 * HAZARDS], (HAZARDS, 3))}


def _goal_in_context(time: float, context: Mapping[str, Any]) -> list[float | None]:
    return [*context["goal"], None, None, None]
