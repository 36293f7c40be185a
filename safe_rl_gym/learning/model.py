"""All that the learner assumes before it sees data."""

from dataclasses import dataclass

import casadi as ca

from safe_rl_gym.learning.features import Features
from safe_rl_gym.numerics.arrays import Array, Symbolic


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """On the box [low, high] over z = [state, action], for each state j:

        next state_j = prior_j(z) + weights_j @ features(z) + a rest of at most floor_at(z)_j,

    with weights_j ~ N(mean_j, root_j' root_j). Below, F is the number of features and D = n + m.
    """

    features: Features
    operating_range: Array  # (2, n) the box is this and the action limits, with room for noise
    low: Array  # (D,)
    high: Array  # (D,)
    mean: Array  # (n, F)
    root: Array  # (n, F, F)
    floor: Array  # (n,) data never shrinks this
    edge_floor: Array  # (n,) added towards the box's corners, where the features fit worst
    edge_weights: Array  # (D,) see `edge`
    curvature: Array  # (n, D, D) bounds the second derivatives of prior + mean on the box
    curvature_std: Array  # (n, D, D) bounds the standard deviation of those of the error
    noise_bound: Array  # (n,) how far bounded noise can move one observed transition
    plausible_weights: Array  # (n, plants, F) the weights that describe sampled plausible plants
    plausible_slack: Array  # () the share of their spread that unsampled plausible plants may add

    def floor_at(self, point: Symbolic, distance: Symbolic = 0) -> Symbolic:
        """(n,) the largest floor within `distance` of a point over z."""
        furthest = ca.fabs(point - (self.low + self.high) / 2) + distance
        return self.floor + self.edge_floor * edge(furthest.T, self.edge_weights)

    def implausibility(self, point: Symbolic, features: Symbolic, error: Symbolic) -> Symbolic:
        """(n,) how far an observed error lies beyond what any declared plant gives; at most 0 if none."""
        errors = [ca.mtimes(ca.DM(weights), features) for weights in self.plausible_weights]
        least, most = ca.vcat([ca.mmin(each) for each in errors]), ca.vcat([ca.mmax(each) for each in errors])
        allowed = float(self.plausible_slack) * (most - least) + self.floor_at(point) + self.noise_bound
        return ca.fmax(least - error, error - most) - allowed


def edge(from_middle: Symbolic, weights: Array) -> Symbolic:
    """0 in the middle of the box and 1 at its corners. Takes rows of numbers or one row of symbols."""
    return (from_middle**2 @ weights) ** 2
