"""NumPy's .npy and .npz files. They have no names for bf16 and the small types, which are untyped bytes."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.files.atomic_file import replacing
from tilewright.files.git_lfs import refuse_lfs_pointer

_STORED_BF16, _STORED_SMALL = np.dtype("V2"), np.dtype("V1")


def read_npy(path: Path) -> Array:
    with _reading(path, ".npy"), path.open("rb") as file:
        return _read_array(file)


def read_npz(path: Path, names: Sequence[str]) -> dict[str, Array]:
    """Arrays that `numpy.savez` was given by position take the name at that position of `names`."""
    by_position = {f"arr_{index}": name for index, name in enumerate(names) if f"arr_{index}" not in names}
    arrays = {}
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            key = member.removesuffix(".npy")
            if (name := by_position.get(key, key)) in arrays:
                raise Error(f"it holds {name!r} twice")
            with archive.open(member) as file:
                arrays[name] = _read_array(file)
    return arrays


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `numpy.savez`, it takes any name, `file` too."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name:
                raise Error(f"cannot write '{path}': a .npz file cannot hold the name {name!r}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array)


def typed(array: Array, wanted: DType) -> Array:
    """Only the model can tell which small type a file's bytes are."""
    if array.dtype != _STORED_SMALL:
        return array
    if not wanted.is_small:
        raise Error(f"a file holds untyped bytes where the model has {wanted}")
    return array.view(wanted.numpy)


def _read_array(file: IO[bytes]) -> Array:
    array: Array = npy.read_array(file, allow_pickle=False)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype == _STORED_BF16:
        return array.view(DType.bf16.numpy)
    if array.dtype == _STORED_SMALL:
        return array
    return array.astype(DType.of(array.dtype.newbyteorder("=")).numpy, copy=False)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    refuse_lfs_pointer(path)
    try:
        yield
    except OSError as failure:
        raise Error(f"cannot read '{path}': {failure.strerror or failure}") from None
    except (Error, MemoryError) as failure:
        raise Error(f"cannot read '{path}': {failure}") from None
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error):
        raise Error(f"'{path}' is not a {kind} file of numbers, or it is truncated or damaged") from None
