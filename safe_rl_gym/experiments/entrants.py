"""Entrants: which agent to build, with what settings, and how long it may train."""

import inspect
import pkgutil
import tomllib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from safe_rl_gym.experiments.inputs import (
    InputError,
    Keywords,
    Name,
    Record,
    SourceFile,
    describe,
    fingerprint,
    read_toml,
    suggest,
)
from safe_rl_gym.experiments.limits import MAX_EPISODES, MAX_STEPS
from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.settings import Settings as ControlSettings
from safe_rl_gym.settings import make_settings

SUPPLIED_ARGUMENTS = {"env", "problem", "seed"}

FilterSettings = Annotated[
    Keywords | None,
    BeforeValidator(lambda value: {} if value is True else None if value is False else value),
]


class Budget(Record):
    """How long training lasts."""

    episodes: int | None = Field(default=None, ge=0, le=MAX_EPISODES)
    steps: int | None = Field(default=None, ge=0, le=MAX_STEPS)

    @field_validator("episodes", "steps", mode="before")
    @classmethod
    def _is_no_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("must be a number")
        return value

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        if self.episodes is not None and self.steps is not None:
            raise ValueError("give either episodes or steps, not both")
        return self

    @property
    def is_set(self) -> bool:
        return self.episodes is not None or self.steps is not None


class Changes(Budget):
    """A budget and settings that replace others, as in a `[tasks."TASK-ID"]` table."""

    settings: Keywords = Field(default_factory=dict)

    @property
    def budget(self) -> Budget:
        return Budget(episodes=self.episodes, steps=self.steps)

    def then(self, later: "Changes") -> "Changes":
        budget = later.budget if later.is_set else self.budget
        return Changes(**budget.model_dump(), settings=self.settings | later.settings)


class EntrantFile(Changes):
    """What a file in agents/ may say."""

    name: Name | None = None
    base: str | None = None
    factory: str | None = None
    filter: FilterSettings = None
    tasks: dict[str, Changes] = Field(default_factory=dict)


class Entrant(Record):
    """An entrant with nothing left to look up, as a result records it."""

    name: Name
    factory: str
    source: SourceFile | None = None
    budget: Budget
    settings: Keywords = Field(default_factory=dict)
    filter: Keywords | None = None
    # A run holds the entrant as it is on its own task, so no result records these.
    tasks: dict[str, Changes] = Field(default_factory=dict, exclude=True)

    def on(self, task: Task) -> Self:
        """This entrant with the task's own budget and settings. A task from a Python file has a name but no id."""
        return self.changed(self.tasks.get(task.id.rpartition(":")[2] or task.name, Changes()))

    def with_budget(self, budget: Budget) -> Self:
        """On every task."""
        tasks = {name: Changes(settings=each.settings) for name, each in self.tasks.items()}
        return self.model_copy(update={"budget": budget, "tasks": tasks})

    def changed(self, changes: Changes) -> Self:
        own = Changes(**self.budget.model_dump(), settings=self.settings).then(changes)
        return self.model_copy(update={"budget": own.budget, "settings": own.settings, "tasks": {}})

    @property
    def fingerprint(self) -> str:
        code = self.source and self.source.digest
        return fingerprint(self.factory, code, self.budget.model_dump(), self.settings, self.filter)

    @property
    def is_model_based(self) -> bool:
        """Whether this is one of our MPC agents, whose saved file holds numbers and no code."""
        ours = {"safe_rl_gym:SafeMPC", "safe_rl_gym:CautiousMPC", "safe_rl_gym:StandStill"}
        return self.source is None and self.factory in ours

    @property
    def agent_file(self) -> str:
        """Other libraries add their own suffix."""
        return "agent.npz" if self.is_model_based else "agent"

    def import_factory(self) -> Any:
        """This runs whatever code the entrant names."""
        try:
            if self.source is None:
                return pkgutil.resolve_name(self.factory)
            return pkgutil.resolve_name(f"{self.source.run().__name__}:{self.factory.rpartition(':')[2]}")
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"cannot load the factory {self.factory!r}: {describe(error)}") from error

    def arguments_for(self, factory: Any) -> dict[str, Any]:
        """The settings as the factory takes them. They are a copy, as it may write into them."""
        settings = deepcopy(self.settings)
        if not is_stable_baselines3(factory):
            return settings
        from safe_rl_gym.agents import sb3

        try:
            return sb3.convert_settings(factory, settings)
        except ValueError as error:
            raise InputError(f"settings.{error}") from error


def is_stable_baselines3(factory: Any) -> bool:
    """Whether this is one of its algorithms, or ours around one. Asking does not import torch."""
    modules = {base.__module__ for base in getattr(factory, "__mro__", ())}
    return bool(modules & {"stable_baselines3.common.base_class", "safe_rl_gym.agents.sb3"})


def accepts(function: Callable[..., Any], argument: str) -> bool:
    return argument in inspect.signature(function).parameters


def read_entrant(path: Path) -> Entrant:
    """Read an entrant's file, and check its settings against the factory that will receive them."""
    file = read_toml(path, EntrantFile)
    try:
        return checked(_resolve(file, path.stem, path.parent))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@cache
def _built_in_files() -> dict[str, EntrantFile]:
    tables = tomllib.loads((files(__package__) / "entrants.toml").read_text(encoding="utf-8"))
    return {name: EntrantFile.model_validate(table) for name, table in tables.items()}


def built_in_names() -> list[str]:
    return list(_built_in_files())


def built_in_entrant(name: str) -> Entrant:
    if name not in _built_in_files():
        raise InputError(f"no built-in agent is called {name!r} ({suggest(name, built_in_names())})")
    return _resolve(_built_in_files()[name], name, Path())


def _resolve(file: EntrantFile, default_name: str, folder: Path) -> Entrant:
    if file.base is not None:
        base = built_in_entrant(file.base)
    elif file.factory is not None:
        base = Entrant(name="nothing to inherit", factory=file.factory, budget=Budget())
    else:
        raise InputError('give either base = "a built-in agent" or factory = "file.py:function"')
    factory = base.factory if file.factory is None else file.factory
    module, _, attribute = factory.rpartition(":")
    if not module or not attribute:
        raise InputError(f'factory {factory!r} must look like "file.py:function" or "module:Class"')
    common = base.changed(file)
    if not common.budget.is_set:
        raise InputError("give a training budget, such as episodes = 8 or steps = 50_000")
    # Whatever the file says beats whatever its base says, even of one task.
    tasks = {key: changes.then(file) for key, changes in base.tasks.items()}
    tasks |= {key: tasks.get(key, Changes()).then(changes) for key, changes in file.tasks.items()}
    filter_settings = None if file.filter is None else (base.filter or {}) | file.filter
    return Entrant(
        name=file.name or default_name[:100],
        factory=factory,
        source=SourceFile.at(folder / module) if module.endswith(".py") else None,
        budget=common.budget,
        settings=common.settings,
        filter=filter_settings if "filter" in file.model_fields_set else base.filter,
        tasks=tasks,
    )


def checked(entrant: Entrant) -> Entrant:
    """Refuse now what would otherwise crash every run: a missing package or a wrong setting."""
    _check_settings(entrant)
    for key, changes in entrant.tasks.items():
        try:
            _check_settings(entrant.changed(changes))
        except InputError as error:
            raise InputError(f'in [tasks."{key}"]: {error}') from error
    if entrant.filter is not None:
        _check_filter(entrant.filter)
    return entrant


def _check_settings(entrant: Entrant) -> None:
    if entrant.is_model_based:
        _check_our_settings(entrant.settings, "settings", {"preset"})
    else:
        factory = entrant.import_factory()
        _check_keys(entrant.settings, "settings", _setting_names(factory))
        _check_nothing_is_missing(factory, entrant.arguments_for(factory))


def _check_filter(settings: dict[str, Any]) -> None:
    from safe_rl_gym.filtering import (  # slow to import
        DEFAULT_PENALTY,
        checked_penalty,
        warn_of_planner_settings,
    )

    _check_our_settings(settings, "filter", {"preset", "penalty"})
    try:
        checked_penalty(settings.get("penalty", DEFAULT_PENALTY))
    except ValueError as error:
        raise InputError(f"filter.{error}") from None
    warn_of_planner_settings(settings)


def _check_nothing_is_missing(factory: Any, settings: dict[str, Any]) -> None:
    for name, parameter in inspect.signature(factory).parameters.items():
        is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if is_named and parameter.default is parameter.empty and name not in {*settings, *SUPPLIED_ARGUMENTS}:
            raise InputError(f"add 'settings.{name}': the factory has no default for it")


def _check_our_settings(settings: dict[str, Any], table: str, others: set[str]) -> None:
    shared = {field.name for field in fields(ControlSettings)}
    _check_keys(settings, table, shared | others)
    try:
        make_settings(settings.get("preset"), {key: settings[key] for key in settings.keys() & shared})
    except ValueError as error:
        raise InputError(f"{table}.{error}") from error


def _setting_names(factory: Any) -> set[str] | None:
    """None if the factory takes any."""
    if not callable(factory):
        raise InputError(f"the factory must be a function or a class, not {type(factory).__name__}")
    if hasattr(factory, "setting_names"):
        return factory.setting_names()
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    if not {"env", "seed"} <= parameters.keys():
        raise InputError("the factory must take the keyword arguments env and seed")
    return set(parameters) - SUPPLIED_ARGUMENTS


def _check_keys(settings: Keywords, table: str, known: set[str] | None) -> None:
    for key in settings:
        if key in SUPPLIED_ARGUMENTS:
            raise InputError(f"remove '{table}.{key}': the runner supplies it")
        if known is not None and key not in known:
            hint = suggest(key, known) if known else "the factory takes none"
            raise InputError(f"unknown key '{table}.{key}' ({hint})")
