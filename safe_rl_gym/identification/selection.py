"""Choosing the few terms that explain one state's change. None of this is trusted: held-out steps judge the result."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy.optimize import least_squares

from safe_rl_gym.identification.log import Mask
from safe_rl_gym.identification.terms import Factor, Term, degree, tabulate
from safe_rl_gym.numerics.arrays import Array

# More terms fit better, but are enclosed less tightly and make each step slower.
_MOST_ADDED, _MOST_DEGREE = 16, 4
_MOST_STEPS = 4000
_MOST_PAIRED = (
    12  # with more states and actions, a product of three grows only from a square or a chosen term
)
_LEAST_GAIN, _CHANCE_GAIN = (
    0.02,
    25.0,
)  # a term must remove this share of the squared error, and this over the steps
_EXACT = 1e-5  # of the change: an error that is not worth another term
_INDEPENDENT = 1e-9  # the share of a new term's square that the chosen ones must leave unexplained
# Rates per half-range of the log. A wave or a step bends more than a product, so it must fit clearly better.
_WAVE_RATES, _STEP_RATES = np.arange(0.5, 20, 0.75), np.geomspace(1, 40, 7)
_RATE_LIMITS = np.log([0.2, 50])
_CLEARLY = 0.7


def choose_terms(z: Array, change: Array, angles: Mask, floor: float) -> list[Term]:
    """Add the best term until none helps, then drop those that have become idle. An error of `floor` is none."""
    every = -(-len(z) // _MOST_STEPS)
    search = _Search(z[::every], change[::every], angles, floor)
    terms = search.independent([(), *((factor,) for factor in search.simplest)])
    for _ in range(_MOST_ADDED):
        longer = search.extended(terms)
        if longer is None:
            break
        terms = longer
    return search.pruned(terms)


class _Search:
    def __init__(self, z: Array, change: Array, angles: Mask, floor: float) -> None:
        self._z, self._angles = z, angles
        size = max(float(np.sqrt(np.mean(change**2))), floor)
        self._target = change / size
        self._enough = len(z) * max(_EXACT, floor / size) ** 2
        self._share_left = 1 - max(_LEAST_GAIN, _CHANCE_GAIN / len(z))
        low, high = z.min(axis=0), z.max(axis=0)
        self._middle, self._half = (low + high) / 2, np.where(high > low, (high - low) / 2, 1)
        self._lines = np.flatnonzero(~angles).tolist()
        self._signed = [j for j in self._lines if low[j] < 0 < high[j]]
        self.simplest = [Factor(j, "plain", self._middle[j], 1 / self._half[j]) for j in self._lines]
        for j in np.flatnonzero(angles).tolist():
            self.simplest += [Factor(j, "sin", 0.0, 1.0), Factor(j, "cos", 0.0, 1.0)]
        self._drags = [Factor(j, "drag", 0.0, 1 / self._half[j]) for j in self._signed]
        pairs = combinations_with_replacement(sorted(self.simplest), 2)
        self._pairs = [pair for pair in pairs if len(self.simplest) <= _MOST_PAIRED or pair[0] == pair[1]]

    def independent(self, terms: list[Term]) -> list[Term]:
        table = tabulate(terms, self._z)
        left = np.linalg.qr(table)[1].diagonal() ** 2
        return [term for term, own, whole in zip(terms, left, (table**2).sum(axis=0), strict=True)
                if own > _INDEPENDENT * whole]  # fmt: skip

    def extended(self, terms: list[Term]) -> list[Term] | None:
        basis = np.linalg.qr(tabulate(terms, self._z))[0]
        residual = self._target - basis @ (basis.T @ self._target)
        error = float(residual @ residual)
        if error <= self._enough:
            return None
        product = self._tuned(terms + self._best_product(terms, basis, residual))
        shapes = [self._tuned(terms + shape) for shape in self._best_shapes(basis, residual)]
        shaped = min(shapes, key=self._error, default=terms)
        by_product, by_shape = self._error(product), self._error(shaped)
        if by_product < self._share_left * error and _CLEARLY * by_product <= by_shape:
            return product
        return self.independent(shaped) if by_shape < self._share_left**3 * error else None

    def pruned(self, terms: list[Term]) -> list[Term]:
        while len(terms) > 1:
            table, error = tabulate(terms, self._z), self._error(terms)
            inverse = np.linalg.pinv(table)
            losses = (inverse @ self._target) ** 2 / (inverse**2).sum(axis=1)
            weakest = 1 + int(losses[1:].argmin())
            # It need only beat chance: a slight dependence on a state can decide where the plant rests.
            if error + losses[weakest] > max(error * (1 + _CHANCE_GAIN / len(table)), self._enough):
                break
            terms = terms[:weakest] + terms[weakest + 1 :]
        return terms

    def _best_product(self, terms: list[Term], basis: Array, residual: Array) -> list[Term]:
        """A chosen or a short term, times one more factor. There is none if all are explained already."""
        factors = sorted({*self.simplest, *self._drags, *self._tunable(terms)})
        stems = sorted({*terms, *((each,) for each in factors), *self._pairs})
        left, right = tabulate(stems, self._z), tabulate([(each,) for each in factors], self._z)
        whole = (left**2).T @ right**2
        own = whole - sum(((left * column[:, None]).T @ right) ** 2 for column in basis.T)
        gains = ((left * residual[:, None]).T @ right) ** 2 / np.where(
            own > _INDEPENDENT * whole, own, np.inf
        )
        gains[
            np.add.outer(list(map(degree, stems)), [degree((each,)) for each in factors]) > _MOST_DEGREE
        ] = 0
        stem, factor = np.unravel_index(gains.argmax(), gains.shape)
        return [tuple(sorted((*stems[stem], factors[factor])))] if gains.max() > 0 else []

    def _best_shapes(self, basis: Array, residual: Array) -> Iterator[list[Term]]:
        """The best wave, as a sine and a cosine, and the best smooth step, such as friction or a saturation."""

        def gain(shape: list[Term]) -> float:
            table = tabulate(shape, self._z)
            table -= basis @ (basis.T @ table)
            along = table.T @ residual
            return float(along @ np.linalg.solve(table.T @ table + _INDEPENDENT * np.eye(len(shape)), along))

        waves: list[list[Term]] = [
            [(Factor(j, "sin", self._middle[j], rate),), (Factor(j, "cos", self._middle[j], rate),)]
            for j in self._lines
            for rate in _WAVE_RATES / self._half[j]
        ]
        steps: list[list[Term]] = [
            [(Factor(j, "tanh", 0.0, rate),)] for j in self._signed for rate in _STEP_RATES / self._half[j]
        ]
        yield from (max(shapes, key=gain) for shapes in (waves, steps) if shapes)

    def _tunable(self, terms: list[Term]) -> set[Factor]:
        factors = {factor for term in terms for factor in term if not self._angles[factor.entry]}
        return {factor for factor in factors if factor.kind in ("sin", "cos", "tanh")}

    def _tuned(self, terms: list[Term]) -> list[Term]:
        """With the rates that fit best. The sine and the cosine of a wave keep sharing theirs."""
        tunable = self._tunable(terms)
        rates = sorted({(factor.entry, factor.rate) for factor in tunable})
        if not rates:
            return terms
        halves = self._half[[entry for entry, _ in rates]]

        def with_rates(logarithms: Array) -> list[Term]:
            new = dict(zip(rates, (np.exp(logarithms) / halves).tolist(), strict=True))
            moved = {factor: factor._replace(rate=new[factor.entry, factor.rate]) for factor in tunable}
            return [tuple(sorted(moved.get(factor, factor) for factor in term)) for term in terms]

        start = np.log(halves * [rate for _, rate in rates]).clip(*_RATE_LIMITS)
        size = np.sqrt(max(self._error(terms), self._enough))
        found = least_squares(lambda at: self._residual(with_rates(at)) / size, start, bounds=_RATE_LIMITS,
                              max_nfev=12, ftol=1e-3)  # fmt: skip
        return with_rates(found.x)

    def _residual(self, terms: list[Term]) -> Array:
        table = tabulate(terms, self._z)
        return self._target - table @ np.linalg.lstsq(table, self._target)[0]

    def _error(self, terms: list[Term]) -> float:
        return float(np.sum(self._residual(terms) ** 2))
