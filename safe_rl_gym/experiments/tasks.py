"""Tasks: an environment, the problem that agents may know, and the costs to compare with."""

from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from pydantic import Field

from safe_rl_gym.envs import ENV_IDS
from safe_rl_gym.experiments.inputs import (
    InputError,
    Keywords,
    Name,
    Record,
    SourceFile,
    describe,
    fingerprint,
    read_toml,
)
from safe_rl_gym.experiments.limits import MAX_COST

if TYPE_CHECKING:
    from safe_rl_gym.problem import Problem


class References(Record):
    """Episode costs from the mean start."""

    optimum: float = Field(ge=-MAX_COST, le=MAX_COST)
    standing_still: float = Field(ge=-MAX_COST, le=MAX_COST)


class TaskFile(Record):
    """What a TOML file in envs/ may say."""

    name: Name | None = None
    id: str
    kwargs: Keywords = Field(default_factory=dict)


# Both take seconds to derive, and a worker meets the same task once per seed.
_problems: dict[str, "Problem"] = {}
_references: dict[str, References | None] = {}


class Task(Record):
    """A registered environment with its keyword arguments, or a Python file that builds one."""

    name: Name
    id: str = ""
    kwargs: Keywords = Field(default_factory=dict)
    source: SourceFile | None = None

    @property
    def fingerprint(self) -> str:
        """Equal for two tasks exactly when their runs may be ranked together. Names play no part."""
        return fingerprint(self.id, self.kwargs, self.source and self.source.digest)

    @property
    def is_built_in(self) -> bool:
        """Whether building this task runs our code alone."""
        return self.source is None and self.id in ENV_IDS

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        if self.source is not None:
            return self.source.call("make_env", render_mode=render_mode)
        rendering = {} if render_mode is None else {"render_mode": render_mode}
        kwargs: dict[str, Any] = deepcopy(self.kwargs | rendering)  # the environment may write into them
        return gym.make(self.id, **kwargs)

    def problem(self, env: gym.Env) -> "Problem | None":
        if self.source is None:
            return getattr(env.unwrapped, "problem", None)
        if self.fingerprint not in _problems:
            _problems[self.fingerprint] = self.source.call("make_problem")
        return _problems[self.fingerprint]

    def references(self) -> References | None:
        if self.fingerprint not in _references:
            costs = self._reference_costs()
            _references[self.fingerprint] = costs and References(optimum=costs[0], standing_still=costs[1])
        return _references[self.fingerprint]

    def _reference_costs(self) -> tuple[float, float] | None:
        if self.source is not None and hasattr(self.source.run(), "reference_costs"):
            return self.source.call("reference_costs")
        from safe_rl_gym.optimum import reference_costs

        with closing(self.make_env()) as env:
            return reference_costs(env)


def registered_task(env_id: str) -> Task:
    env_id = env_id.removeprefix("safe_rl_gym:")
    return _checked(Task(name=env_id[:100], id=env_id), env_id)


def read_task(path: Path) -> Task:
    if path.suffix == ".py":
        source = SourceFile.at(path)
        for function in ("make_env", "make_problem"):
            if not hasattr(source.run(), function):
                raise InputError(f"{path}: a task must define {function}()")
        return _checked(Task(name=path.stem[:100], source=source), path)
    file = read_toml(path, TaskFile)
    if "render_mode" in file.kwargs:
        raise InputError(f"{path}: remove 'kwargs.render_mode': the runner supplies it")
    env_id = file.id.removeprefix("safe_rl_gym:")
    return _checked(Task(name=file.name or path.stem[:100], id=env_id, kwargs=file.kwargs), path)


def _checked(task: Task, origin: str | Path) -> Task:
    """Build the environment once, so that a wrong id or argument is refused before any run starts."""
    try:
        with closing(task.make_env()) as env:
            is_stand_in = hasattr(env.unwrapped, "stands_in")
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{origin}: cannot build the environment: {describe(error)}") from error
    # Every table and figure shows the name, so none passes a fitted model off as the plant.
    return task.model_copy(update={"name": f"{task.name[:80]}-fitted-model"}) if is_stand_in else task
