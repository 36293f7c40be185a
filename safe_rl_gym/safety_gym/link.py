"""The process that runs `server.py`, and the pipes to it."""

import json
import os
import subprocess
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from safe_rl_gym.safety_gym import server

_PATIENCE = 2.0  # seconds in which the process may end by itself
_LAST_WORDS = 1000  # bytes of its output


class SafetyGymnasiumError(OSError):
    """Safety-Gymnasium is not set up, cannot be set up, or has failed."""


class Link:
    """The process ends with `close`, or else when this is collected or Python exits."""

    def __init__(self, python: Path) -> None:
        self._python = python
        # A file, as a pipe that nobody reads would fill up and block the process.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # -I keeps PYTHONPATH, which is meant for another Python, and the script's folder off its path.
            self._process = subprocess.Popen(
                [python, "-I", server.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
            )
        except OSError as error:
            self._output.close()
            raise SafetyGymnasiumError(f"cannot run the interpreter {python}: {error.strerror}") from error
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._finalizer = weakref.finalize(self, _end, self._process, self._output, os.getpid())
        # An interpreter may print as it starts.
        if not any(line.strip() == server.GREETING.encode() for line in self._replies):
            raise self._died()

    def ask(self, method: str, argument: Any) -> dict[str, Any]:
        if not self._finalizer.alive:
            raise SafetyGymnasiumError("Safety-Gymnasium's process has ended: make a new environment")
        request = json.dumps([method, argument]).encode() + b"\n"
        try:
            self._requests.write(request)
            self._requests.flush()
            reply = json.loads(self._replies.readline())
        except (OSError, ValueError):
            raise self._died() from None
        except BaseException:
            self.close()  # the next request would get this one's reply
            raise
        if "error" in reply:
            raise SafetyGymnasiumError(f"{method}() failed in {self._python}: {reply['error']}")
        return reply

    def close(self) -> None:
        self._finalizer()

    def _died(self) -> SafetyGymnasiumError:
        _stop(self._process)
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
        words = self._output.read().decode(errors="replace").strip()
        self.close()
        return SafetyGymnasiumError(
            f"Safety-Gymnasium's interpreter {self._python} ended with exit code {self._process.returncode}"
            + (f". Its last output:\n{words}" if words else "")
        )


def _stop(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    try:
        process.wait(_PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _end(process: subprocess.Popen[bytes], output: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a fork must leave its parent's simulator running
        _stop(process)
        output.close()
