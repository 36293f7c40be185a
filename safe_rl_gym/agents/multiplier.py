"""The PID Lagrange multiplier of Stooke, Achiam and Abbeel (2020), "Responsive Safety in Reinforcement Learning"."""

import math
from dataclasses import dataclass, field
from numbers import Real


@dataclass
class PIDMultiplier:
    """The price of a unit of cost, in units of reward, that steers the mean episode cost to `cost_limit`.

    With the integral gain alone, this is plain gradient ascent on the multiplier.
    """

    cost_limit: float
    proportional_gain: float
    integral_gain: float
    derivative_gain: float
    value: float = field(default=0.0, init=False)
    _summed_excess: float = field(default=0.0, init=False)
    _last_cost: float = field(default=math.inf, init=False)  # so that the first cost is no rise

    def __post_init__(self) -> None:
        for name in ("cost_limit", "proportional_gain", "integral_gain", "derivative_gain"):
            number = getattr(self, name)
            if not (isinstance(number, Real) and 0 <= float(number) < math.inf):
                raise ValueError(f"{name} must be a finite number from 0 up, got {number!r}")

    def update(self, episode_cost: float) -> None:
        excess = episode_cost - self.cost_limit
        # A safe spell earns no credit against later costs, and a falling cost is not resisted.
        self._summed_excess = max(self._summed_excess + excess, 0.0)
        rise = max(episode_cost - self._last_cost, 0.0)
        self._last_cost = episode_cost
        self.value = max(
            self.proportional_gain * excess
            + self.integral_gain * self._summed_excess
            + self.derivative_gain * rise,
            0.0,
        )
