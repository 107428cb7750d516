import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.onnx_models import Const, check_model, check_op, f32, i64, make_model, node, random


@pytest.mark.parametrize(
    "value",
    [
        {"value": numpy_helper.from_array(random(9, 11))},
        {"value": helper.make_tensor("", 10, [2], [1.5, -2])},
        {"value_float": 1.5},
        {"value_floats": [1.5, 2.0]},
        {"value_int": 3},
        {"value_ints": [3, 4]},
    ],
)
def test_constant(value):
    check_op("Constant", forms=["static"], **value)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constant(indices):
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (f32([7, 8]), i64(indices))), [2, 3])
    check_op("Constant", sparse_value=sparse, expect=f32([[0, 7, 0], [0, 0, 8]]))


@pytest.mark.parametrize("shape", [[], [0], [9, 11]])
def test_constant_of_shape(shape):
    check_op("ConstantOfShape", shape)
    check_op("ConstantOfShape", shape, value=numpy_helper.from_array(i64([7])))


@pytest.mark.parametrize("span", [{}, {"start": -2}, {"start": 1, "end": 9}, {"start": 2, "end": 1}])
def test_shape(span):
    check_op("Shape", random(2, 3, 4), **span)


def test_size():
    check_op("Size", random(2, 3, 4))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("span", [(3, 9, 3), (10, 4, -4), (5, 1, 1), (0, 100, 1)])
def test_range(dtype, span):
    check_op("Range", *(Const(np.array(value, dtype)) for value in span), forms=["static"])


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 0)])
def test_shape_arithmetic_on_symbolic_sizes(shape):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Range", "length one minus_two", "down"),
        node("Add", "length one", "more"),
        node("Mod", "more three", "rest"),
        node("Range", "rest more one", "up"),
        node("ConstantOfShape", "shape", "zeros"),
        node("Concat", "minus_one shape", "wanted", axis=0),
        node("Equal", "wanted minus_one", "keep"),
        node("Where", "keep one wanted", "target"),
        node("Expand", "three target", "expanded"),
    ]
    inputs, constants = {"x": random(*shape)}, {"one": 1, "three": 3, "minus_two": -2, "minus_one": [-1]}
    outputs = ["down", "up", "zeros", "expanded"]
    check_model(make_model(nodes, inputs, constants, outputs=outputs, shapes={"x": ["b", "s"]}), inputs)


@pytest.mark.parametrize(("opset", "last"), [(9, [5, 5, 5]), (11, [5, 5, 7])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, last):
    expected = i64([[5, 7, 5], [5, 5, 5], last]).T
    check_op("OneHot", i64([1, 3, -1]), 3, i64([5, 7]), axis=0, opset=opset, expect=expected)
