"""Looking for a certified plan whose first action is the wanted one, or as near to it as can be."""

import math

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.commitment import Commitment, act
from safe_rl_gym.certificate.modulator import snap
from safe_rl_gym.certificate.plan import Options, Plan, as_sent, copy_plan
from safe_rl_gym.numerics.alarm import is_late, set_alarm
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import native
from safe_rl_gym.planning.choosing import next_choice
from safe_rl_gym.planning.correction import correct
from safe_rl_gym.planning.simulation import nudge
from safe_rl_gym.planning.starts import from_backup, hand_over, lengthen, nearest_law
from safe_rl_gym.planning.trials import (
    LESSON_FADE,
    Lessons,
    Search,
    learn_from_refusal,
    offer_best_effort,
    set_margins,
    simulate_plan,
    try_plan,
)
from safe_rl_gym.plant.model import Model

_ATTEMPTS, _RETREATS = 4, 4
# A plan that misses less room than this is a good place to linearise.
_NEARLY_STATES, _NEARLY_ACTIONS = 0.15, 0.6
_ROOM, _ROOM_PER_MISS, _MOST_ROOM = 0.002, 0.2, 0.02  # in scales, for what a linearisation misses
_ACTION_TOLERANCE = 0.03  # a little saturation is for the certificate to judge
_HOPELESS = 0.05  # in scales: a choice whose best plan misses more room is not put to the certificate
_ASIDE = 0.25  # in scales
_CAUTION_GROWTH = 30.0
_BACKUP_FAVOUR = 0.25
# The share of the way from the fall-back to the wanted action, after a search that was late and after one that was not.
_SLOWER, _BOLDER, _LEAST_PACE = 0.5, 1.3, 0.03
_SOONER = (
    0.75  # times the tick at which the certificate first tries to end, as that falls only with each success
)


@native
def find_plan(
    model: Model, laws: Law, options: Options, state: Array, box: Array, search: Search, lessons: Lessons,
    commitment: Commitment, only: bool, stop: float,
) -> bool:  # fmt: skip
    """Commit to a plan whose first action is near the aim. False if none was certified by `stop`.

    Choices are tried nearest first. The plan in force serves once its own is reached, or `only` the first was tried.
    """
    aim = search.correction.aim
    set_alarm(search.certificate.alarm, options.clock, stop)
    set_alarm(search.correction.program.alarm, options.clock, stop)
    for limit in range(model.limits + 1):
        lessons.extra[limit] *= 1 - (1 - LESSON_FADE) / model.tick.stride
        search.extra[limit] = lessons.extra[limit]
    lessons.loyal = max(lessons.loyal - 1, 0) * lessons.has_start
    for choice in range(model.choices):
        search.tried[choice] = 0
    while not model.choices or next_choice(model, search.wanted, search.correction.metric, search.tried, aim):
        found = _search(model, laws, options, state, box, search, lessons, commitment)
        _mind_the_time(found, search, lessons)
        if found:
            return True
        if not model.choices or (search.held and (only or _is_same(model.m, commitment.action, aim))):
            break
        for limit in range(model.limits + 1):  # that a choice is unsafe says nothing of the margins
            lessons.extra[limit] = search.extra[limit]
    return False


@native
def _mind_the_time(found: bool, search: Search, lessons: Lessons) -> None:
    """A plan that is nearer to the one in force is certified sooner. Slow progress is better than none."""
    if found or not search.certificate.alarm.rang:
        lessons.haste = max(1 - _BOLDER * (1 - lessons.haste), 0.0)
    else:
        lessons.haste = 1 - max(_SLOWER * (1 - lessons.haste), _LEAST_PACE)
        lessons.first_try = int(_SOONER * lessons.first_try)


@native
def _search(
    model: Model, laws: Law, options: Options, state: Array, box: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    found, base, m = False, search.base, model.m
    # Steps before a brake only delay it and widen its tube, so they are planned only if they are needed.
    braking = lessons.has_start and laws[lessons.start.backup].parking and not _late(search)
    if braking and _try_alone(model, laws, lessons.start.backup, options, state, search, lessons, commitment):
        return True
    if braking and search.planning:  # a planner does better to slow down now than to be swerved later
        from_backup(
            model, laws, lessons.start.backup, state, options.steps if options.fixed_steps else 1, base
        )
        if _improve(model, laws, options, state, box, search, lessons, commitment):
            return True
    while lessons.has_start and not _late(search):
        copy_plan(m, lessons.start, base)
        lengthen(m, base, options.steps)
        found = _improve(model, laws, options, state, box, search, lessons, commitment)
        if found or base.backup == lessons.start.backup:
            break
        lessons.loyal = laws[base.backup].horizon * model.tick.stride

    for family in range(laws[len(laws) - 1].family + 1):
        if (found and _is_same(m, commitment.action, search.correction.aim)) or _late(search):
            break
        index = nearest_law(model, laws, family, state)
        from_backup(model, laws, index, state, options.steps if options.fixed_steps else 1, base)
        if not (found or search.held):
            lengthen(m, base, options.steps)
            found = _improve(model, laws, options, state, box, search, lessons, commitment)
            # An obstacle that is met head-on has no slope to either side.
            for side in range(0 if found or laws[index].fixed or not model.scene.fences else 2 * model.n):
                if model.places[side // 2] and not (found or _late(search)):
                    for i in range(model.n):
                        search.rest[i] = (
                            state[i] + (i == side // 2) * (1 - side % 2 * 2) * _ASIDE * model.scale[i]
                        )
                    from_backup(model, laws, index, search.rest, options.steps, base)
                    found = _improve(model, laws, options, state, box, search, lessons, commitment)
        elif not laws[index].regulates or (
            model.scene.fences > 0 if index == commitment.plan.backup else not lessons.loyal
        ):
            # This backup alone may let the aim through where the plan in force does not. That one may still come
            # to rest behind an obstacle which the plant has passed.
            tried = braking and index == lessons.start.backup
            found |= not tried and _try_alone(model, laws, index, options, state, search, lessons, commitment)
    return found


@native
def _try_alone(
    model: Model, laws: Law, index: int, options: Options, state: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    """The aim, and then a backup at once."""
    plan = search.base
    from_backup(model, laws, index, state, options.steps if options.fixed_steps else 1, plan)
    for j in range(model.m):
        plan.inputs[0, j] = as_sent(options, j, search.correction.aim[j])
    fits = simulate_plan(model, laws[index], plan, state, search, lessons)[0] <= 0
    return fits and try_plan(model, laws[index], options, plan, state, search, lessons, commitment)


@native
def engage_backup(
    model: Model,
    laws: Law,
    options: Options,
    state: Array,
    search: Search,
    lessons: Lessons,
    commitment: Commitment,
) -> bool:
    """Commit to a backup alone. This needs no solver, as it must serve when that fails, and no alarm ends it."""
    plan = search.base
    set_alarm(search.certificate.alarm, options.clock, math.inf)
    for attempt in range(2 * (laws[len(laws) - 1].family + 1)):
        index = nearest_law(model, laws, attempt // 2, state)
        law = laws[index]
        if attempt % 2 and law.fixed:
            continue
        for i in range(model.n):  # first it rests near by, and then at its anchor
            turns = math.floor((state[i] - law.anchor[i]) / model.periods[i] + 0.5) if model.periods[i] else 0
            search.rest[i] = law.anchor[i] + turns * model.periods[i] if attempt % 2 else state[i]
        from_backup(model, laws, index, search.rest, 1, plan)
        act(model, law, options, plan.inputs[0], state, search.simulation.flow, plan.inputs[0])
        snap(model, plan.inputs[0])
        # Should nothing be certified, a half-finished search must do far better than a backup to be preferred.
        missing = simulate_plan(model, law, plan, state, search, lessons)[0]
        offer_best_effort(model, plan, -math.inf if missing <= 0 else _BACKUP_FAVOUR * missing, search)
        if try_plan(model, law, options, plan, state, search, lessons, commitment):
            return True
    return False


@native
def _improve(
    model: Model, laws: Law, options: Options, state: Array, box: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    """From `search.base`, alternate between the corrector and the certificate, a bounded number of times."""
    m, base, current, candidate = model.m, search.base, search.current, search.candidate
    simulation, correction = search.simulation, search.correction
    act(model, laws[base.backup], options, base.inputs[0], state, simulation.flow, base.inputs[0])
    for j in range(m if model.choices else 0):
        base.inputs[0, j] = correction.aim[j]
    states, actions = _reschedule(model, laws, state, search, lessons)
    law, room, caution = laws[base.backup], _ROOM, 1.0
    copy_plan(m, base, current)
    for attempt in range(_ATTEMPTS):
        if _late(search):
            return False
        nudge(model, law, current, state, box, simulation)
        if _late(search) or not correct(
            model, law, options, current, state, simulation, correction, room, caution, candidate
        ):
            return False
        if _late(search) or (model.choices and correction.missing_states > _HOPELESS):
            return False
        nearly = max(states, 0.0) + _NEARLY_STATES, max(actions, 0.0) + _NEARLY_ACTIONS
        for retreat in range(_RETREATS + 1):
            if retreat:
                _halve(m, options, current, candidate)
            states, actions = simulate_plan(model, law, candidate, state, search, lessons)
            if (states < nearly[0] and actions < nearly[1]) or _late(search):
                break
        copy_plan(m, candidate, current)
        miss = max(
            states - correction.missing_states, actions - correction.missing_actions - _ACTION_TOLERANCE
        )
        if miss <= 0 or attempt == _ATTEMPTS - 1:
            if try_plan(model, law, options, current, state, search, lessons, commitment):
                return True
            learn_from_refusal(model, search.certificate, lessons)
            set_margins(model, law, current, search, lessons)
        room, caution = _ROOM + min(_ROOM_PER_MISS * max(miss, 0.0), _MOST_ROOM), caution * _CAUTION_GROWTH
    # The simulation misses something, such as a peak between two ticks. Only a base that held is worth nearing.
    for _ in range(_RETREATS if search.held and not model.choices else 0):
        if _late(search):
            return False
        _halve(m, options, base, current)
        if try_plan(model, law, options, current, state, search, lessons, commitment):
            return True
    return not _late(search) and try_plan(model, law, options, base, state, search, lessons, commitment)


@native
def _reschedule(
    model: Model, laws: Law, state: Array, search: Search, lessons: Lessons
) -> tuple[float, float]:
    """Simulate the base plan, under the regulator that was designed nearest to where it ends if that serves."""
    base, other, simulation = search.base, search.candidate, search.simulation
    law = laws[base.backup]
    states, actions = simulate_plan(model, law, base, state, search, lessons)
    for i in range(model.n):
        search.rest[i] = simulation.path[(simulation.ticks - 1) * (model.n + model.m) + i, 0]
    index = nearest_law(model, laws, law.family, search.rest)
    if index == base.backup or lessons.loyal:
        return states, actions
    copy_plan(model.m, base, other)
    hand_over(model, laws, index, simulation.path, simulation.ticks, other)
    new_states, new_actions = simulate_plan(model, laws[index], other, state, search, lessons)
    if (
        new_states <= max(states, 0.0) + _MOST_ROOM
        and new_actions <= max(actions, 0.0) + 2 * _ACTION_TOLERANCE
    ):
        copy_plan(model.m, other, base)
        return new_states, new_actions
    return simulate_plan(model, law, base, state, search, lessons)


@native
def _halve(m: int, options: Options, near: Plan, far: Plan) -> None:
    for j in range(m):
        for t in range(far.steps + 1):
            far.inputs[t, j] += (near.inputs[t, j] - far.inputs[t, j]) / 2
        far.inputs[0, j] = as_sent(options, j, far.inputs[0, j])


@native
def _is_same(m: int, first: Array, second: Array) -> bool:
    same = True
    for j in range(m):
        same &= first[j] == second[j]
    return same


@native
def _late(search: Search) -> bool:
    return is_late(search.certificate.alarm)
