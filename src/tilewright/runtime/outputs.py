"""What a call gives."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import TreeNode
from tilewright.runtime import memory
from tilewright.runtime.trees import nested


class Outputs(Sequence[Array]):
    """The results of a call: a sequence that is also indexed by name. `dict(outputs)` works."""

    __slots__ = ("_arrays", "_names", "_nodes")

    def __init__(self, names: tuple[str, ...], arrays: list[Array], nodes: tuple[TreeNode, ...] = ()) -> None:
        self._names, self._arrays, self._nodes = names, arrays, nodes

    @property
    def tree(self) -> Any:
        """The arrays nested as an exported JAX function returns them. For any other model, a tuple."""
        return nested(iter(self._nodes), iter(self._arrays)) if self._nodes else tuple(self._arrays)

    @overload
    def __getitem__(self, key: int | str) -> Array: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Array]: ...
    def __getitem__(self, key: int | str | slice) -> Array | Sequence[Array]:
        if not isinstance(key, str):
            return self._arrays[key]
        if key not in self._names:
            if self._is_member(key):
                return self.tree[key] if self._nodes[0].kind == "dict" else getattr(self.tree, key)  # type: ignore[no-any-return]
            raise Error(f"the model has no output {key!r}: it gives {', '.join(map(repr, self._names))}")
        return self._arrays[self._names.index(key)]

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._arrays)

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str):
            return key in self._names or self._is_member(key)
        return any(key is array for array in self._arrays)

    def _is_member(self, key: str) -> bool:
        return any(root.kind in ("dict", "fields") and key in root.keys for root in self._nodes[:1])

    def keys(self) -> tuple[str, ...]:
        return self._names

    def __reduce__(self) -> tuple[Any, ...]:
        return Outputs, (self._names, self._arrays, self._nodes)

    def __repr__(self) -> str:
        return f"Outputs({dict(self)!r})"


def late_output(sizes: Sequence[int], dtype: np.dtype[Any]) -> Array:
    if (nbytes := math.prod(max(size, 1) for size in sizes) * dtype.itemsize) > memory.PHYSICAL_BYTES:
        raise memory.out_of_memory(nbytes)
    return np.empty([max(size, 0) for size in sizes], dtype)


def new_output(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise Error(f"cannot allocate an output of shape {shape}: use smaller inputs") from None
