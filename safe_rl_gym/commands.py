"""What all subcommands of `safe-rl-gym` share: how they end, and where they print."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from safe_rl_gym.errors import FileFormatError, ProblemError

if TYPE_CHECKING:
    from rich.console import Console

RUN_CRASHED, BAD_INPUT, INTERRUPTED = 1, 2, 130
PIPE_WIDTH = 160  # characters
HELP_OPTIONS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class Command(click.Command):
    """Ends with a message and an exit code, not a traceback, for whatever a user can put right."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.context_settings = HELP_OPTIONS  # train.py and evaluate.py run outside the group

    def invoke(self, context: click.Context) -> Any:
        try:
            from safe_rl_gym.experiments.inputs import InputError, printable

            try:
                return super().invoke(context)
            except BrokenPipeError:
                raise  # click ends quietly
            except (InputError, FileFormatError, ProblemError, OSError) as error:
                click.echo("Error: " + "\n".join(map(printable, str(error).splitlines())), err=True)
                context.exit(BAD_INPUT)
        except KeyboardInterrupt:
            context.exit(INTERRUPTED)


@contextmanager
def dying_on_interrupt() -> Iterator[None]:
    """CasADi swallows KeyboardInterrupt. Files are written atomically, so dying on the spot loses none."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def console() -> "Console":
    from rich.console import Console

    class ConsoleWithCursor(Console):
        """A progress bar would hide the cursor, and a process that a signal ends cannot bring it back."""

        def show_cursor(self, show: bool = True) -> bool:
            return False

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    return ConsoleWithCursor(width=None if sys.stdout.isatty() else PIPE_WIDTH, highlight=False)
