"""Give f32 contractions narrower operands. Their results stay f32."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import at_most
from tilewright.graph.lower_dequantize import MAX_DEPTH
from tilewright.graph.matching import is_weight, scalar_value
from tilewright.graph.rewriting import results_of, rewrite
from tilewright.graph.rounding_weights import by_column, in_four_bits
from tilewright.ir import primitives as p
from tilewright.ir.composites.quantised import (
    LEAST_PEAK,
    over_depth,
    product_of_groups,
    quantize,
    sums_in_integers,
)
from tilewright.ir.tensor import Tensor, elementwise

OF_CONSTANT_WEIGHTS = ("int8", "w8", "w4")
PRECISIONS = ("tf32", "f16", "bf16", *OF_CONSTANT_WEIGHTS)
LEAST_SIDE = 32
"""With a smaller depth or fewer columns, rounding a row to 8 bits costs more than it saves."""
LARGEST_GROUP = 128
DEEP = 8
"""In a model of so many matrices, the last has no later ones to average its errors."""


@dataclass(frozen=True)
class LowerPrecision(ModulePass):
    name = "graph-lower-precision"

    precision: str
    small_pairs: bool = False
    """Whether `int8` is to scale weights so that `Contract.small_pairs` holds."""

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise Error(f"unknown precision '{self.precision}'; use one of {', '.join(PRECISIONS)}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision in OF_CONSTANT_WEIGHTS:
            rewrite(op, _Quantiser(op, self.precision, self.small_pairs).rule)
            return

        @cache
        def narrowed(tensor: Tensor) -> Tensor:
            """The cast goes before any views, where the kernel that makes the data can take it in."""
            if isinstance(tensor.primitive, p.View):
                return tensor.builder.apply(tensor.primitive, *map(narrowed, tensor.operands))
            return tensor.cast(DType[self.precision])

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(product := tensor.primitive, p.Contract | p.Attend):
                return None
            left, right = tensor.operands
            if right.dtype is not DType.f32 or product.tf32:
                return None
            if self.precision == "tf32":
                return left.apply(replace(product, tf32=True), right)
            if is_weight(right):
                return None
            return (left if isinstance(product, p.Attend) else narrowed(left)).apply(product, narrowed(right))

        rewrite(op, rule)


class _Quantiser:
    def __init__(self, module: ModuleOp, precision: str, small_pairs: bool) -> None:
        weights = [each.operands[1] for each in results_of(module, p.Contract)]
        matrices = [each.primitive for each in weights if _is_matrix(each)]
        caches = [cache for each in results_of(module, p.AttendToCache) for cache in each.operands[1:3]]
        self.precision = precision
        self.sensitive = {*matrices[-1:] * (len(matrices) >= DEEP), *_last_matrices(caches)}
        """`w4` keeps these in 8 bits. An error in a key or a value reaches every later token."""
        self.by_column = cache(partial(by_column, small_pairs=small_pairs and precision == "int8"))
        self.in_four_bits = cache(in_four_bits)

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(product := result.primitive, p.Contract):
            return None
        left, right = result.operands
        if (
            not result.dtype is right.dtype is DType.f32
            or right.rank > 2
            or not (_is_matrix(right) or is_weight(right))
        ):
            return None
        if self.precision == "int8":
            return self._on_integers(left, product, right)
        if not _is_matrix(right):
            return None
        may_halve = self.precision == "w4" and right.primitive not in self.sensitive
        if may_halve and _has_one_tap(left, product) and (weights := self.in_four_bits(right)):
            return left.apply(product, weights)
        rounded = self.by_column(right)
        return rounded and left.apply(product, rounded[0].apply(p.Dequantize())) * rounded[1]

    def _on_integers(self, left: Tensor, product: p.Contract, right: Tensor) -> Tensor | None:
        """Weights that the model has quantised keep their codes."""
        if min(p.static(right.shape)) < LEAST_SIDE:
            return None
        if isinstance(decode := right.primitive, p.Decode):
            group = math.gcd(LARGEST_GROUP, *decode.format.groups, decode.depth)
            suits = product.depth_axes == 1 and group >= LEAST_SIDE // 2 and sums_in_integers(right)
            return product_of_groups(left, right, group) if suits else None
        if not at_most(right.shape[0], MAX_DEPTH):
            return None
        if [each.dtype for each in right.operands] == [DType.i8]:
            return _by_rows(left, product, right.operands[0])
        rounded = self.by_column(right) if _is_matrix(right) else None
        return rounded and _by_rows(left, product, rounded[0]) * rounded[1]


def _is_matrix(x: Tensor) -> bool:
    return isinstance(x.primitive, p.Constant) and x.rank == 2


def _last_matrices(tensors: Iterable[Tensor]) -> Iterator[object]:
    """Those of the products that make these tensors, with no other product between."""
    pending = list(tensors)
    seen = set(pending)
    while pending:
        if isinstance((x := pending.pop()).primitive, p.Contract):
            yield from (each.primitive for each in x.operands[1:] if _is_matrix(each))
        else:
            pending += (new := set(x.operands) - seen)
            seen |= new


def _has_one_tap(left: Tensor, product: p.Contract) -> bool:
    return set(left.shape[-product.depth_axes : -1]) <= {1}


def _by_rows(left: Tensor, product: p.Contract, weights: Tensor) -> Tensor:
    """Each row has its own scale and zero. A convolution's row is all that one position's window holds."""

    def extreme(kind: str) -> Tensor:
        return elementwise(kind, over_depth(kind, left, product.depth_axes, lambda x: x), 0) * (1 / 255)

    if _is_rectified(left):  # Integers compare faster than floats that may be NaN.
        bits = over_depth(
            "max", left, product.depth_axes, lambda x: x.apply(p.Bitcast(DType.u32)) & (1 << 31) - 1
        )
        low, high = left.builder.scalar(0, DType.f32), bits.apply(p.Bitcast(DType.f32)) * (1 / 255)
    else:
        low, high = extreme("min"), extreme("max")
    scales, origin = elementwise("max", high - low, LEAST_PEAK), left.builder.scalar(0, DType.u8)
    zeros = quantize(low / scales * -255, origin) if low.shape else origin
    sums = quantize(left * (1 / scales), zeros).apply(replace(product, dtype=DType.i32), weights)
    shape = (*sums.shape[:-1], 1)
    if zeros.shape:
        columns = weights.cast(DType.i32).reduce("add", [0]).reshape(sums.shape[-1:])
        sums -= zeros.cast(DType.i32).reshape(shape) * columns
    return sums.cast(DType.f32) * scales.reshape(shape)


def _is_rectified(x: Tensor) -> bool:
    """Whether it is plainly never below 0."""
    primitive, operands = x.primitive, x.operands
    if primitive == p.Elementwise("max"):
        return 0 in map(scalar_value, operands)
    if isinstance(primitive, p.Pad):
        return scalar_value(operands[1]) == 0 and _is_rectified(operands[0])
    return isinstance(primitive, p.View) and len(operands) == 1 and _is_rectified(operands[0])
