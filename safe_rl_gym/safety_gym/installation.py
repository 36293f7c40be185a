"""The virtual environment that holds Safety-Gymnasium: where it is, and making it."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from safe_rl_gym.safety_gym.link import Link, SafetyGymnasiumError

VERSION = "1.0.0"
CACHE_VARIABLE = "SAFE_RL_GYM_CACHE"
COMMAND = "safe-rl-gym setup-safety-gymnasium"
_PYTHON = "3.10"  # its pinned MuJoCo, NumPy and pygame do not all have wheels for a later one
_FINISHED = "finished"  # a file that is written last
_LAST_LINES = 15


def folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "safe-rl-gym"
    return (
        Path(os.environ.get(CACHE_VARIABLE) or usual).expanduser().absolute() / f"safety-gymnasium-{VERSION}"
    )


def is_set_up() -> bool:
    return (folder() / _FINISHED).exists() and _interpreter().exists()


def connect(task_id: str, python: str | os.PathLike[str] | None = None) -> Link:
    """Start the task in this interpreter, or else in the one that was set up."""
    if python is None and not is_set_up():
        raise SafetyGymnasiumError(f"Safety-Gymnasium is not set up in {folder()}: run `{COMMAND}`")
    link = Link(_interpreter() if python is None else Path(python).expanduser())
    try:
        if (version := link.ask("make", task_id)["version"]) != VERSION:
            raise SafetyGymnasiumError(f"{python or _interpreter()} has version {version}")
    except SafetyGymnasiumError as error:
        link.close()
        raise SafetyGymnasiumError(
            f"{error}\nThe task needs safety-gymnasium {VERSION}, which `{COMMAND}` installs."
        ) from None
    return link


def set_up(task_id: str, python: str | None, say: Callable[[str], None]) -> None:
    """Make the virtual environment afresh, unless this task already runs in it."""
    from filelock import FileLock

    place = folder()
    place.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{place}.lock"):
        base = None if python is None else find_python(python)
        if _works(task_id):
            say(f"Safety-Gymnasium {VERSION} is already set up in {place}")
            return
        base = base or find_python(None)
        (place / _FINISHED).unlink(missing_ok=True)
        say(f"Making a virtual environment in {place} with {base}")
        _run("making the virtual environment", base, "-I", "-m", "venv", "--clear", place)
        say(f"Installing safety-gymnasium {VERSION}")
        _run(
            "pip", _interpreter(), "-I", "-m", "pip", "install", "--no-input", f"safety-gymnasium=={VERSION}"
        )
        _try(task_id, _interpreter())
        (place / _FINISHED).touch()
    say(f"Done. Try: safe-rl-gym check {task_id}")


def find_python(given: str | None) -> str:
    if given is not None:
        if (version := _version_of(given)) != _PYTHON:
            found = f"is Python {version}" if version else "does not run as Python"
            raise SafetyGymnasiumError(
                f"{given} {found}, but Safety-Gymnasium {VERSION} needs Python {_PYTHON}"
            )
        return given
    # Each is run, as pyenv puts a python3.10 on the PATH that fails unless that version is selected.
    for candidate in _candidates():
        if _version_of(candidate) == _PYTHON:
            return candidate
    raise SafetyGymnasiumError(
        f"found no Python {_PYTHON} on the PATH or in pyenv, and Safety-Gymnasium {VERSION} needs it. Install one, "
        f"as with `pyenv install {_PYTHON}` or `conda create -n py310 python={_PYTHON}`, and name it with --python"
    )


def _candidates() -> Iterator[str]:
    for name in (f"python{_PYTHON}", "python3", "python"):
        yield from filter(None, (shutil.which(name, path=each) for each in os.get_exec_path()))
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, sorted(pyenv.glob(f"versions/{_PYTHON}*/bin/python")))


def _version_of(python: str) -> str | None:
    command = [python, "-I", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.decode(errors="replace").strip().rpartition("\n")[2] or None


def _interpreter() -> Path:
    return folder() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _try(task_id: str, python: Path | None) -> None:
    with closing(connect(task_id, python)) as link:
        link.ask("reset", 0)


def _works(task_id: str) -> bool:
    try:
        _try(task_id, None)
    except SafetyGymnasiumError:
        return False
    return True


def _run(what: str, *command: str | Path) -> None:
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if result.returncode:
        lines = result.stdout.decode(errors="replace").splitlines()[-_LAST_LINES:]
        raise SafetyGymnasiumError("\n".join([f"{what} failed with exit code {result.returncode}:", *lines]))
