"""One guarded step: certify the wanted action or the nearest one that can be, and otherwise fall back."""

import ctypes
import math
import time
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from safe_rl_gym.backups.backup import Backup, Law
from safe_rl_gym.certificate.commitment import Commitment, act, arrive, check_premise, depart
from safe_rl_gym.certificate.guesses import choose_splits
from safe_rl_gym.certificate.plan import Options, as_sent, copy_plan
from safe_rl_gym.certificate.plants import MAX_SPLITS, lay_out
from safe_rl_gym.certificate.prediction import Prediction
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import Record, entry, native
from safe_rl_gym.planning.chatter import Chatter, calm, is_chattering, record_action
from safe_rl_gym.planning.search import Lessons, Search, engage_backup, find_plan
from safe_rl_gym.planning.starts import from_backup, move_on, nearest_law, turn_back
from safe_rl_gym.plant.context import NOWHERE, Moment
from safe_rl_gym.plant.model import Model, excess_of_reading
from safe_rl_gym.plant.scene import enter
from safe_rl_gym.settings import Settings

CERTIFIED, PREVIOUS_PLAN, BACKUP, UNCERTIFIED = range(4)
_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(time.perf_counter)
CLOCK = ctypes.cast(_CLOCK, ctypes.c_void_p).value


class Plans(Record):
    """What one environment's next step needs from its last."""

    engaged: int  # whether the committed plan is a backup alone
    commitment: Commitment
    lessons: Lessons
    chatter: Chatter


class Scratch(Record):
    search: Search
    prediction: Prediction


@cache
def scratch() -> np.ndarray:
    """One for the process. Native code holds the interpreter's lock, and keeps nothing here between calls."""
    return Scratch.new()


class Guard:
    """Stands between every proposal and the plant. It keeps no state of its own between steps."""

    def __init__(
        self,
        models: np.ndarray,
        laws: np.ndarray,
        backups: tuple[Backup, ...],
        settings: Settings,
        dtype: DTypeLike,
        start: Moment = NOWHERE,
        gains: int = 0,
    ) -> None:
        """`start` serves where no moment is given. `gains` tells these backups from others for the same plant."""
        self._start, self._gains = start, gains
        self._models, self._laws, self._scratch = models, laws, scratch()
        m, n = backups[0].gain.shape
        self.dtype = np.dtype(dtype)
        self.limits = (
            np.array([models[end][0, n : n + m] for end in ("low", "high")]).astype(dtype).astype(float)
        )
        self._options = Options.new(
            steps=settings.safety_horizon,
            fixed_steps=settings.fixed_horizon,
            zonotopes=settings.geometry == "zonotope",
            single=self.dtype != np.float64,
            clock=CLOCK,
            low=self.limits[0],
            high=self.limits[1],
        )
        self._size = m + 2 * n + 2 + (settings.safety_horizon + 1) * m + 2 * settings.safety_horizon * n
        self._identity, self._nothing, self._no_widening = np.eye(m), np.zeros(0), np.zeros(n)

    def decide(
        self,
        plans: np.ndarray,
        box: Array,
        state: Array,
        wanted: Array | None,
        metric: Array | None = None,
        deadline: float = math.inf,
        widening: Array | None = None,
        moment: Moment | None = None,
    ) -> tuple[int, bool, Array]:
        """The status, whether the wanted action was changed, and the numbers that `Decision` reads.

        Args:
            plans: One `Plans`, which is updated.
            box: The coefficients that the plant may have.
            wanted: None if whoever proposes has failed.
            metric: In which to stay near it, (m, m) in half-ranges. Without one, chatter is calmed.
            deadline: On `time.perf_counter`'s clock.
            widening: (n,) if the model is in doubt: how much more each step may be off.
        """
        numbers, (context, step) = np.empty(self._size), moment or self._start
        status, intervened = _decide(
            self._models,
            self._laws,
            self._options,
            self._scratch,
            plans,
            box,
            state,
            self._nothing if wanted is None else wanted,
            self._identity if metric is None else metric,
            metric is None,
            deadline,
            self._no_widening if widening is None else widening,
            widening is not None,
            context.values,
            step,
            context.premise ^ self._gains,
            numbers,
        )
        return status, intervened, numbers


@entry
def _decide(
    models: Model, laws: Law, all_options: Options, scratches: Scratch, all_plans: Plans, box: Array, state: Array,
    wanted: Array, metric: Array, calming: bool, deadline: float, widening: Array, wary: bool, context: Array,
    step: int, premise: int, numbers: Array,
) -> tuple[int, bool]:  # fmt: skip
    model, options, plans, search = models[0], all_options[0], all_plans[0], scratches[0].search
    commitment, lessons, prediction, m = plans.commitment, plans.lessons, scratches[0].prediction, model.m
    search.deadline, search.wary, search.least_shortfall = deadline, wary, math.inf
    for i in range(model.n):
        search.certificate.tick.flow.widening[i] = prediction.flow.widening[i] = widening[i]
    choose_splits(model, box, search.certificate.plants, MAX_SPLITS)
    lay_out(model, box, search.certificate.plants, True)
    enter(model.scene, context, step)
    _take_up_plans(model, laws, options, state, plans, search)
    check_premise(model, premise, commitment)  # a plan that this drops is still a good place to search from

    status, proposed = UNCERTIFIED, len(wanted) > 0
    for j in range(m):
        for i in range(m):
            search.correction.metric[j, i] = metric[j, i]
    if proposed:
        _take_aim(model, laws, options, state, wanted, calming, plans, search)
    if proposed and find_plan(model, laws, options, state, box, search, lessons, commitment):
        status, plans.engaged = CERTIFIED, 0
    elif commitment.holds:
        planned = commitment.age // model.tick.stride < commitment.plan.steps and not plans.engaged
        status = PREVIOUS_PLAN if planned else BACKUP
    else:
        _aim_at_backup(model, laws, options, state, search)
        if engage_backup(model, laws, options, state, search, lessons, commitment) or (
            not proposed and find_plan(model, laws, options, state, box, search, lessons, commitment)
        ):
            status, plans.engaged = BACKUP, 1
        else:
            for j in range(m):
                found = search.least_shortfall < math.inf
                commitment.action[j] = search.best_effort[j] if found else search.correction.aim[j]
    if excess_of_reading(model, state, -1.0) > 0:
        status = UNCERTIFIED

    intervened = False
    for j in range(len(wanted)):
        intervened |= commitment.action[j] != as_sent(options, j, wanted[j])
    if proposed and calming:
        record_action(model, plans.chatter, search.wanted, search.correction.aim, commitment.action)
    depart(model, box, state, commitment, prediction)
    _remember(model, laws, state, commitment, lessons)
    _report(model, commitment, status == CERTIFIED, numbers)
    return status, intervened


@native
def _take_up_plans(
    model: Model, laws: Law, options: Options, state: Array, plans: Plans, search: Search
) -> None:
    commitment, lessons, turns = plans.commitment, plans.lessons, search.turns
    for i in range(model.n):
        turns[i] = -commitment.turns[i]
    arrive(
        model, laws[commitment.plan.backup], options, state, commitment, search.simulation.flow, search.rest
    )
    for i in range(model.n):
        turns[i] += commitment.turns[i]
    lessons.has_start &= commitment.holds
    if lessons.has_start:
        turn_back(model, laws[lessons.start.backup], turns, lessons.start)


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
    if calming and is_chattering(model, plans.chatter, search.wanted) and plans.lessons.has_start:
        act(model, laws[start.backup], options, start.inputs[start.steps], state, search.simulation.flow, aim)
        calm(model, laws[start.backup], plans.chatter, search.wanted, aim)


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


@native
def _remember(model: Model, laws: Law, state: Array, commitment: Commitment, lessons: Lessons) -> None:
    """The next search starts from the committed plan, one step on."""
    if commitment.holds and commitment.age == 0:
        start, law = lessons.start, laws[commitment.plan.backup]
        copy_plan(model.m, commitment.plan, start)
        for j in range(model.m):
            for i in range(model.n):
                start.inputs[0, j] -= law.gain[j, i] * state[i]
            if law.own:
                start.inputs[0, j] = start.inputs[1, j]
    lessons.has_start = commitment.holds
    if lessons.has_start:
        move_on(model, lessons.start)


@native
def _report(model: Model, commitment: Commitment, new_plan: bool, numbers: Array) -> None:
    """[action, low, high, backup, steps], and for a new plan [its inputs, its tube's lows, its tube's highs]."""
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
