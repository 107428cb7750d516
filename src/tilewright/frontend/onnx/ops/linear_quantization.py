"""Between numbers and their codes. Constant codes stay as small as they are in the file."""

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import ceil_div, product
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.ops.casts import converted
from tilewright.frontend.onnx.registry import Ints, Node, onnx_op
from tilewright.frontend.onnx.standard import GraphProto, TensorProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import clamp, is_zero, widened
from tilewright.ir.composites.gguf import dequantize_blocks
from tilewright.ir.composites.quantised import Table, dequantize, dequantize_groups, derived, quantize
from tilewright.ir.folding import LITERAL_LIMIT
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor


@onnx_op("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else zero_point.dtype if zero_point else DType.u8
    is_code = dtype.is_integer or (dtype.is_small and dtype is not DType.f8e8m0fnu)
    check(is_code, f"cannot quantise to {dtype}")
    zero_point = zero_point or x.builder.scalar(0, dtype)
    check(dtype is zero_point.dtype, "output_dtype and zero point differ")
    divided_as = dtype_of(precision) if precision else scale.dtype
    divided_as = DType.f64 if not divided_as.is_float else DType.f32 if divided_as.is_small else divided_as
    scale, zero_point = (_spread(each, x, axis, block_size) for each in (scale, zero_point))
    steps = widened(x.cast(divided_as)) / widened(scale.cast(divided_as))
    return codes_of(widened(steps.cast(divided_as)), zero_point, saturate)


def codes_of(steps: Tensor, zero: Tensor, saturate: int = 1) -> Tensor:
    """`quantize`, to a small type too."""
    dtype = zero.dtype
    if dtype.is_float:  # Adding a zero would turn -0 into 0.
        return converted(steps if is_zero(zero) else steps - (0 - zero.cast(steps.dtype)), dtype, saturate)
    if dtype.is_small:
        return clamp(quantize(steps, widened(zero)), dtype.lowest, dtype.highest).cast(dtype)
    return quantize(steps, zero)


@onnx_op("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: Node | None = None,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    check(not dtype.is_small, f"a scale of type {dtype} needs an output_dtype")
    given = [scale, zero_point] if zero_point else [scale]
    spread = [_spread(each, x, axis, block_size) for each in given]
    is_blocked = block_size > 0 and any(each.shape for each in spread)
    if not _is_packed(x, is_blocked) or not all(each.is_constant for each in given):
        return dequantize(x, *spread).cast(dtype)
    if is_blocked:
        return _in_blocks(x, given, checked_axis(axis, x.rank), block_size, dtype)
    if any(each.shape for each in spread):
        return _in_columns(x, given, checked_axis(axis, x.rank), dtype)
    is_right_operand = x.rank == 2 and not (node and node.outputs[0] in node.of_graph(_read_by_rows))
    return _in_columns(x, given, int(is_right_operand), dtype)


@onnx_op("DequantizePacked", since=29)
def dequantize_packed(
    x: Tensor, *, format: str, shape: Ints, output_dtype: int = TensorProto.FLOAT
) -> Tensor:
    dtype = dtype_of(output_dtype)
    check(dtype.is_float, f"cannot dequantise to {dtype}")
    check(x.rank == 1, f"the bytes must be a vector, not of shape {x.shape}")
    check(format.startswith("gguf:"), f"the format must be such as 'gguf:q4_0', not '{format}'")
    return dequantize_blocks(x, format.removeprefix("gguf:"), shape, dtype)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the tensor, each index of an axis or each block, lined up with `x`."""
    check(block_size >= 0, f"block_size cannot be {block_size}")
    if parameter.type.count == 1:
        return parameter.reshape(())
    axis = checked_axis(axis, x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not block_size:
        check(parameter.rank == 1, f"a scale or zero point of shape {parameter.shape} needs a block_size")
        return parameter.reshape(parameter.shape + (1,) * len(after)).stretchable_to(x.shape)
    blocks = ceil_div(size, block_size)
    check(parameter.rank == x.rank, f"blocks of shape {parameter.shape} do not suit {x.shape}")
    parameter = parameter.broadcast_to((*before, blocks, *after)).reshape((*before, blocks, 1, *after))
    repeated = parameter.broadcast_to((*before, blocks, block_size, *after))
    return repeated.reshape((*before, blocks * block_size, *after)).slice(axis, 0, size)


def _is_packed(x: Tensor, is_blocked: bool) -> bool:
    """Bytes without blocks are left for integer products. Depthwise filters are few, and wanted as floats."""
    has_format = x.dtype.width <= 4 or (is_blocked and x.dtype in (DType.i8, DType.u8))
    if not (has_format and x.is_constant and x.rank > 1) or x.type.count in range(LITERAL_LIMIT + 1):
        return False
    return x.rank == 2 or x.shape[1] != 1


def _read_by_rows(graph: GraphProto) -> set[str]:
    """The matrices whose rows, not columns, are likely to be the depth of a product, or to be picked out."""
    names: set[str] = set()
    for node in graph.node:
        if node.op_type in ("Gather", "Transpose"):
            names.update(node.input[:1])
        elif node.op_type == "Gemm" and any(each.name == "transB" and each.i for each in node.attribute):
            names.update(node.input[1:2])
    return names


def _in_blocks(x: Tensor, given: list[Tensor], axis: int, size: int, dtype: DType) -> Tensor:
    shape = (*x.shape[:axis], ceil_div(x.shape[axis], size), *x.shape[axis + 1 :])
    tables = [(_filled(each, static(shape)).move_axis(axis, -1), size) for each in given]
    return _decoded(x.move_axis(axis, -1), tables, dtype).move_axis(-1, axis)


def _in_columns(x: Tensor, given: list[Tensor], axis: int, dtype: DType) -> Tensor:
    """Each index of the axis is one group. Its order is that of a convolution's depth: channels last."""
    others = [each for each in range(x.rank) if each != axis]
    order = (*others[1:], others[0], axis) if axis == 0 else (*others, axis)
    moved = x.transpose(order)
    depth, columns = static([product(moved.shape[:-1]), moved.shape[-1]])
    tables = [(_filled(each, (columns,)).reshape((columns, 1)), depth) for each in given]
    numbers = _decoded(moved.reshape((depth, columns)).transpose((1, 0)), tables, dtype)
    return numbers.transpose((1, 0)).reshape(moved.shape).transpose([*map(order.index, range(x.rank))])


def _filled(table: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A broadcast that is still a constant."""
    if table.shape == shape:
        return table
    source = table.reshape(()) if table.type.count == 1 else table
    return derived(table.dtype, shape, lambda x: np.broadcast_to(x, shape), source)


def _decoded(x: Tensor, tables: list[Table], dtype: DType) -> Tensor:
    """`tables` has the scales, and perhaps the zero points."""
    own, (scales, *zeros) = x.dtype, tables
    middle = -int(own.lowest) if own.is_integer else 0

    def unsigned(codes: Tensor) -> Tensor:
        mask = (1 << own.width) - 1
        return derived(DType.u8, codes.shape, lambda each: (each.view(np.uint8) ^ middle) & mask, codes)

    book = np.arange(1 << own.width, dtype=np.uint8).view(own.numpy) if own.is_float else None
    zero: Table | int = middle
    for table, group in zeros:
        zero = table.cast(DType.f16) if own.is_float else unsigned(table), group
    return dequantize_groups(unsigned(x), own.width, [scales], zero, book=book, dtype=dtype)
