"""What a call gives."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error


class Outputs(Sequence[Array]):
    """The results of a call: a sequence that is also indexed by name. `dict(outputs)` works."""

    __slots__ = ("_arrays", "_names")

    def __init__(self, names: tuple[str, ...], arrays: list[Array]) -> None:
        self._names, self._arrays = names, arrays

    @overload
    def __getitem__(self, key: int | str) -> Array: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Array]: ...
    def __getitem__(self, key: int | str | slice) -> Array | Sequence[Array]:
        if not isinstance(key, str):
            return self._arrays[key]
        if key not in self._names:
            raise Error(f"the model has no output {key!r}: it gives {', '.join(map(repr, self._names))}")
        return self._arrays[self._names.index(key)]

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._arrays)

    def __contains__(self, key: object) -> bool:
        return key in self._names if isinstance(key, str) else any(key is array for array in self._arrays)

    def keys(self) -> tuple[str, ...]:
        return self._names

    def __reduce__(self) -> tuple[Any, ...]:
        return Outputs, (self._names, self._arrays)

    def __repr__(self) -> str:
        return f"Outputs({dict(self)!r})"


def new_output(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise Error(f"cannot allocate an output of shape {shape}: use smaller inputs") from None
