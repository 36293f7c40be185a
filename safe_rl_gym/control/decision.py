"""What one control step returns. All of it is immutable, and in the user's units."""

from enum import StrEnum
from typing import NamedTuple

from safe_rl_gym.numerics.arrays import Array


class Status(StrEnum):
    """What was checked for an action."""

    CERTIFIED = "certified"  # a new plan passed the certificate
    PREVIOUS_PLAN = "previous_plan"  # the last certified plan, with the state inside its tube
    BACKUP = "backup"  # the backup controller, engaged from inside its safe set
    UNCERTIFIED = "uncertified"  # none of these: a best effort, with no guarantee


class SafetyPlan(NamedTuple):
    """A certified way into a safe set in T steps: u_t = actions[t] + gain (x_t - points[t, :n]).

    Set t, for t = 0 to T - 1, holds the state after t + 1 steps. A plan with T = 0 is the backup alone.
    """

    points: Array  # (T, n + m) the nominal state and action before each step
    centres: Array  # (T, n) the sets' centres
    extents: Array  # (T, n) their half-widths along each state
    shapes: Array  # (T, columns, n) a zonotope's generators, or an ellipsoid's shape matrix
    jacobians: Array  # (T, n, n + m) of each step
    errors: Array  # (T, n) the bound w_t on what each step adds to its linearisation
    gain: Array  # (m, n) the feedback, which is also the backup's
    offset: Array  # (m,) the backup that follows the plan is u = gain x + offset


class PerformancePlan(NamedTuple):
    """The Gaussian trajectory over H steps, as linearised for the last optimisation."""

    states: Array  # (H, n) the mean after each step
    actions: Array  # (H, m)
    covariances: Array  # (H, n, n)


class Decision(NamedTuple):
    """One action and the grounds for it."""

    state: Array  # (n,) as observed
    action: Array  # (m,) as sent
    status: Status
    intervened: bool  # the action is not the one that was proposed
    model_mismatch: bool  # recent transitions did not fit the model
    safety: SafetyPlan | None  # the plan that was certified on this step, if one was
    performance: PerformancePlan | None = None

    @property
    def next_state_bounds(self) -> tuple[Array, Array] | None:
        """The box (low, high), each (n,), that the certificate predicted for the next state."""
        if self.safety is None:
            return None
        return self.safety.centres[0] - self.safety.extents[0], self.safety.centres[0] + self.safety.extents[
            0
        ]
