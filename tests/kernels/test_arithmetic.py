import numpy as np
import pytest
from support.graphs import build, compiled

from tilewright.base.dtypes import DType
from tilewright.graph.interpreter import interpret
from tilewright.ir import primitives as p
from tilewright.ir.tensor import elementwise

TRANSCENDENTAL = {"exp", "log", "tanh", "erf", "pow"}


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


@pytest.mark.parametrize("dtype", list(DType))
def test_every_op_on_every_pair_of_edge_values(target, dtype):
    def takes(kind):
        try:
            p.Elementwise(kind).infer([p.TensorType(dtype, ())] * p.ARITY[kind])
        except p.Error:
            return False
        return True

    kinds, values = sorted(filter(takes, p.ARITY)), edge_values(dtype)
    pairs = [np.repeat(values, len(values)), np.tile(values, len(values))]
    assert_same(lambda a, b: [elementwise(k, *(a, b, a)[: p.ARITY[k]]) for k in kinds], pairs, target, kinds)


@pytest.mark.parametrize("dtype", list(DType))
def test_every_cast(target, dtype):
    assert_same(lambda x: [x.cast(other) for other in DType], [edge_values(dtype)], target, list(DType))


def test_a_fused_cast_rounds(target):
    x = np.array([1.0001, 70000], np.float32)
    (result,) = compiled(lambda x: x.cast(DType.f16).cast(DType.f32), x, target=target)(x)
    assert result.tolist() == [1, np.inf]


@pytest.mark.parametrize(("kind", "ulps"), [("exp", 2), ("log", 2), ("tanh", 6), ("erf", 7)])
def test_f32_functions_over_their_whole_range(target, kind, ulps):
    x = np.arange(0, 2**32, 20011, dtype=np.uint64).astype(np.uint32).view(np.float32)
    (actual,) = compiled(lambda x: elementwise(kind, x), x, target=target)(x)
    with np.errstate(all="ignore"):
        wide = [x.astype(np.float64)]
        (exact,) = interpret(build(lambda x: elementwise(kind, x), wide), wide)
        nearest = exact.astype(np.float32)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(actual[~finite], nearest[~finite])
    assert (np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(nearest[finite]))).max() <= ulps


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
