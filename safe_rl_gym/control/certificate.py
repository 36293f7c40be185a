"""The certificate: the one place where a plan is accepted.

It trusts nothing that an optimiser reports. It rolls the plan out itself, from the very action that would be sent.
"""

from typing import NamedTuple

import numpy as np

from safe_rl_gym.control.decision import SafetyPlan
from safe_rl_gym.control.geometry import GEOMETRIES
from safe_rl_gym.control.rollout import Rollout
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.control.tube import build_tube
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup


class Candidate(NamedTuple):
    """A plan to be judged: u_0 = inputs[0], u_t = inputs[t] + gain x_t, then the backup about `setpoint`."""

    inputs: Array  # (length, m)
    horizon: int  # T: how many of the inputs count
    backup: Backup
    setpoint: Array


class Verdict(NamedTuple):
    """The plan if it was accepted, and what an optimiser needs to mend it if not."""

    plan: SafetyPlan | None
    excess: float  # the most by which any constraint fails
    terminal_room: Array  # (facets,) what the last set leaves of each facet of the safe set
    terminal_margins: Array  # (facets,) what its size alone takes
    crowding: list[float]  # see `build_tube`


class Certificate:
    """Checks the paper's constraints 6b to 6d, for plans of up to `length` steps.

    `action_limits`, shape (2, m), bound the action as sent. `rollout` and `tube` hold the last check's numbers.
    """

    def __init__(self, learner: Learner, settings: Settings, length: int, action_limits: Array) -> None:
        self._learner, self._geometry, self.length = learner, GEOMETRIES[settings.geometry], length
        self.rollout = Rollout(learner, length, with_gradient=True)
        self.tube = build_tube(learner, settings, self.rollout)
        n = learner.plant.n
        self._first_low = np.r_[learner.model.low[:n], action_limits[0]]
        self._first_high = np.r_[learner.model.high[:n], action_limits[1]]

    def check(self, state: Array, candidate: Candidate) -> Verdict:
        inputs, steps, backup, setpoint = candidate
        mean, tube = self.rollout, self.tube.arrays
        mean.state[:], mean.inputs[:], mean.gain[:] = state, inputs, backup.gain
        tube["widening"][:] = self._learner.watch.widening
        mean.run()
        self.tube.run()

        first = mean.points[0]
        margins = self._geometry.extents_of(backup.state_columns, tube["shapes"][steps - 1])
        terminal = (
            backup.bounds - backup.rows.dot(np.concatenate((mean.centres[steps - 1], setpoint))) - margins
        )
        rooms = (
            first - self._first_low,  # the model holds at this state, and the action is within its limits
            self._first_high - first,
            tube["room"][:steps].ravel(),  # 6c: every set and every later action is within the limits
            terminal,  # 6d: the last set is inside the safe set
        )
        # NumPy's minimum passes a NaN on, and NaN <= 0 is false, so no plan with one is accepted.
        excess, plan = -float(np.minimum.reduce(np.concatenate(rooms))), None
        if excess <= 0:
            parts = mean.points, mean.centres, tube["extents"], tube["shapes"], mean.jacobians, tube["errors"]
            plan = SafetyPlan(*[part[:steps].copy() for part in parts], backup.gain, backup.offset(setpoint))
        return Verdict(plan, excess, terminal, margins, tube["crowding"].tolist())
