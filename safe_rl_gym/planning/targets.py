"""What a planner steers for at each tick: the goal, completed to an equilibrium."""

import numpy as np

from safe_rl_gym.backups.backup import Kind
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.goals import Aim
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.context import Context, Moment

_KEPT = 4096  # times at which a moving goal is remembered


class Targets:
    """first: (n + m,) the one at time 0."""

    def __init__(self, safeguards: Safeguards, aim: Aim) -> None:
        plant, self._aim = safeguards.bounds.plant, aim
        self.first = plant.rest_point(aim.first) if aim.exists else plant.anchor
        self._fixed, self._aimed = np.array([self.first]), np.flatnonzero(~np.isnan(aim.first))
        self._known: dict[int, Array] = {}  # by step
        self._context: Context | None = None
        # How the whole equilibrium moves with the goal, to first order.
        self._follows = np.zeros((len(self._aimed), len(self.first)))
        if aim.function is not None and safeguards.backups[0].kind is Kind.REGULATOR:
            directions = Linearised(safeguards.bounds, self.first.clip(plant.low, plant.high)).directions
            follows = directions @ np.linalg.pinv(directions[self._aimed], rtol=1e-6)
            self._follows = (plant.scale[:, None] * follows / plant.scale[self._aimed]).T
        self._follows[:, self._aimed] = np.eye(len(self._aimed))

    def ahead(self, moment: Moment, steps: range) -> Array:
        """A row for the state at each of these steps since the reset, or one row for them all."""
        aim, known = self._aim, self._known
        if aim.function is None:
            return self._fixed
        if len(known) > _KEPT or (aim.reads_context and moment.context is not self._context):
            known.clear()
            self._context = moment.context
        if missing := [step for step in steps if step not in known]:
            goals = aim.at([step * aim.declared.dt for step in missing], moment.context)
            rows = self.first + (goals - aim.first)[:, self._aimed] @ self._follows
            known.update(zip(missing, rows, strict=True))
        return np.array([known[step] for step in steps])
