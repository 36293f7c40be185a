"""What a search does with one plan: simulate it with margins, put it to the certificate, and learn from a refusal."""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.commitment import Commitment, commit
from safe_rl_gym.certificate.guesses import expected_margin, learned_ticks
from safe_rl_gym.certificate.plan import Options, Plan, copy_plan
from safe_rl_gym.certificate.rollout import Certificate
from safe_rl_gym.certificate.tail import NO_LIMIT
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.planning.choosing import make_exact
from safe_rl_gym.planning.correction import Correction, shortfall, urgency
from safe_rl_gym.planning.margins import allow_for_later_drives
from safe_rl_gym.planning.simulation import Simulation, simulate
from safe_rl_gym.planning.starts import aim_observer
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_CHOICES, MAX_LIMITS, MAX_PARAMETERS, MAX_STATES

# Times what noise needs. A set is somewhat wider than that, and the edge of one may saturate an action.
_STATE_MARGIN, _ACTION_MARGIN = 1.2, 0.8
# After a refusal, the limit that was broken gets more room, which fades with each step.
_LEAST_LESSON, _MOST_LESSON, _RESERVE, _MOST_RESERVE, LESSON_FADE = 0.003, 0.05, 0.03, 0.4, 0.9
_WARY_STATES, _WARY_ACTIONS = 0.05, 0.4  # in scales: more room while the model is in doubt


class Lessons(Record):
    """What one environment's searches have found out."""

    has_start: int
    first_try: int
    haste: float  # the share of the way from the wanted action to the fall-back that the aim gives up
    loyal: int  # for so many steps the plan keeps its regulator, as the nearer one was refused
    start: Plan  # the last plan, one step on, with an offset for its first input too
    extra: Annotated[
        Array, MAX_LIMITS + 1
    ]  # room beyond the expected margins, in scales. The fences share the last


class Search(Record):
    """Set the first four, `coefficients`, the aim, the metric, and the plants and their doubt."""

    held: int  # whether a plan from an earlier step is in force
    wary: int
    planning: int  # whether the aim is a planner's
    known: float  # the share of the unmodelled term's bound that the first sets are expected to be spared
    least_shortfall: float  # of any plan that was simulated, whose first action is the best effort
    best_effort: Annotated[Array, MAX_ACTIONS]
    wanted: Annotated[Array, MAX_ACTIONS]  # as it would be sent
    coefficients: Annotated[Array, MAX_PARAMETERS]  # their estimates
    rest: Annotated[Array, MAX_STATES]
    turns: Annotated[Array, MAX_STATES]
    base: Plan
    current: Plan
    candidate: Plan
    exact: Plan  # as the certificate gets it
    spare: Annotated[Array, 2, MAX_STATES]
    tried: Annotated[Indices, MAX_CHOICES]
    extra: Annotated[Array, MAX_LIMITS + 1]  # the lessons', before the first choice was tried
    certificate: Certificate
    correction: Correction
    simulation: Simulation


@native
def try_plan(
    model: Model, law: Law, options: Options, plan: Plan, state: Array, search: Search, lessons: Lessons,
    commitment: Commitment,
) -> bool:  # fmt: skip
    """Put a plan to the certificate, and learn from where its rollout ended."""
    certificate = search.certificate
    certificate.first_try = min(lessons.first_try, law.horizon)
    copy_plan(model.m, plan, search.exact)
    if law.observes:
        aim_observer(model, law, state, search.coefficients, search.simulation.flow, certificate.bias)
    if model.choices:
        make_exact(
            model, law, options, state, certificate.plants, search.simulation.flow, search.spare, search.exact
        )
    if not commit(model, law, options, search.exact, state, certificate, commitment):
        return False
    copy_plan(model.m, plan, lessons.start)
    lessons.first_try = max(0, certificate.ended - (certificate.ended == certificate.first_try))
    return True


@native
def simulate_plan(
    model: Model, law: Law, plan: Plan, state: Array, search: Search, lessons: Lessons
) -> tuple[float, float]:
    """Simulate a plan, and return its `shortfall`."""
    set_margins(model, law, plan, search, lessons)
    if law.observes:
        aim_observer(model, law, state, search.coefficients, search.simulation.flow, search.simulation.bias)
    simulate(model, law, plan, state, search.certificate.plants, search.correction.margins, search.simulation)
    states, actions = shortfall(model, law, plan, search.simulation, search.correction)
    offer_best_effort(model, plan, states, search)
    return states, actions


@native
def offer_best_effort(model: Model, plan: Plan, missing: float, search: Search) -> None:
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
def set_margins(model: Model, law: Law, plan: Plan, search: Search, lessons: Lessons) -> None:
    margins = search.correction.margins
    margins.last, margins.fences = plan.steps + law.horizon - 1, lessons.extra[model.limits]
    margins.exact = plan.steps if model.choices else 0
    margins.learned = learned_ticks(law, plan.steps)
    allow_for_later_drives(model, law, margins)
    for limit in range(model.limits):
        wary = _WARY_ACTIONS if model.n <= limit < model.n + model.m else _WARY_STATES
        extra = (lessons.extra[limit] + search.wary * wary) * model.scale[limit]
        factor = _ACTION_MARGIN if model.n <= limit < model.n + model.m else _STATE_MARGIN
        margins.noise[limit] = factor * expected_margin(law, search.certificate.plants, limit)
        margins.spared[limit], margins.extra[limit] = factor * search.known * law.learnable[limit], extra
    for j in range(model.m * model.ramps):
        noise = expected_margin(law, search.certificate.plants, model.limits + model.mixes + j)
        margins.changes[j] = (
            _ACTION_MARGIN * noise / model.rate[j] + margins.extra[model.n + j] / model.scale[model.n + j]
        )


@native
def learn_from_refusal(model: Model, certificate: Certificate, lessons: Lessons) -> None:
    """A set that breaks a limit by much, or never settles, has mostly been let go by a saturated action."""
    if certificate.alarm.rang:
        return
    if certificate.broken != NO_LIMIT and certificate.excess < _MOST_LESSON:
        lessons.extra[min(certificate.broken, model.limits)] += certificate.excess + _LEAST_LESSON
    else:
        for limit in range(model.n, model.n + model.m):
            lessons.extra[limit] = min(lessons.extra[limit] + _RESERVE, _MOST_RESERVE)
