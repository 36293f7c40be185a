"""What to do when no new plan is certified: the last plan, then the backup, then a best effort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safe_rl_gym.control.decision import SafetyPlan, Status
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup


class Commitment(NamedTuple):
    """The plan that the last action belonged to. `step` counts from 0, and runs on into the backup."""

    plan: SafetyPlan
    step: int
    state: Array
    action: Array


def follow(learner: Learner, last: Commitment, state: Array) -> tuple[Array, Status] | None:
    """The committed plan's next action, or None if the last step did not go as that plan assumed.

    If every step adds no more than the plan's own bound, then by induction the state is inside the tube,
    and so enters the safe set. The backup may leave that set again, so from there each step must be one
    that a declared plant could make.
    """
    plan, t, n = last.plan, last.step, len(state)
    z, length = np.concatenate([last.state, last.action]), len(plan.points)
    if t < length:
        declared, jacobian = learner.plant.declared, plan.jacobians[t]
        noise = declared.sensor_noise + np.abs(jacobian) @ np.concatenate(
            [declared.sensor_noise, declared.disturbance]
        )
        offset = state - plan.centres[t]
        as_planned = np.abs(offset - jacobian @ (z - plan.points[t])) <= plan.errors[t] + noise
        if not (as_planned & (np.abs(offset) <= plan.extents[t] + declared.sensor_noise)).all():
            return None
    elif not learner.is_plausible(z, state):
        return None
    if t + 1 < length:
        return plan.points[t + 1, n:] + plan.gain @ (state - plan.points[t + 1, :n]), Status.PREVIOUS_PLAN
    return plan.gain @ state + plan.offset, Status.BACKUP


def engage(backups: Sequence[Backup], state: Array, sensor_noise: Array) -> tuple[SafetyPlan, bool]:
    """The backup whose safe set the state is deepest in, or nearest to, and whether it is inside."""
    choices = [(*backup.best_setpoint(state, sensor_noise), backup) for backup in backups]
    setpoint, excess, backup = min(choices, key=lambda choice: choice[1])
    m, n = backup.gain.shape
    empty = [np.zeros((0, *shape)) for shape in [(n + m,), (n,), (n,), (0, n), (n, n + m), (n,)]]
    return SafetyPlan._make([*empty, backup.gain, backup.offset(setpoint)]), excess <= 0
