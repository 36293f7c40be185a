"""What the guard is told of the state besides its estimate, as one row of numbers.

    [BROKEN, CLEAR, the estimate's n radii, the m entries of the last action, the r readings]

BROKEN: the last step did not go as any plan allowed. CLEAR: the actions under way are shown to keep the limits.
A reading that did not come, or is not believed, is NaN.
"""

import numpy as np

from safe_rl_gym.numerics.arrays import Array

BROKEN, CLEAR, DOUBT = range(3)


def usual_outset(doubt: Array, actions: int, readings: int) -> Array:
    return np.r_[0.0, 1.0, doubt, np.full(actions + readings, np.nan)]
