"""Showing that a braking plant stays in a box for ever, although nothing pulls it back to one place.

The derivation has shown, on the equations' graph, that no parked state moves once the braked states d are zero.
By the mean value theorem, a tick then changes a parked state by at most (slopes @ |d|), and takes d to within
(slopes @ |d|) of zero, where the slopes are the largest on the box. If that shrinks the box of d by a factor
below 1, all later changes are a geometric series.
"""

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.sets import Tube
from safe_rl_gym.certificate.tick import Tick
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, none_positive, run_kernel, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.flow import Flow
from safe_rl_gym.plant.model import Model


@native
def stays_parked(model: Model, law: Law, tick: Tick, tube: Tube, travel: Array, region: Array) -> bool:
    """Whether the parked states stay in the flow's box from anywhere in the set, as long as the others do.

    Writes how far the brake may still move each one. A speed that never changes its sign gets half of its `region`.
    """
    n, flow, shrinkage = model.n, tick.flow, spread(0)
    bound_slopes(model, law, flow)
    for i in range(n):
        travel[i] = change = parked_change(n, law, flow, flow.radius, i)
        if law.braked[i]:
            if largest(abs(at(flow.centre, i))) != 0:
                return False
            shrinkage = larger(shrinkage, change / at(flow.radius, i))
    if not largest(shrinkage) < 1:
        return False
    for i in range(n):
        travel[i] = spread(0) if law.braked[i] else at(travel, i) / (1 - shrinkage)
        if law.parked[i] and not model.roaming[i]:
            furthest = abs(at(tube.centre, i) - at(flow.centre, i)) + at(tube.radius, i) + at(travel, i)
            if not largest(furthest - at(flow.radius, i)) <= 0:
                return False
        if law.braked[i] and none_positive(-at(flow.kernel_output, n * n + i)):
            if none_positive(at(tube.radius, i) - at(tube.centre, i)):
                region[0, i] = spread(0)
            elif none_positive(at(tube.radius, i) + at(tube.centre, i)):
                region[1, i] = spread(0)
    return True


@native
def bound_slopes(model: Model, law: Law, flow: Flow) -> None:
    """On the flow's box, into its kernel's output."""
    count = model.tick.inputs - model.m
    for i in range(count):
        source = i if i < model.n else i + model.m
        flow.kernel_input[i], flow.kernel_input[count + i] = at(flow.centre, source), at(flow.radius, source)
    run_kernel(law.parking, flow.kernel_input, flow.kernel_output)


@native
def parked_change(n: int, law: Law, flow: Flow, speeds: Array, i: int) -> Lanes:
    """The most that braked states of these sizes add to state i in a tick, by the slopes in the kernel's output."""
    change = spread(0)
    for j in range(n):
        if law.braked[j]:
            change += at(flow.kernel_output, j * n + i) * at(speeds, j)
    return change


@native
def set_aside(model: Model, law: Law, tick: Tick) -> None:
    """Take the parked and the roaming states out of the tick. To the others, they are bounded inputs."""
    n, result = model.n, tick.flow.following
    for j in range(n):
        for i in range(tick.size if law.parked[j] else 0):
            result.remainder[i] = at(result.remainder, i) + abs(at(tick.closed, i, j)) * at(
                tick.flow.radius, j
            )
            tick.closed[i, j] = spread(0)
