"""The states that never come to rest; see `plant.roaming`.

Each has a box of its own beside the set, as its doubt may grow for ever and would swell every other state's. In the
tail it may be anywhere, except behind its present place if it is shown never to move that way.
"""

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.sets import Tube, reach
from safe_rl_gym.certificate.tick import Tick
from safe_rl_gym.numerics.arrays import FAR, Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, none_positive, run_kernel, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.flow import Flow
from safe_rl_gym.plant.model import Model


@native
def move_boxes(model: Model, tick: Tick, tube: Tube) -> None:
    """Take the boxes through a tick, and then out of it. To the other states, they are bounded inputs."""
    n, result = model.n, tick.flow.following
    for i in range(n):
        if model.roaming[i]:
            radius = at(result.remainder, i) + reach(tube, tick.closed, i)
            for j in range(n, n + model.m):
                radius += abs(at(result.slopes, i, j)) * at(tick.inputs, j - n)
            for j in range(n + model.m, min(tick.width, n + model.m + model.k)):
                radius += abs(at(result.slopes, i, j)) * at(tick.flow.radius, j)
            for g in range(tick.residuals):
                radius += abs(at(tick.residual, g, i))
            low = _as_assumed(model, i, at(result.value, i) - radius)
            high = _as_assumed(model, i, at(result.value, i) + radius)
            result.value[i], tube.vector[i] = (high + low) / 2, (high - low) / 2
    for j in range(n):
        if model.roaming[j]:
            for i in range(tick.size):
                result.remainder[i] = at(result.remainder, i) + abs(at(tick.closed, i, j)) * at(tube.box, j)
                tick.closed[i, j] = spread(0)
    for i in range(n):
        if model.roaming[i]:
            tube.box[i], result.remainder[i] = at(tube.vector, i), spread(0)
            for j in range(tick.width):
                result.slopes[i, j] = spread(0)
            for j in range(tick.size):
                tick.closed[i, j] = spread(0)
            for g in range(tick.residuals):
                tick.residual[g, i] = spread(0)


@native
def anywhere(model: Model, tube: Tube, i: int) -> tuple[Lanes, Lanes]:
    """The centre and the radius of a box that holds all of a roaming state's range."""
    centre = at(tube.centre, i)
    return centre, larger(
        _as_assumed(model, i, spread(FAR)) - centre, centre - _as_assumed(model, i, spread(-FAR))
    )


@native
def free_boxes(model: Model, region: Array) -> None:
    for i in range(model.n):
        if model.roaming[i]:
            region[0, i], region[1, i] = (
                _as_assumed(model, i, spread(-FAR)),
                _as_assumed(model, i, spread(FAR)),
            )


@native
def confine_boxes(model: Model, law: Law, tube: Tube, flow: Flow, travel: Array, region: Array) -> bool:
    """With the region framed. `travel` is how far a brake may still move each state, beyond its creep at rest.

    False if a state that should stand still creeps, as it may under another context than the declared one.
    """
    run_kernel(law.creep, model.scene.inputs, flow.kernel_output)
    for i in range(model.n):
        if model.roaming[i]:
            radius = at(tube.radius, i) + at(travel, i)
            if none_positive(-at(flow.kernel_output, i)):
                region[0, i] = larger(at(region, 0, i), at(tube.centre, i) - radius)
            if none_positive(at(flow.kernel_output, model.n + i)):
                region[1, i] = smaller(at(region, 1, i), at(tube.centre, i) + radius)
        elif not none_positive(abs(at(flow.kernel_output, i)) + abs(at(flow.kernel_output, model.n + i))):
            return False
    return True


@native
def _as_assumed(model: Model, i: int, value: Lanes) -> Lanes:
    return smaller(larger(value, model.assumed[0, i]), model.assumed[1, i])
