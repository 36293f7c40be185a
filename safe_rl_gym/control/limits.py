"""The limits along a trajectory, as rows that the tube and the planner both use."""

import numpy as np

from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array


def path_limits(learner: Learner) -> tuple[Array, Array, Array]:
    """low <= rows @ [state, action] <= high: the operating range, the user's constraints, and the actions last.

    The operating range lies within the state limits. Rows are scaled so that 1 is about what a full action
    changes in one step.
    """
    plant, operating = learner.plant, learner.model.operating_range
    declared, n = plant.declared, plant.n
    on_state = np.pad(np.vstack([np.eye(n), declared.constraint_rows]), [(0, 0), (0, plant.m)])
    rows = np.vstack([on_state, np.eye(plant.m, n + plant.m, n)])
    low = np.r_[operating[0], np.full(len(declared.constraint_bounds), -np.inf), declared.action_low]
    high = np.r_[operating[1], declared.constraint_bounds, declared.action_high]
    unit = np.linalg.norm(rows * np.r_[plant.reach, plant.scale[n:]], axis=1)
    return rows / unit[:, None], low / unit, high / unit
