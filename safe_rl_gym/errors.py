"""The errors and warnings that callers may want to catch."""

import inspect
import warnings


class ProblemError(ValueError):
    """The problem is ill-formed, cannot be made safe, or does not fit the environment."""


class FileFormatError(ValueError):
    """The file is damaged, too new, or belongs to another problem."""


class ModelMismatchWarning(UserWarning):
    """The plant behaves like none of the declared plants, so no safety is claimed."""


class StuckWarning(UserWarning):
    """An agent or a filter keeps the plant safe, or tries to, but does not let it move. `advice` says why."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
