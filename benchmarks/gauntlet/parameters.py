"""Makes the coefficients of some equations uncertain."""

import math
from typing import NamedTuple

from numpy.random import Generator

from benchmarks.gauntlet.draws import pick

Ranges = dict[str, tuple[float, float]]


class Coefficient(NamedTuple):
    nominal: float
    tolerance: float  # the most by which an ordinary plant's may be off


class Uncertainty(NamedTuple):
    expressions: list[str]  # one for each coefficient
    ranges: Ranges
    forms: set[str]


def draw_uncertainty(rng: Generator, coefficients: list[Coefficient]) -> Uncertainty:
    """Deals 0 to 32 parameters out to the coefficients. Those of one coefficient share its tolerance."""
    fewest, most = pick(rng, {(0, 0): 7, (1, 2): 42, (3, 5): 36, (6, 12): 10, (13, 31): 4, (32, 32): 1})
    left = int(rng.integers(fewest, most + 1))
    mix = pick(rng, {(1, 0, 0): 5, (1, 2, 0): 2, (1, 0, 2): 2, (1, 1, 1): 1})
    dealt: list[list[str]] = [[] for _ in coefficients]
    while left:
        form = pick(rng, dict(zip(("linear", "product", "sine"), mix, strict=True)))
        if form == "sine" and left > 1 and rng.random() < 0.5:
            form = "wind"
        size = 2 if form in ("product", "wind") else 1
        if size <= left:
            dealt[rng.integers(len(dealt))].append(form)
            left -= size

    ranges: Ranges = {}
    expressions = []
    for coefficient, forms in zip(coefficients, dealt, strict=True):
        spread = coefficient.tolerance * rng.uniform(0.3, 1) / max(len(forms), 1)
        terms = [_term(rng, form, spread, ranges) for form in forms]
        nominal = f"{coefficient.nominal:.3g}"
        expressions.append(f"({' + '.join([nominal, *terms])})" if terms else nominal)
    used = {"sine" if form == "wind" else form for forms in dealt for form in forms}
    return Uncertainty(expressions, ranges, used)


def _term(rng: Generator, form: str, spread: float, ranges: Ranges) -> str:
    """A term that stays within +-spread. Its parameters are added to `ranges`."""

    def parameter(low: float, high: float) -> str:
        name = f"p{len(ranges)}"
        ranges[name] = (low, high)
        return f"p['{name}']"

    if form == "linear":
        return f"{spread:.3g} * {parameter(*pick(rng, {(-1.0, 1.0): 3, (0.0, 1.0): 1}))}"
    if form == "product":
        return f"{spread:.3g} * {parameter(-1.0, 1.0)} * {parameter(*pick(rng, {(0.3, 1.0): 2, (-1.0, 1.0): 1}))}"
    # The angle's range holds a peak, so the worst plant is neither a corner nor, as a rule, the middle.
    middle, half = rng.uniform(-math.pi, math.pi), rng.uniform(math.pi / 2, math.pi)
    sine = f"sin({parameter(middle - half, middle + half)})"
    return f"{spread:.3g} * {sine}" if form == "sine" else f"{spread:.3g} * {parameter(0.0, 1.0)} * {sine}"
