"""Read a tensor where it lies in a file."""

import math
from pathlib import Path

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.ir.primitives import check, static


def mapped_tensor(path: Path, offset: int, type: TensorType, name: str) -> Array:
    """Each read has its own mapping, so the pages leave the process with the array."""
    shape = static(type.shape)
    end = offset + math.prod(shape) * type.dtype.size
    try:
        check(path.is_file(), f"the weight file '{path}' is missing: it holds '{name}'")
        with path.open("rb") as file:
            size = path.stat().st_size
            check(end <= size, f"'{path}' is truncated: it has {size} bytes, but '{name}' ends at {end}")
            if end == offset:
                return np.empty(shape, type.dtype.numpy)
            data = np.memmap(file, np.uint8, "r", offset, end - offset)
    except OSError as error:
        raise Error(f"cannot read the weight file '{path}': {error.strerror}") from None
    return np.asarray(data).view(type.dtype.numpy).reshape(shape)
