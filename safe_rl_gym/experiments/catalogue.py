"""Finding entrants and tasks by name: a file, then agents/ or envs/ here, then the built-in ones."""

from collections.abc import Iterable
from pathlib import Path

import gymnasium as gym

from safe_rl_gym.envs import ENV_IDS
from safe_rl_gym.experiments.entrants import Entrant, built_in_entrant, built_in_names, checked, read_entrant
from safe_rl_gym.experiments.inputs import InputError, suggest
from safe_rl_gym.experiments.tasks import Task, read_task, registered_task
from safe_rl_gym.safety_gym import TASK_IDS

EVERYTHING = "all"


def find_entrants(names: Iterable[str]) -> list[Entrant]:
    files = _files_in(Path("agents"), {".toml"})
    return [_find_entrant(name, files) for name in _expand(names, files or built_in_names())]


def find_tasks(names: Iterable[str]) -> list[Task]:
    files = _files_in(Path("envs"), {".toml", ".py"})
    return [_find_task(name, files) for name in _expand(names, files or ENV_IDS)]


def _find_entrant(name: str, files: dict[str, Path]) -> Entrant:
    if name in files:
        return read_entrant(files[name])
    if name in built_in_names():
        return checked(built_in_entrant(name))
    if name.endswith(".py"):
        raise InputError(f'{name}: an agent is a TOML file; write factory = "{name}:function" in one')
    if _names_a_file(name):
        return read_entrant(Path(name))
    raise InputError(f"no agent is called {name!r} ({suggest(name, {*files, *built_in_names()})})")


def _find_task(name: str, files: dict[str, Path]) -> Task:
    if name in files:
        return read_task(files[name])
    if _names_a_file(name):
        return read_task(Path(name))
    if name in gym.registry or ":" in name:
        return registered_task(name)
    raise InputError(f"no task is called {name!r} ({suggest(name, {*files, *ENV_IDS, *TASK_IDS})})")


def _names_a_file(name: str) -> bool:
    return Path(name).suffix in {".toml", ".py"} or Path(name).is_file()


def _files_in(folder: Path, suffixes: set[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!._]*")):
        if path.suffix in suffixes and files.setdefault(path.stem, path) != path:
            raise InputError(f"{files[path.stem]} and {path} share a name; rename one")
    return files


def _expand(names: Iterable[str], everything: Iterable[str]) -> list[str]:
    expanded = (each for name in names for each in (everything if name == EVERYTHING else [name]))
    return list(dict.fromkeys(expanded))
