"""A folder of runs: which are still to do, and where each one's files go."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.experiments.entrants import Entrant
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.results import RESULT_FILE, Result, Run, read_result, write_result
from safe_rl_gym.experiments.runner import Outcome, lost
from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.files import write_atomically

HOW_TO_REPLACE = "choose another --out, or pass --overwrite to replace it"
LOCK_FILE = "lock"


def plan(
    entrants: Sequence[Entrant], tasks: Sequence[Task], seeds: int, evaluation_episodes: int
) -> list[Run]:
    """Seed by seed, so that an interrupted sweep already compares every entrant."""
    _refuse_shared_folders("agents", (entrant.name for entrant in entrants))
    _refuse_shared_folders("tasks", (task.name for task in tasks))
    return [
        Run(entrant=entrant, task=task, seed=seed, evaluation_episodes=evaluation_episodes)
        for seed, task, entrant in itertools.product(range(seeds), tasks, entrants)
    ]


def new_folder(parent: Path = Path("runs")) -> Path:
    """Create a folder that no other sweep has, even one started in the same second."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    parent.mkdir(parents=True, exist_ok=True)
    folder, copy = parent / stamp, 1
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            copy += 1
            folder = parent / f"{stamp}_{copy}"
        else:
            return folder


def task_folder(out: Path, task_name: str) -> Path:
    return out / _folder_name(task_name)


def run_folder(out: Path, run: Run) -> Path:
    return task_folder(out, run.task.name) / _folder_name(run.entrant.name) / f"seed-{run.seed}"


@contextmanager
def reserving(out: Path, runs: Iterable[Run]) -> Iterator[None]:
    """Keep other sweeps out of these entrants' folders. The system frees a lock if its holder is killed."""
    with ExitStack() as locks:
        # In order, so that of two sweeps that start together one gets them all.
        for folder in sorted({run_folder(out, run).parent for run in runs}):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                locks.enter_context(FileLock(folder / LOCK_FILE, timeout=0))
            except Timeout as error:
                raise InputError(
                    f"another command is training in {folder}; wait for it to end, or choose another --out"
                ) from error
        yield


def finished_result(out: Path, run: Run) -> Result | None:
    """The result that an earlier sweep left for this very run, unless it crashed."""
    path = run_folder(out, run) / RESULT_FILE
    if not path.exists():
        return None
    try:
        result = read_result(path)
    except FileFormatError as error:
        raise InputError(f"{error}; {HOW_TO_REPLACE}") from error
    if result.error is not None:
        return None
    if result.run.fingerprint != run.fingerprint:
        raise InputError(f"{path} holds a run with other settings; {HOW_TO_REPLACE}")
    return result


def store(out: Path, outcome: Outcome) -> None:
    """The result goes last, so one that exists vouches for the files beside it."""
    folder = run_folder(out, outcome.result.run)
    if (folder / RESULT_FILE).exists():  # withdrawn, not deleted, so that a link or a mode is kept
        write_result(folder / RESULT_FILE, lost(outcome.result.run, "it was stopped while saving").result)
    for name, data in outcome.files.items():
        write_atomically(folder / name, data)
    write_result(folder / RESULT_FILE, outcome.result)


def _folder_name(name: str) -> str:
    folder = re.sub(r"[^\w.+-]+", "_", name)[:60].strip(".") or "_"  # at 4 bytes each, under the usual 255
    try:
        os.fsencode(folder)
    except UnicodeEncodeError as error:
        raise InputError(f"this locale cannot name a folder {folder!r}; set PYTHONUTF8=1") from error
    return folder


def _refuse_shared_folders(kind: str, names: Iterable[str]) -> None:
    owners: dict[str, str] = {}
    for name in names:
        folder = _folder_name(name).casefold()
        if folder in owners:
            raise InputError(f"the {kind} {owners[folder]!r} and {name!r} would share a folder; rename one")
        owners[folder] = name
