"""What a backup remembers from tick to tick: its observer's estimate, and its last action.

Both follow the states in the tube, so the set knows how each goes with the true state, and the law is judged on what
it will really read. Their updates are linear, and add no remainder but that of the sensors.
"""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.sets import Tube, reach
from safe_rl_gym.certificate.tick import Tick, clip_as_line, mix
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import Lanes, at, run_kernel, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.plant.model import Model


@native
def change_wanted(model: Model, tick: Tick, j: int, rows: Array, row: int) -> Lanes:
    """The law wants to change an action by the result + rows[row] @ (loop - centre), give or take its noise."""
    last = tick.size - model.m + j
    for i in range(tick.size):
        rows[row, i] = at(tick.gain, j, i) - (1.0 if i == last else 0.0)
    return at(tick.wanted, j) - at(tick.centre, last)


@native
def limit_rate(model: Model, tube: Tube, tick: Tick) -> None:
    """Replace what the law wants by the last action, plus as much of the change as is allowed."""
    for j in range(model.m):
        if model.rate[j] < math.inf:
            change, last = change_wanted(model, tick, j, tick.row, 0), tick.size - model.m + j
            radius = reach(tube, tick.row, 0) + at(tick.noise, j)
            value, slope, gap = clip_as_line(change, radius, -model.rate[j], model.rate[j])
            tick.wanted[j], tick.noise[j] = (
                at(tick.centre, last) + value,
                abs(slope) * at(tick.noise, j) + gap,
            )
            for i in range(tick.size):
                tick.gain[j, i] = slope * at(tick.row, 0, i) + (1.0 if i == last else 0.0)
    mix(model, tick)


@native
def close_loop(model: Model, law: Law, bias: Array, beta: float, tick: Tick) -> None:
    """Add the memory's rows to a tick whose plant was just enclosed."""
    n, m, size, result = model.n, model.m, tick.size, tick.flow.following
    if law.observes:
        _enclose_readings(model, tick)
    for i in range(n, size):
        result.value[i] = result.remainder[i] = spread(0)
        for j in range(n, n + m + model.k):
            result.slopes[i, j] = spread(0)
        for source in range(size):
            tick.closed[i, source] = spread(0)
        for g in range(tick.residuals):
            tick.residual[g, i] = spread(0)
    for j in range(m):  # the memory knows the action as it was sent
        push = model.disturbance[j] - model.rounding[j]
        if push > 0:
            g, tick.unshaped[j] = _new_residual(tick), at(tick.unshaped, j) - push
            for i in range(n):
                tick.residual[g, i] = at(result.slopes, i, n + j) * push
        if model.ramps:
            _add_action(model, tick, size - m + j, j, 1.0)
    if law.observes:
        _observe(model, law, bias, beta, tick)


@native
def _enclose_readings(model: Model, tick: Tick) -> None:
    """Into the kernel's output, on the box of states that the observer reads. Its centre stays in the input."""
    n, flow, result, count = model.n, tick.flow, tick.flow.following, model.n + model.k
    for i in range(count):
        source = i if i < n else i + model.m
        centre, radius = at(flow.centre, source), at(flow.radius, source)
        if i < n and not model.delay:
            centre, radius = at(result.value, i), at(result.remainder, i)
            for j in range(model.m):
                centre += at(result.slopes, i, n + j) * at(tick.slope, j) * at(tick.shift, j)
            for j in range(tick.width):
                radius += abs(at(result.slopes, i, j)) * at(flow.radius, j)
            for g in range(tick.residuals):
                radius += abs(at(tick.residual, g, i))
        flow.kernel_input[i], flow.kernel_input[count + i] = centre, radius
    run_kernel(model.sensing.enclosure, flow.kernel_input, flow.kernel_output)


@native
def _observe(model: Model, law: Law, bias: Array, beta: float, tick: Tick) -> None:
    n, m, count = model.n, model.m, model.sensing.count
    output, result = tick.flow.kernel_output, tick.flow.following
    for i in range(n):
        value = spread(bias[i])
        for source in range(n):
            value += law.keeps[i, source] * at(tick.centre, n + source)
            tick.closed[n + i, n + source], tick.seen[i, source] = spread(law.keeps[i, source]), spread(0)
        for j in range(count):
            weight, slopes = law.heeds[i, j], 2 * count + j * (n + model.k)
            if weight != 0:
                value += weight * at(output, j)
                for source in range(n):
                    tick.seen[i, source] = at(tick.seen, i, source) + weight * at(output, slopes + source)
                for p in range(model.k):
                    added = weight * at(output, slopes + n + p)
                    result.slopes[n + i, n + m + p] = at(result.slopes, n + i, n + m + p) + added
        result.value[n + i] = value
        for j in range(m):
            _add_action(model, tick, n + i, j, law.acts[i, j])
        for source in range(n if model.delay else 0):
            tick.closed[n + i, source] = at(tick.closed, n + i, source) + at(tick.seen, i, source)
    if not model.delay:
        _see_the_end(model, tick)
    for j in range(count):
        if law.heeded[j]:
            g, sensing = _new_residual(tick), model.sensing
            error = at(output, count + j) + sensing.noise[j] + beta * sensing.deviation[j]
            for i in range(n):
                tick.residual[g, n + i] = law.heeds[i, j] * error


@native
def _see_the_end(model: Model, tick: Tick) -> None:
    """Add `seen` @ (the next state - the centre of its box) to the estimate, with all that moves that state."""
    n, flow, result = model.n, tick.flow, tick.flow.following
    for source in range(n):
        g = _new_residual(tick)
        tick.residual[g, source], result.remainder[source] = at(result.remainder, source), spread(0)
    for i in range(n):
        for source in range(n):
            weight = at(tick.seen, i, source)
            result.value[n + i] = at(result.value, n + i) + weight * (
                at(result.value, source) - at(flow.kernel_input, source)
            )
            for j in range(tick.size):
                tick.closed[n + i, j] = at(tick.closed, n + i, j) + weight * at(tick.closed, source, j)
            for j in range(n, min(tick.width, n + model.m + model.k)):
                result.slopes[n + i, j] = at(result.slopes, n + i, j) + weight * at(result.slopes, source, j)
            for g in range(tick.residuals):
                tick.residual[g, n + i] = at(tick.residual, g, n + i) + weight * at(tick.residual, g, source)


@native
def _add_action(model: Model, tick: Tick, i: int, j: int, weight: float) -> None:
    """Add so much of an action, as it was sent, to a row of the memory."""
    result, place, through = tick.flow.following, model.n + j, weight * at(tick.slope, j)
    result.value[i] = at(result.value, i) + weight * at(tick.flow.centre, place) - through * at(tick.shift, j)
    result.slopes[i, place] = at(result.slopes, i, place) + weight
    for source in range(tick.size):
        tick.closed[i, source] = at(tick.closed, i, source) + through * at(tick.gain, j, source)


@native
def _new_residual(tick: Tick) -> int:
    for i in range(tick.size):
        tick.residual[tick.residuals, i] = spread(0)
    tick.residuals += 1
    return tick.residuals - 1
