"""One tick of a plan, for every state in a box: the law, its saturation, and the plant."""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.sets import Tube, add_generator, finish, map_rows, reach, transform
from safe_rl_gym.numerics.arrays import FAR, Array
from safe_rl_gym.numerics.lanes import Lanes, at, larger, largest, none_positive, run_kernel, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow, enclose_step
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import (
    MAX_ACTIONS,
    MAX_INPUTS,
    MAX_LOOP,
    MAX_MIXES,
    MAX_READINGS,
    MAX_SIGNALS,
    MAX_STATES,
)

MAX_SWINGS = MAX_ACTIONS + MAX_MIXES
MAX_CORNERS = 8  # see `probes`
_RESIDUALS = MAX_CORNERS + MAX_SIGNALS + MAX_ACTIONS + MAX_STATES + MAX_READINGS


class Tick(Record):
    """About the `centre` of the loop, which is the state and then the law's `memory`, with d the way from there:

    the law wants   wanted + gain d, give or take `noise`;
    that stays within `swing` of wanted + shift;
    and the plant goes to   following + closed d + [its slopes on the coefficients] + inputs * [-1, 1] + remainder.

    After the m actions come the mixes, which are sums of them.
    """

    flow: Flow
    size: int  # of the loop
    centre: Annotated[Array, MAX_LOOP, LANES]
    radius: Annotated[Array, MAX_LOOP, LANES]
    wanted: Annotated[Array, MAX_SWINGS, LANES]
    gain: Annotated[Array, MAX_SWINGS, MAX_LOOP + 1, LANES]
    noise: Annotated[Array, MAX_SWINGS, LANES]
    shift: Annotated[Array, MAX_SWINGS, LANES]
    swing: Annotated[Array, MAX_SWINGS, LANES]
    slope: Annotated[Array, MAX_SWINGS, LANES]  # of the saturation
    inputs: Annotated[Array, MAX_SWINGS, LANES]  # how far the applied action may be from that line
    modulated: int  # whether the law's action is sent through the modulator; see `plant.choices`
    owes: int  # whether that may owe something already
    unshaped: Annotated[Array, MAX_ACTIONS, LANES]  # `inputs`, without what it owes before and after
    closed: Annotated[Array, MAX_LOOP, MAX_LOOP + 1, LANES]
    # The observer's slopes on the state that it reads.
    seen: Annotated[Array, MAX_STATES, MAX_STATES + 1, LANES]
    row: Annotated[Array, 1, MAX_LOOP + 1, LANES]
    sizes: Annotated[Array, MAX_LOOP + MAX_ACTIONS]  # of the new generators
    width: int  # how many inputs the plant was enclosed with slopes on
    residuals: int  # how many further generators there are: the signals', and those of `probes` and `memory`
    residual: Annotated[Array, _RESIDUALS, MAX_LOOP + 1, LANES]
    corner: Annotated[Array, MAX_INPUTS, LANES]
    broken: int  # the limit that `breach` found worst. Fences are numbered after the others


@native
def set_box(model: Model, tick: Tick, i: int, centre: Lanes, radius: Lanes) -> None:
    tick.centre[i], tick.radius[i] = centre, radius
    if i < model.n:
        tick.flow.centre[i], tick.flow.radius[i] = centre, radius


@native
def hold(model: Model, tick: Tick, action: Array) -> None:
    """The action is known, and does not depend on the state."""
    tick.modulated = 0
    for j in range(model.m):
        tick.wanted[j] = spread(action[j])
        tick.noise[j] = spread(0)
        for i in range(tick.size):
            tick.gain[j, i] = spread(0)
    mix(model, tick)


@native
def enclose_law(model: Model, law: Law, offset: Array, tick: Tick) -> None:
    """The law acts on its observer's estimate, or else on a reading of the state, in the tick's box."""
    n, m, flow, read = model.n, model.m, tick.flow, model.n * law.observes
    tick.modulated = model.choices > 0 and not law.parking
    if law.own:
        for i in range(n):
            flow.kernel_input[i] = at(tick.centre, read + i)
            flow.kernel_input[n + i] = at(tick.radius, read + i) + _misreading(model, law, i)
        run_kernel(law.own_enclosure, flow.kernel_input, flow.kernel_output)
    for j in range(m):
        wanted, noise = spread(direct_offset(m, law, offset, j)), spread(0)
        if law.own:
            wanted, noise = wanted + at(flow.kernel_output, j), at(flow.kernel_output, m + j)
        for i in range(tick.size):
            gain = spread(law.feedback[j, i])
            wanted += gain * at(tick.centre, i)
            if law.own and read <= i < read + n:
                gain += at(flow.kernel_output, 2 * m + (i - read) * m + j)
            tick.gain[j, i] = gain
            if i < n:
                noise += abs(gain) * _misreading(model, law, i)
        tick.wanted[j], tick.noise[j] = wanted, noise
    mix(model, tick)


@native
def _misreading(model: Model, law: Law, i: int) -> float:
    """How far what the law reads may be from the loop's own entry. Nothing bounds a later estimate's error."""
    if law.observes:
        return 0.0
    return FAR if model.sensing.count else model.reading[i]


@native
def direct_offset(m: int, law: Law, offset: Array, j: int) -> float:
    total = 0.0
    for i in range(m):
        total += law.direct[j, i] * offset[i]
    return total


@native
def mix(model: Model, tick: Tick) -> None:
    for index in range(model.mixes):
        wanted = spread(0)
        for j in range(model.m):
            wanted += model.mix[index, j] * at(tick.wanted, j)
        tick.wanted[model.m + index] = wanted
        for i in range(tick.size):
            gain = spread(0)
            for j in range(model.m):
                gain += model.mix[index, j] * at(tick.gain, j, i)
            tick.gain[model.m + index, i] = gain


@native
def saturate(model: Model, tick: Tick) -> None:
    """From the box of wanted actions to that of the applied ones."""
    n, m, flow = model.n, model.m, tick.flow
    for j in range(m):
        centre, radius = at(tick.wanted, j) + at(tick.shift, j), at(tick.swing, j) + at(tick.noise, j)
        low, high = (
            (model.low[n + j], model.high[n + j]) if tick.modulated else (model.sent[0, j], model.sent[1, j])
        )
        flow.centre[n + j], slope, gap = clip_as_line(centre, radius, low, high)
        tick.slope[j] = slope
        tick.unshaped[j] = inputs = abs(slope) * at(tick.noise, j) + gap + model.disturbance[j]
        tick.inputs[j] = inputs = inputs + tick.modulated * 2 * model.ripple[j]
        flow.radius[n + j] = abs(slope) * at(tick.swing, j) + inputs
        if tick.modulated:
            furthest = larger(
                model.sent[1, j] - at(flow.centre, n + j), at(flow.centre, n + j) - model.sent[0, j]
            )
            flow.radius[n + j] = smaller(at(flow.radius, n + j), furthest + model.disturbance[j])
    for index in range(model.mixes):
        off_centre, radius = at(tick.shift, m + index), at(tick.swing, m + index)
        for j in range(m):
            off_centre -= model.mix[index, j] * at(tick.shift, j)
            lost = abs(1 - at(tick.slope, j)) * at(tick.swing, j)
            radius += abs(model.mix[index, j]) * (lost + at(tick.inputs, j))
        flow.mix_radius[index] = radius + abs(off_centre)


@native
def enclose_plant(model: Model, plants: Plants, tick: Tick, guided: bool) -> None:
    """Step the plant, and close the loop."""
    n, m, result = model.n, model.m, tick.flow.following
    tick.width, tick.residuals = width(model, plants), 0
    enclose_step(model.tick, tick.flow, tick.width, guided)
    add_signals(model, tick)
    for i in range(n):
        # Unlike the action, a disturbance may change within a stride, and so gain from a response that turns back.
        for j in range(m if model.tick.stride > 1 else 0):
            gained = 2 * at(tick.flow.detour, i, n + j) * model.disturbance[j]
            result.remainder[i] = at(result.remainder, i) + gained
            tick.flow.allowance[i] = at(tick.flow.allowance, i) + gained
        for source in range(tick.size):
            tick.closed[i, source] = at(result.slopes, i, source) if source < n else spread(0)
        for j in range(m):
            through = at(result.slopes, i, n + j) * at(tick.slope, j)
            result.value[i] = at(result.value, i) - through * at(tick.shift, j)
            for source in range(tick.size):
                tick.closed[i, source] = at(tick.closed, i, source) + through * at(tick.gain, j, source)


@native
def add_signals(model: Model, tick: Tick) -> None:
    """Each is new at every step, so like a disturbance it gets a new generator, and gains from a stride's detour."""
    flow, result = tick.flow, tick.flow.following
    for j in range(model.scene.width - model.scene.signals, model.scene.width):
        for i in range(model.n):
            tick.residual[tick.residuals, i] = at(result.slopes, i, j) * at(flow.radius, j)
            gained = 2 * at(flow.detour, i, j) * at(flow.radius, j) if model.tick.stride > 1 else spread(0)
            result.remainder[i], flow.allowance[i] = (
                at(result.remainder, i) + gained,
                at(flow.allowance, i) + gained,
            )
        tick.residuals += 1


@native
def follow_guide(model: Model, plants: Plants, tick: Tick) -> None:
    """Take the last enclosure's slopes for the next one's guide."""
    for i in range(model.n):
        for j in range(width(model, plants)):
            tick.flow.guide[i, j] = at(tick.flow.following.slopes, i, j)


@native
def measure_spread(model: Model, plants: Plants, tick: Tick, tube: Tube) -> None:
    """How far the guide strays on the set, under the saturated law."""
    n, m, flow = model.n, model.m, tick.flow
    for i in range(n):
        stray = spread(0)
        for source in range(tick.size):
            tick.row[0, source] = at(flow.guide, i, source) if source < n else spread(0)
        for j in range(n, width(model, plants)):
            stray += abs(at(flow.guide, i, j)) * (at(tick.inputs, j - n) if j < n + m else at(flow.radius, j))
        for j in range(m):
            through = at(flow.guide, i, n + j) * at(tick.slope, j)
            for source in range(tick.size):
                tick.row[0, source] = at(tick.row, 0, source) + through * at(tick.gain, j, source)
        flow.spread[i] = stray + reach(tube, tick.row, 0)


@native
def width(model: Model, plants: Plants) -> int:
    """How many of a tick's inputs have a radius, not counting the drives."""
    return model.scene.width if plants.covered or model.scene.signals else model.n + model.m


@native
def move(model: Model, law: Law, plants: Plants, tick: Tick, tube: Tube, negligible: float) -> None:
    """Take the set through a tick that was enclosed around it.

    New generators whose size is below the share `negligible` of the largest one's join the ellipsoid at once.
    """
    n, m, size, result, top = model.n, model.m, tick.size, tick.flow.following, 0.0
    for i in range(size):
        tube.centre[i] = at(result.value, i)
    transform(tube, tick.closed)
    carry_coefficients(model, plants, tick, tube.lasting, tube.vector)
    for j in range(m if model.choices else 0):
        for i in range(size):
            owed = at(result.slopes, i, n + j) * (tick.modulated * model.ripple[j])
            tube.vector[i] = at(tube.lasting, plants.covered + j, i) + tick.owes * owed
            tube.lasting[plants.covered + j, i] = -owed
        if tick.owes:
            add_generator(tube, law.metric, True)
    for j in range(size + m):
        error = at(result.remainder, j) if j < size else at(tick.unshaped, j - size)
        tick.sizes[j] = law.harm[j] * largest(error)
        top = max(top, tick.sizes[j])
    for j in range(size + m):
        if j < size and size > n and none_positive(at(result.remainder, j)):
            continue
        for i in range(size):
            if j < size:
                tube.vector[i] = at(result.remainder, j) if i == j else spread(0)
            else:
                tube.vector[i] = at(result.slopes, i, n + j - size) * at(tick.unshaped, j - size)
        add_generator(tube, law.metric, tick.sizes[j] > negligible * top)
    for g in range(tick.residuals):
        harm = 0.0
        for i in range(size):
            tube.vector[i] = at(tick.residual, g, i)
            harm += law.harm[i] * largest(abs(at(tube.vector, i)))
        add_generator(tube, law.metric, harm > negligible * top)
    finish(tube, law.metric)


@native
def count_lasting(model: Model, plants: Plants) -> int:
    return plants.covered + (model.m if model.choices else 0)


@native
def carry_coefficients(model: Model, plants: Plants, tick: Tick, lasting: Array, spare: Array) -> None:
    """Take the covered coefficients' generators through the tick, which adds to their effect."""
    map_rows(tick.size, lasting, count_lasting(model, plants), tick.closed, spare)
    for g in range(plants.covered):
        index = plants.indices[g]
        for i in range(tick.size):
            added = at(tick.flow.following.slopes, i, model.n + model.m + index) * plants.radius[index]
            lasting[g, i] = at(lasting, g, i) + added


@native
def breach(model: Model, tube: Tube, tick: Tick) -> float:
    """The most by which the set, widened by a stride's bulge, breaks a limit in any lane, in scales. NaN stays NaN."""
    n, first_row, worst, strided = model.n, model.n + model.m, -1.0, min(model.tick.stride - 1, 1)
    for limit in range(model.limits):
        if limit < n:
            radius = at(tube.radius, limit) + strided * at(tick.flow.bulge, limit)
            centre = at(tube.centre, limit)
            excess = largest(larger(centre - model.high[limit], model.low[limit] - centre) + radius)
        elif limit >= first_row:
            value, by_box = spread(-model.high[limit]), spread(0)
            for i in range(n, tick.size):
                tick.row[0, i] = spread(0)
            for i in range(n):
                tick.row[0, i] = weight = spread(model.constraints[limit - first_row, i])
                value += weight * at(tube.centre, i) + strided * abs(weight) * at(tick.flow.bulge, i)
                by_box += abs(weight) * at(tube.radius, i)
            excess = largest(value + by_box)
            if not excess <= 0:
                excess = largest(value + reach(tube, tick.row, 0))
        else:
            continue
        excess /= model.scale[limit]
        if not excess <= worst:
            worst, tick.broken = excess, limit
            if excess != excess:
                break
    return worst


@native
def clip_as_line(centre: Lanes, radius: Lanes, low: float, high: float) -> tuple[Lanes, Lanes, Lanes]:
    """(value, slope, gap): on centre +- radius, clip(w) is within `gap` of value + slope * (w - centre)."""
    # clip(w) = w + max(low - w, 0) - max(w - high, 0)
    under_slope, under_gap = _ramp(low - centre, radius)
    over_slope, over_gap = _ramp(centre - high, radius)
    slope = 1 - under_slope - over_slope
    # As a blend, since a huge wanted action would swallow the limit in a difference.
    limits = under_slope * low + over_slope * high
    return slope * centre + limits + under_gap - over_gap, slope, under_gap + over_gap


@native
def _ramp(centre: Lanes, radius: Lanes) -> tuple[Lanes, Lanes]:
    """(slope, gap): on centre +- radius, max(x, 0) is within `gap` of slope * x + gap."""
    slope = smaller(larger(0.5 + centre / (2 * radius + 1e-300), 0), 1)
    return slope, slope * (1 - slope) * radius
