"""One guarded step: certify the wanted action or the nearest one that can be, and otherwise fall back."""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.commitment import Commitment, act, arrive, check_premise, depart
from safe_rl_gym.certificate.guesses import choose_splits
from safe_rl_gym.certificate.modulator import modulate, snap
from safe_rl_gym.certificate.plan import Options, as_sent, open_window, rounded
from safe_rl_gym.certificate.plants import ESTIMATE, MAX_SPLITS, lay_out
from safe_rl_gym.certificate.prediction import Prediction
from safe_rl_gym.estimation.outset import ADRIFT, BROKEN, CLEAR, DOUBT
from safe_rl_gym.numerics.alarm import set_alarm
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, call_back, entry, native, relock, unlock
from safe_rl_gym.planning.chatter import Chatter, calm, is_chattering, record_action
from safe_rl_gym.planning.search import engage_backup, find_plan
from safe_rl_gym.planning.starts import as_offset, from_backup, move_on, nearest_law, turn_back
from safe_rl_gym.planning.trials import Lessons, Search
from safe_rl_gym.plant.model import Model, excess_of_reading
from safe_rl_gym.plant.scene import enter
from safe_rl_gym.plant.sizes import MAX_ACTIONS
from safe_rl_gym.plant.unmodelled import known_share

CERTIFIED, PREVIOUS_PLAN, BACKUP, UNCERTIFIED = range(4)
# What is asked of a step: a backup; an action near the wanted one; whether that very choice would pass; or only to
# have its fall-back ready, before it is asked for one of those.
NOTHING, NEAREST, ONLY, READY = range(4)
# The fall-back is a plan from an earlier step, or else a new backup if there is any.
_NOT_READY, _HELD, _RENEWED = range(3)
PLACE, ASKED, WARY, STEP, PREMISE, LEARNED = range(6)  # the columns of a batch's requests


class Plans(Record):
    """What one environment's next step needs from its last."""

    readiness: int  # only within a step
    guessed: int  # whether the last step was `ADRIFT`
    engaged: int  # whether the committed plan is a backup alone
    unchecked: int  # for so many steps yet, the actions that are under way are not shown to be safe
    unsent: Annotated[Array, MAX_ACTIONS]  # what a planner has wanted beyond the choices that it got
    commitment: Commitment
    lessons: Lessons
    chatter: Chatter


class Scratch(Record):
    search: Search
    prediction: Prediction
    options: Options  # a copy, as each step has its own window


@entry
def decide_all(
    models: Model, laws: Law, all_options: Options, scratches: Scratch, all_plans: Plans, requests: Indices,
    boxes: Array, states: Array, sensed: Array, wanted: Array, widenings: Array, contexts: Array, metric: Array,
    calming: bool, deadline: float, allowance: float, private: bool, answers: Array,
) -> None:  # fmt: skip
    """A step for each row of the requests. Each stops optimising at the `deadline`, or after its `allowance`.

    Other threads may run meanwhile if the models and the scratch are `private`.
    """
    thread = unlock() if private else 0
    model, scratch = models[0], scratches[0]
    scratch.options = all_options[0]
    options = scratch.options
    for row in range(len(requests)):
        plans, search = all_plans[requests[row, PLACE]], scratch.search
        stop = call_back(options.clock) + allowance if allowance < math.inf else deadline
        search.wary = requests[row, WARY]
        enter(model.scene, contexts[row], requests[row, STEP])
        for j in range(model.m):
            for i in range(model.m):
                search.correction.metric[j, i] = metric[j, i]
        _set_out(model, options, scratch, boxes[row], sensed[row], widenings[row])
        learned = scratch.prediction.flow.learned
        search.certificate.learned = search.simulation.learned = learned.address = requests[row, LEARNED]
        search.known = known_share(model.n, states[row], plans.commitment.action, learned)
        if requests[row, ASKED] == READY and plans.readiness != _NOT_READY:  # the last step was interrupted
            plans.readiness, plans.commitment.holds, plans.commitment.lapsed = _NOT_READY, 0, 0
        if plans.readiness == _NOT_READY:
            _take_up_plans(
                model, laws, options, states[row], sensed[row], requests[row, PREMISE], plans, search
            )
            if stop < math.inf and plans.readiness == _RENEWED and not _rides_it_out(plans):
                _prepare_backup(model, laws, options, states[row], plans, search)
        if requests[row, ASKED] != READY:
            _decide(
                model, laws, options, scratch, plans, boxes[row], states[row], wanted[row], requests[row, ASKED],
                calming, stop, answers[row],
            )  # fmt: skip
    if private:
        relock(thread)


@native
def _set_out(
    model: Model, options: Options, scratch: Scratch, box: Array, sensed: Array, widening: Array
) -> None:
    search = scratch.search
    for i in range(model.n):
        search.certificate.tick.flow.widening[i] = scratch.prediction.flow.widening[i] = widening[i]
        search.certificate.doubt[i] = sensed[DOUBT + i]
    for i in range(model.k):
        search.coefficients[i] = box[ESTIMATE, i]
    open_window(model, sensed[DOUBT + model.n :], options)
    choose_splits(model, box, search.certificate.plants, MAX_SPLITS)
    lay_out(model, box, search.certificate.plants, True)
    set_alarm(search.certificate.alarm, options.clock, math.inf)


@native
def _rides_it_out(plans: Plans) -> bool:
    """A plan that was certified from a true set is worth more than any from a guess."""
    return plans.guessed != 0 and plans.commitment.lapsed != 0


@native
def _prepare_backup(
    model: Model, laws: Law, options: Options, state: Array, plans: Plans, search: Search
) -> None:
    """It keeps the tick at which to try the tail, so that the search goes as it would without a deadline."""
    first_try = plans.lessons.first_try
    plans.engaged = engage_backup(model, laws, options, state, search, plans.lessons, plans.commitment)
    plans.lessons.first_try = first_try


@native
def _decide(
    model: Model, laws: Law, options: Options, scratch: Scratch, plans: Plans, box: Array, state: Array,
    wanted: Array, asked: int, calming: bool, stop: float, numbers: Array,
) -> None:  # fmt: skip
    search, prediction, m = scratch.search, scratch.prediction, model.m
    commitment, lessons, doubt = plans.commitment, plans.lessons, search.certificate.doubt
    search.least_shortfall, search.planning, search.held = math.inf, not calming, plans.readiness == _HELD
    plans.readiness = _NOT_READY

    status, proposed = UNCERTIFIED, asked != NOTHING
    if proposed:
        _take_aim(model, laws, options, state, wanted, calming, plans, search)
    if _rides_it_out(plans):
        status = UNCERTIFIED
    elif proposed and find_plan(
        model, laws, options, state, box, search, lessons, commitment, asked == ONLY, stop
    ):
        status, plans.engaged = CERTIFIED, 0
    elif commitment.holds:
        planned = commitment.age // model.tick.stride < commitment.plan.steps and not plans.engaged
        status = PREVIOUS_PLAN if planned else BACKUP
    else:
        _aim_at_backup(model, laws, options, state, search)
        for j in range(0 if proposed else m):
            search.wanted[j] = search.correction.aim[j]
        if engage_backup(model, laws, options, state, search, lessons, commitment) or (
            not proposed
            and find_plan(model, laws, options, state, box, search, lessons, commitment, False, stop)
        ):
            status, plans.engaged = BACKUP, 1
        elif not commitment.lapsed:
            for j in range(m):
                found = search.least_shortfall < math.inf
                commitment.action[j] = search.best_effort[j] if found else search.correction.aim[j]
    if plans.unchecked or excess_of_reading(model, state, doubt, -1.0) > 0:
        status = UNCERTIFIED

    intervened = False
    for j in range(m if proposed else 0):
        intervened |= commitment.action[j] != search.wanted[j]
        intervened |= model.ramps != 0 and as_sent(options, j, wanted[j]) != rounded(
            options, min(max(wanted[j], options.limits[0, j]), options.limits[1, j])
        )
    if proposed and calming and not model.choices:
        record_action(model, plans.chatter, search.wanted, search.correction.aim, commitment.action)
    depart(model, box, state, doubt, commitment, prediction)
    _remember(model, laws, options, state, commitment, lessons, search.rest)
    _report(model, commitment, status == CERTIFIED, numbers)
    numbers[len(numbers) - 2], numbers[len(numbers) - 1] = status, intervened


@native
def _take_up_plans(
    model: Model,
    laws: Law,
    options: Options,
    state: Array,
    sensed: Array,
    premise: int,
    plans: Plans,
    search: Search,
) -> None:
    commitment, lessons, turns = plans.commitment, plans.lessons, search.turns
    for i in range(model.n):
        turns[i] = -commitment.turns[i]
    law, doubt = laws[commitment.plan.backup], search.spare[0]
    for i in range(model.n):
        doubt[i] = math.inf if sensed[ADRIFT] else search.certificate.doubt[i]
    if sensed[
        ADRIFT
    ]:  # a plan has its own observer, and needs the set only to show that all goes as it should
        commitment.lapsed |= commitment.holds & (not plans.guessed)
    if sensed[BROKEN] or (sensed[ADRIFT] and commitment.lapsed):
        commitment.holds, commitment.lapsed = 0, commitment.lapsed & (sensed[ADRIFT] != 0)
    plans.guessed = sensed[ADRIFT] != 0
    readings = sensed[DOUBT + model.n + model.m :]
    arrive(model, law, options, state, doubt, readings, commitment, search.simulation.flow, search.rest)
    for i in range(model.n):
        turns[i] += commitment.turns[i]
    lessons.has_start &= commitment.holds | commitment.lapsed
    if lessons.has_start:
        turn_back(model, laws[lessons.start.backup], turns, lessons.start)
    check_premise(model, premise, commitment)  # a plan that this drops is still a good place to search from
    plans.unchecked = 0 if sensed[CLEAR] else max(plans.unchecked - 1, 0) if commitment.holds else model.delay
    plans.readiness = _HELD if commitment.holds else _RENEWED


@native
def _take_aim(
    model: Model,
    laws: Law,
    options: Options,
    state: Array,
    wanted: Array,
    calming: bool,
    plans: Plans,
    search: Search,
) -> None:
    aim, start = search.correction.aim, plans.lessons.start
    for j in range(model.m):
        aim[j] = search.wanted[j] = as_sent(options, j, wanted[j])
    if model.choices and calming:
        snap(model, search.wanted)
    elif model.choices:  # plain rounding would leave the plant off its goal
        modulate(model, search.wanted, plans.unsent)
    elif calming and is_chattering(model, plans.chatter, search.wanted) and plans.lessons.has_start:
        act(model, laws[start.backup], options, start.inputs[start.steps], state, search.simulation.flow, aim)
        calm(model, laws[start.backup], plans.chatter, search.wanted, aim)
    for j in range(model.m if search.held and plans.lessons.haste and not model.choices else 0):
        aim[j] = as_sent(options, j, aim[j] + plans.lessons.haste * (plans.commitment.action[j] - aim[j]))


@native
def _aim_at_backup(model: Model, laws: Law, options: Options, state: Array, search: Search) -> None:
    index = nearest_law(model, laws, -1, state)
    from_backup(model, laws, index, state, 1, search.base)
    act(
        model,
        laws[index],
        options,
        search.base.inputs[0],
        state,
        search.simulation.flow,
        search.correction.aim,
    )
    snap(model, search.correction.aim)


@native
def _remember(
    model: Model,
    laws: Law,
    options: Options,
    state: Array,
    commitment: Commitment,
    lessons: Lessons,
    spare: Array,
) -> None:
    """The next search starts from the committed plan, one step on."""
    if commitment.holds and commitment.age == 0:
        start, law = lessons.start, laws[commitment.plan.backup]
        as_offset(model, law, options.last, state, start.inputs[0], spare)
        for j in range(model.m if law.own else 0):
            start.inputs[0, j] = start.inputs[1, j]
    lessons.has_start = commitment.holds | commitment.lapsed
    if lessons.has_start:
        move_on(model, lessons.start)


@native
def _report(model: Model, commitment: Commitment, new_plan: bool, numbers: Array) -> None:
    """[action, low, high, backup, steps], and for a new plan [its inputs, its tube's lows, its tube's highs].

    The row ends in the status, and in whether the wanted action was changed.
    """
    n, m, plan = model.n, model.m, commitment.plan
    for j in range(m):
        numbers[j] = commitment.action[j]
    for i in range(n):
        numbers[m + i], numbers[m + n + i] = commitment.low[i], commitment.high[i]
    numbers[m + 2 * n], numbers[m + 2 * n + 1] = plan.backup, plan.steps
    inputs = m + 2 * n + 2
    lows = inputs + (plan.steps + 1) * m
    for t in range(plan.steps + 1 if new_plan else 0):
        for j in range(m):
            numbers[inputs + t * m + j] = plan.inputs[t, j]
        for i in range(n if t < plan.steps else 0):
            numbers[lows + t * n + i] = commitment.tube_low[t, i]
            numbers[lows + (plan.steps + t) * n + i] = commitment.tube_high[t, i]
