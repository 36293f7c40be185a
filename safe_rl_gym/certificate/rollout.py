"""The certificate: the one place where a plan is judged.

It trusts nothing that an optimiser reports. From the very action that would be sent, it rolls the plan and then
its backup out on the nonlinear equations, with a set around each plant, until `tail` shows that the limits hold
for all later time. The first `plan.steps` sets are the paper's safety trajectory (6b, 6c), and the rest shows that
the last of them is safe (6d).
"""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate import guesses
from safe_rl_gym.certificate.fences import breach_of_fences, enclose_fences
from safe_rl_gym.certificate.memory import close_loop, limit_rate
from safe_rl_gym.certificate.modulator import is_choice
from safe_rl_gym.certificate.plan import Options, Plan, as_sent
from safe_rl_gym.certificate.plants import Plants
from safe_rl_gym.certificate.probes import probe_plant
from safe_rl_gym.certificate.roaming import move_boxes
from safe_rl_gym.certificate.sets import Tube, add_generator, begin, finish, reach
from safe_rl_gym.certificate.tail import BREAKS_LIMIT, LEAVES_BOX, NO_LIMIT, SHOWN, stays_safe
from safe_rl_gym.certificate.tail_box import Tail, enclose_box
from safe_rl_gym.certificate.tick import (
    Tick,
    breach,
    count_lasting,
    enclose_law,
    enclose_plant,
    follow_guide,
    hold,
    measure_spread,
    move,
    saturate,
    set_box,
)
from safe_rl_gym.numerics.alarm import Alarm, is_late
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, largest, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.model import Model, excess_of_reading
from safe_rl_gym.plant.scene import allow_for_drives, allow_for_signals
from safe_rl_gym.plant.sizes import MAX_STATES
from safe_rl_gym.settings import MAX_SAFETY_HORIZON

_TICKS_PER_LOOK = 3  # at the clock


class Certificate(Record):
    """Set the first six, and enter the scene, before a check. The rest describes the last one."""

    plants: Plants
    doubt: Annotated[Array, MAX_STATES]  # the most by which the given state is off
    bias: Annotated[Array, MAX_STATES]  # the observer's constant
    first_try: int  # the backup's tick at which to try to end
    learned: int  # the address of what is known of the unmodelled term, or 0
    alarm: Alarm  # a check that it cuts short refuses the plan
    ended: int  # the tick at which it ended, for the slowest batch
    broken: int  # the limit that a set broke, or NO_LIMIT if the plan failed otherwise
    excess: float  # by how much, in scales
    # The box around all plants' sets, after each planned tick.
    low: Annotated[Array, MAX_SAFETY_HORIZON, MAX_STATES]
    high: Annotated[Array, MAX_SAFETY_HORIZON, MAX_STATES]
    tube: Tube
    tick: Tick
    tail: Tail


@native
def certify(
    model: Model, law: Law, options: Options, plan: Plan, state: Array, certificate: Certificate
) -> bool:
    """Whether the plan keeps the limits for ever, from every state within the `doubt` of this one."""
    certificate.ended, certificate.broken, certificate.excess = 0, NO_LIMIT, math.inf
    if not excess_of_reading(model, state, certificate.doubt, -1.0) <= 0:  # the equations may not hold there
        return False
    for t in range(plan.steps + (law.parking != 0) if model.choices else 0):
        if not is_choice(model, plan.inputs[t]):
            return False
    for j in range(model.m):
        if plan.inputs[0, j] != as_sent(options, j, plan.inputs[0, j]):
            return False
        if law.parking and plan.inputs[plan.steps, j] != law.offset[j]:  # no other stops the plant
            return False
    for batch in range(certificate.plants.batches):
        if not _roll_out(model, law, options, plan, state, certificate, batch):
            return False
    return True


@native
def _roll_out(
    model: Model, law: Law, options: Options, plan: Plan, state: Array, certificate: Certificate, batch: int
) -> bool:
    n, m, plants, tube, tick = model.n, model.m, certificate.plants, certificate.tube, certificate.tick
    flow, next_try, curved = tick.flow, certificate.first_try, False
    tick.size = size = law.size
    begin(tube, size, guesses.capacity(model, law) if options.zonotopes else 0, count_lasting(model, plants))
    tube.boxed = model.roams
    for j in range(n, size):  # the first tick does not read the last action
        tube.centre[j], tube.box[j] = spread(state[j - n] if j < n + n * law.observes else 0.0), spread(0)
    for j in range(n):
        tube.centre[j], tube.box[j] = spread(state[j]), spread(model.roaming[j] * certificate.doubt[j])
        for i in range(size):
            tube.vector[i] = spread(certificate.doubt[j] if i == j else 0.0)
        if not model.roaming[j]:
            add_generator(tube, law.metric, True)
    finish(tube, law.metric)
    allow_for_signals(model.scene, flow)

    for t in range(plan.steps + guesses.PATIENCE * law.horizon):
        if t % _TICKS_PER_LOOK == 0 and is_late(certificate.alarm):
            return False
        if t == plan.steps:  # whatever the geometry, as ellipsoids alone would outgrow a long backup
            tube.capacity = guesses.capacity(model, law)
        for i in range(model.k):
            flow.centre[n + m + i], flow.radius[n + m + i] = (
                at(plants.centres, batch, i),
                spread(plants.radius[i]),
            )
        for i in range(size):
            set_box(model, tick, i, at(tube.centre, i), at(tube.radius, i))
        allow_for_drives(model.scene, flow, t * model.tick.stride, model.tick.stride)
        flow.learned.address = certificate.learned * (t < guesses.learned_ticks(law, plan.steps))
        tick.owes = t > plan.steps and not law.parking
        if t == 0 or (model.choices and t < plan.steps):
            hold(model, tick, plan.inputs[t])
        else:
            enclose_law(model, law, plan.inputs[min(t, plan.steps)], tick)
            if model.ramps:
                limit_rate(model, tube, tick)
        for j in range(m + model.mixes):
            tick.shift[j], tick.swing[j] = spread(0), reach(tube, tick.gain, j)
        saturate(model, tick)
        if curved and model.probed:
            probe_plant(model, plants, tick)
        else:
            if curved:
                measure_spread(model, plants, tick, tube)
            enclose_plant(model, plants, tick, curved)
            curved = curved or guesses.is_curved(model, law, tick)
        if curved:
            follow_guide(model, plants, tick)
        if size > n:
            close_loop(model, law, certificate.bias, options.beta, tick)

        if not _pass_tick(model, law, certificate, t):
            return False

        if t < plan.steps:
            _record(n, t, certificate, batch)
        elif t - plan.steps >= next_try:
            certificate.tail.ahead = (t + 1) * model.tick.stride
            if _ends_here(model, law, options, plan, certificate, curved or model.probed != 0):
                certificate.ended = max(certificate.ended, t - plan.steps)
                return True
            next_try = guesses.next_try(t - plan.steps)
    return False


@native
def _pass_tick(model: Model, law: Law, certificate: Certificate, t: int) -> bool:
    """Move the set through the tick that was enclosed around it. False if it breaks a limit."""
    tube, tick = certificate.tube, certificate.tick
    # The steps within a tick lie within its bulge of the chord, so both ends need that room.
    if model.tick.stride > 1 and not _is_kept(breach(model, tube, tick), certificate):
        return False
    fenced = model.scene.fences > 0 and enclose_fences(model, tick, t * model.tick.stride)
    if fenced and not _is_kept(breach_of_fences(model, tube, tick, False, t == 0), certificate):
        return False
    if model.roams:
        move_boxes(model, tick, tube)
    move(model, law, certificate.plants, tick, tube, guesses.NEGLIGIBLE)
    if fenced and not _is_kept(breach_of_fences(model, tube, tick, True, False), certificate):
        return False
    return _is_kept(breach(model, tube, tick), certificate)


@native
def _is_kept(excess: float, certificate: Certificate) -> bool:
    if not excess <= 0:
        certificate.broken, certificate.excess = certificate.tick.broken, excess
    return excess <= 0


@native
def _ends_here(
    model: Model, law: Law, options: Options, plan: Plan, certificate: Certificate, curved: bool
) -> bool:
    plants, tube, tick, tail = certificate.plants, certificate.tube, certificate.tick, certificate.tail
    guesses.forget_learned_term(model, tick)
    if not guesses.guess_box(model, law, plants, tube, tick, tail, curved):
        return False
    for _ in range(guesses.BOXES):
        patience = guesses.PATIENCE * law.horizon
        if not enclose_box(model, law, plan.inputs[plan.steps], plants, tube, tick, tail):
            return False
        if tick.size > model.n:
            close_loop(model, law, certificate.bias, options.beta, tick)
        outcome = stays_safe(model, law, plants, tube, tick, tail, patience, certificate.alarm)
        if outcome == BREAKS_LIMIT:
            certificate.broken, certificate.excess = tail.broken, tail.excess
        if outcome != LEAVES_BOX:
            return outcome == SHOWN
        guesses.grow_box(model, law, tail)
    return False


@native
def _record(n: int, t: int, certificate: Certificate, batch: int) -> None:
    for i in range(n):
        centre, radius = at(certificate.tube.centre, i), at(certificate.tube.radius, i)
        low, high = -largest(radius - centre), largest(centre + radius)
        certificate.low[t, i] = min(low, certificate.low[t, i]) if batch else low
        certificate.high[t, i] = max(high, certificate.high[t, i]) if batch else high
