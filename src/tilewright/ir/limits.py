"""What a graph may hold, whichever front end builds it. docs/models.md lists every limit."""

from functools import lru_cache

from tilewright.base.symbolic import Dim, Expr, Shape, depth, product, terms
from tilewright.ir.primitives import check

MAX_RANK = 32
"""Parts of NumPy take no more."""
MAX_ELEMENTS = 2**59
"""So that a tensor's bytes, and any offset into it, fit an i64."""
MAX_NODES = 250_000
"""With each call of a function counted as its body."""
MAX_PRIMITIVES = 1_000_000
MAX_TERMS = 1024
"""Of an op that is written out as a sum."""
MAX_REGION_DEPTH = 24
MAX_SIZE_TEXT = 20_000
"""The characters of a symbolic size. An op that mentions its operand's size twice would double them."""
MAX_SIZE_NESTING = 40
"""Leaves the compiler room to build on a size, within what `parse_dim` reads back from a `.twm`."""


def is_manageable(size: Dim) -> bool:
    if not isinstance(size, Expr):
        return True
    fits = all(-(2**63) <= coefficient < 2**63 for coefficient in size.terms.values())
    return fits and depth(size) <= MAX_SIZE_NESTING and len(str(size)) <= MAX_SIZE_TEXT


def check_terms(count: int) -> None:
    check(count <= MAX_TERMS, f"a sum of {count:,} terms for each element is over the limit of {MAX_TERMS:,}")


@lru_cache(maxsize=1 << 12)
def check_shape(shape: Shape) -> None:
    check(len(shape) <= MAX_RANK, f"a tensor of rank {len(shape):,} is over the limit of {MAX_RANK}")
    check(
        all(map(is_manageable, shape)),
        f"the formula of a dynamic size is over the limit of {MAX_SIZE_TEXT:,} characters, "
        f"{MAX_SIZE_NESTING} levels or 64 bits: pin sizes with shapes (--shape)",
    )
    # An empty tensor has strides too.
    largest = max(map(abs, terms(product(size or 1 for size in shape)).values()))
    check(largest <= MAX_ELEMENTS, f"a tensor of shape {shape} is over the limit of 2^59 elements")
