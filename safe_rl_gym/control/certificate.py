"""The certificate: the one place where a plan is accepted.

It trusts nothing that an optimiser reports. It rolls the plan out itself, from the very action that would be sent.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.control.decision import SafetyPlan
from safe_rl_gym.control.geometry import GEOMETRIES
from safe_rl_gym.control.limits import path_limits
from safe_rl_gym.control.rollout import Rollout
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.control.tube import Tube, grow_tube
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic, frozen
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.safe_set.backup import Backup


class Candidate(NamedTuple):
    """A plan to be judged: u_0 = inputs[0], u_t = inputs[t] + gain x_t, then the backup about `setpoint`."""

    inputs: Array  # (T, m)
    setpoint: Array  # (m + 1,)
    backup: Backup


class Verdict(NamedTuple):
    plan: SafetyPlan | None  # None if it was rejected
    excess: float  # the most by which any constraint fails
    crowding: list[float]  # see `Tube`


def rooms(
    learner: Learner,
    action_limits: Array,
    tube: Tube,
    points: Symbolic,
    centres: Symbolic,
    terminal: Symbolic,
) -> dict[str, Symbolic]:
    """The room left in each constraint. `terminal` is what the last set's centre leaves of the safe set's facets."""
    model, n, m = learner.model, learner.plant.n, learner.plant.m
    rows, low, high = path_limits(learner)
    values = ca.vec(ca.mtimes(ca.DM(rows), ca.vertcat(centres, points[n:, :])))
    low, high = np.tile(low, points.size2()), np.tile(high, points.size2())
    first_action = slice(len(rows) - m, len(rows))
    low[first_action], high[first_action] = -np.inf, np.inf  # it is checked as sent, without rounding
    return {
        "start": ca.vertcat(
            points[:n, 0] - model.low[:n], model.high[:n] - points[:n, 0]
        ),  # the model holds here
        "action": ca.vertcat(points[n:, 0] - action_limits[0], action_limits[1] - points[n:, 0]),
        "path": ca.vertcat(high - values - ca.vec(tube.margins), values - low - ca.vec(tube.margins)),  # 6c
        "terminal": terminal - tube.facet_margins,  # 6d
    }


class Certificate:
    """Checks the paper's constraints 6b to 6d, for plans of `horizon` steps into safe sets of `facets` facets.

    `action_limits`, shape (2, m), bound the action as sent. `arrays` holds the numbers of the last check.
    """

    def __init__(
        self, learner: Learner, settings: Settings, horizon: int, facets: int, action_limits: Array
    ) -> None:
        n, m = learner.plant.n, learner.plant.m
        self.rollout = Rollout(learner, horizon, robust=True)

        def judge(
            points: Symbolic, centres: Symbolic, setpoint: Symbolic, safe_set: Symbolic, **given: Symbolic
        ) -> dict[str, Symbolic]:
            on_state, on_setpoint, bounds = ca.horzsplit(safe_set, [0, n, n + m + 1, n + m + 2])
            tube = grow_tube(learner, settings.beta, GEOMETRIES[settings.geometry], points, on_state, **given)
            terminal = bounds - ca.mtimes(on_state, centres[:, -1]) - ca.mtimes(on_setpoint, setpoint)
            left = rooms(learner, action_limits, tube, points, centres, terminal)
            return tube._asdict() | {"room": ca.vcat(list(left.values()))}

        inputs = self.rollout.share("points", "centres", "jacobians", "variances", "gain")
        inputs |= {
            "widening": learner.widening,
            "setpoint": np.zeros(m + 1),
            "safe_set": np.zeros((n + m + 2, facets)),
        }
        self.call = Buffered.build(
            judge, inputs, {"shapes": (horizon, -1, n), "extents": (horizon, n), "errors": (horizon, n)}
        )
        self.arrays = self.call.arrays
        self._kept = [self.arrays[name] for name in SafetyPlan._fields[:-2]]
        self._backup: Backup | None = None

    def check(self, state: Array, candidate: Candidate) -> Verdict:
        (inputs, setpoint, backup), arrays = candidate, self.arrays
        if backup is not self._backup:
            self._backup, arrays["gain"][:] = backup, backup.gain
            arrays["safe_set"][:] = backup.padded(arrays["safe_set"].shape[1])
        self.rollout.state[:] = state
        self.rollout.inputs[:] = inputs
        arrays["setpoint"][:] = setpoint
        self.rollout.run()
        self.call.run()
        # Unlike CasADi's, NumPy's minimum passes a NaN on. As NaN <= 0 is false, no plan with one is accepted.
        excess, plan = -float(np.minimum.reduce(arrays["room"])), None
        if excess <= 0:
            plan = SafetyPlan._make(map(frozen, (*self._kept, backup.gain, backup.offset(setpoint))))
        return Verdict(plan, excess, arrays["crowding"].tolist())
