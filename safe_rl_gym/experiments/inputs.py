"""Reading the files that people write: TOML settings and Python modules."""

import difflib
import hashlib
import json
import re
import sys
import tomllib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError

from safe_rl_gym.experiments.limits import MAX_INPUT_BYTES

JOINERS = "\u00a0\u200c\u200d"  # invisible, yet part of ordinary words and emoji


def _without_huge_integers(value: JsonValue) -> JsonValue:
    """TOML and JSON readers take integers of any length, which then overflow wherever they meet a float."""
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError("the number is too large")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _without_huge_integers(each)
    return value


Name = Annotated[str, Field(min_length=1, max_length=100)]
Keywords = dict[str, Annotated[JsonValue, AfterValidator(_without_huge_integers)]]


class InputError(ValueError):
    """An entrant, a task or an option cannot be used as given. The message names the fix."""


class Record(BaseModel):
    """Validated data that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")


RecordType = TypeVar("RecordType", bound=Record)


def read_text(path: Path, limit: int = MAX_INPUT_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: larger than the limit of {limit:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path, model: type[RecordType]) -> RecordType:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}{_quoted_line(text, error)}") from error
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, model.model_fields)}") from error


def _quoted_line(text: str, error: Exception) -> str:
    """The line that tomllib blames, spelt out: a no-break space or a curly quote looks right in an editor."""
    found = re.search(r"at line (\d+),", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    return f": {line[:100]!a}" if line else ""


def explain(error: ValidationError, keys: Iterable[str]) -> str:
    """The first few of pydantic's complaints, on one line."""
    complaints = []
    for detail in error.errors()[:3]:
        key = ".".join(map(str, detail["loc"]))
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            hint = f" ({suggest(key, keys)})" if len(detail["loc"]) == 1 else ""
            complaints.append(f"unknown key {key!r}{hint}")
        else:
            complaints.append(f"{key}: {message}" if key else message)
    return "; ".join(complaints)


def suggest(typed: str, known: Iterable[str]) -> str:
    names = {name.lower(): name for name in sorted(known)}
    closest = difflib.get_close_matches(typed.lower(), names, n=1)
    return f"did you mean {names[closest[0]]!r}?" if closest else f"choose from {', '.join(names.values())}"


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def printable(text: str) -> str:
    """Spell out control characters, which could otherwise break a table or command a terminal."""
    return "".join(each if each.isprintable() or each in JOINERS else ascii(each)[1:-1] for each in text)


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON data that ignores the order of keys and takes 3 and 3.0 as equal."""
    canonical = json.loads(json.dumps(parts), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:16]


class SourceFile(Record):
    """A user's Python file, pinned to its content so that a result says which code made it."""

    path: str
    digest: str

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path=str(path.resolve()), digest=fingerprint(read_text(path)))

    def run(self) -> ModuleType:
        """Import the file, once per process. This runs the user's code."""
        path = Path(self.path)
        name = f"safe_rl_gym_user_{fingerprint(self.path, self.digest)}"
        if name in sys.modules:
            return sys.modules[name]
        if self.at(path).digest != self.digest:
            raise InputError(f"{path} has changed since this run was set up")
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # last, so that its neighbours import but shadow nothing
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self.path
        try:
            with self._blamed():
                # Not through importlib, whose cached bytecode misses an edit within the same second.
                exec(compile(read_text(path), self.path, "exec"), module.__dict__)
        except InputError:
            del sys.modules[name]
            raise
        return module

    def call(self, function: str, **arguments: Any) -> Any:
        module = self.run()
        with self._blamed():
            return getattr(module, function)(**arguments)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Name the line of this file that led to an error, in place of a traceback."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == self.path]
            raise InputError(f"{self.path}{lines[-1] if lines else ''}: {describe(error)}") from error
