"""The ways in which numbers are stored narrower than f32. A new one is a row."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType


@dataclass(frozen=True)
class Format:
    """A number is `(code - zero) * scale`, or with a code book `(book[code] - zero) * scale`."""

    code: DType
    bits: int = 0
    """If not 0, several codes of so many bits lie in one element, the first in its lowest."""
    group: int = 0
    """So many steps of a product's depth share a scale. With 0, scales broadcast as they are."""
    scale: tuple[DType, ...] = ()
    zero: tuple[DType, ...] = ()
    """The type of each, if there is one."""
    book: bytes = b""
    """f32 values."""


EXACT = (Format(DType.bf16), Format(DType.f16))
"""A weight is stored in the first of these that loses nothing of it."""

WEIGHT_PRECISIONS = {"w8": Format(DType.i8, scale=(DType.f32,))}
"""What `precision` may ask for. The largest weight of a group gets the largest code."""
