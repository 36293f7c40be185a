"""What the guard is told of the state besides its estimate, as one row of numbers.

    [BROKEN, CLEAR, ADRIFT, the estimate's n radii, the m entries of the last action, the r readings]

BROKEN: the last step did not go as any plan allowed. CLEAR: the actions under way are shown to keep the limits.
ADRIFT: the set grew too wide to use, which is no fault of the plant or the plan, and the estimate is a guess.
A reading that did not come, or is not believed, is NaN.
"""

import numpy as np

from safe_rl_gym.numerics.arrays import Array

BROKEN, CLEAR, ADRIFT, DOUBT = range(4)


def usual_outset(doubt: Array, actions: int, readings: int) -> Array:
    return np.r_[0.0, 1.0, 0.0, doubt, np.full(actions + readings, np.nan)]
