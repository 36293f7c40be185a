"""The set that holds the state, in each lane: a centre, a zonotope, an ellipsoid, and the coefficients' effect.

Each tick maps the set and adds generators for what may newly go wrong. The large and recent ones are kept
exactly, and the others are merged into the ellipsoid. With none kept, this is the paper's tube (equation 4).
"""

from typing import Annotated

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, root, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_LOOP, MAX_PARAMETERS

MAX_GENERATORS, BLOCK = 512, 4
MAX_LASTING = MAX_PARAMETERS + MAX_ACTIONS
_WIDTH = MAX_LOOP + 1  # an odd width spares the cache
_TINY = 1e-150  # any positive size gives a valid sum; this one keeps 0 / 0 out


class Tube(Record):
    """{centre + generators' a + shape^(1/2) b + lasting' c + box * d}, for |a_i|, |b|, |c_i| and |d_i| up to 1.

    c stands for the covered coefficients. They are constant, so each keeps one generator for the whole rollout.
    After them, c stands for what a modulator owes, which the next tick pays back.
    """

    n: int
    capacity: int
    count: int
    oldest: int
    covered: int
    round: int  # whether there is an ellipsoid
    boxed: int  # whether there is a box; see `roaming`
    merging: int  # whether generators wait in `parts`
    centre: Annotated[Array, MAX_LOOP, LANES]
    radius: Annotated[Array, MAX_LOOP, LANES]  # how far the set reaches along each state
    box: Annotated[Array, MAX_LOOP, LANES]
    generators: Annotated[Array, MAX_GENERATORS, _WIDTH, LANES]
    lasting: Annotated[Array, MAX_LASTING, _WIDTH, LANES]
    shape: Annotated[Array, MAX_LOOP, _WIDTH, LANES]
    parts: Annotated[Array, MAX_LOOP, _WIDTH, LANES]
    sizes: Annotated[Array, 1, LANES]
    vector: Annotated[Array, BLOCK * MAX_LOOP, LANES]  # starts with the generator for `add_generator`


@native
def begin(tube: Tube, n: int, capacity: int, covered: int) -> None:
    """The centre alone."""
    tube.n, tube.capacity, tube.covered = n, capacity, covered
    tube.count = tube.oldest = tube.round = tube.boxed = tube.merging = 0
    for g in range(covered):
        for i in range(n):
            tube.lasting[g, i] = spread(0)


@native
def reach(tube: Tube, rows: Array, row: int) -> Lanes:
    """How far the set reaches from its centre along rows[row]."""
    return reach_of_noise(tube, rows, row) + sum_along(tube.n, tube.lasting, tube.covered, rows, row)


@native
def reach_of_noise(tube: Tube, rows: Array, row: int) -> Lanes:
    """The same, without the coefficients' effect."""
    total = sum_along(tube.n, tube.generators, tube.count, rows, row)
    if tube.round:
        square = spread(0)
        for i in range(tube.n):
            product = spread(0)
            for j in range(tube.n):
                product += at(tube.shape, i, j) * at(rows, row, j)
            square += product * at(rows, row, i)
        total += root(abs(square))
    for i in range(tube.n if tube.boxed else 0):
        total += abs(at(rows, row, i)) * at(tube.box, i)
    return total


@native
def transform(tube: Tube, matrix: Array) -> None:
    """Map the zonotope and the ellipsoid by matrix[:n, :n]."""
    n = tube.n
    map_rows(n, tube.generators, tube.count, matrix, tube.vector)
    if tube.round:
        map_rows(n, tube.shape, n, matrix, tube.vector)
        for i in range(n):
            for j in range(i + 1):
                total = spread(0)
                for source in range(n):
                    total += at(matrix, i, source) * at(tube.shape, source, j)
                tube.parts[i, j] = total
        for i in range(n):
            for j in range(i + 1):
                tube.shape[i, j] = tube.shape[j, i] = at(tube.parts, i, j)


@native
def add_generator(tube: Tube, metric: Array, exactly: bool) -> None:
    """Add the segment from -vector to vector, `exactly` or to the ellipsoid. Call `finish` after the last one."""
    n = tube.n
    if exactly and tube.count < tube.capacity:
        for i in range(n):
            tube.generators[tube.count, i] = at(tube.vector, i)
        tube.count += 1
        return
    if exactly and tube.capacity:
        for i in range(n):
            tube.generators[tube.oldest, i], tube.vector[i] = (
                at(tube.vector, i),
                at(tube.generators, tube.oldest, i),
            )
        tube.oldest = (tube.oldest + 1) % tube.capacity
    square = spread(0)
    for i in range(n):
        product = spread(0)
        for j in range(n):
            product += metric[i, j] * at(tube.vector, j)
        square += product * at(tube.vector, i)
    size = root(abs(square)) + _TINY
    inverse = 1 / size
    tube.sizes[0] = at(tube.sizes, 0) + size if tube.merging else size
    for i in range(n):
        scaled = at(tube.vector, i) * inverse
        for j in range(i + 1):
            part = scaled * at(tube.vector, j)
            tube.parts[i, j] = at(tube.parts, i, j) + part if tube.merging else part
    tube.merging = 1


@native
def finish(tube: Tube, metric: Array) -> None:
    """Merge what waits into the ellipsoid, and measure the set.

    For any sizes p_i > 0, the sum of the ellipsoids Q_i lies within sum(p_i) * sum(Q_i / p_i), and a segment is
    a flat ellipsoid. The metric only picks the sizes that make this smallest.
    """
    n = tube.n
    if tube.merging:
        total, inverse = at(tube.sizes, 0), spread(0)
        if tube.round:
            square = spread(0)
            for i in range(n):
                for j in range(n):
                    square += metric[i, j] * at(tube.shape, i, j)
            size = root(abs(square)) + _TINY
            total, inverse = total + size, 1 / size
        for i in range(n):
            for j in range(i + 1):
                earlier = inverse * at(tube.shape, i, j) if tube.round else spread(0)
                tube.shape[i, j] = tube.shape[j, i] = total * (at(tube.parts, i, j) + earlier)
        tube.round, tube.merging = 1, 0
    for i in range(n):
        radius = root(abs(at(tube.shape, i, i))) if tube.round else spread(0)
        for g in range(tube.count):
            radius += abs(at(tube.generators, g, i))
        for g in range(tube.covered):
            radius += abs(at(tube.lasting, g, i))
        tube.radius[i] = radius + at(tube.box, i) if tube.boxed else radius


@native
def map_rows(n: int, rows: Array, count: int, matrix: Array, spare: Array) -> None:
    """Replace each of the first `count` rows by matrix @ row. `spare` has room for BLOCK rows."""
    for first in range(0, count, BLOCK):
        for i in range(n):
            spare[i], spare[n + i], spare[2 * n + i], spare[3 * n + i] = _products(
                n, rows, first, count, matrix, i
            )
        for g in range(min(BLOCK, count - first)):
            for i in range(n):
                rows[first + g, i] = at(spare, g * n + i)


@native
def sum_along(n: int, generators: Array, count: int, rows: Array, row: int) -> Lanes:
    """How far the first `count` generators reach along rows[row]."""
    total = spread(0)
    for first in range(0, count, BLOCK):
        a, b, c, d = _products(n, generators, first, count, rows, row)
        if first + BLOCK <= count:
            total += (abs(a) + abs(b)) + (abs(c) + abs(d))
        else:
            total += abs(a) + (abs(b) if first + 1 < count else spread(0))
            total += abs(c) if first + 2 < count else spread(0)
    return total


@native
def _products(
    n: int, generators: Array, first: int, count: int, rows: Array, row: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """rows[row] times BLOCK generators at once, which the processor overlaps. Past `count`, the last is repeated."""
    second, third, fourth = min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
    a = b = c = d = spread(0)
    for i in range(n):
        weight = at(rows, row, i)
        a, b = a + weight * at(generators, first, i), b + weight * at(generators, second, i)
        c, d = c + weight * at(generators, third, i), d + weight * at(generators, fourth, i)
    return a, b, c, d
