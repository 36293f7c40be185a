"""The learned term in a step: its mean for those who plan, and an enclosure for the certificate."""

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, root, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.posterior import Learned, compare, deviation, mean, posterior_at

_USUAL_SET = 0.05  # in length scales


@native
def note_start(point: Array, work: Learned) -> None:
    """Before a point is advanced."""
    if work.address:
        posterior = posterior_at(work.address)
        for j in range(posterior.size + posterior.k):
            work.centre[j] = at(point, j)


@native
def add_mean(n: int, steps: int, point: Array, work: Learned) -> None:
    """After it was advanced by so many steps."""
    if work.address:
        posterior = posterior_at(work.address)
        _move_to_middle(n, steps, point, work)
        compare(posterior, work)
        for output in range(posterior.outputs):
            i, bound = posterior.states[output], posterior.bounds[output]
            point[i] = at(point, i) + steps * _within(mean(posterior, output, work), bound)


@native
def known_share(n: int, state: Array, action: Array, work: Learned) -> float:
    """About how much of the declared bound the sets near this point are spared."""
    if not work.address:
        return 0.0
    posterior = posterior_at(work.address)
    for j in range(posterior.size):
        work.centre[j] = spread(state[j] if j < n else action[j - n])
    compare(posterior, work)
    work.slopes[0] = deviation(posterior, work)
    floor = 0.0
    for output in range(posterior.outputs):
        floor += min(posterior.floors[output] / posterior.bounds[output], 1.0) / posterior.outputs
    return max(1 - floor - posterior.beta * (work.slopes[0, 0] + _USUAL_SET), 0.0)


@native
def enclose_term(
    n: int, stride: int, centre: Array, radius: Array, value: Array, motion: Array,
    spared: Array, means: Array, work: Learned,
) -> None:  # fmt: skip
    """Add the term to a tick's `value`. Each step's declared bound then has so much to be `spared`.

    On the box, and within the `motion` of a stride, the term differs from that at the centre by at most beta of the
    prior's deviations for that distance. It is also within the declared bound.
    """
    posterior = posterior_at(work.address)
    note_start(centre, work)
    _move_to_middle(n, stride, value, work)
    compare(posterior, work)
    square = spread(0)
    for j in range(posterior.size):
        reach = posterior.closeness[j] * (
            at(radius, j) + at(work.beyond, j) + (at(motion, j) if j < n else spread(0))
        )
        square += reach * reach
    doubt = posterior.beta * (deviation(posterior, work) + root(square))
    for output in range(posterior.outputs):
        i, bound = posterior.states[output], posterior.bounds[output]
        middle, error = mean(posterior, output, work), doubt * bound + posterior.floors[output]
        for j in range(posterior.k):
            error += abs(at(work.slopes, j)) * at(radius, posterior.size + j)
        low, high = _within(middle - error, bound), _within(middle + error, bound)
        spared[i], means[i] = bound - (high - low) / 2, (high + low) / 2
        value[i] = at(value, i) + stride * at(means, i)


@native
def _within(value: Lanes, bound: float) -> Lanes:
    return smaller(larger(value, -bound), bound)


@native
def _move_to_middle(n: int, steps: int, end: Array, work: Learned) -> None:
    """Of the states from which a stride's steps start."""
    for i in range(n if steps > 1 else 0):
        work.centre[i] = at(work.centre, i) + (1 - 1 / steps) / 2 * (at(end, i) - at(work.centre, i))
