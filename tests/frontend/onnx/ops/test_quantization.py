import numpy as np
import pytest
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
    run_onnxruntime,
    run_op,
)

import tilewright as tw


def octets(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape).astype(dtype)


def test_quantisation_rounds_ties_to_even_and_saturates():
    x, expect = f32([0.25, 0.75, 1.25, 1.75, -3, 1e9]), np.array([0, 2, 2, 4, 0, 255], np.uint8)
    check_op("QuantizeLinear", x, f32(0.5), expect=expect)


@pytest.mark.parametrize(("shape", "layout"), [((7,), {}), ((5, 3), {"axis": -1, "block_size": 3})])
def test_scales_for_each_index_or_block(shape, layout):
    scale, zero = Const(abs(random(*shape)) / 20), Const(octets(*shape, dtype=np.int8))
    check_op("QuantizeLinear", random(5, 7), scale, zero, opset=21, **layout)
    check_op("DequantizeLinear", octets(5, 7, dtype=np.int8), scale, zero, opset=21, **layout)


@pytest.mark.parametrize("x", [random(5, 7), abs(random(9)), f32([0, 0])])
def test_dynamic_quantisation(x):
    check_op("DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
def test_integer_product_with_zero_points_for_rows_and_columns(left, right):
    a, b = octets(2, 5, 37, dtype=left), octets(37, 19, dtype=right)
    a_zero, b_zero = octets(2, 5, 1, dtype=left), octets(19, dtype=right)
    expect = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    check_op("MatMulInteger", a, Const(b), a_zero, b_zero, expect=expect, forms=["dynamic"])


def test_integer_product_of_a_vector_without_zero_points():
    a, b = octets(9), octets(9, 4, dtype=np.int8)
    check_op("MatMulInteger", a, b, expect=a.astype(np.int32) @ b)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("group", "filters"), [(1, 5), (2, 6), (4, 4)])
def test_quantised_convolution_pads_with_the_zero_point(group, filters):
    x, weights = (octets(2, 4, 6, 7), f32(0.02), octets()), octets(filters, 4 // group, 3, 2, dtype=np.int8)
    filtering = map(Const, (weights, abs(random(filters)) / 100, np.full(filters, 3, np.int8)))
    result, bias = (f32(0.1), octets(seed=1)), random(filters, dtype=np.int32)
    geometry = {"group": group, "pads": [1, 0, 2, 1], "strides": [1, 2]}
    operands = *x, *filtering, *result, bias
    # Not ONNX Runtime: without VNNI, its sums of unsigned times signed bytes saturate.
    model, inputs = op_model("QLinearConv", *operands, **geometry)
    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    check_op("QLinearConv", *operands, expect=expected, forms=["dynamic"], **geometry)


def test_scales_of_the_wrong_length_are_refused():
    with pytest.raises(tw.Error, match="must be equal"):
        run_op("QuantizeLinear", random(5, 7), random(4))


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "attributes", "is_integer"),
    [
        ("MatMul", (2, 5, 40), (40, 24), 1, {}, True),
        ("MatMul", (5, 40), (40, 24), 0, {}, False),
        ("Gemm", (5, 40), (24, 40), 0, {"transB": 1, "alpha": 2.0}, True),
        ("Conv", (2, 6, 7, 9), (20, 6, 3, 3), 0, {"pads": [1, 1, 0, 2]}, True),
    ],
)
def test_a_product_of_dequantised_tensors_is_taken_on_integers(
    op, x_shape, w_shape, axis, attributes, is_integer
):
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "a"),
        node("DequantizeLinear", "w w_scale w_zero", "b", axis=axis),
        node(op, "a b", "y", **attributes),
    ]
    constants = {
        "x_scale": f32(0.01),
        "x_zero": np.uint8(77),
        "w": octets(*w_shape, dtype=np.int8),
        "w_scale": abs(random(w_shape[axis])) / 500,
        "w_zero": random(w_shape[axis], dtype=np.int8),
    }
    inputs = {"x": octets(*x_shape)}
    source = make_model(nodes, inputs, constants)
    model = tw.compile(source)
    assert_close(list(model.run(inputs)), run_onnxruntime(source, inputs))
    products = [
        op for kernel in model.program.kernels for op in kernel.operations if op.startswith("contract")
    ]
    assert [product.endswith("i32") for product in products] == [is_integer]
