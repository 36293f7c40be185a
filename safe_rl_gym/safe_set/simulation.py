"""Running a backup controller on the nonlinear plausible plants."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.linear import LinearFamily

_TAME = 0.07


@dataclass(frozen=True, eq=False)
class Runs:
    excess: Array  # (runs, limits) the most by which each run broke each of the family's limits, scaled
    resting: NDArray[np.bool_]  # (runs,)
    saturated: Array  # (runs,) the share of the steps on which the action was clipped
    visited: Array  # (2, n) the box of all their states

    @property
    def tame(self) -> NDArray[np.bool_]:
        """The runs that stayed near their linearisation, as opposed to those that nearly or wholly ran away."""
        return self.resting & (self.saturated <= _TAME)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return ~(self.resting & (self.excess.max(axis=1) <= 0))


def simulate(
    family: LinearFamily, gain: Array, e: Array, s: Array, steps: int, rng: np.random.Generator
) -> Runs:
    """Run from each scaled (e, s), on a plant of its own, with all noise at its bounds: held or flipping."""
    plant, n, count = family.plant, family.plant.n, len(e)
    declared, scale = plant.declared, plant.scale[:, None]
    setpoint = family.anchor[:, None] + scale * (family.directions @ s.T)
    gain = scale[n:] * gain / scale[:n].T
    offset = setpoint[n:] - gain @ setpoint[:n]
    parameters = np.ascontiguousarray(plant.dynamics.draw_parameters(count, rng).T)
    misread, pushed, left_out = (
        bound[:, None] * rng.choice([-1.0, 1.0], (len(bound), count))
        for bound in (declared.sensor_noise, declared.disturbance, plant.model_error)
    )
    misread = gain @ misread
    period = np.where(rng.random(count) < 0.5, steps, rng.integers(1, steps // 2 + 2, count))
    countdown, sign, saturated = period.copy(), np.ones(count), np.zeros(count)
    low, high = declared.action_low[:, None], declared.action_high[:, None]

    z = np.ascontiguousarray(setpoint)
    x = z[:n]
    x += scale[:n] * e.T
    least, most, worst = x.copy(), x.copy(), declared.constraint_rows @ x
    with np.errstate(all="ignore"):
        for _ in range(steps):
            wanted = gain @ x + offset + sign * misread
            action = np.clip(wanted, low, high)
            clipped = (action != wanted).any(axis=0)
            saturated += clipped
            z[n:] = action + sign * pushed
            np.add(plant.dynamics.step_many(z, parameters), sign * left_out, out=x)
            np.minimum(least, x, out=least)
            np.maximum(most, x, out=most)
            np.maximum(worst, declared.constraint_rows @ x, out=worst)
            countdown -= 1
            flipping = np.flatnonzero(countdown == 0)
            sign[flipping], countdown[flipping] = -sign[flipping], period[flipping]
        on_states = np.vstack([most, 0 * z[n:], -least, 0 * z[n:], worst]).T
        excess = (on_states - family.bounds) / family.lengths
    excess[:, family.limits[:, n:].any(axis=1)] = -1  # the action is clipped, so it breaks no limit
    # A run that ends saturated has not come to rest.
    return Runs(excess, ~clipped, saturated / steps, np.array([least.min(axis=1), most.max(axis=1)]))
