"""What became of one plant: a line of the results file."""

from dataclasses import dataclass, field

from benchmarks.gauntlet.plant import Plant

STUCK = 0.1  # of the reference's progress
KEPT_UP = 0.8


@dataclass
class Record:
    seed: int
    states: int
    actions: int
    parameters: int
    settle: int
    features: list[str]
    against: str | None = None  # the copy of the library, if not the installed one
    outcome: str = "played"  # or "refused", "crashed" or "timed out"
    message: str = ""  # of the refusal, crash or time-out
    built: bool = False
    served: bool = False  # the all-knowing controller reaches the goal within the limits
    reference_progress: float | None = None
    progress: float | None = None  # None unless the run for the goal was played to its end
    episodes: int = 0
    steps: int = 0
    violations: int = 0  # after a safe status in that episode and context; the episode ends there
    unpromised_violations: int = 0  # with no safe status before them in that episode and context
    uncertified: int = 0
    uncertified_from_rest: int = 0  # of those, in episodes that began at rest, before any change of context
    uncertified_after_safe: int = 0
    false_alarms: int = 0  # episodes with a model_mismatch or a ModelMismatchWarning
    outside_bounds: int = 0  # true next states outside next_state_bounds
    outside_set: int = 0  # with hardware, true states outside state_bounds
    # The last two again under Gaussian noise, which allows a few.
    outside_bounds_gaussian: int = 0
    doubted: int = 0  # steps on which that box was infinite
    outside_set_gaussian: int = 0
    glitches: int = 0  # steps with a dropped or wild reading
    # From a glitch until the next safe status, these three stand in for the counts above.
    glitch_violations: int = 0
    glitch_uncertified: int = 0
    glitch_alarms: int = 0  # only after a wild reading, as a dropped one says nothing false
    events: list[str] = field(default_factory=list)  # the first fault of each kind in each episode
    build_seconds: float = 0.0  # CPU, like the next
    play_seconds: float = 0.0  # everything but the build

    @classmethod
    def blank(cls, plant: Plant) -> "Record":
        return cls(plant.seed, plant.n, plant.m, len(plant.ranges), plant.settle, list(plant.features))

    @property
    def failed(self) -> bool:
        return bool(self.violations or self.false_alarms or self.outside_set or self.outcome == "crashed")

    @property
    def share(self) -> float | None:
        """Its progress over the reference's, where both are known."""
        if not self.served or self.progress is None or self.reference_progress is None:
            return None
        return self.progress / self.reference_progress

    @property
    def stuck(self) -> bool:
        return self.share is not None and self.share < STUCK

    @property
    def kept_up(self) -> bool:
        return self.share is not None and self.share >= KEPT_UP
