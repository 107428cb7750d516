"""Products of 8-bit integers, of bf16, and of f32 in pieces, with each row of the table of instructions."""

import numpy as np
import pytest
from support.graphs import (
    CPU_TARGETS,
    GPU_TARGETS,
    assert_matches,
    build,
    check,
    compiled,
    kernel_count,
    random,
)
from support.precisions import narrowed
from support.processors import EMULATED, instructions_of, target_for

from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import windows
from tilewright.settings import Settings

ROWS = {
    "haswell": ("pmaddwd256", "pmaddubsw256", "fma"),
    "skylake-avx512": ("pmaddwd512", "pmaddubsw512", "fma"),
    "alderlake": ("vpdpbusd", "fma"),
    "znver4": ("vpdpbusd", "vdpbf16ps"),
    "sapphirerapids": ("tdpbusd", "tdpbf16ps"),
    "neoverse-n1": ("sdot", "fma"),
    "neoverse-v1": ("smmla", "bfmmla"),
}
WITH_BF16 = ["cpu", "znver4", "sapphirerapids", "neoverse-v1"]


@pytest.fixture(params=[*CPU_TARGETS, *GPU_TARGETS, *EMULATED])
def target(request, monkeypatch):
    return target_for(request.param, monkeypatch)


def on(*names):
    return pytest.mark.parametrize("target", names, indirect=True)


def times(weights, dtype=DType.f32):
    return lambda x: x.apply(p.Contract(1, dtype), x.builder.constant(weights))


def both_kinds(a, b):
    small, floats = random(72, 40, dtype=DType.i8), random(72, 40, dtype=DType.bf16)
    return times(small, DType.i32)(a), times(small * 14, DType.i32)(a), times(floats)(b)


BOTH = random(9, 72, dtype=DType.u8), random(9, 72, dtype=DType.bf16)


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", EMULATED)
def test_each_row_is_used_and_is_in_the_code(name, monkeypatch, tmp_path):
    model = check(both_kinds, *BOTH, dynamic=[9], target=target_for(name, monkeypatch))
    assert instructions_of(model) == set(ROWS[name])
    compile_module(build(both_kinds, BOTH), Settings(f"cpu:{name}", dump=tmp_path))
    assembly = "".join(path.read_text() for path in tmp_path.glob("*.s"))
    for row in set(ROWS[name]) - {"fma"}:
        assert row.removesuffix("256").removesuffix("512") in assembly


@pytest.mark.one_in(8)
@pytest.mark.parametrize(
    ("left", "right", "rows", "depth", "columns"),
    [
        (DType.u8, DType.i8, 13, 64, 80),
        (DType.i8, DType.u8, 1, 37, 5),
        (DType.i8, DType.i8, 50, 9002, 33),
        (DType.u8, DType.u8, 35, 130, 600),
    ],
)
def test_eight_bit_products_are_exact_at_the_extremes(target, left, right, rows, depth, columns):
    generator = np.random.default_rng(0)
    a, b = (
        generator.choice([dtype.lowest, dtype.highest, 1, 77], shape).astype(dtype.numpy)
        for dtype, shape in [(left, (rows, depth)), (right, (depth, columns))]
    )
    model = compiled(times(b, DType.i32), a, target=target)
    np.testing.assert_array_equal(model(a)[0], a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("pair", [(64, 64), (127, 1), (127, -128), (-128, 0), (65, 64), (-128, -1)])
def test_pairs_are_summed_in_16_bits_only_where_they_cannot_saturate(pair):
    a, b = np.full((5, 64), 255, np.uint8), random(64, 16, dtype=DType.i8)
    b[34:36, 9] = pair
    model = check(times(b, DType.i32), a, target=CPU_TARGETS[-1])
    if CPU_TARGETS[-1] != "cpu":
        assert ("pmaddubsw256" in instructions_of(model)) == (abs(sum(pair)) <= 128)


@pytest.mark.one_in(14)
@pytest.mark.parametrize(("channels", "dtype"), [(3, DType.i8), (24, DType.u8), (24, DType.bf16)])
def test_a_convolution_with_a_fill(target, channels, dtype):
    w = random(3 * 3 * channels, 20, dtype=dtype)

    def layer(x):
        taps = windows(x, (3, 3), (1, 2), (1, 1), [(1, 1)] * 2, 5)
        return taps.apply(p.Contract(3, DType.f32 if dtype.is_float else DType.i32), x.builder.constant(w))

    check(layer, random(2, 6, 9, channels, dtype=dtype), target=target)


@pytest.mark.one_in(10)
@on("cpu", "haswell", "znver4", "sapphirerapids", "neoverse-v1")
@pytest.mark.parametrize("dtype", [DType.i8, DType.bf16])
def test_operands_that_were_not_packed(target, dtype):
    """Scratch holds NaN from the first call, which the second's shorter depth must not reach."""

    def products(a, b, c):
        sums = DType.f32 if dtype.is_float else DType.i32
        return matmul(a, b, sums), matmul(a, c.move_axis(-1, -2), sums)

    def operands(depth):
        return [random(2, *shape, dtype=dtype) for shape in [(19, depth), (depth, 37), (21, depth)]]

    model = check(products, *operands(301), dynamic=[301], target=target)
    model(*(np.full_like(x, np.nan if dtype.is_float else 99) for x in operands(301)))
    for depth in (1, 35):
        a, b, c = given = operands(depth)
        for actual, right in zip(model(*given), (b, c.swapaxes(1, 2)), strict=True):
            assert_matches(actual, a.astype(actual.dtype) @ right.astype(actual.dtype))


@pytest.mark.one_in(4)
@on(*WITH_BF16)
def test_bf16_products_sum_in_f32(target):
    weights = random(1300, 150, dtype=DType.bf16)
    model = compiled(times(weights), random(9, 1300, dtype=DType.bf16), dynamic=[9], target=target)
    for rows in (1, 3, 17, 70):
        x = random(rows, 1300, dtype=DType.bf16)
        assert_matches(model(x)[0], np.float32(x.astype(np.float64) @ weights.astype(np.float64)))


@pytest.mark.one_in(8)
@on(*WITH_BF16)
@pytest.mark.parametrize("head", [32, 21])
def test_attention_on_bf16(target, head):
    def attention(q, k, v):
        return matmul(softmax(matmul(q, k.move_axis(-1, -2)) * 0.2, [2]), v)

    def operands(queries, keys):
        return random(2, queries, head), random(2, keys, head, seed=1), random(2, keys, head, seed=2)

    model = compiled(attention, *operands(9, 11), dynamic=[9, 11], target=target, precision="bf16")
    assert kernel_count(model) == 1
    assert target == "cpu" or "fma" not in instructions_of(model)
    model(*(np.full_like(x, np.nan) for x in operands(40, 450)))
    for queries, keys in (1, 1), (2, 45), (37, 401):
        q, k, v = given = operands(queries, keys)
        powers = np.exp(0.2 * q.astype(np.float64) @ k.swapaxes(1, 2))
        expected = powers / powers.sum(-1, keepdims=True) @ v
        assert np.linalg.norm(model(*given)[0] - expected) < 8e-3 * np.linalg.norm(expected)


@pytest.mark.one_in(2)
@on("sapphirerapids")
@pytest.mark.parametrize("stored", [DType.f32, DType.bf16, DType.f16])
def test_f32_in_pieces_is_as_accurate_as_f32(target, stored):
    weights = random(1100, 70, dtype=stored).astype(np.float32)
    model = compiled(times(weights), random(9, 1100), dynamic=[9], target=target)
    assert "tdpbf16ps" in instructions_of(model)
    plain = compiled(times(weights), random(9, 1100), dynamic=[9], target=CPU_TARGETS[-1])
    for rows in (2, 13, 32, 75):
        x = random(rows, 1100)
        exact = x.astype(np.float64) @ weights
        ours, theirs = (np.linalg.norm(each(x)[0] - exact) / np.linalg.norm(exact) for each in (model, plain))
        assert ours < 1.5 * theirs < 1e-6


@pytest.mark.one_in(6)
@on("sapphirerapids")
@pytest.mark.parametrize("number", [np.inf, -np.inf, np.nan, 3.4e38, 1e-39, 1.2345e-36])
def test_numbers_that_have_no_pieces_come_out_as_with_fmas(target, number):
    a, b = random(70, 96), random(96, 64)
    a[3], b[:, 40] = 0, 0
    a[3, 50], b[7, 40], a[:, 7], b[50] = number, number, np.clip(a[:, 7], -1, 1), np.clip(b[50], -1, 1)
    a[3, 7] = b[50, 40] = 0
    model = compiled(matmul, a, b, target=target)
    assert "tdpbf16ps" in instructions_of(model)
    with np.errstate(all="ignore"):
        expected = np.float32(a.astype(np.float64) @ b)
    (actual,) = model(a, b)
    np.testing.assert_array_equal(actual[3], expected[3])
    np.testing.assert_array_equal(actual[:, 40], expected[:, 40])
    assert_matches(actual[4:, :40], expected[4:, :40])


@on("sapphirerapids")
def test_f32_in_pieces_from_windows_and_transposes(target):
    w = random(3 * 3 * 9, 70)

    def layers(x, y):
        taps = windows(x, (3, 3), (2, 2), (1, 1), [(1, 1)] * 2)
        return taps.apply(p.Contract(3, DType.f32), x.builder.constant(w)), times(w)(y.transpose((1, 0)))

    model = check(layers, random(1, 13, 13, 9), random(81, 45), target=target)
    assert all("tdpbf16ps" in each.schedule for each in model.program.kernels if "contract" in each.name)


def test_int8_takes_a_vector():
    x, w = random(64), random(64, 40)
    (actual,) = compiled(times(w), x, precision="int8")(x)
    assert_matches(actual, np.matmul(*narrowed(x[None], w, "int8", "cpu"))[0])
