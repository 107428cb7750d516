"""The few operations that every model is written in, each with its result's type and what it computes."""

from tilewright.ir.primitives.arithmetic import ARITY, COMPARISONS, FLOAT_FUNCTIONS, Elementwise
from tilewright.ir.primitives.attention import Attend, AttendToCache
from tilewright.ir.primitives.base import (
    Anchor,
    Bound,
    Pointwise,
    Primitive,
    Standalone,
    SymbolicSizeError,
    Update,
    View,
    check,
    common_shape,
    compute,
    static,
)
from tilewright.ir.primitives.constants import Constant, Iota, Literal, Sizes
from tilewright.ir.primitives.conversions import Bitcast, Cast, Decode, Dequantize, Quantize
from tilewright.ir.primitives.forest import Forest
from tilewright.ir.primitives.indexing import CheckIndex, Gather, Insert, Scatter
from tilewright.ir.primitives.products import Contract, Winograd
from tilewright.ir.primitives.rows import REDUCTIONS, Fourier, Merge, Reduce, Scan, Sort
from tilewright.ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose, Unpack, Window

__all__ = [
    "ARITY",
    "COMPARISONS",
    "FLOAT_FUNCTIONS",
    "REDUCTIONS",
    "Anchor",
    "Attend",
    "AttendToCache",
    "Bitcast",
    "Bound",
    "Broadcast",
    "Cast",
    "CheckIndex",
    "Concat",
    "Constant",
    "Contract",
    "Decode",
    "Dequantize",
    "Elementwise",
    "Forest",
    "Fourier",
    "Gather",
    "Insert",
    "Iota",
    "Literal",
    "Merge",
    "Pad",
    "Pointwise",
    "Primitive",
    "Quantize",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "Sizes",
    "Slice",
    "Sort",
    "Standalone",
    "SymbolicSizeError",
    "Transpose",
    "Unpack",
    "Update",
    "View",
    "Window",
    "Winograd",
    "check",
    "common_shape",
    "compute",
    "static",
]
