import math
from functools import partial

import numpy as np
import pytest
from support import accuracy
from support.graphs import build, compiled, kernel_count

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.graph.interpreter import interpret
from tilewright.ir import primitives as p
from tilewright.ir.composites import mathematics
from tilewright.ir.tensor import elementwise

WHOLE_TYPES = [dtype for dtype in DType if not dtype.is_small]
TRANSCENDENTAL = {"exp", "log", "tanh", "erf", "pow", "sin", "cos", "atan2"}

ULPS = {"exp": 1.1, "log": 1, "pow": 1, "cbrt": 1, "sin": 1.6, "cos": 1.6, "expm1": 2, "log1p": 2, "tan": 4}
"""Other functions are within 3, but for these in f32, which are the fast activations."""
ACTIVATION_ULPS = {"tanh": 6, "erf": 7, "attention": 6}
GPU_ATTENTION_ULPS = 70
"""Rounding `x log2(e)` costs up to 64 where the result is least."""

FLOATS = [np.float32, np.float64]
needs_long_double = pytest.mark.skipif(not accuracy.HAS_LONG_DOUBLE, reason="no float is wider than f64 here")


def edge_values(dtype):
    if dtype.is_float:
        values = [0, -0.0, 1, -1, 0.5, -1.5, 2.5, 3, -7, 255.9, 65504, 2**31, -(2**31), 2**63, 2**64, 1e-7]
        with np.errstate(over="ignore"):
            return np.array([*values, 1 + 2**-11 + 2**-30, np.inf, -np.inf, np.nan]).astype(dtype.numpy)
    values = [0, 1, -1, 2, 3, -5, 7, 8, 31, 64, 100, int(dtype.lowest), int(dtype.highest)]
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype.numpy)


def assert_same(function, arrays, target, labels):
    results = compiled(function, *arrays, target=target)(*arrays)
    for label, actual, expected in zip(
        labels, results, interpret(build(function, arrays), arrays), strict=True
    ):
        if DType.of(expected.dtype).is_float:
            rtol = {2: 1e-2, 4: 1e-6, 8: 1e-12}[expected.itemsize] if label in TRANSCENDENTAL else 0
            np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol, err_msg=str(label))
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=str(label))


@pytest.mark.one_in(9)
@pytest.mark.parametrize(
    "dtype", [pytest.param(t, marks=[pytest.mark.one_in(1)] * (t is DType.f32)) for t in WHOLE_TYPES]
)
def test_every_op_on_every_pair_of_edge_values(target, dtype):
    def takes(kind):
        try:
            p.Elementwise(kind).infer([TensorType(dtype, ())] * p.ARITY[kind])
        except Error:
            return False
        return True

    kinds, values = sorted(filter(takes, p.ARITY)), edge_values(dtype)
    pairs = [np.repeat(values, len(values)), np.tile(values, len(values))]
    assert_same(lambda a, b: [elementwise(k, *(a, b, a)[: p.ARITY[k]]) for k in kinds], pairs, target, kinds)


@pytest.mark.one_in(12)
@pytest.mark.parametrize("dtype", WHOLE_TYPES)
def test_every_cast(target, dtype):
    assert_same(lambda x: [x.cast(other) for other in WHOLE_TYPES], [edge_values(dtype)], target, WHOLE_TYPES)


def test_a_fused_cast_rounds(target):
    x = np.array([1.0001, 70000], np.float32)
    (result,) = compiled(lambda x: x.cast(DType.f16).cast(DType.f32), x, target=target)(x)
    assert result.tolist() == [1, np.inf]


@pytest.mark.one_in(3)
@needs_long_double
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", accuracy.FUNCTIONS)
def test_functions_over_their_whole_range(target, name, dtype):
    limits = ULPS | ACTIVATION_ULPS if dtype is np.float32 else ULPS
    if dtype is np.float32 and not target.startswith("cpu"):
        limits |= {"attention": GPU_ATTENTION_ULPS}
    count = 40_000 if target.startswith("cpu") else 4000
    error, arguments = accuracy.largest_error(accuracy.FUNCTIONS[name], dtype, count, target)
    assert error <= limits.get(name, 3), arguments


def test_the_attention_that_is_measured_is_fused():
    assert kernel_count(compiled(accuracy.attention_weight, np.zeros(99, np.float32))) == 1


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16])
def test_narrow_floats_are_rounded_once(dtype):
    x = np.arange(0, 2**16, 5, np.uint16).view(dtype.numpy)
    functions = [
        accuracy.FUNCTIONS[name] for name in ("sin", "tan", "acos", "cosh", "asinh", "cbrt", "log1p")
    ]
    with np.errstate(all="ignore"):
        results = compiled(lambda x: [function.formula(x) for function in functions], x)(x)
        for function, actual in zip(functions, results, strict=True):
            exact = function.exact(x.astype(np.float64))
            low, high = ((exact * factor).astype(dtype.numpy) for factor in (1 - 1e-6, 1 + 1e-6))
            assert ((actual == low) | (actual == high) | (np.isnan(actual) & np.isnan(exact))).all()


@pytest.mark.one_in(2)
@needs_long_double
@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_exponents_keep_the_results_of_pow(target, dtype):
    exponents = [1, 2, 3, 4, 0.5, -0.5, -1, -2, 0, 1.5]
    with np.errstate(all="ignore"):
        x = accuracy.numbers(dtype, 1000, 0)
        results = compiled(lambda x: [elementwise("pow", x, y) for y in exponents], x, target=target)(x)
        for y, actual in zip(exponents, results, strict=True):
            exact = np.power(x.astype(np.longdouble), np.full(x.shape, y, np.longdouble))
            assert accuracy.errors(actual, exact)[accuracy.promised(target, dtype, x, exact)].max() <= 2, y


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_remainders_are_exact(target, dtype):
    with np.errstate(all="ignore"):
        a, b = accuracy.FUNCTIONS["atan2"].arguments(dtype, 400)
        (actual,) = compiled(partial(elementwise, "rem"), a, b, target=target)(a, b)
        exact = np.fmod(a, b)
        assert accuracy.errors(actual, exact)[accuracy.promised(target, dtype, a, b, exact)].max() == 0


@pytest.mark.parametrize("dtype", [dtype for dtype in WHOLE_TYPES if dtype.is_integer])
def test_functions_of_bits(target, dtype):
    def functions(x):
        shifted = mathematics.shift_right_logical(x, x.builder.scalar(3, dtype))
        return [elementwise("popcount", x), elementwise("leading_zeros", x), shifted]

    words = [(0x9E3779B97F4A7C15 * n % 2**dtype.bits) >> (n % dtype.bits) for n in range(300)]
    x = np.array(words, np.uint64).astype(dtype.numpy)
    expected = [
        [w.bit_count() for w in words],
        [dtype.bits - w.bit_length() for w in words],
        [w >> 3 for w in words],
    ]
    for results in (compiled(functions, x, target=target)(x), interpret(build(functions, [x]), [x])):
        assert [result.tolist() for result in results] == expected


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_away_sign_and_finiteness(target, dtype):
    info = np.finfo(dtype)
    odd = 2**info.nmant + 1
    x = np.array([0.5, -2.5, 0.5 - info.epsneg / 2, -0.3, -0.0, odd, -math.inf, math.nan], dtype)
    functions = (mathematics.round_away, mathematics.sign, mathematics.is_finite)
    rounded, sign, finite = compiled(lambda x: [f(x) for f in functions], x, target=target)(x)
    assert accuracy.errors(rounded, np.array([1, -3, 0, -0.0, -0.0, odd, -math.inf, math.nan])).max() == 0
    assert accuracy.errors(sign, np.array([1, -1, 1, -1, -0.0, 1, -1, math.nan])).max() == 0
    assert finite.tolist() == [True] * 6 + [False] * 2


@pytest.mark.parametrize("dtype", FLOATS)
def test_cube_roots_of_cubes_are_exact(target, dtype):
    roots = np.arange(-250, 250, dtype=dtype)
    np.testing.assert_array_equal(compiled(mathematics.cbrt, roots, target=target)(roots**3)[0], roots)


@pytest.mark.parametrize("kind", ["tanh", "erf"])
def test_large_arguments_give_exactly_one(target, kind):
    x = np.array([10, -1e6, np.inf], np.float32)
    assert compiled(lambda x: elementwise(kind, x), x, target=target)(x)[0].tolist() == [1, -1, 1]


def test_f64_powers_are_exact_where_the_result_is_a_whole_number(target):
    base, exponent = (grid.ravel().astype(np.float64) for grid in np.mgrid[1:200, 0:7])
    model = compiled(lambda x, y: elementwise("pow", x, y), base, exponent, target=target)
    np.testing.assert_array_equal(model(base, exponent)[0], base**exponent)
    np.testing.assert_array_equal(model(base * base, exponent / 2)[0], base**exponent)
    np.testing.assert_allclose(model(base / 7, exponent * 31.3)[0], (base / 7) ** (exponent * 31.3), 2e-15)
