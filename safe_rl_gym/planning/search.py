"""Looking for a certified plan whose first action is the wanted one, or as near to it as can be."""

import math
from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.commitment import Commitment, act, commit
from safe_rl_gym.certificate.guesses import expected_margin
from safe_rl_gym.certificate.plan import Options, Plan, as_sent, copy_plan
from safe_rl_gym.certificate.rollout import Certificate
from safe_rl_gym.certificate.tail import NO_LIMIT
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, call_back, native
from safe_rl_gym.planning.correction import Correction, correct, shortfall, urgency
from safe_rl_gym.planning.margins import allow_for_later_drives
from safe_rl_gym.planning.simulation import Simulation, nudge, simulate
from safe_rl_gym.planning.starts import from_backup, hand_over, lengthen, nearest_law
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_LIMITS, MAX_STATES

_ATTEMPTS, _RETREATS = 4, 4
# A plan that misses less room than this is a good place to linearise.
_NEARLY_STATES, _NEARLY_ACTIONS = 0.15, 0.6
_ROOM, _ROOM_PER_MISS, _MOST_ROOM = 0.002, 0.2, 0.02  # in scales, for what a linearisation misses
_ACTION_TOLERANCE = 0.03  # a little saturation is for the certificate to judge
_CAUTION_GROWTH = 30.0
_BACKUP_FAVOUR = 0.25
# Times what noise needs. A set is somewhat wider than that, and the edge of one may saturate an action.
_STATE_MARGIN, _ACTION_MARGIN = 1.2, 0.8
# After a refusal, the limit that was broken gets more room, which fades with each step.
_LEAST_LESSON, _MOST_LESSON, _RESERVE, _MOST_RESERVE, _LESSON_FADE = 0.003, 0.05, 0.03, 0.4, 0.9
_WARY_STATES, _WARY_ACTIONS = 0.05, 0.4  # in scales: more room while the model is in doubt


class Lessons(Record):
    """What one environment's searches have found out."""

    has_start: int
    first_try: int
    loyal: int  # for so many steps the plan keeps its regulator, as the nearer one was refused
    start: Plan  # the last plan, one step on, with an offset for its first input too
    extra: Annotated[
        Array, MAX_LIMITS + 1
    ]  # room beyond the expected margins, in scales. The fences share the last


class Search(Record):
    """Set `deadline`, `wary`, the correction's aim and metric, and the certificate's plants."""

    deadline: float
    wary: int
    least_shortfall: float  # of any plan that was simulated, whose first action is the best effort
    best_effort: Annotated[Array, MAX_ACTIONS]
    wanted: Annotated[Array, MAX_ACTIONS]  # as it would be sent
    rest: Annotated[Array, MAX_STATES]
    turns: Annotated[Array, MAX_STATES]
    base: Plan
    current: Plan
    candidate: Plan
    certificate: Certificate
    correction: Correction
    simulation: Simulation


@native
def find_plan(
    model: Model, laws: Law, options: Options, state: Array, box: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    """Commit to a plan whose first action is near the aim. False if none was certified in time."""
    found, base, m = False, search.base, model.m
    for limit in range(model.limits + 1):
        lessons.extra[limit] *= 1 - (1 - _LESSON_FADE) / model.tick.stride
    lessons.loyal = max(lessons.loyal - 1, 0) * lessons.has_start
    while lessons.has_start and not _late(options, search):
        copy_plan(m, lessons.start, base)
        lengthen(m, base, options.steps)
        found = _improve(model, laws, options, state, box, search, lessons, commitment)
        if found or base.backup == lessons.start.backup:
            break
        lessons.loyal = laws[base.backup].horizon * model.tick.stride

    for family in range(laws[len(laws) - 1].family + 1):
        if (found and _starts_at(m, commitment.plan, search.correction.aim)) or _late(options, search):
            break
        index = nearest_law(model, laws, family, state)
        from_backup(model, laws, index, state, options.steps if options.fixed_steps else 1, base)
        if not (found or commitment.holds):
            lengthen(m, base, options.steps)
            found = _improve(model, laws, options, state, box, search, lessons, commitment)
        elif not laws[index].regulates or (
            model.scene.fences > 0 if index == commitment.plan.backup else not lessons.loyal
        ):
            # This backup alone may let the aim through where the plan in force does not. That one may still come
            # to rest behind an obstacle which the plant has passed.
            for j in range(m):
                base.inputs[0, j] = as_sent(options, j, search.correction.aim[j])
            if _run(model, laws[index], base, state, search, lessons)[0] <= 0:
                found |= try_plan(model, laws[index], options, base, state, search, lessons, commitment)
    return found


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
    """Commit to a backup alone. This needs no solver, as it must serve when that fails."""
    plan = search.base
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
        # Should nothing be certified, a half-finished search must do far better than a backup to be preferred.
        missing = _run(model, law, plan, state, search, lessons)[0]
        _offer_best_effort(model, plan, -math.inf if missing <= 0 else _BACKUP_FAVOUR * missing, search)
        if try_plan(model, law, options, plan, state, search, lessons, commitment):
            return True
    return False


@native
def try_plan(
    model: Model, law: Law, options: Options, plan: Plan, state: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    """Put a plan to the certificate, and learn from where its rollout ended."""
    certificate = search.certificate
    certificate.first_try = min(lessons.first_try, law.horizon)
    if not commit(model, law, options, plan, state, certificate, commitment):
        return False
    lessons.first_try = max(0, certificate.ended - (certificate.ended == certificate.first_try))
    return True


@native
def _improve(
    model: Model, laws: Law, options: Options, state: Array, box: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    """From `search.base`, alternate between the corrector and the certificate, a bounded number of times."""
    m, base, current, candidate = model.m, search.base, search.current, search.candidate
    simulation, correction = search.simulation, search.correction
    act(model, laws[base.backup], options, base.inputs[0], state, simulation.flow, base.inputs[0])
    states, actions = _reschedule(model, laws, state, search, lessons)
    law, room, caution = laws[base.backup], _ROOM, 1.0
    copy_plan(m, base, current)
    for attempt in range(_ATTEMPTS):
        nudge(model, law, current, state, box, simulation)
        if not correct(model, law, options, current, state, simulation, correction, room, caution, candidate):
            return False
        nearly = max(states, 0.0) + _NEARLY_STATES, max(actions, 0.0) + _NEARLY_ACTIONS
        for retreat in range(_RETREATS + 1):
            if retreat:
                _halve(m, options, current, candidate)
            states, actions = _run(model, law, candidate, state, search, lessons)
            if states < nearly[0] and actions < nearly[1]:
                break
        copy_plan(m, candidate, current)
        miss = max(
            states - correction.missing_states, actions - correction.missing_actions - _ACTION_TOLERANCE
        )
        if miss <= 0 or attempt == _ATTEMPTS - 1:
            if try_plan(model, law, options, current, state, search, lessons, commitment):
                return True
            _learn_from_refusal(model, search.certificate, lessons)
            _set_margins(model, law, current, search, lessons)
        if _late(options, search):
            return False
        room, caution = _ROOM + min(_ROOM_PER_MISS * max(miss, 0.0), _MOST_ROOM), caution * _CAUTION_GROWTH
    # The simulation misses something, such as a peak between two ticks. Only a base that held is worth nearing.
    for _ in range(_RETREATS if commitment.holds else 0):
        _halve(m, options, base, current)
        if try_plan(model, law, options, current, state, search, lessons, commitment):
            return True
    return try_plan(model, law, options, base, state, search, lessons, commitment)


@native
def _reschedule(
    model: Model, laws: Law, state: Array, search: Search, lessons: Lessons
) -> tuple[float, float]:
    """Simulate the base plan, under the regulator that was designed nearest to where it ends if that serves."""
    base, other, simulation = search.base, search.candidate, search.simulation
    law = laws[base.backup]
    states, actions = _run(model, law, base, state, search, lessons)
    for i in range(model.n):
        search.rest[i] = simulation.path[(simulation.ticks - 1) * (model.n + model.m) + i, 0]
    index = nearest_law(model, laws, law.family, search.rest)
    if index == base.backup or lessons.loyal:
        return states, actions
    copy_plan(model.m, base, other)
    hand_over(model, laws, index, simulation.path, simulation.ticks, other)
    new_states, new_actions = _run(model, laws[index], other, state, search, lessons)
    if (
        new_states <= max(states, 0.0) + _MOST_ROOM
        and new_actions <= max(actions, 0.0) + 2 * _ACTION_TOLERANCE
    ):
        copy_plan(model.m, other, base)
        return new_states, new_actions
    return _run(model, law, base, state, search, lessons)


@native
def _run(
    model: Model, law: Law, plan: Plan, state: Array, search: Search, lessons: Lessons
) -> tuple[float, float]:
    """Simulate a plan, and return its `shortfall`."""
    _set_margins(model, law, plan, search, lessons)
    simulate(model, law, plan, state, search.certificate.plants, search.correction.margins, search.simulation)
    states, actions = shortfall(model, law, plan, search.simulation, search.correction)
    _offer_best_effort(model, plan, states, search)
    return states, actions


@native
def _offer_best_effort(model: Model, plan: Plan, missing: float, search: Search) -> None:
    """For the plan that was just simulated."""
    for row in range(model.scene.fences):
        for t in (0, search.simulation.ticks):
            near = search.simulation.near[t * model.scene.fences + row]
            if near > 0 and (t or model.scene.acts[row]):
                missing = max(missing, urgency(model, search.simulation, row, t) * near)
    if missing < search.least_shortfall:
        search.least_shortfall = missing
        for j in range(model.m):
            search.best_effort[j] = plan.inputs[0, j]


@native
def _set_margins(model: Model, law: Law, plan: Plan, search: Search, lessons: Lessons) -> None:
    margins = search.correction.margins
    margins.last, margins.fences = plan.steps + law.horizon - 1, lessons.extra[model.limits]
    allow_for_later_drives(model, law, margins)
    for limit in range(model.limits):
        wary = _WARY_ACTIONS if model.n <= limit < model.n + model.m else _WARY_STATES
        extra = (lessons.extra[limit] + search.wary * wary) * model.scale[limit]
        factor = _ACTION_MARGIN if model.n <= limit < model.n + model.m else _STATE_MARGIN
        margins.noise[limit] = factor * expected_margin(law, search.certificate.plants, limit)
        margins.extra[limit] = extra


@native
def _learn_from_refusal(model: Model, certificate: Certificate, lessons: Lessons) -> None:
    """A set that breaks a limit by much, or never settles, has mostly been let go by a saturated action."""
    if certificate.broken != NO_LIMIT and certificate.excess < _MOST_LESSON:
        lessons.extra[min(certificate.broken, model.limits)] += certificate.excess + _LEAST_LESSON
    else:
        for limit in range(model.n, model.n + model.m):
            lessons.extra[limit] = min(lessons.extra[limit] + _RESERVE, _MOST_RESERVE)


@native
def _halve(m: int, options: Options, near: Plan, far: Plan) -> None:
    for j in range(m):
        for t in range(far.steps + 1):
            far.inputs[t, j] += (near.inputs[t, j] - far.inputs[t, j]) / 2
        far.inputs[0, j] = as_sent(options, j, far.inputs[0, j])


@native
def _starts_at(m: int, plan: Plan, action: Array) -> bool:
    same = True
    for j in range(m):
        same &= plan.inputs[0, j] == action[j]
    return same


@native
def _late(options: Options, search: Search) -> bool:
    return search.deadline < math.inf and call_back(options.clock) > search.deadline
