"""Searching among a plant's choices. The search itself plans between them, and its plan is then made exact."""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.commitment import act
from safe_rl_gym.certificate.modulator import modulate
from safe_rl_gym.certificate.plan import Options, Plan
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.lanes import spread
from safe_rl_gym.numerics.native import native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow, advance
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import expect


@native
def make_exact(
    model: Model,
    law: Law,
    options: Options,
    state: Array,
    plants: Plants,
    flow: Flow,
    spare: Array,
    plan: Plan,
) -> None:
    """Replace the offsets of the planned steps by the choices that the law would send to the middle plant."""
    n, m, now, owed = model.n, model.m, spare[0], spare[1]
    for i in range(n):
        now[i] = state[i]
    for j in range(m):
        owed[j] = 0.0
    for t in range(1, plan.steps):
        for i in range(n + m):
            flow.point[i] = spread(now[i] if i < n else plan.inputs[t - 1, i - n])
        for i in range(model.k):
            middle = (plants.centres[0, i, 0] + plants.centres[plants.batches - 1, i, LANES - 1]) / 2
            flow.point[n + m + i] = spread(middle)
        expect(model.scene, flow, (t - 1) * model.tick.stride, model.tick.stride, -1)
        advance(model.tick, flow, model.tick.substeps, model.tick.h)
        for i in range(n):
            now[i] = flow.point[i, 0]
        act(model, law, options, plan.inputs[t], now, flow, plan.inputs[t])
        modulate(model, plan.inputs[t], owed)


@native
def next_choice(model: Model, wanted: Array, metric: Array, tried: Indices, aim: Array) -> bool:
    """Aim at the nearest choice that was not tried. False if there is none."""
    n, m, nearest, least = model.n, model.m, -1, math.inf
    for choice in range(model.choices):
        square = 0.0
        for i in range(m):
            for j in range(m):
                offsets = (model.table[choice, i] - wanted[i]) * (model.table[choice, j] - wanted[j])
                square += metric[i, j] * offsets / (model.scale[n + i] * model.scale[n + j])
        if not tried[choice] and square < least:
            nearest, least = choice, square
    if nearest < 0:
        return False
    tried[nearest] = 1
    for j in range(m):
        aim[j] = model.table[nearest, j]
    return True
