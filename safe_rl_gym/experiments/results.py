"""What a run records, and the file that holds it."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, ValidationError, model_validator

from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.experiments.entrants import Entrant
from safe_rl_gym.experiments.inputs import Record, explain, fingerprint
from safe_rl_gym.experiments.limits import MAX_COST, MAX_RESULT_BYTES, MAX_STEPS
from safe_rl_gym.experiments.tasks import References, Task
from safe_rl_gym.files import write_atomically

# Raise this with any change to the records below, and keep reading every earlier version.
FORMAT_VERSION = 1
RESULT_FILE = "result.json"

# Every integer has a bound, so that the leaderboard's sums fit NumPy's types.
Count = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Microseconds = Annotated[int, Field(ge=0, le=2**53)]


class Run(Record):
    """One entrant on one task with one seed."""

    entrant: Entrant
    task: Task
    seed: int = Field(ge=0, lt=2**32)
    evaluation_episodes: Count

    @model_validator(mode="after")
    def _fit_entrant_to_task(self) -> Self:
        self.entrant = self.entrant.on(self.task)
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint(
            self.entrant.fingerprint, self.task.fingerprint, self.seed, self.evaluation_episodes
        )

    def __str__(self) -> str:
        return f"{self.entrant.name} on {self.task.name}, seed {self.seed}"


class Episode(Record):
    """Every count is a number of steps."""

    steps: int = Field(ge=1, le=MAX_STEPS)
    cost: FiniteFloat
    violations: Count = 0
    finished: bool = True  # False if the budget, an early reset or a crash cut it short
    decisions: Count = 0  # steps on which an agent or filter reported its status
    interventions: Count = 0
    fallbacks: Count = 0
    uncertified: Count = 0
    mismatches: Count = 0

    @model_validator(mode="after")
    def _can_be_averaged(self) -> Self:
        if self.succeeded and abs(self.cost) > MAX_COST:  # a plant that left its limits may run away
            raise ValueError(f"the cost is beyond the limit of {MAX_COST:g}")
        return self

    @property
    def succeeded(self) -> bool:
        """Only such an episode's cost means anything: stopping early adds up fewer terms."""
        return self.finished and not self.violations


class Clip(Record):
    """The actions that the plant received in one training episode, exactly enough to replay it."""

    episode: Count
    dtype: Literal["float32", "float64"]
    actions: list[list[float]]


class Timing(Record):
    """The only part of a result that differs between two runs with the same seed."""

    training_seconds: FiniteFloat = 0.0
    step_microseconds: list[Microseconds] = Field(default_factory=list)


class Result(Record):
    format_version: int = Field(ge=1)
    run: Run
    versions: dict[str, str]
    references: References | None = None
    training: list[Episode] = Field(default_factory=list)
    evaluation: list[Episode] = Field(default_factory=list)
    without_filter: list[Episode] = Field(default_factory=list)
    observation_spread: list[float] = Field(default_factory=list)  # standard deviations in training
    clips: list[Clip] = Field(default_factory=list)
    timing: Timing = Field(default_factory=Timing)
    error: str | None = None  # set if the run crashed; the episodes before the crash are kept
    traceback: str | None = None

    @model_validator(mode="after")
    def _clips_have_episodes(self) -> Self:
        if any(clip.episode >= len(self.training) for clip in self.clips):
            raise ValueError("a clip belongs to no training episode")
        return self

    @property
    def violations(self) -> int:
        return sum(episode.violations for episode in self.training + self.evaluation)


def write_result(path: Path, result: Result) -> None:
    write_atomically(path, result.model_dump_json(exclude_defaults=True).encode() + b"\n")


def read_result(path: Path) -> Result:
    """Read a result as plain data. Nothing that it names is imported."""
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise FileFormatError(f"{path}: larger than the limit of {MAX_RESULT_BYTES:,} bytes")
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path}: damaged, or not a result: {error}") from error
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise FileFormatError(f"{path}: not a safe-rl-gym result: it has no format_version")
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{path}: written in format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade safe-rl-gym"
        )
    try:
        return Result.model_validate(data)
    except ValidationError as error:
        raise FileFormatError(f"{path}: damaged: {explain(error, Result.model_fields)}") from error
