"""Windows at and past the edges of their operand, compared with what XLA computes."""

import itertools

import numpy as np
import pytest

import tilewright as tw

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

MODES = ["drop", "clip", "promise_in_bounds"]
WINDOWS = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
SLICES = lax.GatherDimensionNumbers((1, 2), (), (0, 1))


@pytest.fixture(autouse=True)
def wide_integers():
    with jax.enable_x64():
        yield


def whole(*shape):
    """Sums of these are exact in any order."""
    return np.random.default_rng(shape).integers(1, 4, shape).astype("f4")


def starts(dtype="i4"):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, -3, -1, 0, 1, 3, 4, 5, 6, 7, 2**32 + 1, limits.max - 1, limits.max]
    edges = sorted({each for each in edges if limits.min <= each <= limits.max})
    return np.array(list(itertools.product(edges, edges)), dtype)


def check(function, *calls, shapes=None):
    exported = jax.export.export(jax.jit(function))(*(shapes or calls[0]))
    model = tw.compile(exported)
    for arrays in calls:
        for actual, expected in zip(model(*arrays), jax.jit(function)(*arrays), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("mode", MODES)
def test_each_combiner_drops_a_window_whole(mode):
    def function(x, at, updates):
        kinds = lax.scatter, lax.scatter_add, lax.scatter_sub, lax.scatter_min, lax.scatter_max
        return [
            *(kind(x, at, updates, WINDOWS, mode=mode) for kind in kinds),
            lax.scatter_mul(x, at, 2 * (updates % 2) - 1, WINDOWS, mode=mode),
            lax.scatter_apply(x, at, lambda a: a + 2, WINDOWS, update_shape=updates.shape, mode=mode),
        ]

    check(function, (whole(5, 7), starts(), whole(len(starts()), 2, 3)))


@pytest.mark.one_in(6)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_indices_of_each_type_at_their_extremes(dtype):
    def function(x, at, updates):
        return [
            lax.scatter_add(x, at, updates, WINDOWS, mode="drop"),
            *(lax.gather(x, at, SLICES, (2, 3), mode=mode) for mode in ("clip", "promise_in_bounds", "fill")),
            lax.map(lambda i: lax.dynamic_slice(x, i, (2, 3), allow_negative_indices=False), at),
            lax.map(lambda i: lax.dynamic_update_slice(x, updates[0] + 5, i), at),
        ]

    check(function, (whole(5, 7), starts(dtype), whole(len(starts(dtype)), 2, 3)))


def test_batches_inserted_axes_and_unique_windows():
    def function(x, at, updates):
        def rows(x, at, updates):
            return lax.scatter_add(
                x, at, updates, lax.ScatterDimensionNumbers((1,), (0,), (1, 0)), mode="drop"
            )

        apart = jnp.int32([[-1, 0], [1, 0], [4, 0], [1, 3], [1, 6]]) + 0 * at[0, 0, 0]
        return [
            jax.vmap(rows)(x, at, updates),
            jax.vmap(lambda x, at: lax.gather(x, at, SLICES, (2, 3), mode="clip"))(x, at),
            lax.scatter(x[0], apart, updates[:, :10].reshape(-1, 2, 3)[:5], WINDOWS, unique_indices=True),
            lax.scatter_add(x[0], at[0, :3], x[:1].repeat(3, 0), WINDOWS, mode="drop"),
        ]

    at = np.random.default_rng(0).integers(-2, 8, (2, 40, 2)).astype("i4")
    at[0, :3] = [[0, 0], [0, 1], [-1, 0]]
    check(function, (whole(2, 5, 7), at, whole(2, 40, 3)))


def test_operands_and_windows_of_dynamic_size():
    def function(x, at, updates):
        return [
            lax.scatter_add(x, at, updates, WINDOWS, mode="drop"),
            lax.gather(x, at, SLICES, updates.shape[1:], mode="clip"),
        ]

    rows, window, count = jax.export.symbolic_shape("r, w, n", constraints=["r >= w"])
    types = ((rows, 7), "f4"), ((count, 2), "i4"), ((count, window, 3), "f4")
    calls = [
        (whole(r, 7), starts(), whole(len(starts()), w, 3)) for r, w in [(5, 2), (1, 1), (4, 4), (300, 297)]
    ]
    check(function, *calls, shapes=[jax.ShapeDtypeStruct(*each) for each in types])


@pytest.mark.one_in(3)
@pytest.mark.parametrize("padding", [[(0, 0), (0, 0)], [(2, 1), (1, 1)], [(4, 3), (0, 2)]])
def test_select_and_scatter_beside_padding(padding):
    def pooled(x, initial, combine):
        return lax.reduce_window(x, initial, combine, (3, 2), (2, 1), padding).clip(-9, 9).sum()

    def function(x):
        return [jax.grad(pooled)(x, -np.inf, lax.max), jax.grad(pooled)(x, np.inf, lax.min)]

    check(function, (whole(5, 7) - 2,))
