"""A plant's world during one episode: the true context, signals and time, and how far a limit is broken."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator
from scipy.optimize import minimize_scalar

from benchmarks.gauntlet.geometry import Shape
from benchmarks.gauntlet.layout import THINNEST, put
from benchmarks.gauntlet.plant import Plant, Values
from benchmarks.gauntlet.world import plain

SAMPLES = (9, 600)  # the fewest and most points at which a step's path is looked at


class Surroundings:
    """`p` is what the true equations read, and `told` is the context in the user's units."""

    def __init__(self, plant: Plant, values: Values) -> None:
        self.plant, self.world = plant, plant.world
        self.p: dict[str, Any] = plant.world.typical | values
        self.time = 0.0
        self._adopt(plant.world.context)

    def set_time(self, time: float) -> None:
        self.time = self.p["time"] = time

    def _adopt(self, context: dict[str, Array]) -> None:
        self.told = {}
        for name, value in context.items():
            zero, unit = self.plant.context_units(name)
            # The truth is what was told, after any rounding to float32.
            self.told[name] = np.asarray(zero + unit * value).astype(self.plant.dtype).astype(float)
            self.p |= plain({name: (self.told[name] - zero) / unit})
        self.shapes = [Shape(each, self.p.get(each.name, each.points)) for each in self.world.obstacles]

    def redraw(self, rng: Generator, z: Array, room: float, ambush: Array | None = None) -> None:
        """A new context, which leaves z this much room. An `ambush` closes in on that last change of z instead."""
        world, context = self.world, {}
        for name, (low, high, limits) in world.known.items():
            context[name] = np.asarray(rng.uniform(low, high))
            if limits is not None:
                nearest = limits[1] * z[limits[0]] + (room if ambush is None else rng.uniform(0.02, 0.15))
                context[name] = np.maximum(context[name] if ambush is None else low, nearest)
        for index, each in enumerate(each for each in world.obstacles if each.name):
            position = z[world.plane]
            context[each.name] = put(rng, world, each, not index, (position, room))
            if ambush is not None and not index and ambush[world.plane].any():
                shape, way = Shape(each, each.points), ambush[world.plane] / np.hypot(*ambush[world.plane])
                distance = shape.radius + rng.uniform(0.01, 0.3)
                context[each.name] = each.points - shape.centre + position + distance * way
        self._adopt(context)

    def excess(self, z: Array) -> float:
        """How far z is now beyond its worst limit, of those that read no action."""
        values = [self.plant.excess(z), *self.plant.state_fences(z.tolist(), None, self.p)]
        for shape in self.near(z, 0.05):
            values.append(float(shape.depths(z[None, self.world.plane], self.time)[0]))
        return max(values)

    def excess_of_action(self, z: Array, v: Array) -> float:
        return max(self.plant.action_fences(z.tolist(), v.tolist(), self.p), default=-math.inf)

    def near(self, z: Array, distance: float) -> list[Shape]:
        """Those that may be within this distance."""
        position = z[self.world.plane].tolist() if self.shapes else ()
        return [each for each in self.shapes if math.dist(position, each.centre) - each.radius < distance]

    def excess_on_path(self, z: Array, spans: Array, true: Callable[[float], Array]) -> float:
        """The greatest depth in an obstacle during the step that begins now.

        `spans` (3, n) is the change over the step, and dt times the rate at each end. The cubic through them shows
        where to look. Only `true(share)`, the state at that share of the step, counts as evidence.
        """
        plane, dt, worst = self.world.plane, self.plant.dt, -math.inf
        whole, first, last = spans[:, plane]
        travel = float(np.hypot(*spans[:, plane].T).max())
        for shape in self.near(z, 2 * travel):
            moves = travel + (shape.swing * shape.obstacle.sway[2] * dt if shape.swing else 0)
            s = np.linspace(0, 1, int(np.clip(3 * moves / THINNEST, *SAMPLES)))[:, None]
            cubic = z[plane] + s * whole + s * (1 - s) * ((1 - s) * (first - whole) - s * (last - whole))
            depths = shape.depths(cubic, self.time + dt * s[:, 0])
            k = int(depths.argmax())
            if depths[k] < -1e-4 or (depths[k] <= 0 and k in (0, len(s) - 1)):
                continue

            def height(share: float, shape: Shape = shape) -> float:
                return -float(shape.depths(true(share)[None, plane], self.time + dt * share)[0])

            span = (s[max(k - 3, 0), 0], s[min(k + 3, len(s) - 1), 0])
            worst = max(worst, -minimize_scalar(height, bounds=span, options={"maxiter": 12}).fun)
        return worst
