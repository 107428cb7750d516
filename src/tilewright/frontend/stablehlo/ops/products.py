"""Matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, product
from tilewright.frontend.stablehlo.ops.reduction import any_windows, padding_pairs
from tilewright.frontend.stablehlo.ops.shaping import dilate
from tilewright.frontend.stablehlo.registry import Ints, Node, fitted, hlo_op
from tilewright.ir import primitives as p
from tilewright.ir.composites.axes import reversed_along, squeezed, without
from tilewright.ir.composites.convolution import convolve
from tilewright.ir.tensor import Tensor


def _summed_as(dtype: DType) -> DType:
    return DType.i32 if dtype is DType.bool else dtype


def contract(
    left: Tensor,
    right: Tensor,
    batch: tuple[Ints, Ints],
    summed: tuple[Ints, Ints],
    dtype: DType,
    tf32: bool = False,
) -> Tensor:
    """The result has the batch axes, then the other axes of `left`, then those of `right`."""
    free = [without(range(x.rank), [*b, *s]) for x, b, s in zip((left, right), batch, summed, strict=True)]
    count = len(batch[0])
    if _suits_the_left(right, summed[1], free[1]) > _suits_the_left(left, summed[0], free[0]):
        swapped = contract(right, left, (batch[1], batch[0]), (summed[1], summed[0]), dtype, tf32)
        split = count + len(free[1])
        return swapped.transpose([*range(count), *range(split, swapped.rank), *range(count, split)])
    if left.dtype is not right.dtype or not dtype.is_float or left.dtype.computed_as is not dtype.computed_as:
        wide = DType.f64 if DType.f64 in (left.dtype, right.dtype) else dtype.computed_as
        left, right = (x.cast(wide if dtype.is_float else _summed_as(dtype)) for x in (left, right))
    left = left.transpose([*batch[0], *free[0], *summed[0]])
    outer, rows, depths = (
        left.shape[:count],
        left.shape[count:][: len(free[0])],
        left.shape[count + len(free[0]) :],
    )
    right = fitted(
        right.transpose([*batch[1], *summed[1], *free[1]]), [*outer, *depths, *[None] * len(free[1])]
    )
    columns = right.shape[count + len(depths) :]
    left = left.reshape((*outer, *([product(rows)] if count else rows), product(depths)))
    right = right.reshape((*outer, product(depths), product(columns)))
    result = left.apply(
        p.Contract(1, dtype if left.dtype.computed_as is dtype.computed_as else left.dtype, tf32), right
    )
    return result.cast(dtype).reshape((*outer, *rows, *columns))


def _suits_the_left(x: Tensor, summed: Ints, free: Ints) -> tuple[bool, bool]:
    """Weights are packed as right operands, and a left one is read along its depth."""
    return not isinstance(x.primitive, p.Constant | p.Literal), max(summed, default=-1) > max(
        free, default=-1
    )


@hlo_op("dot_general")
def dot_general(
    left: Tensor,
    right: Tensor,
    *,
    node: Node,
    lhs_batching_dimensions: Ints,
    rhs_batching_dimensions: Ints,
    lhs_contracting_dimensions: Ints,
    rhs_contracting_dimensions: Ints,
    precision_config: tuple[str, ...] = (),
    algorithm: dict[str, Any] | None = None,
) -> Tensor:
    """Every precision gets the highest. An algorithm of several passes gets full f32 operands."""
    batch = lhs_batching_dimensions, rhs_batching_dimensions
    summed = lhs_contracting_dimensions, rhs_contracting_dimensions
    if algorithm is None:
        return contract(left, right, batch, summed, node.dtype)
    names = [str(algorithm[f"{part}_type"]) for part in ("lhs_precision", "rhs_precision", "accumulation")]
    p.check(set(names) <= {"tf32", "f16", "bf16", "f32", "f64"}, f"an algorithm of {names} is not supported")
    single = algorithm["num_primitive_operations"] == 1
    types = [DType[name] if single and name != "tf32" else DType.f32 for name in names]
    tf32 = single and "tf32" in names
    return contract(left.cast(types[0]), right.cast(types[1]), batch, summed, types[2], tf32).cast(node.dtype)


@hlo_op("dot")
def dot(left: Tensor, right: Tensor, *, node: Node, precision_config: tuple[str, ...] = ()) -> Tensor:
    return contract(left, right, ((), ()), ([left.rank - 1], [0]), node.dtype)


@hlo_op("einsum", "unary_einsum")
def einsum(*operands: Tensor, node: Node, einsum_config: str) -> Tensor:
    given, arrow, wanted = einsum_config.replace(" ", "").partition("->")
    terms = given.split(",")
    plain = arrow and all(
        len(set(term)) == len(term) == x.rank for term, x in zip(terms, operands, strict=True)
    )
    p.check(plain, f"'{einsum_config}' needs a result, and a different letter for each axis of an operand")
    x, letters = operands[0], list(terms[0])
    if len(operands) == 2:
        a, b = terms
        kept, summed = ([c for c in a if c in b and (c in wanted) == stays] for stays in (True, False))
        axes = [([a.index(c) for c in group], [b.index(c) for c in group]) for group in (kept, summed)]
        x = contract(x, operands[1], axes[0], axes[1], node.dtype)
        letters = kept + [c for c in a + b if (c in a) != (c in b)]
    gone = [axis for axis, letter in enumerate(letters) if letter not in wanted]
    x = squeezed(x.cast(node.dtype).reduce("add", gone), gone)
    return x.transpose([without(letters, gone).index(letter) for letter in wanted])


def _convolve_any(
    x: Tensor,
    weights: Tensor,
    strides: Ints,
    dilations: Ints,
    padding: Sequence[tuple[Dim, Dim]],
    groups: int,
) -> Tensor:
    """`convolve` for filters of dynamic size, as the gradient of a filter has them."""
    *sizes, channels, filters = weights.shape
    count = len(sizes)
    x = x.pad((0, *(low for low, _ in padding), 0), (0, *(high for _, high in padding), 0))
    taps = any_windows(x, 1, sizes, strides, dilations)
    taps = taps.reshape((*taps.shape[:-1], groups, channels))
    grouped = weights.reshape((*sizes, channels, groups, filters // groups))
    summed = [*range(1 + count, 1 + 2 * count), taps.rank - 1], range(count + 1)
    result = contract(taps, grouped, ([taps.rank - 2], [count + 1]), summed, x.dtype).move_axis(0, -2)
    return result.reshape((*result.shape[:-2], filters))


@hlo_op("convolution", "dynamic_conv")
def convolution(
    x: Tensor,
    weights: Tensor,
    dynamic_padding: Tensor | None = None,
    *,
    node: Node,
    input_batch_dimension: int,
    input_feature_dimension: int,
    input_spatial_dimensions: Ints,
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    kernel_spatial_dimensions: Ints,
    output_batch_dimension: int,
    output_feature_dimension: int,
    output_spatial_dimensions: Ints,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Ints = (),
    padding: p.Primitive | None = None,
    lhs_dilation: Ints = (),
    rhs_dilation: Ints = (),
    window_reversal: tuple[bool, ...] = (),
    precision_config: tuple[str, ...] = (),
) -> Tensor:
    ones = (1,) * len(input_spatial_dimensions)
    narrows = node.dtype.is_float and x.dtype.is_float and x.dtype.size > node.dtype.size
    dtype = x.dtype if narrows else _summed_as(node.dtype)
    x = x.cast(dtype).transpose([input_batch_dimension, *input_spatial_dimensions, input_feature_dimension])
    order = [*kernel_spatial_dimensions, kernel_input_feature_dimension, kernel_output_feature_dimension]
    flipped = [axis for axis, flag in enumerate(window_reversal) if flag]
    weights = reversed_along(weights.cast(dtype).transpose(order), flipped)
    if batch_group_count > 1:
        batch, *spatial, channels = x.shape
        grouped = x.reshape((batch_group_count, batch // batch_group_count, *spatial, channels)).move_axis(
            0, -2
        )
        x = grouped.reshape((*grouped.shape[:-2], batch_group_count * channels))
    x = dilate(x, (1, *(lhs_dilation or ones), 1), x.builder.scalar(0, dtype))
    pairs = padding_pairs(dynamic_padding or padding, x, len(ones))
    groups = feature_group_count * batch_group_count
    method = convolve if all(isinstance(size, int) for size in weights.shape) else _convolve_any
    result = method(x, weights, window_strides or ones, rhs_dilation or ones, pairs, groups)
    layout = p.Transpose((output_batch_dimension, *output_spatial_dimensions, output_feature_dimension))
    return result.cast(node.dtype).transpose(layout.inverse)
