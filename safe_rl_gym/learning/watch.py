"""Noticing that one environment's plant is not what the declaration says."""

from dataclasses import dataclass

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant

# A score fades by _FADE each step and gains 1 on a miss. One wild reading spoils two transitions in a row,
# which stays under _ALARM; three misses within seven steps do not.
_FADE, _ALARM = 0.9, 2.1
_WARY = 0.3  # the score of a single miss stays above this for eleven steps
# The tally of trouble fades over some 10,000 steps. It is exceeded by a third alarm, or a sixteenth lone miss.
_TROUBLE_FADE, _TROUBLE_PER_ALARM, _TOO_MUCH_TROUBLE = 0.9999, 4.0, 15.0
_REPORTED_STEPS = 20
_CALM_STEPS = 50
_NEAR = 0.1  # in scales
_EVIDENCE = 12


@dataclass(eq=False)
class Watch:
    """Keeps the score of the transitions that no plant which remains possible could have made.

    A miss is proved by an enclosure, so a plant that is as declared has none.
    """

    evidence: Array  # the last misses, as rows [state, action, next state, drives]
    worst: Array  # for each state, the row that has missed it by most, and last in that row by how much
    calm_box: Array  # (2, n + m) holds the states and actions since then
    score: float = 0.0
    trouble: float = 0.0
    steps_since_alarm: int = _REPORTED_STEPS
    steps_since_miss: int = 0
    outside: bool = False  # the plant is none of the declared ones
    crashed: bool = False  # it has broken a limit under a safe status
    recurring: bool = False  # alarms keep returning
    missed_sensors: int = 0  # a bit for each declared sensor whose reading was among the last misses
    stuck_sensors: int = 0  # and for each that has missed without changing

    @classmethod
    def start(cls, plant: Plant) -> "Watch":
        width = 2 * plant.n + plant.m + 2 * plant.drives
        return cls(
            np.zeros((0, width)), np.zeros((plant.n, width + 1)), np.array([plant.anchor, plant.anchor])
        )

    @property
    def withdrawn(self) -> bool:
        """No status is safe. After a crash or recurring alarms, that is for good."""
        return self.outside or self.crashed or self.recurring

    @property
    def mismatch(self) -> bool:
        return self.withdrawn or self.steps_since_alarm < _REPORTED_STEPS

    @property
    def unsettled(self) -> bool:
        """A recent transition missed, so the plant may no longer be the one that was learned."""
        return self.score > _WARY

    def count_fit(self, plant: Plant, z: Array) -> None:
        self._age()
        self.steps_since_miss += 1
        if not self.outside:
            return
        box = self.calm_box if self.steps_since_miss > 1 else np.array([z, z])
        self.calm_box = np.array([np.minimum(box[0], z), np.maximum(box[1], z)])
        # Calm alone proves little, as a plant at rest shows nothing. It must have been calm where it misbehaved.
        points = self.evidence[:, : len(z)]
        distances = np.maximum(self.calm_box[0] - points, points - self.calm_box[1]) / plant.scale
        revisited = (distances[:, np.r_[~plant.symmetric, [True] * plant.m]] <= _NEAR).all(axis=1)
        self.outside = not (self.steps_since_miss >= _CALM_STEPS and 3 * revisited.sum() >= len(points))

    def count_miss(self, row: Array, sizes: Array | None = None) -> bool:
        """Returns whether that raises the alarm. `sizes`, (n,), is by how much it missed."""
        self._age()
        self.worst[:, -1] *= self.withdrawn or self.unsettled
        if sizes is not None:
            worse = sizes > self.worst[:, -1]
            self.worst[worse, :-1], self.worst[worse, -1] = row, sizes[worse]
        recent = self.evidence[1 - _EVIDENCE :] if self.withdrawn or self.unsettled else self.evidence[:0]
        self.evidence, self.steps_since_miss = np.vstack([recent, row]), 0
        self.score += 1
        alarm = self.score > _ALARM
        if alarm:
            self.score, self.steps_since_alarm = 1.0, 0
        if not self.withdrawn:
            self.trouble += 1 + alarm * _TROUBLE_PER_ALARM
            self.recurring = self.trouble > _TOO_MUCH_TROUBLE
        return alarm

    def _age(self) -> None:
        self.score *= _FADE
        self.trouble *= _TROUBLE_FADE
        self.steps_since_alarm += 1
