"""Named arrays in a NumPy .npz archive. Unlike `np.load`, reading trusts nothing that a file says of itself."""

import io
import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.files import write_atomically

MAX_BYTES = 256 * 2**20

# What NumPy writes. zipfile unpacks the other methods, bzip2 and LZMA, with no bound on the output.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_END_RECORD, _END_RECORD_BYTES = b"PK\x05\x06", 22
_MAX_FIELD = 0xFFFF  # the zip format's 16-bit counts and lengths


def write_arrays(path: str | os.PathLike[str], arrays: Mapping[str, ArrayLike]) -> None:
    """Write arrays of numbers or text to exactly `path`, atomically."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.asarray(array), allow_pickle=False)
    write_atomically(path, buffer.getvalue())


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Exactly the arrays that were written, or a `FileFormatError`."""
    path = Path(path)
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                entries = archive.infolist()
                if sum(entry.file_size for entry in entries) > MAX_BYTES:
                    raise FileFormatError(f"{path} holds more than the limit of {MAX_BYTES // 2**20} MiB")
                arrays = {
                    entry.filename.removesuffix(".npy"): _parse(_unpack(archive, entry)) for entry in entries
                }
            if min(len(arrays), _MAX_FIELD) != _declared_count(file):
                raise ValueError("an array is missing or repeated")
            return arrays
        except FileFormatError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy's header parser share no narrower type
            raise damaged(path, error) from error


def damaged(path: Path, cause: Exception) -> FileFormatError:
    return FileFormatError(
        f"{path} is truncated, damaged or not a saved safe-rl-gym agent ({type(cause).__name__}: {cause})"
    )


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """A whole member: zipfile tests the checksum only on reaching the end."""
    if entry.compress_type not in _METHODS:
        raise ValueError(f"{entry.filename} is packed by a method other than deflate")
    with archive.open(entry) as member:
        data = member.read(entry.file_size)  # a bare read() would unpack far past an understated size
    if len(data) != entry.file_size:
        raise ValueError(f"{entry.filename} is shorter than declared")
    return data


def _parse(data: bytes) -> np.ndarray:
    """NumPy allocates whatever the header claims, so the claim is compared with the data first."""
    stream = io.BytesIO(data)
    shape, _, dtype = _HEADER_READERS[npy.read_magic(stream)](stream)
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise ValueError(f"an array holds {dtype}, and not numbers or text")
    if math.prod(shape) * dtype.itemsize != len(data) - stream.tell() or max(shape, default=0) > MAX_BYTES:
        raise ValueError(f"an array's data do not have the shape {shape}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _declared_count(file: BinaryIO) -> int:
    """zipfile ignores this count, so one wrong length in its directory would silently hide later members."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _END_RECORD_BYTES - _MAX_FIELD))
    tail = file.read()
    record = tail[tail.rindex(_END_RECORD, 0, len(tail) - _END_RECORD_BYTES + len(_END_RECORD)) :]
    return int.from_bytes(record[10:12], "little")
