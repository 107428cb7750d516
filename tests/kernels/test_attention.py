import numpy as np
import pytest
from support.graphs import (
    GPU_TARGETS,
    HOPPER,
    assert_matches,
    check,
    compiled,
    device_for,
    kernel_count,
    random,
)
from support.random_graphs import Case

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import symbol
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul, softmax, where
from tilewright.ir.tensor import elementwise
from tilewright.runtime.model import Model
from tilewright.settings import Settings
from tilewright.targets import find_target


def attention(q, k, v, mask, guarded=False):
    weights = softmax(matmul(q * 0.5, k.move_axis(-1, -2)) * 0.25 + mask, [-1])
    if guarded:
        weights = where(elementwise("not_equal", weights, weights), 0, weights)
    return matmul(weights, v)


def expected(q, k, v, mask, guarded=False):
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(-1, -2) / 8 + mask
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights = powers / powers.sum(-1, keepdims=True)
    return ((np.nan_to_num(weights) if guarded else weights) @ v.astype(np.float64)).astype(q.dtype)


def operands(queries, keys, head, width, dtype=DType.f32):
    shapes = (2, 3, queries, head), (2, 3, keys, head), (2, 1, keys, width), (2, 1, queries, keys)
    return [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.one_in(15)
@pytest.mark.parametrize("dtype", [DType.f32, DType.f16, DType.bf16])
@pytest.mark.parametrize("sizes", [(64, 128, 32, 32), (1, 77, 64, 64), (37, 5, 20, 7), (70, 300, 128, 80)])
def test_it_is_one_kernel(target, sizes, dtype):
    arrays = operands(*sizes, dtype)
    model = compiled(attention, *arrays, target=target)
    assert kernel_count(model) == (1 if sizes[2] <= find_target(target).largest_head else 3)
    assert_matches(model(*arrays)[0], expected(*arrays))


@pytest.mark.one_in(2)
def test_one_compile_serves_every_length(target):
    model = compiled(attention, *operands(5, 7, 16, 24), dynamic=(5, 7), target=target)
    for queries, keys in [(1, 1), (3, 0), (0, 3), (1, 200), (67, 129), (16, 16)]:
        arrays = operands(queries, keys, 16, 24)
        assert_matches(model(*arrays)[0], expected(*arrays))


@pytest.mark.one_in(6)
@pytest.mark.parametrize(("gpu", "dtype"), [*((gpu, DType.f32) for gpu in GPU_TARGETS), (HOPPER, DType.f16)])
@pytest.mark.parametrize("role", ["head", "width"])
def test_tiles_cover_the_bound_of_a_symbolic_head(gpu, dtype, role):
    largest = find_target(gpu).largest_head
    n = symbol("n", 0, 8 * largest)

    def shapes(size):
        head, width = (size, 8) if role == "head" else (8, size)
        return (1, 64, head), (1, 9, head), (1, 9, width), (1, 64, 9)

    types = [*(TensorType(dtype, shape) for shape in shapes(n // 64 * 8)), TensorType(DType.u8, (n,))]
    module = Case(lambda _, *x: [attention(*x[:-1])], types, []).build(0)
    model = Model(compile_module(module, Settings(gpu)), device_for(gpu))
    assert kernel_count(model) == 1
    for size in (8, largest):
        arrays = [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes(size))]
        assert_matches(model(*arrays, np.zeros(8 * size, np.uint8))[0], expected(*arrays))


@pytest.mark.parametrize("guarded", [False, True])
def test_masks_large_offsets_and_nan(target, guarded):
    *others, mask = arrays = operands(9, 400, 16, 16)
    mask[..., 0, :300], mask[..., 1, 10:], mask[..., 2, :] = -np.inf, -np.inf, -np.inf
    mask[..., 3, :350], mask[..., 4, :], mask[..., 5, 399] = -3.4e38, -3.4e38, 1e30
    mask[..., 6, 200], mask[..., 7, 3] = np.nan, np.inf
    model = compiled(lambda *x: attention(*x, guarded), *arrays, target=target)
    assert kernel_count(model) == 1
    assert_matches(model(*arrays)[0], expected(*others, mask, guarded))


@pytest.mark.one_in(2)
def test_weights_that_are_also_a_result_stay_unfused(check):
    def with_weights(q, k, v):
        weights = softmax(matmul(q, k.move_axis(-1, -2)), [-1])
        return matmul(weights, v), weights

    check(with_weights, *operands(9, 20, 16, 16)[:3], kernels=3)


def test_heads_may_be_folded_into_the_batch_around_the_mask(check):
    def folded(q, k, v, mask):
        q, k, v = (x.reshape((6, *x.shape[2:])) for x in (q, k, v.broadcast_to(k.shape)))
        scores = matmul(q, k.move_axis(-1, -2)).reshape((2, 3, 9, 20)) + mask
        return matmul(softmax(scores, [-1]).reshape((6, 9, 20)), v) + 1

    check(folded, *operands(9, 20, 16, 16), kernels=1)


def test_a_chunk_of_keys_that_lies_wholly_in_their_padding():
    def function(q, k, v):
        k, v = (each.pad((0, 0, 0), (0, 1, 0)) for each in (k, v))
        return matmul(softmax(matmul(q, k.move_axis(-1, -2)), [-1]), v)

    check(function, *(random(8, 4, 16, seed=n) for n in range(3)), target="cuda:sm_80")
