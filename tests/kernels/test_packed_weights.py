"""Weights in a few bits each, by rows of `Format`."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, assert_matches, compiled, random
from support.processors import instructions_of, target_for

from tilewright.base.dtypes import DType
from tilewright.ir.composites import matmul, take
from tilewright.ir.composites.quantised import dequantize_groups, product_of_groups

BOOK = np.float32([-127, -100, -81, -62, -47, -33, -20, -9, 1, 12, 24, 37, 52, 70, 91, 115])
FORMATS = {
    "nibbles": {"bits": 4, "zero": 8, "scales": [32]},
    "zeros": {"bits": 4, "zeros": 64, "scales": [64]},
    "book": {"bits": 4, "scales": [32], "book": BOOK},
    "two scales and offsets": {"bits": 5, "scales": [256, 32], "offsets": [256, 32]},
    "short groups": {"bits": 3, "zero": 4, "scales": [16]},
    "bytes": {"bits": 8, "zero": 128, "scales": [128]},
    "whole columns": {"bits": 2, "zeros": 1000, "scales": [1000]},
    "odd groups": {"bits": 6, "zero": 32, "scales": [24]},
}


@pytest.fixture
def target(request, monkeypatch):
    return target_for(request.param, monkeypatch)


def on(*names):
    return pytest.mark.parametrize("target", names, indirect=True)


def coded(columns, depth, bits, scales, zero=0, zeros=None, offsets=(), book=None):
    """What builds the matrix `[columns, depth]`, and its numbers."""
    generator = np.random.default_rng(bits)
    codes = generator.integers(0, 1 << bits, (columns, depth), np.uint8)

    def table(group):
        return generator.uniform(-1, 1, (columns, -(-depth // group))).astype(np.float16), group

    def spread(tables):
        return np.prod([np.repeat(x, n, 1)[:, :depth].astype(np.float64) for x, n in tables], 0)

    scales, offsets = list(map(table, scales)), list(map(table, offsets))
    zeros = zeros and (generator.integers(0, 1 << bits, (columns, -(-depth // zeros)), np.uint8), zeros)
    levels = (codes if book is None else book[codes]).astype(np.float64)
    numbers = (levels - (spread([zeros]) if zeros else zero)) * spread(scales) + (
        spread(offsets) if offsets else 0
    )

    def build(builder):
        given = [
            [(builder.constant(x), n) for x, n in each]
            for each in (scales, offsets, [zeros] if zeros else [])
        ]
        origin = given[2][0] if zeros else zero
        return dequantize_groups(builder.constant(codes), bits, given[0], origin, given[1], book)

    return build, numbers


@pytest.mark.one_in(18)
@on(*CPU_TARGETS, *GPU_TARGETS)
@pytest.mark.parametrize("name", FORMATS)
def test_a_product_reads_them_packed(name, target):
    build, numbers = coded(190, 512, **FORMATS[name])
    x = random(9, 512)
    model = compiled(lambda x: matmul(x, build(x.builder).transpose((1, 0))), x, dynamic=[9], target=target)
    for rows in (1, 3, 19):
        x = random(rows, 512)
        assert_matches(model(x)[0], np.float32(x @ numbers.T))
    assert 8 * model.program.weights.nbytes < (FORMATS[name]["bits"] + 2) * numbers.size


@on(*GPU_TARGETS)
@pytest.mark.parametrize("name", FORMATS)
def test_a_gpu_streams_them_through_a_few_rows(name, target):
    (build, numbers), x = coded(68, 288, **FORMATS[name]), random(2, 288)
    model = compiled(lambda x: matmul(x, build(x.builder).transpose((1, 0))), x, target=target)
    assert "StreamSchedule" in model.program.kernels[0].schedule
    assert_matches(model(x)[0], np.float32(x @ numbers.T))


@pytest.mark.one_in(6)
@on("cpu", "sapphirerapids", "neoverse-v1")
@pytest.mark.parametrize("name", ["zeros", "short groups"])
def test_a_depth_that_runs_do_not_divide(name, target):
    build, numbers = coded(70, 1037, **FORMATS[name])
    model = compiled(
        lambda x: matmul(x, build(x.builder).transpose((1, 0))), random(9, 1037), dynamic=[9], target=target
    )
    for rows in (1, 40):
        x = random(rows, 1037)
        assert_matches(model(x)[0], np.float32(x @ numbers.T))


@pytest.mark.one_in(3)
@on("cpu", *GPU_TARGETS)
def test_a_tied_table_is_stored_once(target):
    build, numbers = coded(500, 128, **FORMATS["nibbles"])

    def tied(ids):
        table = build(ids.builder)
        return matmul(take(table, ids, 0), table.transpose((1, 0)))

    ids = np.array([499, 0, 77])
    model = compiled(tied, ids, dynamic=[3], target=target)
    assert_matches(model(ids)[0], np.float32(numbers[ids] @ numbers.T))
    assert model.program.weights.nbytes < 0.65 * numbers.size


def test_codes_that_arrive_in_the_run():
    codes, scales = random(5, 40, dtype=DType.u8), random(5, 3)
    model = compiled(lambda c, s: dequantize_groups(c, 4, [(s, 16)], 1, [(s, 16)], BOOK), codes, scales)
    each = np.repeat(scales, 16, 1)[:, :40]
    assert_matches(model(codes, scales)[0], (BOOK[codes] - 1) * each + each)


@pytest.mark.one_in(24)
@on("cpu", "haswell", "alderlake", "sapphirerapids", "neoverse-v1", "cuda:sm_80")
@pytest.mark.parametrize(
    ("name", "group"), [("nibbles", 32), ("zeros", 64), ("short groups", 16), ("bytes", 128)]
)
def test_groups_of_eight_bit_activations(name, group, target):
    build, numbers = coded(100, 1280, **FORMATS[name])

    def layer(x):
        return product_of_groups(x, build(x.builder).transpose((1, 0)), group)

    model = compiled(layer, random(9, 1280), dynamic=[9], target=target)
    if "cuda" in target:
        assert any("mma.m16n8k32" in kernel.schedule for kernel in model.program.kernels) == (group >= 32)
    else:
        assert instructions_of(model) - {"fma"}
    for rows in (2, 23):
        codes = np.random.default_rng(rows).integers(-127, 128, (rows, 1280 // group, group))
        codes[..., 5] = -127
        exact = codes * np.abs(random(rows, 1280 // group, 1))
        x = np.float32(exact * (1 + 1e-3 * (np.abs(codes) < 127))).reshape(rows, -1)
        assert_matches(model(x)[0], np.float32(exact.reshape(rows, -1) @ numbers.T))


@pytest.mark.parametrize("name", ["nibbles", "zeros", "two scales and offsets"])
def test_int8_rounds_the_activations_of_packed_weights_where_that_gains(name):
    build, numbers = coded(100, 256, **FORMATS[name])
    x = random(20, 256)
    model = compiled(lambda x: matmul(x, build(x.builder).transpose((1, 0))), x, precision="int8")
    error = np.linalg.norm(model(x)[0] - x @ numbers.T) / np.linalg.norm(x @ numbers.T)
    assert error < 1e-6 if "offsets" in name else 1e-3 < error < 1e-2


def test_zeros_that_are_not_whole_are_not_summed_as_integers():
    codes, zeros, scales = random(40, 64, dtype=DType.u8), np.abs(random(40, 2)), random(40, 2, seed=1)
    x = np.float32(np.sign(random(20, 64)))

    def layer(x):
        given = [x.builder.constant(each) for each in (codes, scales, zeros)]
        weights = dequantize_groups(given[0], 4, [(given[1], 32)], (given[2], 32))
        return product_of_groups(x, weights.transpose((1, 0)), 32)

    numbers = (codes - np.repeat(zeros, 32, 1)) * np.repeat(scales, 32, 1)
    assert_matches(compiled(layer, x)(x)[0], x @ numbers.T)
