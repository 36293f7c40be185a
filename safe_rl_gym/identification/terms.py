"""The terms of a fitted model: products of a few smooth functions, each of one state or action."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from safe_rl_gym.numerics.arrays import Array

Kind = Literal["plain", "sin", "cos", "tanh", "drag"]
_FUNCTIONS = {
    "plain": lambda value: value,
    "sin": lambda value: np.sin(value),
    "cos": lambda value: np.cos(value),
    "tanh": lambda value: np.tanh(value),
    "drag": lambda value: value * np.abs(value),
}


class Factor(NamedTuple):
    """kind(rate * (z[entry] - origin)), where z = [state, action]."""

    entry: int
    kind: Kind
    origin: float
    rate: float

    def at(self, z: Any) -> Any:
        """For one z of symbols, or for an array with a column for each step."""
        return _FUNCTIONS[self.kind](self.rate * (z[self.entry] - self.origin))

    def text(self, names: Sequence[str]) -> str:
        name = names[self.entry]
        if self.kind in ("plain", "drag"):
            return name if self.kind == "plain" else f"{name}*|{name}|"
        return f"{self.kind}({'' if self.rate == 1 else f'{self.rate:.4g}*'}{name})"


Term = tuple[Factor, ...]  # their product, in sorted order. The empty one is the constant


def degree(term: Term) -> int:
    return sum(2 if factor.kind == "drag" else 1 for factor in term)


def value_of(term: Term, z: Any) -> Any:
    return math.prod((factor.at(z) for factor in term), start=1.0)


def tabulate(terms: Sequence[Term], z: Array) -> Array:
    """(steps, terms), for a row of z for each step."""
    table = np.empty((len(z), len(terms)), order="F")
    for column, term in enumerate(terms):
        table[:, column] = value_of(term, z.T)
    return table


def text_of(term: Term, names: Sequence[str]) -> str:
    powers = [(factor.text(names), len(list(alike))) for factor, alike in groupby(term)]
    return "*".join(text if power == 1 else f"{text}^{power}" for text, power in powers) or "1"
