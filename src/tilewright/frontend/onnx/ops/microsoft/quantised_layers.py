"""Whole layers whose weights are codes: attention, embeddings, LSTM and experts."""

from collections.abc import Sequence
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.microsoft.attention import Scoring, self_attention
from tilewright.frontend.onnx.ops.microsoft.domain import eight_bits, microsoft_op, single
from tilewright.frontend.onnx.ops.microsoft.experts import Mixing, mixed
from tilewright.frontend.onnx.ops.microsoft.few_bits import unpacked
from tilewright.frontend.onnx.ops.microsoft.integer_products import (
    dynamic_quantize_matmul,
    matmul_integer_to_float,
)
from tilewright.frontend.onnx.ops.microsoft.normalization import embed_layer_normalization
from tilewright.frontend.onnx.ops.recurrent import Layer, run_lstm
from tilewright.ir.composites import positions_along, where, widened
from tilewright.ir.composites.axes import unstacked
from tilewright.ir.composites.quantised import Table, dequantize, dequantize_groups
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor


@microsoft_op("QAttention")
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    how: Scoring,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> Sequence[Tensor]:
    """Only the projections are products of codes."""
    check(not (past and past_present_share_buffer), "it has no input for the length of a shared past")
    x, weights = shaped(x, "input", [None] * 3), shaped(weights, "weight", (x.shape[-1], None))
    x_scale, x_zero = single(x_scale, "input_scale"), x_zero and single(x_zero, "input_zero_point")
    size = weights.shape[1] // 3

    def part(whole: Tensor, name: str, index: int) -> Tensor:
        if whole.type.count == 1:
            return whole.reshape(())
        return shaped(whole, name, (*whole.shape[:-1], 3 * size)).slice(whole.rank - 1, index * size, size)

    projections = [
        matmul_integer_to_float(
            x,
            part(weights, "weight", index),
            x_scale,
            part(w_scale, "weight_scale", index),
            x_zero,
            w_zero and part(w_zero, "weight_zero_point", index),
            part(bias, "bias", index),
        )
        for index in range(3)
    ]
    return self_attention(projections, how, mask, past, 0 if do_rotary else None)


@microsoft_op("QEmbedLayerNormalization")
def quantised_embed_layer_normalization(
    input_ids: Tensor, segment_ids: Tensor | None = None, *inputs: Tensor | None, epsilon: float = 1e-12
) -> Sequence[Tensor]:
    """`inputs` are the three embeddings, gamma and beta; then the mask, their scales and zero points."""
    check(len(inputs) == 16, f"it must have 18 inputs, not {len(inputs) + 2}")
    words, places, segments, gamma, beta = (
        codes
        and dequantize(eight_bits(codes, "a table"), single(scale, "a scale"), single(zero, "a zero point"))
        for codes, scale, zero in zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    )
    return embed_layer_normalization(
        input_ids, segment_ids, words, places, segments, gamma, beta, inputs[5], epsilon=epsilon
    )[:2]


@microsoft_op("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    w_scale: Tensor | None = None,
    w_zero: Tensor | None = None,
    r_scale: Tensor | None = None,
    r_zero: Tensor | None = None,
    *,
    layer: Layer,
    input_forget: int = 0,
) -> Sequence[Tensor]:
    """The input gets one scale, and the hidden state a new one at each step. The matrices are transposed."""
    check(not layer.layout, "it has no attribute 'layout'")
    w, r = (shaped(each, name, [None] * 3).move_axis(1, 2) for each, name in ((w, "W"), (r, "R")))
    if lengths is not None:
        longest = shaped(lengths, "sequence_lens", [None]).cast(DType.i64).reduce("max", [0])
        x = where(positions_along(x, 0) < longest, x, 0)
    project = partial(
        _product, _by_direction(w_scale, "W_scale", w), _by_direction(w_zero, "W_zero_point", w)
    )
    recall = partial(_product, _by_direction(r_scale, "R_scale", r), _by_direction(r_zero, "R_zero_point", r))
    return run_lstm(
        (x, w, r, b, lengths, [initial_h, initial_c]), peepholes, layer, input_forget, project, recall
    )


def _by_direction(table: Tensor | None, name: str, matrices: Tensor) -> list[Tensor]:
    """One number for each direction, or one for each of its columns."""
    return unstacked(shaped(table, name, matrices.shape[: 2 if table and table.rank > 1 else 1]), 0)


def _product(
    scales: list[Tensor], zeros: list[Tensor], rows: Tensor, codes: Tensor, direction: int
) -> Tensor:
    return dynamic_quantize_matmul(rows, codes, scales[direction], zeros[direction])


@microsoft_op("QMoE")
def quantised_mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    *inputs: Tensor | None,
    how: Mixing,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
) -> Tensor:
    """`inputs` are the codes, scales and biases of fc1, fc2 and fc3, their zero points, and `router_weights`.

    The activations stay floats, which every `accuracy_level` allows.
    """
    check(
        quant_type == "int" and not any(inputs[13:]),
        f"quant_type '{quant_type}' must be 'int', with its inputs",
    )
    check(
        weights_prepacked < 1, "the weights are arranged for a CUDA kernel: export without weights_prepacked"
    )
    check(block_size >= 0, f"block_size cannot be {block_size}")
    given, layers = [*inputs, *[None] * 13], []
    for index, bits in enumerate((fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits)):
        (octets, scales, bias), zeros = given[3 * index : 3 * index + 3], given[9 + index]
        name = f"fc{index + 1}"
        layers.append(
            (octets and _experts(octets, scales, zeros, bits or expert_weight_bits, block_size, name), bias)
        )
    return mixed(widened(x), router_probs, layers, how, given[12]).cast(x.dtype)


def _experts(
    octets: Tensor, scales: Tensor | None, zeros: Tensor | None, bits: int, block_size: int, name: str
) -> Tensor:
    """`[experts, outputs, inputs]`. Scales of two axes have one entry for each output."""
    codes = unpacked(shaped(octets, f"{name}_experts_weights", [None] * 3), bits)
    has_blocks = bool(scales and scales.rank == 3)
    check(block_size or not has_blocks, "scales of three axes need a block_size")
    scales = shaped(scales, f"{name}_scales", (*codes.shape[:2], *[None] * has_blocks))
    (group,) = static([block_size if has_blocks else codes.shape[2]])
    shape: tuple[Dim, ...] = scales.shape if has_blocks else (*scales.shape, 1)
    zero: Table | int = (
        (unpacked(zeros, bits, scales.shape[-1]).reshape(shape), group) if zeros else 1 << bits - 1
    )
    return dequantize_groups(codes, bits, [(scales.reshape(shape), group)], zero)
