"""What the Gaussian process believes, and how much a sample with a bounded error may narrow that."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array, Symbolic

_PROBES = 100
_NEGLIGIBLE = 0.5  # of the floor: a direction that moves no prediction by more than this is never learned
_WORTHWHILE = 0.8  # a bounded error above this share of what it could teach is not worth its inflation


class Posterior(NamedTuple):
    """In the form of the prior; see `ErrorModel`. Its arrays never change."""

    mean: Array
    root: Array
    directions: int  # how many independent things there were to learn
    inflation: float = 1.0  # the product of the factors from `weigh_sample`

    @classmethod
    def unlearned(cls, model: ErrorModel, mean: Array, root: Array, coverage: float) -> "Posterior":
        probes = np.random.default_rng(0).uniform(model.low, model.high, (_PROBES, len(model.low)))
        floor = (model.floor[0] + model.noise_bound)[:, None, None]
        effects = coverage * root @ model.features(probes).T / (floor * np.sqrt(_PROBES))
        own, shared = np.split(effects, [mean.shape[1]], axis=1)
        sizes = [*np.linalg.svdvals(own), np.linalg.svdvals(np.hstack(list(shared)))]
        return cls(mean.copy(), root.copy(), int((np.concatenate(sizes) > _NEGLIGIBLE).sum()))


def weigh_sample(
    variance: Symbolic, gaussian: Symbolic, bound: Symbolic, directions: Symbolic, coverage: float
) -> dict[str, Symbolic]:
    """The `precision` (n,) for one sample, the `inflation` of the covariance after it, and its net `information`.

    The sample's error has a Gaussian part of variance `gaussian`, and a part of at most `bound`, which may be
    held or chosen against us and so never averages out. Let the update treat that part as noise of variance s.
    By the Cauchy-Schwarz inequality, what it teaches falsely then stays within `coverage` standard deviations if
    the covariance is afterwards multiplied by 1 + sum(bound^2 / (coverage^2 s)). That holds for any s.
    The choice of s only trades the gain in one of the `directions` against the inflation of them all.
    """
    directions, unit = ca.fmax(directions, 2), (bound / coverage) ** 2
    share = ca.fmin(ca.sqrt(directions * unit / variance), _WORTHWHILE)
    used = share < _WORTHWHILE
    s = gaussian * share / (1 - share) + ca.fmax(ca.sum1(used), 1) * directions * unit / (1 - share**2)
    precision, inflation = used / (gaussian + s), 1 + ca.sum1(used * unit / s)
    information = ca.sum1(precision * variance) - directions * (inflation - 1)
    return {"precision": precision, "inflation": inflation, "information": information}
