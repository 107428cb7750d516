"""Forms of input, bad input, and ops that JAX does not emit."""

import io
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

jax = pytest.importorskip("jax")

V = "tensor<6xf32>"
X = np.float32([3, -1, 2, -5, 4, 1])


def main(body, result=V):
    return f"func.func @main(%x: {V}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


NEGATE = main(f"%y = stablehlo.negate %x : {V}")


@pytest.fixture
def compile_data(tmp_path):
    def compile_data(data):
        (tmp_path / "model.mlir").write_bytes(data.encode() if isinstance(data, str) else data)
        return tw.compile(tmp_path / "model.mlir")

    return compile_data


def bytecode(text):
    with jax.interpreters.mlir.make_ir_context():
        jax.interpreters.mlir.ir.Module.parse(text).operation.write_bytecode(written := io.BytesIO())
    return written.getvalue()


def artifact():
    return bytes(jax.export.export(jax.jit(lambda x: -x))(X).mlir_module_serialized)


def test_every_form_reads_alike(compile_data):
    windows = "\ufeff" + NEGATE.replace("\n", "\r\n")
    for data in (windows, NEGATE.replace("stablehlo", "mhlo"), bytecode(NEGATE), artifact()):
        np.testing.assert_array_equal(compile_data(data)(X)[0], -X)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (main(f"%y = stablehlo.negate %z : {V}"), r"model\.mlir:2:23: .*undeclared"),
        ("", r"model\.mlir is empty"),
        ("module {}", "needs a function 'main'"),
        ("version https://git-lfs.github.com/spec/v1", r"model\.mlir. is a Git LFS pointer"),
        (NEGATE[:-9], r"model\.mlir:3:.*truncated"),
        (NEGATE.encode("utf-16"), r"model\.mlir is in UTF-16"),
        (b"\xff\x00\x01", r"model\.mlir:1:1"),
        (main(f"%y = call @main(%x) : ({V}) -> {V}"), "recursive"),
        (
            main(
                f"%a = stablehlo.convert %x : ({V}) -> tensor<6xf8E5M2>\n"
                f"%b = stablehlo.custom_call @mine(%x) : ({V}) -> {V}\n"
                f'%y = "other.op"(%b) : ({V}) -> {V}'
            ),
            "custom_call @mine .*other.op .*types: f8E5M2",
        ),
    ],
)
def test_bad_input_is_explained(compile_data, data, message):
    with pytest.raises(tw.Error, match=message):
        compile_data(data)


def test_truncated_binaries_are_refused(compile_data):
    for data in (bytecode(NEGATE), artifact()):
        with pytest.raises(tw.Error, match=r"model\.mlir.*truncated"):
            compile_data(data[: len(data) // 2])


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.bool_, np.uint8])
@pytest.mark.parametrize("count", [3, 80, 300])
def test_dense_constants(dtype, count):
    weights = (np.arange(count) % 7 * 1.37).astype(dtype)
    model = tw.compile(jax.export.export(jax.jit(lambda x: jax.lax.max(x, weights)))(weights))
    np.testing.assert_array_equal(model(np.zeros_like(weights))[0], weights)


def test_dense_resources(compile_data):
    text = main(f"%w = stablehlo.constant dense_resource<w> : {V}\n%y = stablehlo.add %x, %w : {V}")
    blob = f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{X.tobytes().hex()}" }} }} #-}}'
    np.testing.assert_array_equal(compile_data(text + blob)(X)[0], 2 * X)
    with pytest.raises(tw.Error, match=r"model\.mlir lacks the resource 'w'"):
        compile_data(text)


PAIR = "^bb0(%a: tensor<f32>, %b: tensor<f32>):"
OPS = {
    "map": (
        f"""%y = "stablehlo.map"(%x, %x) ({{ {PAIR}
          %c = stablehlo.multiply %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }}) {{dimensions = array<i64: 0>}} : ({V}, {V}) -> {V}""",
        X * X,
    ),
    "sort_by_difference": (
        f"""%y = "stablehlo.sort"(%x) ({{ {PAIR}
          %c = stablehlo.subtract %a, %b : tensor<f32>
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %d = stablehlo.compare GT, %c, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %d : tensor<i1>
        }}) : ({V}) -> {V}""",
        np.sort(X)[::-1],
    ),
    "tuple": (
        f"""%n = stablehlo.negate %x : {V}
        %t = stablehlo.tuple %x, %n : tuple<{V}, {V}>
        %y = stablehlo.get_tuple_element %t[1] : (tuple<{V}, {V}>) -> {V}""",
        -X,
    ),
    "einsum": (
        f"""%m = stablehlo.einsum %x, %x, config = "i,j->ji" : ({V}, {V}) -> tensor<6x6xf32>
        %y = stablehlo.unary_einsum %m, config = "ij->j" : (tensor<6x6xf32>) -> {V}""",
        X * X.sum(),
    ),
    "batch_norm": (
        f"""%m = stablehlo.reshape %x : ({V}) -> tensor<6x1xf32>
        %s = stablehlo.constant dense<2.0> : tensor<1xf32>
        %n:3 = "stablehlo.batch_norm_training"(%m, %s, %s) {{epsilon = 0.5 : f32, feature_index = 1}}
          : (tensor<6x1xf32>, tensor<1xf32>, tensor<1xf32>)
          -> (tensor<6x1xf32>, tensor<1xf32>, tensor<1xf32>)
        %y = stablehlo.reshape %n#0 : (tensor<6x1xf32>) -> {V}""",
        (X - X.mean()) / np.sqrt(X.var() + 0.5) * 2 + 2,
    ),
    "chlo_broadcast": (
        f"""%s = chlo.constant dense<2.0> : tensor<f32>
        %y = chlo.broadcast_subtract %s, %x : (tensor<f32>, {V}) -> {V}""",
        2 - X,
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_op(compile_data, name):
    body, expected = OPS[name]
    np.testing.assert_allclose(compile_data(main(body))(X)[0], expected, 1e-5)


def test_uniform_integers_fill_their_range():
    draw = jax.jit(lambda low: jax.lax.rng_uniform(low, low + 5, (500,)))
    assert set(tw.compile(jax.export.export(draw)(np.int32(0)))(np.array(-2, "i4"))[0]) == {-2, -1, 0, 1, 2}


def test_threefry():
    """Random123's known answer for a key and a counter of zero."""
    draw = jax.jit(
        lambda state: jax.lax.rng_bit_generator(state, (3,), "u4", jax.lax.RandomAlgorithm.RNG_THREE_FRY)
    )
    state, bits = tw.compile(jax.export.export(draw)(np.zeros(4, "u4")))(np.zeros(4, "u4"))
    assert (list(state), list(bits[:2])) == ([0, 0, 2, 0], [0x6B200159, 0x99BA4EFE])


def test_the_support_table_is_current():
    from tilewright.frontend.stablehlo.support import support_table

    written = (Path(__file__).parents[3] / "docs/ops.md").read_text()
    assert support_table() in written, "python -m tilewright.frontend.support > docs/ops.md"


@pytest.mark.parametrize(("reverse", "method"), [("true", np.convolve), ("false", np.correlate)])
def test_a_convolution_may_reverse_its_window(compile_data, reverse, method):
    body = f"""%a = stablehlo.reshape %x : ({V}) -> tensor<1x6x1xf32>
    %w = stablehlo.constant dense<[[[1.0]], [[10.0]], [[100.0]]]> : tensor<3x1x1xf32>
    %y = stablehlo.convolution(%a, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {{reverse = [{reverse}]}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
      : (tensor<1x6x1xf32>, tensor<3x1x1xf32>) -> tensor<1x4x1xf32>"""
    (y,) = compile_data(main(body, "tensor<1x4x1xf32>"))(X)
    np.testing.assert_array_equal(y.ravel(), method(X, [1, 10, 100], "valid"))
