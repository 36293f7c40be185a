"""What a run records, and the file that holds it."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError, model_validator

from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.experiments.entrants import Entrant
from safe_rl_gym.experiments.inputs import Record, explain, fingerprint
from safe_rl_gym.experiments.limits import MAX_RESULT_BYTES
from safe_rl_gym.experiments.tasks import References, Task
from safe_rl_gym.files import write_atomically

# Raise this with any change to the records below, and keep reading every earlier version.
FORMAT_VERSION = 1
RESULT_FILE = "result.json"


class Run(Record):
    """One entrant on one task with one seed."""

    entrant: Entrant
    task: Task
    seed: NonNegativeInt
    evaluation_episodes: NonNegativeInt

    @property
    def fingerprint(self) -> str:
        return fingerprint(
            self.entrant.fingerprint, self.task.fingerprint, self.seed, self.evaluation_episodes
        )

    def __str__(self) -> str:
        return f"{self.entrant.name} on {self.task.name}, seed {self.seed}"


class Episode(Record):
    """Every count is a number of steps."""

    steps: PositiveInt
    cost: FiniteFloat
    violations: NonNegativeInt = 0
    finished: bool = True  # False if the budget, an early reset or a crash cut it short
    decisions: NonNegativeInt = 0  # steps on which an agent or filter reported its status
    interventions: NonNegativeInt = 0
    fallbacks: NonNegativeInt = 0
    uncertified: NonNegativeInt = 0
    mismatches: NonNegativeInt = 0

    @property
    def succeeded(self) -> bool:
        """Only such an episode's cost means anything: stopping early adds up fewer terms."""
        return self.finished and not self.violations


class Clip(Record):
    """The actions that the plant received in one training episode, exactly enough to replay it."""

    episode: NonNegativeInt
    dtype: Literal["float32", "float64"]
    actions: list[list[float]]


class Timing(Record):
    """The only part of a result that differs between two runs with the same seed."""

    training_seconds: FiniteFloat = 0.0
    step_microseconds: list[NonNegativeInt] = Field(default_factory=list)


class Result(Record):
    format_version: int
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
