"""Small types and packed weights, against the standard's own evaluator."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support.onnx_models import (
    Const,
    assert_close,
    check_op,
    f32,
    make_model,
    node,
    op_model,
    random,
    run,
    run_op,
)

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.tensors import CODES
from tilewright.ir.composites.gguf import LATTICES, LAYOUTS

SMALL = [dtype for dtype in DType if dtype.is_small]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def codes(dtype, *shape):
    every = np.arange(1 << dtype.width, dtype=np.uint8).view(dtype.numpy)
    return np.random.default_rng(shape).choice(every[np.isfinite(every.astype(np.float32))], shape)


def evaluated(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def checked(nodes, inputs, constants, tolerance=1e-5):
    """Gives the bytes of the compiled weights."""
    model = make_model(nodes, inputs, constants, opset=29)
    compiled, expected = tw.compile(model), evaluated(model, inputs)
    scale = np.abs(expected[0].astype(np.float32)).max()
    assert_close(list(compiled.run(inputs)), expected, tolerance, tolerance * scale)
    return len(compiled.program.weights)


@pytest.mark.parametrize("dtype", SMALL)
@pytest.mark.parametrize("count", [7, 201])
def test_initializers_in_each_form(dtype, count, tmp_path):
    array = codes(dtype, count)
    model = make_model([node("Cast", "w", "y", to=CODES[dtype], saturate=0)], {}, {"w": array}, opset=29)
    listed = onnx.ModelProto.FromString(model.SerializeToString())
    listed.graph.initializer[0].CopyFrom(helper.make_tensor("w", CODES[dtype], [count], array))
    expected = [array, onnx.numpy_helper.to_array(listed.graph.initializer[0]), array]
    sources = [onnx.ModelProto.FromString(model.SerializeToString()), listed, tmp_path / "m.onnx"]
    onnx.save(model, sources[2], save_as_external_data=True, size_threshold=0)
    for source, wanted in zip(sources, expected, strict=True):
        (actual,) = tw.compile(source)()
        assert (actual.dtype, actual.tobytes()) == (dtype.numpy, wanted.tobytes())


def test_packed_data_of_the_wrong_length_is_refused():
    model = make_model([node("Identity", "w", "y")], {}, {"w": codes(DType.i4, 201)}, opset=29)
    model.graph.initializer[0].raw_data = bytes(100)
    with pytest.raises(tw.Error, match="does not make a"):
        tw.compile(model)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_rounding_to_a_power_of_two(mode, source):
    x = np.outer(2.0 ** np.array([-127, -126, -1, 0, 126, 127]), [1, 1.01, 1.49, 1.5, 1.99]).astype(source)
    edges = source([0, 2.0**-130, np.inf, np.nan])
    for saturate, at_edges in ((1, [0, 0, 254, 255]), (0, [255] * 4)):
        options = {"to": CODES[DType.f8e8m0fnu], "round_mode": mode, "saturate": saturate, "opset": 25}
        (expected,) = evaluated(*op_model("Cast", x, **options))
        (actual,) = run_op("Cast", np.append(x, edges), **options)
        assert actual.view(np.uint8).tolist() == [*expected.view(np.uint8).flat, *at_edges]


@pytest.mark.parametrize("dtype", [dtype for dtype in SMALL if dtype is not DType.f8e8m0fnu])
def test_activations_go_to_codes_and_back(dtype):
    zero = codes(dtype, 5) if dtype.is_integer else np.zeros(5, dtype.numpy)
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "y")]
    checked(nodes, {"x": random(19, 5)}, {"s": f32([1e-5, 0.01, 0.1, 0.5, 3]), "z": zero})


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("dtype", "table", "axis", "block", "scale", "has_zero"),
    [
        (DType.i4, (), 1, 0, DType.f32, True),
        (DType.i4, (136,), 1, 0, DType.f32, False),
        (DType.u4, (200,), 0, 0, DType.f32, True),
        (DType.u4, (7, 136), 0, 32, DType.f16, True),
        (DType.i4, (200, 9), 1, 16, DType.bf16, True),
        (DType.i2, (4, 136), 0, 64, DType.f32, False),
        (DType.u2, (1, 136), 0, 256, DType.f32, True),
        (DType.i8, (7, 136), 0, 32, DType.f32, True),
        (DType.u8, (7, 136), -2, 32, DType.f32, False),
        (DType.f4e2m1fn, (7, 136), 0, 32, DType.f8e8m0fnu, True),
        (DType.f8e4m3fn, (136,), 1, 0, DType.f32, True),
        (DType.f8e5m2, (), 1, 0, DType.f16, False),
        (DType.f8e4m3fn, (7, 136), 0, 32, DType.f8e8m0fnu, False),
    ],
)
@pytest.mark.parametrize("rows", [1, 37])
def test_weights_stay_packed(dtype, table, axis, block, scale, has_zero, rows):
    constants = {
        "q": codes(dtype, 200, 136),
        "s": np.array(abs(random(*table)) / 99 + 1e-3).astype(scale.numpy),
    }
    if has_zero:
        constants["z"] = np.array(codes(dtype, *table)) if dtype.is_integer else np.zeros(table, dtype.numpy)
    result = DType.f32 if scale.is_small else scale
    nodes = [
        node(
            "DequantizeLinear",
            " ".join(constants),
            "w",
            axis=axis,
            block_size=block,
            output_dtype=CODES[result],
        ),
        node("MatMul", "x w", "y"),
    ]
    x = (random(rows, 200) / 99).astype(result.numpy)
    if result is DType.bf16:  # The evaluator's product of these is an f32.
        nodes[1:] = [node("MatMul", "x w", "m"), node("Cast", "m", "y", to=CODES[result])]
    size = checked(nodes, {"x": x}, constants, 1e-5 if result is DType.f32 else 2e-2)
    assert size < 200 * 136 * (dtype.width + 2) / 8 * 1.4


@pytest.mark.parametrize(
    ("op", "shape", "x", "options", "attributes"),
    [
        ("Gemm", (128, 256), random(3, 256), {}, {"transB": 1}),
        ("Conv", (64, 64, 3, 3), random(1, 64, 6, 5), {"axis": 0}, {}),
        ("Conv", (64, 128, 1, 1), random(1, 128, 6, 5), {}, {}),
        ("MatMul", (3, 64, 128), random(3, 5, 64), {"axis": 2}, {}),
        ("Gather", (128, 256), np.array([5, -1, 77]), {"axis": 0}, {}),
    ],
)
def test_other_users_of_packed_weights(op, shape, x, options, attributes):
    table = (shape[options["axis"]],) if options else ()
    constants = {
        "q": codes(DType.i4, *shape),
        "s": np.array(random(*table)),
        "z": np.array(codes(DType.i4, *table)),
    }
    user = node(op, "w x" if op == "Gather" else "x w", "y", **attributes)
    size = checked([node("DequantizeLinear", "q s z", "w", **options), user], {"x": x}, constants)
    assert size < 0.75 * np.prod(shape)


def test_a_product_of_8_bit_floats():
    dtype = DType.f8e4m3fn.numpy
    a, b, zero = random(5, 9).astype(dtype), random(9, 7).astype(dtype), Const(np.zeros((), dtype))
    expected = np.clip(a.astype(np.float32) @ b.astype(np.float32) * 128, -448, 448).astype(dtype)
    scales = [Const(f32(each)) for each in (2, 0.5, 1 / 128)]
    check_op(
        "QLinearMatMul", a, scales[0], zero, b, scales[1], zero, scales[2], zero, expect=expected, opset=21
    )


def blocks(name, rows, depth):
    """Random bytes, but for the blocks whose numbers would be huge or not finite."""
    layout = LAYOUTS[name]
    octets = np.random.default_rng(0).integers(0, 256, (512, layout.bytes), np.uint8)
    options = {"format": f"gguf:{name}", "shape": [len(octets), layout.elements], "opset": 29}
    (numbers,) = evaluated(*op_model("DequantizePacked", octets.ravel(), **options))
    tame = octets[abs(numbers).max(1) < 1e4]
    return np.random.default_rng(1).choice(tame, rows * depth // layout.elements).ravel()


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", LAYOUTS)
def test_any_bytes_of_a_gguf_format(name):
    layout = LAYOUTS[name]
    octets = np.random.default_rng(0).integers(0, 256, (256, layout.bytes), np.uint8)
    octets[:, 0] = np.arange(256)
    options = {"format": f"gguf:{name}", "shape": [2, 64, 2 * layout.elements], "opset": 29}
    (expected,) = evaluated(*op_model("DequantizePacked", octets.ravel(), **options))
    for form in ("dynamic", "constant"):
        (actual,) = run_op("DequantizePacked", octets.ravel(), form=form, **options)
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.one_in(9)
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_gguf_weight_is_about_as_large_as_in_the_file(name):
    octets = blocks(name, 192, 512)
    nodes = [
        node("DequantizePacked", "q", "w", format=f"gguf:{name}", shape=[192, 512]),
        node("Gemm", "x w", "y", transB=1),
    ]
    assert checked(nodes, {"x": random(2, 512)}, {"q": octets}) < 1.25 * octets.size


@pytest.mark.parametrize(
    ("format", "shape", "message"),
    [
        *((f"gguf:{name}", [256], f"{name.upper()} is not supported: use") for name in LATTICES),
        ("q4_0", [32], "such as 'gguf:q4_0'"),
        ("gguf:q4", [32], "no GGUF format 'q4'"),
        ("gguf:q4_0", [2, 16], "blocks of 32"),
        ("gguf:q4_0", [-1, -32], "cannot have the shape"),
        ("gguf:q4_0", [2, 32], "18 and 36"),
    ],
)
def test_bad_blocks_are_refused(format, shape, message):
    with pytest.raises(tw.Error, match=message):
        run_op("DequantizePacked", np.zeros(18, np.uint8), format=format, shape=shape, opset=29)


def test_only_conversions_make_a_small_type():
    with pytest.raises(tw.Error, match="RandomNormalLike in float8e5m2"):
        run(*op_model("RandomNormalLike", random(3), dtype=CODES[DType.f8e5m2]))


@pytest.mark.parametrize(("dtype", "name"), [(DType.i4, "int4"), (DType.f8e5m2, "float8e5m2")])
def test_a_loop_carries_a_small_type(dtype, name):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 25]>
        g (int64 n, {name}[9,9] x) => ({name}[9,9] y, {name}[?,9,9] all) {{
            y, all = Loop(n, , x) <
                body = b (int64 i, bool c, {name}[9,9] v) => (c, t, v) {{ t = Transpose(v) }}>
        }}""")
    x = codes(dtype, 9, 9)
    last, each = tw.compile(model)(np.array(3), x)
    assert (last.tobytes(), each.tobytes()) == (x.T.tobytes(), np.stack([x, x.T, x]).tobytes())


@pytest.mark.parametrize("dtype", [dtype for dtype in SMALL if dtype.width == 8])
def test_8_bit_floats_come_through_dlpack(dtype):
    torch, x = pytest.importorskip("torch"), codes(dtype, 9)
    model = tw.compile(op_model("Cast", x, to=CODES[DType.f32], opset=25)[0])
    (actual,) = model(torch.from_numpy(x.view(np.uint8)).view(getattr(torch, dtype.numpy_name)))
    np.testing.assert_array_equal(actual, x.astype(np.float32))
