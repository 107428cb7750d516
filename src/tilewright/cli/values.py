"""The syntax of `--input`: `[NAME=]@file.npy` and `[NAME=]2x2xf32=1,2,3,4`."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.small_floats import SMALL_FLOATS
from tilewright.cli.array_files import read_npy
from tilewright.runtime.memory import PHYSICAL_BYTES

_TYPE = re.compile(r"((?:[0-9]{1,19}x)*)([a-z]+(?:[0-9]+(?:e[0-9]m[0-9][a-z]*)?)?)")
_FILE = re.compile(r"(?:(.*?)=)??\s*@(.*)", re.DOTALL)
_TRUTH = {"0": False, "1": True, "false": False, "true": True}


def parse_input(text: str) -> tuple[str | None, Array]:
    """The name, if there is one, and the array. A name or a path may itself contain `=`."""
    if file := _FILE.fullmatch(text):
        return (file[1] or "").strip() or None, read_npy(Path(os.path.expanduser(file[2])))
    head, _, elements = text.rpartition("=")
    name, _, tensor_type = head.rpartition("=")
    try:
        return name.strip() or None, _literal(tensor_type, elements)
    except Error as reason:
        shown = text if len(text) <= 60 else f"{text[:60]}..."
        raise Error(f"cannot read --input {shown!r}: {reason}") from None


def input_files(texts: Sequence[str] | None) -> list[Path]:
    return [Path(os.path.expanduser(file[2])) for file in map(_FILE.fullmatch, texts or ()) if file]


def allocate(shape: Sequence[int], dtype: DType) -> Array:
    if math.prod(shape) * dtype.size > PHYSICAL_BYTES:
        raise Error(f"an input of shape {tuple(shape)} does not fit in memory")
    try:
        return np.empty(shape, dtype.numpy)
    except ValueError:
        raise Error(f"an input of shape {tuple(shape)} is too large for NumPy") from None


def _literal(tensor_type: str, elements: str) -> Array:
    match = _TYPE.fullmatch(tensor_type.strip().lower())
    if match is None or not (match[1] or match[2][-1].isdigit() or match[2] in DType.__members__):
        raise Error("write [NAME=]2x2xf32=1,2,3,4, [NAME=]2x2xf32=1 or [NAME=]@file.npy")
    if match[2] not in DType.__members__:
        raise Error(f"there is no type {match[2]!r}; use one of {', '.join(DType.__members__)}")
    dtype = DType[match[2]]
    array = allocate([int(size) for size in match[1].split("x")[:-1]], dtype)
    words = elements.split(",") if elements.strip() else []
    if len(words) not in (1, array.size):
        raise Error(f"the shape takes {array.size} values, or one for all, but {len(words)} are given")
    array.reshape(-1)[:] = np.array([_number(word.strip(), dtype) for word in words], dtype.numpy)
    return array


def _number(word: str, dtype: DType) -> float:
    try:
        value = float(word) if dtype.is_float else int(word) if dtype.is_integer else _TRUTH[word.lower()]
    except (KeyError, ValueError):
        raise Error(f"{word!r} is not a value of type {dtype}") from None
    if dtype.is_float:
        with np.errstate(all="ignore"):
            held = float(dtype.numpy.type(value))
        fits = str(held) == str(value) if word.lstrip("+-").isalpha() else math.isfinite(held)
        if (form := SMALL_FLOATS.get(dtype.name)) and form.nan is None:
            fits = abs(value) <= form.highest
    else:
        fits = dtype.lowest <= value <= dtype.highest
    if not fits:
        raise Error(f"{word} is out of range for {dtype}")
    return value
