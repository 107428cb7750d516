"""A checkpoint's tensors as they lie in its files. Rows move without being decoded, and only when read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.frontend.weight_files import mapped_tensor
from tilewright.ir import primitives as p
from tilewright.ir.composites.gguf import dequantize_blocks
from tilewright.ir.folding import LITERAL_LIMIT
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.ir.weights import Weight

FLOATS = {dtype.name: dtype for dtype in (DType.f32, DType.f16, DType.bf16, DType.f64)}


@dataclass(frozen=True)
class Stored:
    format: str
    """One of `FLOATS`, or a block format of GGUF. Then the data is bytes, and a row holds whole blocks."""
    shape: tuple[int, ...]
    row_length: int
    data: Weight

    def rows(self, chosen: Array) -> "Stored":
        return self._changed(lambda x: x[chosen], (len(chosen), *self.shape[1:]))

    def split(self, counts: Sequence[int]) -> list["Stored"]:
        return [self.rows(rows) for rows in np.split(np.arange(self.shape[0]), np.cumsum(counts)[:-1])]

    def transposed(self) -> "Stored":
        return replace(self._changed(np.transpose, self.shape[::-1]), row_length=self.shape[0])

    def joined(self, *others: "Stored") -> "Stored":
        if not others:
            return self
        parts = self, *others
        data = Weight(self.data.name, lambda *x: np.concatenate(x), [each.data for each in parts])
        return replace(self, shape=(sum(each.shape[0] for each in parts), *self.shape[1:]), data=data)

    def tensor(self, builder: GraphBuilder) -> Tensor:
        """In its own type if that is a float, or else in f32."""
        shape = (*self.shape[:-1], self.row_length) if len(self.shape) > 1 else self.shape
        if math.prod(shape) <= LITERAL_LIMIT:
            raw = builder.constant(self.data.read())
        else:
            raw = builder.apply(p.Constant(TensorType(FLOATS.get(self.format, DType.u8), shape), self.data))
        try:
            return raw if self.format in FLOATS else dequantize_blocks(raw, self.format, self.shape)
        except Error as error:
            raise Error(f"in the tensor '{self.data.name}', {error}") from None

    def _changed(self, change: Callable[[Array], Array], shape: tuple[int, ...]) -> "Stored":
        return replace(self, shape=shape, data=Weight(self.data.name, change, [self.data]))


def in_file(
    path: Path, offset: int, name: str, format: str, shape: tuple[int, ...], row_length: int
) -> Stored:
    type = TensorType(FLOATS.get(format, DType.u8), (*shape[:-1], row_length))
    read = partial(mapped_tensor, path, offset, type, name)
    read()  # A truncated file is reported now.
    return Stored(format, shape, row_length, Weight(name, read))


class Tensors:
    """Finds tensors by their role in the decoder. `names` has each role's name, with `{}` for the layer."""

    def __init__(self, path: Path, stored: Mapping[str, Stored], names: Mapping[str, str]) -> None:
        self._path, self._stored, self._names = path, stored, names
        self._unused = dict.fromkeys(stored)

    def has(self, role: str) -> bool:
        return role in self._names

    def name(self, role: str, layer: int = 0) -> str:
        return self._names[role].format(layer)

    def take(self, role: str, layer: int, shape: tuple[int, ...], part: str = "weight") -> Stored:
        name = f"{self.name(role, layer)}.{part}"
        p.check(name in self._stored, f"'{self._path}' lacks the tensor '{name}'")
        found = self._stored[name]
        p.check(
            found.shape == shape,
            f"in '{self._path}', the tensor '{name}' has the shape {found.shape}, "
            f"but the model's settings need {shape}",
        )
        p.check(len(shape) > 1 or found.format in FLOATS, f"the vector '{name}' cannot be quantised")
        self._unused.pop(name, None)
        return found

    def refuse_unused(self) -> None:
        if self._unused:
            raise Error(
                f"'{self._path}' has the tensor '{next(iter(self._unused))}', which a model of its family "
                "and settings does not use: it may change the result"
            )
