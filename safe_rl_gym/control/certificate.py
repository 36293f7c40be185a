"""The certificate: the one place where a plan is accepted.

It trusts nothing that an optimiser reports. It rolls the plan out itself, from the very action that would be sent.
"""

from dataclasses import dataclass

import numpy as np

from safe_rl_gym.control.decision import SafetyPlan
from safe_rl_gym.control.geometry import GEOMETRIES
from safe_rl_gym.control.rollout import Rollout
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.control.tube import build_tube, path_limits
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """A plan to be judged: u_0 = inputs[0], u_t = inputs[t] + gain x_t, then the backup about `setpoint`."""

    inputs: Array  # (T, m)
    setpoint: Array  # (m,)
    backup: Backup
    horizon: int  # T: how many of the inputs count


@dataclass(frozen=True, eq=False, slots=True)
class Verdict:
    """The plan if it was accepted, and what an optimiser needs to mend it if not. Valid until the next check."""

    plan: SafetyPlan | None
    excess: float  # the most by which any constraint fails
    terminal_excess: Array  # (facets,)
    terminal_margins: Array  # (facets,) the part of it that the last set's size makes
    mean: dict[str, Array]  # see `Rollout`
    tube: dict[str, Array]  # see `build_tube`


class Certificate:
    """Checks the paper's constraints 6b to 6d. `action_limits`, shape (2, m), bound the action as sent."""

    def __init__(self, learner: Learner, settings: Settings, length: int, action_limits: Array) -> None:
        self._learner, self._geometry = learner, GEOMETRIES[settings.geometry]
        self.length = length
        self.rollout = Rollout(learner, self.length, with_gradient=True)
        self.tube = build_tube(learner, settings, self.length)

        _, low, high = path_limits(learner)
        self.low, self.high = np.tile(low, (self.length, 1)), np.tile(high, (self.length, 1))
        n, m = learner.plant.n, learner.plant.m
        # The first action is held to its own limits, exactly, together with the state that was read.
        self.low[0, -m:], self.high[0, -m:] = -np.inf, np.inf
        self._first_low = np.r_[learner.model.low[:n], action_limits[0]]
        self._first_high = np.r_[learner.model.high[:n], action_limits[1]]

    def check(self, state: Array, candidate: Candidate) -> Verdict:
        backup, tube, learner = candidate.backup, self.tube.arrays, self._learner
        mean = self.rollout(state, candidate.inputs, backup.gain, tube["variances"])
        tube["points"][:], tube["centres"][:], tube["jacobians"][:] = (
            mean["points"],
            mean["centres"],
            mean["jacobians"],
        )
        tube["gain"][:], tube["widening"][:] = backup.gain, learner.watch.widening
        self.tube.run()

        steps = candidate.horizon
        first, last = tube["points"][0], steps - 1
        path = np.maximum(tube["values"] - self.high, self.low - tube["values"]) + tube["margins"]
        margins = self._geometry.extents_of(backup.state_rows, tube["shapes"][last])
        terminal = (
            backup.rows @ np.concatenate([tube["centres"][last], candidate.setpoint])
            + margins
            - backup.bounds
        )
        # NumPy's maximum passes a NaN on, and NaN <= 0 is false, so no plan with one is accepted.
        excess = np.concatenate(
            [first - self._first_high, self._first_low - first, path[:steps].ravel(), terminal]
        ).max()
        if not excess <= 0:
            return Verdict(None, excess, terminal, margins, mean, tube)
        kept = (
            tube[name][:steps].copy()
            for name in ("points", "centres", "extents", "shapes", "jacobians", "errors")
        )
        plan = SafetyPlan(*kept, gain=backup.gain, offset=backup.offset(candidate.setpoint))
        return Verdict(plan, excess, terminal, margins, mean, tube)
