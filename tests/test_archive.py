"""An archive gives back what was written, or is refused quickly."""

import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from safe_rl_gym import FileFormatError
from safe_rl_gym.archive import MAX_BYTES, read_arrays, write_arrays

ARRAYS = {
    "header": np.array('{"é": 1}'),
    "file": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "empty": np.zeros((0, 3), bool),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.npz"


def content(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def zipped(data, method=zipfile.ZIP_STORED, claimed_size=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("header.npy", data)
    packed = bytearray(buffer.getvalue())
    if claimed_size is not None:
        struct.pack_into("<I", packed, packed.rindex(b"PK\x01\x02") + 24, claimed_size)
    return packed


def header(shape, descr="<f8"):
    buffer = io.BytesIO()
    npy.write_array_header_1_0(buffer, {"descr": descr, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def assert_refused_in_little_memory(path, match="damaged"):
    tracemalloc.start()
    try:
        with pytest.raises(FileFormatError, match=match):
            read_arrays(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_numpy_and_we_read_each_other(path):
    write_arrays(path, ARRAYS)
    with np.load(path) as theirs:
        assert content(theirs) == content(read_arrays(path)) == content(ARRAYS)
    np.savez_compressed(path, a=ARRAYS["file"])
    assert content(read_arrays(path)) == content({"a": ARRAYS["file"]})
    assert read_arrays(path)["a"].flags.writeable


def flips(path, positions):
    """What is read after each single flip that is not refused."""
    data = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for position in positions:
            for bit in range(8):
                file.seek(position)
                file.write(bytes([data[position] ^ 1 << bit]))
                try:
                    yield content(read_arrays(path))
                except FileFormatError:
                    continue
            file.seek(position)
            file.write(data[position : position + 1])


def test_no_flipped_bit_changes_what_is_read(path):
    write_arrays(path, ARRAYS)
    assert all(found == content(ARRAYS) for found in flips(path, range(path.stat().st_size)))


def test_a_flip_in_the_header_of_a_long_array_is_noticed(path):
    write_arrays(path, {"long": np.arange(7000.0)})
    start = path.read_bytes().index(npy.MAGIC_PREFIX)
    assert not list(flips(path, range(start, start + 128)))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_DEFLATED])
def test_a_bomb_that_understates_its_size_is_not_unpacked(path, method):
    path.write_bytes(zipped(header((2**20,)) + bytes(2**23), method, claimed_size=200))
    assert_refused_in_little_memory(path)


def test_the_size_limit_is_named(path):
    path.write_bytes(zipped(header((0,)), claimed_size=MAX_BYTES + 1))
    assert_refused_in_little_memory(path, "more than the limit of 256 MiB")


@pytest.mark.parametrize(
    "member",
    [
        header((2**27,)),
        header((2**62, 4)),
        header((0, 2**40)),
        header((-1, -1)) + bytes(8),
        header((2**20,), "<U0"),
        header((), "<U100000000"),
        header((1,)) + bytes(16),
        header((1,), "|O") + bytes(8),
        header((1,)).replace(b"}", b"("),
        b"not an array",
        b"",
    ],
    ids=range(11),
)
def test_a_member_that_is_not_what_it_claims_is_refused(path, member):
    path.write_bytes(zipped(member))
    assert_refused_in_little_memory(path)


def test_a_missing_file_is_reported_as_such(path):
    with pytest.raises(FileNotFoundError):
        read_arrays(path)
