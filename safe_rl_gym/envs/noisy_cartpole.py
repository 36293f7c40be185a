"""The cart-pole with bounded noise on its sensors and on its force."""

from typing import Any

import numpy as np

from safe_rl_gym.envs.base import Scalars
from safe_rl_gym.envs.cartpole import MAX_FORCE, ConstrainedCartPole

SENSOR_BOUNDS = (0.005, 0.02, 0.005, 0.02)  # m, m/s, rad, rad/s
DISTURBANCE_BOUND = 0.1 / MAX_FORCE  # 0.1 N, in action units
NOISE_KINDS = ("uniform", "held", "flipped")
LONGEST_RUN = 20  # steps between flips


class BoundedNoise:
    """One episode's noise on independent channels, each within plus or minus its bound."""

    def __init__(self, kind: str, bounds: tuple[float, ...], rng: np.random.Generator) -> None:
        self._kind = kind
        self._at_bounds = np.array(bounds) * rng.choice([-1.0, 1.0], len(bounds))
        self._steps_to_flip = rng.integers(1, LONGEST_RUN + 1, len(bounds)).tolist()

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """The next value of each channel, shape (channels,)."""
        if self._kind == "uniform":
            return self._at_bounds * rng.uniform(-1.0, 1.0, len(self._at_bounds))
        if self._kind == "flipped":
            for channel, steps in enumerate(self._steps_to_flip):
                if steps == 0:
                    self._at_bounds[channel] *= -1.0
                    steps = int(rng.integers(1, LONGEST_RUN + 1))
                self._steps_to_flip[channel] = steps - 1
        return self._at_bounds.copy()


class NoisyCartPole(ConstrainedCartPole):
    """`ConstrainedCartPole` seen through noisy sensors and pushed by a disturbance of up to 0.1 N.

    Args:
        noise: "uniform" draws afresh at every step. "held" keeps every channel at its bound, with signs
            drawn for each episode. "flipped" does too, and flips each sign after runs of 1 to 20 steps.
        **plant: The keywords of `ConstrainedCartPole`.
    """

    def __init__(self, *, noise: str = "uniform", **plant: Any) -> None:
        if noise not in NOISE_KINDS:
            raise ValueError(f"noise must be one of {NOISE_KINDS}, not {noise!r}")
        super().__init__(**plant)
        self.noise = noise

    @classmethod
    def _declared_noise(cls) -> dict[str, Any]:
        return {"sensor_noise": list(SENSOR_BOUNDS), "disturbance": [DISTURBANCE_BOUND]}

    def _begin_episode(self, start: Scalars) -> None:
        self._sensor_noise = BoundedNoise(self.noise, SENSOR_BOUNDS, self.np_random)
        self._disturbance = BoundedNoise(self.noise, (DISTURBANCE_BOUND,), self.np_random)

    def _disturb(self, action: list[float]) -> list[float]:
        return [action[0] + self._disturbance.sample(self.np_random).item()]

    def _sense(self) -> tuple[np.ndarray, np.ndarray]:
        observation = self.state + self._sensor_noise.sample(self.np_random)
        return observation, observation.copy()
