"""The linear algebra that JAX exports as custom calls, against what JAX computes on the CPU."""

import numpy as np
import pytest

import tilewright as tw

jax = pytest.importorskip("jax")
jnp, lax, linalg = jax.numpy, jax.lax, jax.numpy.linalg


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def compiled(function, *arguments, platform="cpu"):
    return tw.compile(jax.export.export(jax.jit(function), platforms=[platform])(*arguments))


def assert_agrees(model, function, *arrays):
    for actual, expected in zip(model(*arrays), jax.tree.leaves(jax.jit(function)(*arrays)), strict=True):
        tolerance = 1e-11 if arrays[0].dtype == "f8" else 5e-5
        np.testing.assert_allclose(actual, np.asarray(expected), tolerance, tolerance, strict=True)


def eigh(a):
    """A vector's phase is free."""
    values, vectors = linalg.eigh(a, UPLO="U", symmetrize_input=False)
    return values, vectors / jnp.sign(vectors[..., :1, :])


def svd(a, full=True):
    u, values, vt = linalg.svd(a, full_matrices=full)
    count = values.shape[-1]
    return (
        values,
        u[..., :count] * values[..., None, :] @ vt[..., :count, :],
        u.mT.conj() @ u,
        vt @ vt.mT.conj(),
    )


def tridiagonal(a):
    return lax.linalg.tridiagonal_solve(
        a[..., 0].at[..., 0].set(0), a[..., 1], a[..., 2].at[..., -1].set(0), a
    )


SQUARE = random(2, 5, 5)
DEFICIENT = np.stack([random(6, 2) @ random(2, 4), np.zeros((6, 4)), random(6, 4)])
CASES = {
    "solve": (lambda a: [linalg.solve(a, a.mT), linalg.slogdet(a)], SQUARE),
    "lu": (lax.linalg.lu, random(2, 6, 4)),
    "cholesky": (linalg.cholesky, np.stack([SQUARE[0] @ SQUARE[0].T + np.eye(5), SQUARE[1]])),
    "qr": (lambda a: linalg.qr(a, "complete"), random(2, 6, 4)),
    "eigh": (eigh, SQUARE),
    "svd": (svd, DEFICIENT),
    "thin_svd": (lambda a: svd(a, False), DEFICIENT.mT),
    "singular_values": (linalg.svdvals, DEFICIENT),
    "tridiagonal": (tridiagonal, SQUARE),
}
OTHER_PLATFORMS = {"cuda": ["solve", "cholesky", "eigh", "svd", "thin_svd"], "tpu": ["lu", "cholesky", "qr"]}


@pytest.mark.one_in(24)
@pytest.mark.parametrize(
    ("name", "platform", "dtype"),
    [(name, "cpu", dtype) for name in CASES for dtype in ("f4", "f8")]
    + [(name, platform, "f4") for platform, names in OTHER_PLATFORMS.items() for name in names],
)
def test_solver(name, platform, dtype):
    function, a = CASES[name]
    with jax.enable_x64(dtype == "f8"):
        assert_agrees(compiled(function, a.astype(dtype), platform=platform), function, a.astype(dtype))


@pytest.mark.one_in(8)
@pytest.mark.parametrize("name", ["solve", "cholesky", "qr", "eigh", "svd", "thin_svd"])
def test_complex_matrices(name):
    function, a = CASES[name]
    z = (a + 0.2j * np.roll(a, 1, -1)).astype("c8")
    assert_agrees(compiled(function, z), function, z)


def test_every_triangular_solve():
    def solves(a, b):
        options = [(side, lower, flip) for side in (0, 1) for lower in (0, 1) for flip in (0, 1)]
        return [
            lax.linalg.triangular_solve(
                a,
                b,
                left_side=bool(s),
                lower=bool(low),
                transpose_a=bool(t),
                conjugate_a=bool(low),
                unit_diagonal=s == t,
            )
            for s, low, t in options
        ]

    a, b = (SQUARE + 4 * np.eye(5)).astype("f4"), SQUARE[::-1].astype("f4")
    for platform, arrays in [("cpu", (a + 1j * b, b - 1j * a)), ("tpu", (a, b))]:
        assert_agrees(compiled(solves, *arrays, platform=platform), solves, *arrays)


def test_a_nan_fails_only_its_own_matrix():
    a = SQUARE.astype("f4")
    a[0, 1, 3] = np.nan
    for function in (eigh, svd):
        assert_agrees(compiled(function, a), function, a)


@pytest.mark.one_in(2)
def test_symbolic_sizes():
    def function(a):
        return linalg.inv(a), svd(a[:, 1:], False)

    model = compiled(function, jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, n + 1, n + 1"), "f4"))
    for a in (SQUARE, random(3, 2, 2)):
        assert_agrees(model, function, a.astype("f4"))


def test_a_refusal_lists_all_and_says_what_to_do():
    def function(a):
        return linalg.eigvals(a), lax.linalg.hessenberg(a), a.astype(jnp.float8_e5m2)

    with pytest.raises(tw.Error, match=r"sgeev.*sgehrd.*f8E5M2.*Use eigh.*floats of 16"):
        compiled(function, SQUARE.astype("f4"))
