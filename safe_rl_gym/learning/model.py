"""All that the learner assumes before it sees data."""

from dataclasses import dataclass

import casadi as ca

from safe_rl_gym.learning.features import Features
from safe_rl_gym.numerics.arrays import Array, Symbolic

FLOOR_POWER = 5
COVERAGE = 3.0  # the prior puts every plausible plant within this many standard deviations


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """On the box [low, high] over z = [state, action], for each state j:

        next state_j = prior_j(z) + weights_j @ features(z) + a rest of at most floor_j,

    with weights_j = mean_j + root_j' [own_j, shared], where own_j (F,) and shared are standard normal. The shared
    causes stand for the parameters, which move all states together. F counts the features, and D = n + m.
    """

    features: Features
    operating_range: Array  # (2, n) the box is this and the action limits, with room for noise
    low: Array  # (D,)
    high: Array  # (D,)
    mean: Array  # (n, F)
    root: Array  # (n, F + shared causes, F)
    radius_weights: Array  # (D,) see `radius_at`
    floor: Array  # (2, n) data never shrinks this; see `floor_at`
    curvature: Array  # (2, n, D, D) bounds the true step's second derivatives by [0] + [1] * radius
    noise_bound: Array  # (n,) how far bounded noise can move one observed transition

    def radius_at(self, point: Symbolic, distance: Symbolic = 0) -> Symbolic:
        """The largest radius within `distance` of a point: 0 in the middle of the box, and 1 at its corners."""
        furthest = ca.fabs(point - (self.low + self.high) / 2) + distance
        return ca.sqrt(ca.dot(furthest**2, ca.DM(self.radius_weights)) + 1e-12)

    def floor_at(self, radius: Symbolic) -> Symbolic:
        """(n,). It rises towards the corners, where the features fit worst and a plant seldom goes."""
        return self.floor[0] + self.floor[1] * radius**FLOOR_POWER
