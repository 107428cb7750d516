"""Narrow operands on NVIDIA's matrix instructions, from Turing on."""

import numpy as np
import pytest
from support.graphs import assert_matches, build, random
from support.sampling import EVERYTHING
from targets.test_cuda import assemble, attention, network, program

from tilewright.base.dtypes import DType
from tilewright.graph.interpreter import interpret
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul
from tilewright.ir.composites.convolution import convolve, windows
from tilewright.ir.composites.quantised import dequantize, dequantize_groups, product_of_groups, quantize
from tilewright.lowering.select_schedules import EVERY_KEY
from tilewright.runtime.model import Model
from tilewright.simulator.driver_api import SIMULATED

SHAPES = {"sm_75": "m8n8k16", "sm_80": "m16n8k32", "sm_90a": "m16n8k32"}
SIGNS = {DType.i8: "s8", DType.u8: "u8"}


def any_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype.numpy)


def times(weights):
    return lambda x: matmul(x, x.builder.constant(weights), DType.i32)


def code_of(made):
    return b"".join(made.binary.images).decode()


@pytest.mark.one_in(2)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80"])
@pytest.mark.parametrize("left", SIGNS)
@pytest.mark.parametrize("right", SIGNS)
def test_each_pairing_of_signs_is_exact(architecture, left, right):
    a, b = any_bytes(left, 19, 272), any_bytes(right, 272, 40)
    made = program(times(b), a, target=f"cuda:{architecture}")
    assert f"{SHAPES[architecture]}.row.col.s32.{SIGNS[left]}.{SIGNS[right]}.s32" in code_of(made)
    np.testing.assert_array_equal(Model(made, "cuda-sim")(a)[0], a.astype(np.int32) @ b)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("depth", [75, 160])
def test_bytes_that_arrive_in_the_run_may_lie_either_way(depth, tmp_path):
    def product(a, b):
        return matmul(a.transpose((1, 0)), b, DType.i32)

    a, b = any_bytes(DType.u8, depth, 48), any_bytes(DType.i8, depth, 32)
    made = program(product, a, b)
    assert "mma.sync" in code_of(made)
    assemble(made.binary.images[0], tmp_path)
    np.testing.assert_array_equal(Model(made, "cuda-sim")(a, b)[0], a.T.astype(np.int32) @ b)


def test_packed_bytes_are_copied_asynchronously_and_meet_no_conflicts():
    a, b = any_bytes(DType.u8, 32, 384), any_bytes(DType.i8, 384, 64)
    made = program(times(b), a)
    ptx = code_of(made)
    assert "cp.async.cg" in ptx and "ldmatrix" in ptx and "ld.global" not in ptx
    with SIMULATED.counting() as launches:
        (result,) = Model(made, "cuda-sim")(a)
    ((_, counters),) = launches
    assert counters.within(range(ptx[: ptx.rindex("bar.sync")].count("\n"))).bank_conflicts == 0
    assert counters.global_sectors * 32 == a.nbytes + b.nbytes + result.nbytes


@pytest.mark.one_in(3)
@pytest.mark.parametrize("architecture", SHAPES)
def test_a_quantised_convolution_with_zero_points(architecture, tmp_path):
    w = any_bytes(DType.u8, 3 * 3 * 32, 72)

    def layer(x):
        step, zero = x.builder.scalar(0.03125, DType.f32), x.builder.scalar(117, DType.u8)
        numbers = dequantize(quantize(x / step, zero), step, zero)
        weights = dequantize(x.builder.constant(w), step, x.builder.scalar(131, DType.u8))
        return windows(numbers, (3, 3), (1, 1), (1, 1), [(1, 1)] * 2).apply(p.Contract(3, DType.f32), weights)

    x = random(1, 5, 6, 32)
    made = program(layer, x, target=f"cuda:{architecture}")
    (ptx,) = (each for each in made.binary.images if SHAPES[architecture].encode() in each)
    assemble(ptx, tmp_path, architecture)
    assert_matches(Model(made, "cuda-sim")(x)[0], interpret(build(layer, [x]), [x])[0])


@pytest.mark.parametrize(("columns", "kernels"), [(64, 1), (200, 2)])
def test_a_wide_product_does_not_quantise_its_rows_for_each_block(columns, kernels):
    def layer(x):
        return times(any_bytes(DType.i8, 64, columns))(quantize(x * 40, x.builder.scalar(128, DType.u8)))

    x = random(20, 64)
    made = program(layer, x)
    assert len(made.kernels) == kernels
    assert_matches(Model(made, "cuda-sim")(x)[0], interpret(build(layer, [x]), [x])[0])


@pytest.mark.parametrize(
    ("left", "right"), [(DType.f8e4m3fn, DType.f8e4m3fn), (DType.f8e5m2fnuz, DType.f8e5m2)]
)
def test_eight_bit_floats_are_widened_to_f16_without_loss(left, right, tmp_path):
    """Each row picks one step, so every code of both types must come through, NaN and infinity too."""
    a = np.zeros((256, 64), left.numpy)
    a[np.arange(256), np.arange(256) % 64] = np.arange(256, dtype=np.uint8).view(left.numpy)
    b = np.tile(np.arange(256, dtype=np.uint8).view(right.numpy), (64, 1))

    def layer(x):
        step = x.builder.scalar(0.375, DType.f32)
        return matmul(dequantize(x, step), dequantize(x.builder.constant(b), step))

    made = program(layer, a, target="cuda:sm_89")
    assert "m16n8k16.row.col.f32.f16.f16.f32" in code_of(made)
    assemble(made.binary.images[0], tmp_path, "sm_89")
    with np.errstate(invalid="ignore"):
        expected = a.astype(np.float64) @ b.astype(np.float64) * 0.375**2
    np.testing.assert_array_equal(Model(made, "cuda-sim")(a)[0], np.float32(expected))


def test_turings_largest_block_leaves_in_halves(tmp_path):
    a, b = random(130, 96, dtype=DType.f16), random(96, 136, dtype=DType.f16)
    made = program(matmul, a, b, target="cuda:sm_75", tuning={EVERY_KEY: {"block": 1}})
    assert "rows=128, columns=128, row_warps=4, column_warps=2, slabs=2" in made.kernels[0].schedule
    assemble(made.binary.images[0], tmp_path, "sm_75")
    assert_matches(Model(made, "cuda-sim")(a, b)[0], np.float16(a.astype(np.float64) @ b))


def test_tf32_takes_packed_weights_to_the_tensor_cores():
    codes, scales, x = any_bytes(DType.u8, 48, 96) % 16, random(48, 3), random(20, 96)

    def layer(x):
        weights = dequantize_groups(x.builder.constant(codes), 4, [(x.builder.constant(scales), 32)], 8)
        return matmul(x, weights.transpose((1, 0)))

    made, expected = program(layer, x, precision="tf32"), x @ ((codes - 8.0) * scales.repeat(32, 1)).T
    assert "tf32.tf32" in code_of(made) and made.weights.nbytes < codes.size
    assert np.linalg.norm(Model(made, "cuda-sim")(x)[0] - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("architecture", "bits", "block"), [("sm_80", 4, 1), ("sm_75", 5, 11)])
def test_groups_of_codes_are_summed_in_integers(architecture, bits, block, tmp_path):
    """The last tile's depth is half empty, and a NaN stays in its row."""
    codes, zeros, scales = (
        any_bytes(DType.u8, 70, 96) % 2**bits,
        any_bytes(DType.u8, 70, 3) % 16,
        random(70, 3),
    )

    def layer(x):
        whole, zero, scale = map(x.builder.constant, (codes, zeros, scales))
        weights = dequantize_groups(whole, bits, [(scale, 32)], (zero, 32))
        return product_of_groups(x, weights.transpose((1, 0)), 32)

    x = np.float32(any_bytes(DType.i8, 21, 96).clip(-127))
    x[:, ::32], x[4, 95] = 127, np.nan
    made = program(
        layer, x, target=f"cuda:{architecture}", dynamic=[21], tuning={EVERY_KEY: {"block": block}}
    )
    (ptx,) = (each for each in made.binary.images if SHAPES[architecture].encode() in each)
    assemble(ptx, tmp_path, architecture)
    numbers = (np.float64(codes) - zeros.repeat(32, 1)) * scales.repeat(32, 1)
    assert_matches(Model(made, "cuda-sim")(x)[0], np.float32(x @ numbers.T))


def layers(x):
    x = convolve(x, x.builder.constant(random(3, 3, 16, 32) / 30), [1, 1], [1, 1], [(1, 1)] * 2)
    return attention(*[x.reshape((1, 20, 32))] * 2)


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("architecture", "precision", "instruction", "error"),
    [
        ("sm_75", "f16", "m16n8k8.row.col.f32.f16", 3e-3),
        ("sm_75", "bf16", None, 2e-2),
        ("sm_75", "tf32", None, 1e-6),
        ("sm_80", "tf32", "m16n8k8.row.col.f32.tf32", 3e-3),
    ],
)
def test_a_precision_reaches_convolution_and_attention_or_falls_back(
    architecture, precision, instruction, error
):
    x = random(1, 4, 5, 16)
    made = program(layers, x, target=f"cuda:{architecture}", precision=precision)
    assert {"contract", "attend"} <= {kernel.name.split("_")[0] for kernel in made.kernels}
    for kernel, ptx in zip(made.kernels, made.binary.images, strict=True):
        if kernel.name.startswith(("contract", "attend")):
            assert instruction.encode() in ptx if instruction else b"mma" not in ptx
    (expected,) = interpret(build(layers, [x]), [x])
    assert np.linalg.norm(Model(made, "cuda-sim")(x)[0] - expected) < error * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", [None, "f16", "bf16", "int8", "w4"] if EVERYTHING else ["f16"])
def test_every_generator_fits_turing(precision, tmp_path):
    made = program(network, random(2, 9, 11, 16), target="cuda:sm_75", dynamic=[11], precision=precision)
    for ptx in made.binary.images:
        assemble(ptx, tmp_path, "sm_75")


@pytest.mark.parametrize("dtype", [DType.f16, DType.f32, DType.bf16] if EVERYTHING else [DType.f16])
def test_the_largest_heads_fit_turing(dtype, tmp_path):
    q, k = (np.broadcast_to(np.zeros((), dtype.numpy), (64, count, 128)) for count in (2048, 77))
    for ptx in program(attention, q, k, target="cuda:sm_75", dynamic=[77]).binary.images:
        assemble(ptx, tmp_path, "sm_75")


def test_a_lone_warp_copies_large_tiles_in_a_loop():
    q, k = random(1, 18, 128) / 8, random(1, 35, 128)
    made = program(attention, q, k, target="cuda:sm_75", tuning={EVERY_KEY: {"warps": 1}})
    assert_matches(Model(made, "cuda-sim")(q, k)[0], interpret(build(attention, [q, k]), [q, k])[0])
