"""Weights of a few bits each, with a scale for each block. They stay packed."""

import math

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.symbolic import Dim, ceil_div, product
from tilewright.frontend.onnx.checks import checked_axis, shaped
from tilewright.frontend.onnx.ops.linear_quantization import dequantize_linear
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op, plus_bias
from tilewright.frontend.onnx.standard import TensorProto
from tilewright.ir.composites import matmul, take, where
from tilewright.ir.composites.places import checked_indices
from tilewright.ir.composites.quantised import (
    Table,
    dequantize_groups,
    derived,
    product_of_groups,
    split_bits,
)
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor

EIGHT_BIT_ACTIVATIONS = 4
"""The `accuracy_level` that allows them."""
INTEGER_BLOCKS = {2: range(32, 129), 4: range(16, 257), 8: range(16, 257)}
"""By bits, the sizes of block for which ONNX Runtime has an integer kernel."""

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
BOOKS = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4)}
"""The levels of bitsandbytes, by `quant_type`."""


def unpacked(octets: Tensor, bits: int, count: Dim | None = None) -> Tensor:
    """The codes along the last axis, or the first `count` of them."""
    check(octets.dtype is DType.u8, f"packed codes must be of type u8, not {octets.dtype}")
    check(bits in (2, 4, 8), f"bits must be 2, 4 or 8, not {bits}")
    codes = split_bits(octets, bits).reshape((*octets.shape[:-1], octets.shape[-1] * (8 // bits)))
    if count is None:
        return codes
    codes.builder.require_at_most(count, codes.shape[-1], "the packed bytes must hold all the codes")
    return codes.slice(codes.rank - 1, 0, count)


def _arranged(x: Tensor, name: str, shape: tuple[Dim, ...]) -> Tensor:
    """Older files have it flat."""
    x.builder.unify(x.type.count, product(shape), f"'{name}' must have as many elements as the shape {shape}")
    return x.reshape(shape)


def _zero(table: Tensor | None, group: int, bits: int) -> Table | int:
    return 1 << bits - 1 if table is None else (table, group)


def _check_sizes(*sizes: int) -> None:
    check(min(sizes) > 0, "K, N and block_size must be positive")


@microsoft_op("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` is a least accuracy. As in ONNX Runtime on a CPU, only that of int8 is taken up."""
    _check_sizes(K, N, block_size)
    check(not weight_prepacked, "the weights are arranged for a CUDA kernel: export without weight_prepacked")
    check(a.rank and a.dtype.is_float, "A must be a tensor of floats")
    x, blocks = shaped(a, "A", (*a.shape[:-1], K)).cast(DType.f32), ceil_div(K, block_size)
    if b.type.count == 0:  # A projection that is left out.
        return plus_bias(x.builder.scalar(0, a.dtype).broadcast_to((*x.shape[:-1], N)), bias)
    codes = unpacked(_arranged(b, "B", (N, ceil_div(blocks * block_size * bits, 8))), bits, K)
    tables, group = [_arranged(scales, "scales", (N, blocks))], block_size
    if zero_points is not None and zero_points.dtype.is_float:
        tables.append(_arranged(zero_points, "zero_points", (N, blocks)))
    elif zero_points is not None:
        octets = _arranged(zero_points, "zero_points", (N, ceil_div(blocks * bits, 8)))
        tables.append(unpacked(octets, bits, blocks))
    if g_idx is not None:
        check(g_idx.dtype.is_integer, f"g_idx must hold integers, not {g_idx.dtype}")
        x.builder.require_at_most(K, shaped(g_idx, "g_idx", [None]).shape[0], "g_idx must cover K")
        groups = g_idx.slice(0, 0, K)
        if (order := _order_of_blocks(groups, block_size)) is None:
            places = checked_indices(groups, blocks, from_end=False)
            tables, group = [_columns(table, places) for table in tables], 1
        elif (order != np.arange(K)).any():
            x, codes = (_columns(each, x.builder.constant(order)) for each in (x, codes))
    zero = _zero(zero_points and tables[1], group, bits)
    weights = dequantize_groups(codes, bits, [(tables[0], group)], zero).transpose((1, 0))
    has_integer_kernel = (
        g_idx is None
        and (zero_points is None or zero_points.dtype is DType.u8)
        and block_size in INTEGER_BLOCKS[bits]
    )
    if accuracy_level == EIGHT_BIT_ACTIVATIONS and has_integer_kernel:
        return plus_bias(product_of_groups(x, weights, block_size), bias).cast(a.dtype)
    return plus_bias(matmul(x, weights), bias).cast(a.dtype)


def _order_of_blocks(groups: Tensor, block_size: int) -> Array | None:
    """GPTQ shuffles the steps of the depth among the blocks. In this order each block is whole again."""
    if not groups.is_constant or (known := groups.known) is None:
        return None
    order = np.argsort(known, kind="stable")
    return order if (known[order] == np.arange(len(known)) // block_size).all() else None


def _columns(x: Tensor, places: Tensor) -> Tensor:
    """Of the last axis. A constant stays one."""
    if x.is_constant and places.is_constant:
        shape = *x.shape[:-1], *places.shape
        return derived(x.dtype, shape, lambda each, chosen: np.take(each, chosen, -1, mode="clip"), x, places)
    return take(x, places, x.rank - 1)


@microsoft_op("GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """An index that is out of range gives zeros. `bits` is for bytes, since other types tell their own."""
    axis, along = checked_axis(gather_axis, data.rank), checked_axis(quantize_axis, data.rank)
    check(indices.dtype.is_integer, f"the indices must be integers, not {indices.dtype}")
    scales, block = shaped(scales, "scales", [None] * data.rank), block_size or static([data.shape[along]])[0]
    check(block > 0, f"block_size cannot be {block_size}")
    if data.dtype.is_small:
        check(not zero_points or zero_points.dtype is data.dtype, "the zero points must have the data's type")
        table = dequantize_linear(
            data, scales, zero_points, axis=along, block_size=block, output_dtype=TensorProto.FLOAT
        )
    else:
        check(along == data.rank - 1, "packed bytes must have their blocks along the last axis")
        zero = _zero(zero_points and unpacked(zero_points, bits, scales.shape[-1]), block, bits)
        table = dequantize_groups(unpacked(data, bits), bits, [(scales, block)], zero)
    size, indices = table.shape[axis], indices.cast(DType.i64)
    rows = take(table, where(indices < 0, indices + size, indices), axis)
    exists = ((indices >= -size) & (indices < size)).reshape(indices.shape + (1,) * (data.rank - axis - 1))
    return where(exists, rows, 0).cast(scales.dtype)


@microsoft_op("MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Blocks run on from row to row, and a byte's high half comes first. `training_mode` has no effect."""
    _check_sizes(K, N, block_size)
    check(quant_type in BOOKS, f"quant_type must be 0 for FP4 or 1 for NF4, not {quant_type}")
    check(a.dtype.is_float and b.dtype is DType.u8, "A must hold floats, and B bytes")
    pairs = split_bits(_arranged(b, "B", (ceil_div(N * K, 2),)), 4).slice(1, 1, 2, -1)
    codes = pairs.reshape((pairs.type.count,)).slice(0, 0, N * K).reshape((N, K))
    group, scales = math.gcd(K, block_size), _arranged(absmax, "absmax", (ceil_div(N * K, block_size),))
    if group < block_size:
        scales = _columns(scales, a.builder.constant(np.arange(0, N * K, group) // block_size))
    weights = dequantize_groups(codes, 4, [(scales.reshape((N, K // group)), group)], book=BOOKS[quant_type])
    return matmul(a.cast(DType.f32), weights.move_axis(0, transB and 1)).cast(a.dtype)
