"""Functions exported from JAX, compared with what XLA computes."""

from functools import partial

import numpy as np
import pytest
from support.graphs import kernel_count

import tilewright as tw

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def compiled(function, *arguments):
    return tw.compile(jax.export.export(jax.jit(function))(*arguments))


def assert_agrees(model, function, *arrays):
    for actual, expected in zip(model(*arrays), jax.tree.leaves(jax.jit(function)(*arrays)), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype("c16"), np.asarray(expected, "c16"), 1e-4, 1e-4)


X, Y, CUBE, IMAGE = random(5, 7), random(5, 7, seed=1), random(3, 5, 7), random(4, 6, 9, 8)
TIES = np.round(X)
ODD = np.float32([[0, -0.0, np.nan, 1, np.nan], [-np.inf] * 5, [np.inf, 65520, 1e-6, -3.3, np.inf]])
INDEX = np.int32([3, 0, 3, 4, 1, 3])
Z, W = X + 1j * Y, Y[::-1] - 1j * X


def conv(x, w, **options):
    return lax.conv_general_dilated(
        x, w, **{"window_strides": (2, 1), "padding": [(1, 2), (-1, 1)], **options}
    )


CASES = {
    "functions": (
        lambda x: [
            f(x) for f in (jnp.cos, jnp.cbrt, jnp.ceil, jnp.floor, jnp.round, jnp.isfinite, jnp.square)
        ],
        X,
    ),
    "special": (
        lambda x: [lax.bessel_i0e(x), lax.rsqrt(x * x), lax.erfc(x), lax.zeta(x * x + 2, x * x + 1)],
        X,
    ),
    "bits": (
        lambda i: [
            lax.clz(i),
            lax.shift_right_logical(-i, i * 9),
            lax.shift_right_arithmetic(-i, i * 9),
            i // (i - 1),
        ],
        INDEX,
    ),
    "bitcast": (
        lambda x: [b := lax.bitcast_convert_type(x, "u1"), lax.bitcast_convert_type(b[..., 1:3], "i2")],
        X,
    ),
    "reduce_precision": (lambda x: [lax.reduce_precision(x, 5, 10), lax.reduce_precision(x, 8, 2)], ODD),
    "argmax": (lambda x: [x.argmax(1), x.argmin(1), x.argmax(0)], ODD),
    "any_body": (lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (0, 2)), CUBE / 4),
    "xor_body": (lambda i: lax.reduce(i, 0, lax.bitwise_xor, (0,)), INDEX),
    "cumulative": (lambda x: [lax.cumsum(x, 1, reverse=True), lax.cummax(x, 0), lax.cumlogsumexp(x, 1)], X),
    "pooling": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 2), "SAME"), IMAGE),
    "dilated_window": (
        lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), [(1, 0), (2, 1)], (2, 1), (1, 2)),
        X,
    ),
    "pooling_gradient": (
        jax.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME") ** 2).sum()),
        TIES,
    ),
    "sort": (lambda x: [jnp.sort(x), jnp.argsort(x, 0, descending=True)], ODD),
    "sort_by_two_keys": (lambda x, y: lax.sort((x, y, x + y), 1, num_keys=2), TIES, Y),
    "top_k": (partial(lax.top_k, k=3), TIES),
    "approx_top_k": (
        lambda x: [
            lax.approx_max_k(x, 3),
            lax.approx_min_k(x, 2, reduction_dimension=0),
            lax.approx_max_k(x, 2, aggregate_to_topk=False),
        ],
        X,
    ),
    "complex_functions": (
        lambda z, w: [
            [
                z / w,
                z**w,
                (z * 0) ** 0j,
                z == w,
                z < w,
                jnp.maximum(z, w),
                lax.clamp(-w, z, w),
                z.conj(),
                jnp.angle(z),
            ],
            [f(z) for f in (jnp.exp, jnp.log1p, lax.rsqrt, jnp.tanh, jnp.arcsin, jnp.sign, lax.logistic)],
        ],
        Z,
        W,
    ),
    "complex_bodies": (
        lambda z, i: [
            [
                z @ z.T,
                z.sum(0),
                z.prod(1),
                z.cumsum(1),
                lax.cumlogsumexp(z, 1),
                lax.cumprod(z, 1, reverse=True),
                jnp.convolve(z[0], z[1, :3]),
            ],
            [z.at[i].add(1j), z.at[i].multiply(2j), z.at[i[1:4]].set(z[:3]), jnp.sort(z.round())],
        ],
        Z,
        INDEX,
    ),
    "complex_control": (
        lambda z, i: lax.scan(
            lambda c, row: (lax.cond(row[0].real > 0, jnp.conj, jnp.sin, c) * row, c), z[i[0]], z
        ),
        Z,
        INDEX,
    ),
    "gather": (
        lambda x, i: [
            x[i],
            x[:, i, i],
            jax.vmap(lambda a, k: lax.dynamic_slice(a, (k, k), (2, 3)))(x, i[:3]),
        ],
        CUBE,
        INDEX,
    ),
    "scatter": (lambda x, i: [x.at[i].add(1.0), x.at[i, i + 3].max(0.5), x.at[i].apply(jnp.sin)], X, INDEX),
    "batched_scatter": (jax.vmap(lambda x, i: x.at[i].multiply(3.0)), X, INDEX[:5]),
    "update": (
        lambda x, i: [lax.dynamic_update_slice(x, x[:2, :3], at) for at in [(i[0], i[4]), (4, 1)]],
        X,
        INDEX,
    ),
    "pad": (lambda x: lax.pad(x, 2.0, [(-1, 2, 1), (3, -2, 2)]), X),
    "einsum": (
        lambda a, b: [jnp.einsum("abcd,cbe->bead", a, b), jnp.einsum("cbe,abcd->ad", b, a)],
        IMAGE,
        random(9, 6, 2),
    ),
    "outer": (
        lambda x: [lax.dot_general(x, x, (((), ()), ((0,), (0,)))), x[0] @ x[1], (x > 0) @ (x > 1).T],
        X,
    ),
    "grouped": (partial(conv, feature_group_count=2, rhs_dilation=(2, 1)), IMAGE, random(4, 3, 2, 3)),
    "batch_groups": (partial(conv, batch_group_count=2, lhs_dilation=(1, 2)), IMAGE, random(4, 6, 2, 3)),
    "scan": (lambda x: lax.scan(lambda c, row: (c * 0.5 + row, c.sum()), x[0], x), X),
    "branches": (
        lambda x, i: [lax.switch(i[k], [jnp.sin, jnp.abs, jnp.exp], x) for k in (0, 1, 4)],
        X,
        INDEX,
    ),
    "random_keys": (
        lambda i: [jax.random.normal(k := jax.random.key(i[0]), (5,)), jax.random.randint(k, (3,), 0, 9)],
        INDEX,
    ),
    "spectrum": (
        lambda x: [
            abs(z := jnp.fft.rfft(x)),
            jnp.fft.irfft(z * (1 + 2j), 7),
            jnp.fft.ifft2(x).imag,
            jnp.fft.irfft2(jnp.fft.rfft2(x[:, 1:])),
        ],
        X,
    ),
}


@pytest.mark.one_in(30)
@pytest.mark.parametrize("name", CASES)
def test_function(name):
    function, *arrays = CASES[name]
    assert_agrees(compiled(function, *arrays), function, *arrays)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_the_bit_generators_give_xlas_bits(algorithm):
    def draw(state):
        kinds = [((), "u4"), ((3, 4, 2), "u4"), ((3, 5, 5), "u1"), ((3, 3), "u8"), ((0, 3), "u2")]
        return [lax.rng_bit_generator(state, shape, dtype, algorithm) for shape, dtype in kinds]

    state = np.uint64([0x0123456789ABCDEF, 2**64 - 2])  # The counter carries.
    with jax.enable_x64():
        assert_agrees(compiled(draw, state), draw, state)


SYMBOLIC = {
    "softmax": lambda x: jax.nn.softmax(x) / x.shape[0],
    "views": lambda x: [
        jnp.pad(x, ((0, x.shape[0]), (1, 1))),
        x[:, 1::2],
        x.reshape(-1, 2)[::-1],
        jnp.tril(x),
    ],
    "order": lambda x: [lax.top_k(x, 2), jnp.sort(x), x.argmax(1), jnp.cumsum(x, 1)],
    "any_body": lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (1,)),
    "approx_top_k": lambda x: lax.approx_max_k(x, x.shape[1] - 1),
    "complex": lambda x: (1 / (x + 1j)).cumsum(0) @ x.T,
    "bits": lambda x: [
        lax.rng_bit_generator(jnp.uint32([1, 2, 3, 4]), x.shape, "u4", a) for a in lax.RandomAlgorithm
    ],
    "filter_gradient": lambda x: jax.grad(
        lambda w: (
            conv(
                jnp.stack([x, x * x])[None],
                w,
                window_strides=(1, 1),
                padding=[(1, 2), (1, 1)],
                feature_group_count=2,
            )
            ** 2
        ).mean()
    )(random(4, 1, 2, 3)),
    "windows": lambda x: [
        lax.cumlogsumexp(x, 1),
        lax.reduce_window(x, 0.0, lax.add, (x.shape[0], 2), (1, 2), "VALID"),
    ],
    "loop": lambda x: lax.scan(lambda c, row: (c + row, c @ row), x[0], x),
}


@pytest.mark.one_in(9)
@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_shapes(name):
    model = compiled(SYMBOLIC[name], jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2*n"), "f4"))
    for shape in [(1, 2), (5, 6)]:
        assert_agrees(model, SYMBOLIC[name], random(*shape))
    with pytest.raises(tw.Error):
        model(random(2, 5))


def attention(q, k, v):
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4), v)


def layer_norm(x):
    return (x - x.mean(-1)[..., None]) * lax.rsqrt(x.var(-1) + 1e-5)[..., None]


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("function", "count"),
    [
        (jax.nn.softmax, 1),
        (jax.nn.log_softmax, 1),
        (layer_norm, 1),
        (attention, 3),
        (jax.nn.dot_product_attention, 3),
        (partial(jax.nn.dot_product_attention, is_causal=True), 3),
    ],
)
def test_what_fuses_from_onnx_fuses_from_jax(function, count):
    arrays = [random(2, 24, 4, 16, seed=seed) for seed in range(count)]
    model = compiled(function, *arrays)
    assert_agrees(model, function, *arrays)
    assert kernel_count(model) == 1
