"""What a Gaussian process has learned of the term that the equations leave out, as native code reads it.

The prior's deviation is the declared bound, and all states share one kernel. A step is put down to the term only
after the equations have explained their part, so the mean is linear in the coefficients: each lane's plant gets the
term that it would need. That of the true plant is the true one.
"""

import math
from typing import Annotated, Any

from numba import from_dtype, types
from numba.extending import intrinsic

from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import Lanes, at, root, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.sizes import MAX_PARAMETERS, MAX_POINT, MAX_STATES

MAX_POINTS = 128
MAX_FEATURES = MAX_POINT + MAX_STATES  # an angle is its cosine, and after all others its sine
SQUARINGS = 8  # (1 + d^2 / 2a)^-a with a = 2^8 is a kernel too, and all but the squared exponential


class Posterior(Record):
    kept: int  # points
    size: int  # of [state, action]
    k: int
    outputs: int  # the states that have such a term
    beta: float
    states: Annotated[Indices, MAX_STATES]
    bounds: Annotated[Array, MAX_STATES]
    floors: Annotated[Array, MAX_STATES]  # the most by which a point's own value may be off
    wraps: Annotated[Indices, MAX_POINT]
    closeness: Annotated[Array, MAX_POINT]  # one over each length scale
    middle: Annotated[Array, MAX_PARAMETERS]
    points: Annotated[Array, MAX_POINTS, MAX_FEATURES]  # in length scales
    whitening: Annotated[Array, MAX_POINTS, MAX_POINTS]  # the inverse of their covariance's Cholesky factor
    # For each output, the points' weights in its mean at the middle, and then in its slope on each coefficient.
    weights: Annotated[Array, MAX_STATES * (1 + MAX_PARAMETERS), MAX_POINTS]


class Learned(Record):
    """Set `address`, which is 0 if nothing is learned. The rest is the work of the functions below."""

    address: int
    centre: Annotated[Array, MAX_POINT + MAX_PARAMETERS, LANES]  # set it before `compare`
    beyond: Annotated[Array, MAX_POINT, LANES]  # how far a set reaches beyond the box that is enclosed
    features: Annotated[Array, MAX_FEATURES, LANES]
    likeness: Annotated[Array, MAX_POINTS, LANES]  # the kernel, between the centre and each point
    slopes: Annotated[Array, MAX_PARAMETERS, LANES]  # of the last mean


@intrinsic
def posterior_at(typing: Any, address: Any) -> Any:
    kind = from_dtype(Posterior.dtype)

    def lower(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(types.int64), lower


@native
def compare(posterior: Posterior, work: Learned) -> None:
    features = posterior.size
    for j in range(posterior.size):
        work.features[j] = posterior.closeness[j] * at(work.centre, j)
        for lane in range(LANES if posterior.wraps[j] else 0):
            work.features[j, lane] = posterior.closeness[j] * math.cos(work.centre[j, lane])
            work.features[features, lane] = posterior.closeness[j] * math.sin(work.centre[j, lane])
        features += posterior.wraps[j]
    for point in range(posterior.kept):
        square = spread(0)
        for j in range(features):
            offset = at(work.features, j) - posterior.points[point, j]
            square += offset * offset
        likeness = 1 / (1 + square * 0.5 ** (SQUARINGS + 1))
        for _ in range(SQUARINGS):
            likeness *= likeness
        work.likeness[point] = likeness


@native
def mean(posterior: Posterior, output: int, work: Learned) -> Lanes:
    """After `compare`, for the centre's coefficients."""
    first = output * (1 + posterior.k)
    value = _weigh(posterior.weights[first], posterior.kept, work)
    for j in range(posterior.k):
        work.slopes[j] = slope = _weigh(posterior.weights[first + 1 + j], posterior.kept, work)
        value += slope * (at(work.centre, posterior.size + j) - posterior.middle[j])
    return value


@native
def deviation(posterior: Posterior, work: Learned) -> Lanes:
    """After `compare`, as a share of the prior's."""
    variance = spread(1)
    for point in range(posterior.kept):
        explained = _weigh(posterior.whitening[point], point + 1, work)
        variance -= explained * explained
    return root(abs(variance))


@native
def _weigh(weights: Array, count: int, work: Learned) -> Lanes:
    """In two sums, which the processor overlaps."""
    even, odd = spread(0), weights[count - 1] * at(work.likeness, count - 1) if count % 2 else spread(0)
    for point in range(0, count - 1, 2):
        even += weights[point] * at(work.likeness, point)
        odd += weights[point + 1] * at(work.likeness, point + 1)
    return even + odd
