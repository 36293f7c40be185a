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
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, run_kernel, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.flow import Flow
from safe_rl_gym.plant.model import Model


@native
def stays_parked(model: Model, law: Law, tick: Tick, tube: Tube, changes: Array) -> bool:
    """Whether the parked states stay in the flow's box from anywhere in the set, as long as the others do."""
    n, m, k, flow = model.n, model.m, model.k, tick.flow
    for i in range(n + k):
        source = i if i < n else i + m
        flow.kernel_input[i], flow.kernel_input[n + k + i] = at(flow.centre, source), at(flow.radius, source)
    run_kernel(law.parking, flow.kernel_input, flow.kernel_output)

    shrinkage = spread(0)
    for i in range(n):
        changes[i] = change = parked_change(n, law, flow, flow.radius, i)
        if law.braked[i]:
            if largest(abs(at(flow.centre, i))) != 0:
                return False
            shrinkage = larger(shrinkage, change / at(flow.radius, i))
    if not largest(shrinkage) < 1:
        return False
    for i in range(n):
        if law.parked[i]:
            travel = spread(0) if law.braked[i] else at(changes, i) / (1 - shrinkage)
            furthest = abs(at(tube.centre, i) - at(flow.centre, i)) + at(tube.radius, i) + travel
            if not largest(furthest - at(flow.radius, i)) <= 0:
                return False
    return True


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
    """Take the parked states out of the tick. To the others, they are bounded inputs."""
    n, result = model.n, tick.flow.following
    for j in range(n):
        for i in range(n if law.parked[j] else 0):
            result.remainder[i] = at(result.remainder, i) + abs(at(tick.closed, i, j)) * at(
                tick.flow.radius, j
            )
            tick.closed[i, j] = spread(0)
