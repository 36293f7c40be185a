"""What a planner steers for at each tick: the goal, completed to an equilibrium."""

import numpy as np

from safe_rl_gym.backups.backup import Kind
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.goals import Aim
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.planning.costs import least_of_own
from safe_rl_gym.plant.context import Context, Moment

_KEPT = 4096  # times at which a moving goal is remembered
_ORDERS = 2  # a moving goal's speed and acceleration are fed forward
_MOST_LEAD = 1.0  # in scales, for each: a goal that jumps has no speed worth following


class Targets:
    """first: (n + m,) the one at time 0."""

    def __init__(self, safeguards: Safeguards, aim: Aim) -> None:
        plant, self._aim = safeguards.bounds.plant, aim
        self.first = plant.rest_point(aim.first) if aim.exists else plant.anchor
        if not aim.exists and plant.world.any() and plant.declared.cost is not None:
            self.first = least_of_own(plant, plant.declared.cost)
        self._fixed, self._aimed = np.array([self.first]), np.flatnonzero(~np.isnan(aim.first))
        self._known: dict[int, Array] = {}  # by step
        self._context: Context | None = None
        self._follows, self._most = [np.eye(len(self.first))[self._aimed]], _MOST_LEAD * plant.scale
        if aim.function is not None and safeguards.backups[0].kind is Kind.REGULATOR:
            self._follows = _follows(
                Linearised(safeguards.bounds, self.first.clip(plant.low, plant.high)), self._aimed
            )

    def ahead(self, moment: Moment, first: int, stride: int, count: int) -> Array:
        """A row for the state at each of so many ticks, from this step since the reset. Or one row for them all."""
        aim, known = self._aim, self._known
        if aim.function is None:
            return self._fixed
        if len(known) > _KEPT or (aim.reads_context and moment.context is not self._context):
            known.clear()
            self._context = moment.context
        steps = range(first, first + stride * (count + len(self._follows) - 1), stride)
        if missing := [step for step in steps if step not in known]:
            goals = aim.at([step * aim.declared.dt for step in missing], moment.context)
            known.update(zip(missing, (goals - aim.first)[:, self._aimed], strict=True))
        changes = np.array([known[step] for step in steps])
        rows = self.first + changes[:count] @ self._follows[0]
        for follows in self._follows[1:]:
            changes = changes[1:] - changes[:-1]
            rows += (changes[:count] @ follows).clip(-self._most, self._most)
        return rows


def _follows(place: Linearised, aimed: Indices) -> list[Array]:
    """Each (aimed, n + m): the states and actions that go with a goal's place, and with each of its differences."""
    plant, n = place.plant, place.plant.n
    system = np.vstack([np.hstack([place.a - np.eye(n), place.b]), np.eye(n + plant.m)[aimed]])
    inverse = np.linalg.pinv(system, rtol=1e-9)
    terms = [inverse[:, n:]]
    for _ in range(_ORDERS):
        terms.append(inverse[:, :n] @ terms[-1][:n])
    for order, term in enumerate(terms):
        term[aimed] = np.eye(len(aimed)) * (order == 0)
    return [(plant.scale[:, None] * term / plant.scale[aimed]).T for term in terms]
