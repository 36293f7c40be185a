"""How near a simulated path comes to the fences. Each tick is framed in boxes that have the margins' room."""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.numerics.arrays import FAR, Array
from safe_rl_gym.numerics.lanes import at, larger, largest, none_positive, smaller, spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.planning.margins import Margins, margin
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import bound_fences, bound_fences_for_ever, frame, frame_chord, unit_of

_NEAR = 0.3  # in scales: a fence that is further off is left out of a correction
_PARKING_ROOM = 3.0  # times the error of a parked state, which no margin of a linear design covers


@native
def bound_tick(
    model: Model, law: Law, margins: Margins, state: Array, path: Array, slot: int, slots: int, t: int
) -> None:
    """Fill the scene's `bounds`, with its coefficients and signals framed. A tick past the last is all later time."""
    n, size, scene, last, for_ever = (
        model.n,
        model.n + model.m,
        model.scene,
        min(t, margins.last),
        t > margins.last,
    )
    for i in range(n):
        end = at(path, (last * size + i) * slots + slot)
        before = at(path, ((last - 1) * size + i) * slots + slot) if t else spread(state[i])
        room = spread(margin(law, margins, i, last, False) - (margins.later[i] if t == margins.last else 0.0))
        room += _PARKING_ROOM * model.tick.relative_error[i] * abs(end - state[i]) * (1 - model.roaming[i])
        start = end if for_ever else before
        low, high = start - (room if t else spread(0)), start + (room if t else spread(0))
        if for_ever and model.roaming[i] and not law.parking:  # it goes on as it went
            low, high = low - FAR * (largest(before - end) > 0), high + FAR * (largest(end - before) > 0)
        frame(scene, i, False, low, high)
        room += model.reading[i]  # the next step's path starts anywhere about its reading
        if for_ever:
            frame(scene, i, True, smaller(low, end - room), larger(high, end + room))
        else:
            frame_chord(scene, i, start, end, room if t else room / 2)
    for j in range(n, size):
        wanted = at(path, (last * size + j) * slots + slot)
        extra = margin(law, margins, j, last, True) - margins.extra[j] if t else model.disturbance[j - n]
        least, most = model.sent[0, j - n], model.sent[1, j - n]
        extra += 2 * model.ripple[j - n] * (t > 0 and not law.parking)
        low, high = larger(wanted - extra, least), smaller(wanted + extra, most)
        frame(scene, j, False, smaller(low, most), larger(high, least))
    if for_ever:
        bound_fences_for_ever(scene, t * model.tick.stride, model.tick.stride)
    else:
        bound_fences(scene, t * model.tick.stride, model.tick.stride)


@native
def nearness(model: Model, row: int, t: int) -> float:
    """After `bound_tick`, by how much the worst lane breaks a fence, in scales. Minus infinity if it is far off."""
    scene = model.scene
    if not scene.acts[row]:
        if not (t or scene.swept[row]):
            return -math.inf
        if none_positive(at(scene.bounds, row) + _NEAR * at(scene.bounds, scene.fences + row)):
            return -math.inf
    excess = largest(at(scene.bounds, row) / unit_of(scene, row))
    return excess if excess == excess else 1.0
