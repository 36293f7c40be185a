"""All that the learner assumes before it sees data."""

from dataclasses import dataclass

import casadi as ca

from safe_rl_gym.learning.features import Features
from safe_rl_gym.numerics.arrays import Array, Symbolic

FLOOR_POWER = 5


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
    plausible_weights: Array  # (n, plants, F) the weights that describe sampled plausible plants
    plausible_slack: Array  # () the share of their spread that unsampled plausible plants may add

    def radius_at(self, point: Symbolic, distance: Symbolic = 0) -> Symbolic:
        """The largest radius within `distance` of a point: 0 in the middle of the box, and 1 at its corners."""
        furthest = ca.fabs(point - (self.low + self.high) / 2) + distance
        return ca.sqrt(ca.dot(furthest**2, ca.DM(self.radius_weights)) + 1e-12)

    def floor_at(self, radius: Symbolic) -> Symbolic:
        """(n,). It rises towards the corners, where the features fit worst and a plant seldom goes."""
        return self.floor[0] + self.floor[1] * radius**FLOOR_POWER

    def implausibility(self, point: Symbolic, plausible: Symbolic, error: Symbolic) -> Symbolic:
        """(n,) how far an error lies beyond the plausible plants' own, (plants, n); at most 0 if among them."""
        errors = ca.horzsplit(plausible)
        least = ca.vcat([ca.mmin(each) for each in errors])
        most = ca.vcat([ca.mmax(each) for each in errors])
        allowed = (
            float(self.plausible_slack) * (most - least)
            + self.floor_at(self.radius_at(point))
            + self.noise_bound
        )
        return ca.fmax(least - error, error - most) - allowed
