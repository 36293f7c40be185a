"""Where in its ranges the true plant lies."""

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from benchmarks.gauntlet.model import Model
from benchmarks.gauntlet.plant import SMOOTH, Values


def place(rng: Generator, middle: Model, sides: Array) -> Values:
    """The true parameters, for an episode that drives each output to its side, +1 or -1."""
    plant = middle.plant
    if plant.placement == "corner":
        return {name: ends[rng.integers(2)] for name, ends in plant.ranges.items()}
    inside = {name: rng.uniform(*ends) for name, ends in plant.ranges.items()}
    return inside if plant.placement == "inside" else worst(middle, sides, inside)


def worst(middle: Model, sides: Array, first: Values) -> Values:
    """The plant that is hardest to stop as it nears those limits, by a search along each parameter in turn."""
    plant, rates = middle.plant, middle.plant.rates(SMOOTH)
    edge, _ = middle.rest(0.8 * sides)
    nearing = (edge + 0.1 * middle.rates(edge, middle.ram(sides))).tolist()
    brake = middle.ram(-sides).tolist()
    outward = sides @ middle.influence[0][plant.outputs]

    def danger(values: Values) -> float:
        return float(outward @ rates(nearing, brake, plant.world.typical | values))

    def climb(names: list[str]) -> Values:
        values = first
        for name in names * 3:  # one factor of a product changes the other's best end
            tried = [values | {name: value} for value in np.linspace(*plant.ranges[name], 17).tolist()]
            values = max([values, *tried], key=danger)
        return values

    # In both orders, since a factor that goes to zero first hides the other.
    return max(climb(list(plant.ranges)), climb(list(plant.ranges)[::-1]), key=danger)
