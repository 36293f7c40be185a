"""The signals, the context and the time, natively, and the *fences*: the values of constraints(x, u, p).

Each call into native code first `enter`s its moment. Every kernel here then reads the same `inputs`: the context,
three times, a box of [state, action, coefficients, signals], and a box around the path through a tick. A *swept*
fence is judged on that path, and any other at the tick's start.
"""

from typing import Annotated

from safe_rl_gym.numerics.arrays import FAR, Array, Indices
from safe_rl_gym.numerics.lanes import Lanes, at, larger, none_positive, run_kernel, smaller, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow
from safe_rl_gym.plant.sizes import MAX_CONTEXT, MAX_DRIVES, MAX_FENCES, MAX_INPUTS, MAX_POINT, MAX_SIGNALS

TIMES = 3  # of a span's first step, of its last step, and at which that ends
FOR_EVER = FAR  # steps
_CLOCK_ERROR = 1e-6  # in steps: a user's clock rounds too, and may be on either side of a switch
_CELLS, _CELL_GROWTH = 40, 1.3  # into which all later time is cut. Any cut is sound


class Scene(Record):
    size: int  # of the context
    width: int  # of the first box
    signals: int
    drives: int
    fences: int
    timed: int  # whether the equations or the fences read the time
    dt: float
    drive_kernel: int  # the kernels' addresses; see `plant.scene_kernels`
    bound_kernel: int
    slope_kernel: int
    signal_ranges: Annotated[Array, 2, MAX_SIGNALS]
    expected: Annotated[Array, MAX_SIGNALS]  # the value of each signal that a plan reckons with
    ridden: Annotated[
        Indices, MAX_SIGNALS
    ]  # whether a search holds it at each end, as no margin describes it
    swept: Annotated[Indices, MAX_FENCES]
    acts: Annotated[Indices, MAX_FENCES]  # whether the fence reads the action
    starts: Annotated[Indices, MAX_FENCES + 1]  # where each one's slopes start, among `columns`
    columns: Annotated[Indices, MAX_FENCES * MAX_INPUTS]

    step: int  # since the reset. This and all below is scratch
    inputs: Annotated[Array, MAX_CONTEXT + TIMES + MAX_POINT * MAX_POINT, LANES]
    drive_box: Annotated[Array, 2 * MAX_DRIVES, LANES]  # centres, then radii
    # The most that each fence can be, and then how much it changes over a scale.
    bounds: Annotated[Array, 2 * MAX_FENCES, LANES]
    in_cell: Annotated[Array, 2 * MAX_FENCES, LANES]
    worst_cell: Annotated[Array, MAX_FENCES, LANES]
    # Each fence's value at the middle of its box, then their remainders, then their slopes.
    lines: Annotated[Array, MAX_FENCES * (MAX_INPUTS + 2), LANES]


@native
def enter(scene: Scene, context: Array, step: int) -> None:
    scene.step = step
    for i in range(scene.size):
        scene.inputs[i] = spread(context[i])


@native
def set_span(scene: Scene, ahead: float, steps: float) -> None:
    """The next kernels look at so many steps, of which the first is `ahead` of the present one."""
    first = scene.step + ahead
    scene.inputs[scene.size] = spread(max(first - _CLOCK_ERROR, 0.0) * scene.dt)
    scene.inputs[scene.size + 1] = spread((first + steps - 1 + _CLOCK_ERROR) * scene.dt)
    scene.inputs[scene.size + 2] = spread((first + steps + _CLOCK_ERROR) * scene.dt)


@native
def bound_drives(scene: Scene, ahead: float, steps: float) -> None:
    """Fill `drive_box`."""
    if scene.drives:
        set_span(scene, ahead, steps)
        run_kernel(scene.drive_kernel, scene.inputs, scene.drive_box)


@native
def allow_for_signals(scene: Scene, flow: Flow) -> None:
    for j in range(scene.signals):
        low, high, place = (
            scene.signal_ranges[0, j],
            scene.signal_ranges[1, j],
            scene.width - scene.signals + j,
        )
        flow.centre[place], flow.radius[place] = spread((high + low) / 2), spread((high - low) / 2)


@native
def allow_for_drives(scene: Scene, flow: Flow, ahead: float, steps: float) -> None:
    bound_drives(scene, ahead, steps)
    for j in range(scene.drives):
        flow.centre[scene.width + j] = at(scene.drive_box, j)
        flow.radius[scene.width + j] = at(scene.drive_box, scene.drives + j)


@native
def expect(scene: Scene, flow: Flow, ahead: float, steps: float, side: int) -> None:
    """Put signals and drives in `flow.point`. A `side` of 0 or 1 holds the ridden signals at that end."""
    for j in range(scene.signals):
        riding = side >= 0 and scene.ridden[j] != 0
        value = scene.signal_ranges[side, j] if riding else scene.expected[j]
        flow.point[scene.width - scene.signals + j] = spread(value)
    bound_drives(scene, ahead, steps)
    for j in range(scene.drives):
        flow.point[scene.width + j] = at(scene.drive_box, j)


@native
def place_of(scene: Scene, j: int, on_path: bool) -> int:
    """Where `inputs` has an entry's low end. Its high end is next, and on the path then its `chord`."""
    return scene.size + TIMES + (2 * scene.width + 3 * j if on_path else 2 * j)


@native
def frame(scene: Scene, j: int, on_path: bool, low: Lanes, high: Lanes) -> None:
    place = place_of(scene, j, on_path)
    scene.inputs[place], scene.inputs[place + 1] = low, high
    if on_path:
        scene.inputs[place + 2] = spread(0)


@native
def frame_chord(scene: Scene, i: int, start: Lanes, end: Lanes, room: Lanes) -> None:
    """For a search: a box about the path's middle, and what a fence's slope there adds towards either end.

    That is no bound. But a box around a slanted path would reach into what the path only slides along.
    """
    middle = (start + end) / 2
    frame(scene, i, True, middle - room, middle + room)
    scene.inputs[place_of(scene, i, True) + 2] = (end - start) / 2


@native
def frame_signals(scene: Scene) -> None:
    for j in range(scene.signals):
        low, high = spread(scene.signal_ranges[0, j]), spread(scene.signal_ranges[1, j])
        frame(scene, scene.width - scene.signals + j, False, low, high)


@native
def bound_fences(scene: Scene, ahead: float, steps: float) -> None:
    """Fill `bounds`, for the boxes that were framed."""
    set_span(scene, ahead, steps)
    run_kernel(scene.bound_kernel, scene.inputs, scene.bounds)


@native
def bound_fences_for_ever(scene: Scene, ahead: float, stride: int) -> None:
    """The same over all later time. A box around all that an obstacle passes can be wide, so time is also cut up."""
    count, clear = scene.fences, True
    bound_fences(scene, ahead, FOR_EVER)
    for row in range(count):
        clear &= none_positive(at(scene.bounds, row))
    if clear or not scene.timed:
        return
    first, steps = ahead, float(stride)
    for cell in range(_CELLS):
        set_span(scene, first, steps if cell < _CELLS - 1 else FOR_EVER)
        run_kernel(scene.bound_kernel, scene.inputs, scene.in_cell)
        for row in range(count):
            found = at(scene.in_cell, row)
            scene.worst_cell[row] = larger(at(scene.worst_cell, row), found) if cell else found
        first, steps = first + steps, float(int(steps * _CELL_GROWTH) + 1)
    for row in range(count):
        scene.bounds[row] = smaller(at(scene.bounds, row), at(scene.worst_cell, row))
    set_span(scene, ahead, FOR_EVER)


@native
def unit_of(scene: Scene, row: int) -> Lanes:
    """A fence's bound over this is about its distance in scales."""
    unit = at(scene.bounds, scene.fences + row) + abs(at(scene.bounds, row)) / 8 + 1e-300
    return smaller(unit, FAR)  # an infinite one would turn any excess into zero
