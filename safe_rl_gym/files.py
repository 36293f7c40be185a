"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import stat
import sys
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write `data` to exactly `path`, creating its folder if need be.

    As with a plain write, a symbolic link is followed, and an existing file keeps its permissions.
    """
    try:
        old = Path(path).stat()
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):
        Path(path).write_bytes(data)  # a pipe or a device must not be replaced by a file
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    mode = 0o666 if old is None else 0o600  # the draft of a private file is never open to others
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            _copy_permissions(old, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        with suppress(OSError):  # the group first, since only root may change the owner
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(PermissionError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(old.st_mode))
