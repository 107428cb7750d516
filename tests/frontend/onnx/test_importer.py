import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.onnx_models import Const, check_model, i64, make_model, node, op_model, random, run

from tilewright.base.errors import Error
from tilewright.frontend.onnx import import_onnx
from tilewright.frontend.specialization import NeedsValuesError
from tilewright.ir.dialects.graph import ModelOp, PrimitiveOp, ops_of, tensor_type

X = {"x": random(2, 3)}


def graph_of(model):
    return ops_of(import_onnx(model), ModelOp)[0]


def test_an_initializer_that_an_old_file_lists_as_an_input_is_a_constant():
    model = make_model([node("Add", "x w", "y")], X | {"w": random(3)}, {"w": random(3)})
    model.ir_version = 3
    assert graph_of(model).record.inputs == ("x",)
    check_model(model, X)


def test_inputs_and_initializers_can_be_outputs():
    check_model(make_model([node("Neg", "x", "y")], X, {"w": random(3)}, outputs=["w", "x", "y"]), X)


def test_ops_are_credited_to_their_nodes():
    graph = graph_of(make_model([node("Neg", "x", "a", name="first"), node("Abs", "a", "y")], X))
    assert [op.nodes for op in graph.body.ops if isinstance(op, PrimitiveOp)] == [("first",), ("Abs_1",)]


def test_dimensions_without_a_name_are_independent():
    model = make_model([node("Neg", "x", "y")], X, shapes={"x": [None, -1, "?", "?"]})
    assert str(tensor_type(graph_of(model).body.args[0]).shape) == "(x_dim0, x_dim1, x_dim2, x_dim3)"


def test_axes_known_only_at_run_time_name_their_inputs():
    nodes = [node("Add", "a b", "axes"), node("Neg", "x", "minus"), node("Unsqueeze", "minus axes", "y")]
    with pytest.raises(NeedsValuesError, match=r"node 'Unsqueeze_2'.*'axes'.*input 'a'") as caught:
        import_onnx(make_model(nodes, X | {"a": i64([1, 1]), "b": i64([2, 1])}))
    assert caught.value.inputs == ("a", "b")


def test_axes_that_depend_on_a_size_work_once_it_is_pinned():
    nodes = [node("Shape", "x", "axes", end=1), node("Unsqueeze", "x axes", "y")]
    model = make_model(nodes, X, shapes={"x": ["n", 3]})
    with pytest.raises(NeedsValuesError) as caught:
        import_onnx(model)
    assert (caught.value.inputs, caught.value.symbols) == ((), ("n",))
    assert "[2, 3, 1]" in str(import_onnx(model, {"n": 2}))


def test_all_that_is_unsupported_is_listed_at_once():
    nodes = [
        node("Frobnicate", "x", "a", name="one"),
        node("Frobnicate", "a", "b"),
        node("Relu", "b", "c", domain="com.example", name="three"),
        node("Cast", "c", "d", to=TensorProto.COMPLEX64, name="four"),
        node("Relu", "d", "e", leak=0.1, name="five"),
        node("Gelu", "e", "f", name="six"),
        node("Reshape", "f w", "y", allowzero=1, name="seven"),
    ]
    model = make_model(nodes, X, {"w": np.ones(2, np.complex128)}, opset=13)
    model.graph.input.append(helper.make_tensor_value_info("text", TensorProto.STRING, [1]))
    model.graph.input.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, [1]))
    with pytest.raises(Error) as caught:
        import_onnx(model)
    assert str(caught.value).split("\nGive a missing op")[0].split("\n  ")[1:] == [
        "attribute 'allowzero' of Reshape in opset 13: node 'seven'",
        "attribute 'leak' of Relu in opset 13: node 'five'",
        "op Frobnicate: node 'one', node 'Frobnicate_1'",
        "op com.example.Relu: node 'three'",
        "type complex128: node 'seven'",
        "type complex64: node 'four'",
        "type sequence: input 'list'",
        "type string: input 'text'",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "op Add in opset 6"), (999, "newest supported")])
def test_opsets_out_of_reach(opset, message):
    with pytest.raises(Error, match=message):
        import_onnx(make_model([node("Add", "x x", "y")], X, opset=opset))


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Add", [random(2)], {}, "cannot have 1 inputs"),
        ("Add", [random(2), None], {}, "'B' is missing"),
        ("Add", [random(2), random(3)], {}, "2 and 3"),
        ("Add", [random(2), i64([1])], {}, "'B' is i64"),
        ("Sigmoid", [i64([1])], {}, "cannot be of type i64"),
        ("Relu", [random(2)], {"outputs": 2}, "cannot have 2 outputs"),
        ("Concat", [random(2)], {}, "'axis' is missing"),
        ("Concat", [random(2)], {"axis": 0.0}, "must be of type INT"),
        ("Softmax", [random(2)], {"axis": 1}, "no axis 1"),
        ("Transpose", [random(2, 3)], {"perm": [0, 0]}, "not a permutation"),
        ("Reshape", [random(2, 3), [-1, -1]], {}, "cannot work out"),
        ("Reshape", [random(2, 3), [-2, -3]], {}, "cannot be -2"),
        ("Reshape", [random(2, 3), [4, -1]], {}, "6 and 4"),
        ("Squeeze", [random(2, 3), [0]], {}, "squeezed axis"),
        ("Slice", [random(4), [0], [4], [0], [0]], {}, "step cannot be 0"),
        ("Split", [random(5), [2, 2]], {"outputs": 2}, "4 and 5"),
        ("Pad", [random(2), [-2, -1]], {}, "cannot be -1"),
        ("Pad", [random(0), [1, 1]], {"mode": "edge"}, "axis to pad"),
        ("Gather", [random(2), [2] * 70], {}, "out of range"),
        ("Gemm", [random(2, 3), random(3, 1), random(2, 4)], {}, "4 and 1"),
        ("Conv", [random(1, 3, 5), Const(random(2, 4, 3))], {}, "same channels"),
        ("MaxPool", [random(1, 3, 5)], {"kernel_shape": [2], "strides": [0]}, "must be positive"),
        ("Range", [0, 5, 0], {}, "cannot be 0"),
    ],
)
def test_a_malformed_node_is_named(op, operands, attributes, message):
    with pytest.raises(Error, match=rf"node 'it' \({op}\).*{message}"):
        import_onnx(op_model(op, *operands, **attributes)[0])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Neg", "ghost", "y")], "'ghost' is not an input"),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "'y' is defined twice"),
    ],
)
def test_a_malformed_graph(nodes, message):
    with pytest.raises(Error, match=message):
        import_onnx(make_model(nodes, X))


def test_symbolic_sizes_that_disagree_fail_the_run():
    inputs = {"a": random(3), "b": random(4)}
    with pytest.raises(Error, match="must be equal"):
        run(make_model([node("Add", "a b", "y")], inputs, shapes={"a": ["m"], "b": ["n"]}), inputs)


def test_damaged_files_raise_only_errors(tmp_path):
    nodes = [
        node("Conv", "x w", "a", pads=[1, 1], strides=[2]),
        node("Slice", "a begin end", "b"),
        node("Constant", "", "shape", value=onnx.numpy_helper.from_array(i64([0, -1]))),
        node("Reshape", "b shape", "c"),
        node("Softmax", "c", "y", axis=1),
    ]
    constants = {"w": random(1, 2, 2), "begin": [0], "end": [2]}
    data = make_model(nodes, {"x": random(2, 2, 5)}, constants, shapes={"x": ["n", 2, 5]}).SerializeToString()
    generator, path, refused = np.random.default_rng(0), tmp_path / "model.onnx", 0
    for position in range(len(data)):
        path.write_bytes(data[:position] + generator.bytes(1) + data[position + 1 :])
        try:
            import_onnx(path).verify()
        except Error:
            refused += 1
    assert refused > len(data) // 2
