"""How a GPU's copy engine sees a buffer."""

from dataclasses import dataclass

from tilewright.base.symbolic import Dim, Shape

SWIZZLE_BYTES = 128
SWIZZLE_ROWS = 8
"""The pattern repeats after so many."""


@dataclass(frozen=True)
class TensorMap:
    """A strided tensor of 16-bit elements, innermost axis first, whose boxes a kernel loads or stores.

    A box's rows have `SWIZZLE_BYTES`, and arrive swizzled. What lies outside the tensor arrives as zero, and
    is not stored. A wider element counts as several.
    """

    binding: int
    offset: Dim
    """In bytes from the start of that binding. Like each stride, it is a multiple of 16."""
    sizes: Shape
    """At most five. If one is zero, the kernel copies nothing."""
    strides: Shape
    """In bytes, for every axis but the first, which is contiguous."""
    box: tuple[int, ...]
