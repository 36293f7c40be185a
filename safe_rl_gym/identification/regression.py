"""The weights of a model's terms, with their uncertainty."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import BayesianRidge

from safe_rl_gym.identification.log import Log, Mask
from safe_rl_gym.identification.selection import choose_terms
from safe_rl_gym.identification.terms import Term, tabulate
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import FLOAT32_ROUNDING

_DEVIATIONS = 3.0  # to each side of a weight
_FINEST = 1e-4  # of a state's typical change: the most rounding that is assumed of a log which shows none


@dataclass(frozen=True, eq=False)
class Equation:
    """One state's change in a step, as a weighted sum of terms.

    Row k of `doubts` is what the range of term k's weight adds to the weights. The earlier terms make up for it as
    far as they can, so the rows are uncorrelated, and a box of them is not much wider than what the data allow.
    """

    terms: list[Term]
    weights: Array
    doubts: Array

    def at(self, z: Array) -> Array:
        return tabulate(self.terms, z) @ self.weights

    def doubt_at(self, z: Array) -> Array:
        """(terms,) the most that each weight's range moves the result, over these rows."""
        return np.abs(tabulate(self.terms, z) @ self.doubts.T).max(axis=0)


def predict_change(equations: list[Equation], z: Array) -> Array:
    return np.column_stack([equation.at(z) for equation in equations])


def rounding_of(log: Log, used: Mask) -> Array:
    """(n,) an error that may be only the rounding of the logged numbers."""
    states, change = log.z[used, : log.n_states], log.change[used]
    single = (states.astype(np.float32) == states).all(axis=0)
    rounding = FLOAT32_ROUNDING * np.abs(states).max(axis=0)
    return np.where(single, rounding, np.minimum(rounding, _FINEST * np.abs(change).mean(axis=0))) + 1e-300


def fit_equations(log: Log, used: Mask) -> list[Equation]:
    z, floors = log.z[used], rounding_of(log, used) / 4
    return [
        weigh(choose_terms(z, log.change[used, i], log.angles, floors[i]), log, i, used)
        for i in range(log.n_states)
    ]


def weigh(terms: list[Term], log: Log, state: int, used: Mask) -> Equation:
    change, count = log.change[used, state], used.sum()
    basis, triangle = np.linalg.qr(tabulate(terms, log.z[used]) / np.sqrt(count))
    signs = np.where(triangle.diagonal() < 0, -1, 1)  # so that every machine means the same by a range
    basis, triangle = basis * signs * np.sqrt(count), triangle * signs[:, None]
    size = np.sqrt(np.mean(change**2)) or 1.0
    regression = BayesianRidge(fit_intercept=False).fit(basis, change / size)
    # The posterior takes the errors to be independent. The spread between stretches does not.
    pulls = np.zeros((log.stretch.max() + 1, len(terms)))
    np.add.at(pulls, log.stretch[used], basis * (change / size - regression.predict(basis))[:, None] / count)
    deviations = np.sqrt(np.maximum(regression.sigma_.diagonal(), (pulls**2).sum(axis=0)))
    to_weights = size * np.linalg.pinv(triangle)
    return Equation(terms, to_weights @ regression.coef_, (to_weights * _DEVIATIONS * deviations).T)
