"""Collecting results from folders. This reads JSON and runs nothing."""

from collections.abc import Iterable
from pathlib import Path

from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.results import RESULT_FILE, Result, read_result


def entry_key(result: Result) -> tuple[str, str, str]:
    """Equal for the seeds of one row. Other settings, or another release, make another row."""
    entrant = result.run.entrant
    return entrant.name, entrant.fingerprint, result.versions.get("safe-rl-gym", "")


def read_folders(folders: Iterable[Path]) -> dict[Path, Result]:
    """Every result beneath the folders, by the folder that holds its files."""
    results: dict[Path, Result] = {}
    for folder in folders:
        paths = sorted(folder.rglob(RESULT_FILE))
        if not paths:
            raise InputError(f"{folder} holds no {RESULT_FILE}; give a folder that `safe-rl-gym train` wrote")
        results |= {path.parent.resolve(): read_result(path) for path in paths}
    return results


def without_repeats(results: dict[Path, Result]) -> dict[Path, Result]:
    """A seed run twice is no new evidence. Keep the copy with more violations, then the whole one."""
    kept = {}
    for folder in sorted(results, key=lambda each: (results[each].violations, results[each].error is None)):
        result = results[folder]
        kept[result.run.task.fingerprint, entry_key(result), result.run.seed] = folder
    return {folder: results[folder] for folder in sorted(kept.values())}
