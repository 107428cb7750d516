import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper
from support.onnx_models import assert_close, check_model, i64, make_model, node, random, run

from tilewright.base.errors import Error
from tilewright.frontend.onnx import import_onnx
from tilewright.graph.interpreter import interpret
from tilewright.ir.dialects.graph import ModelOp, PrimitiveOp, ops_of

X = {"x": random(2, 3)}


def function(name, inputs, nodes, opset=20, **options):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    return helper.make_function("own", name, inputs.split(), ["out"], nodes, opsets, **options)


def call(op, inputs, outputs, **attributes):
    return node(op, inputs, outputs, domain="own", **attributes)


def with_functions(nodes, *functions, inputs=X):
    model = make_model(nodes, inputs)
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("own", 1))
    return model


def referring(target, name, source):
    target.attribute.append(AttributeProto(name=name, ref_attr_name=source, type=AttributeProto.FLOAT))
    return target


def branch(*nodes):
    result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [result])


def test_attributes_pass_through_calls_or_take_their_defaults():
    leaky = function("Leaky", "x", [referring(node("LeakyRelu", "x", "out"), "alpha", "a")], attributes=["a"])
    inner = [referring(call("Leaky", "x", "out"), "a", "slope")]
    outer = function("Outer", "x", inner, attribute_protos=[helper.make_attribute("slope", 0.5)])
    nodes = [call("Outer", "x", "a", slope=3.0), call("Outer", "a", "b"), call("Leaky", "b", "y")]
    expected = np.where(X["x"] < 0, X["x"] * np.float32(3 * 0.5 * 0.01), X["x"])
    assert_close(run(with_functions(nodes, leaky, outer), X), [expected])


def test_an_input_that_is_left_out_stays_out_in_the_body():
    clip = function("Bound", "x low high", [node("Clip", "x low high", "out")])
    inputs = X | {"low": np.array(0.25, np.float32)}
    model = with_functions([call("Bound", "x low", "y")], clip, inputs=inputs)
    assert_close(run(model, inputs), [np.maximum(X["x"], 0.25)])


def test_a_function_has_its_own_opset():
    model = with_functions(
        [call("Old", "x", "y")], function("Old", "x", [node("Unsqueeze", "x", "out", axes=[0])], 11)
    )
    assert_close(run(model, X), [X["x"][None]])


def test_ops_are_credited_to_the_models_nodes_but_not_to_the_standards():
    body = [node("CenterCropPad", "x size", "out", name="crop")]
    nodes = [node("Constant", "", "size", value_ints=[1, 5]), call("Crop", "x size", "y", name="caller")]
    (graph,) = ops_of(import_onnx(with_functions(nodes, function("Crop", "x size", body))), ModelOp)
    credits = {op.nodes for op in graph.body.ops if isinstance(op, PrimitiveOp)}
    assert credits == {("Constant_0",), ("caller/crop",)}


def test_the_standards_body_takes_symbolic_sizes():
    model = make_model([node("CenterCropPad", "x size", "y")], X, {"size": [5, 2]}, shapes={"x": ["n", "m"]})
    check_model(model, X)


def test_what_is_unsupported_is_found_in_functions_and_subgraphs():
    choice = node(
        "If", "x", "y", then_branch=branch(node("Frob", "x", "a")), else_branch=branch(call("F", "x", "b"))
    )
    body = [node("Cast", "x", "c", to=TensorProto.STRING), node("Frob", "c", "out", name="deep")]
    with pytest.raises(Error) as caught:
        import_onnx(with_functions([choice, call("F", "x", "z", odd=1)], function("F", "x", body)))
    assert str(caught.value).splitlines()[1:] == [
        "  attribute 'odd' of function F: node 'F_1'",
        "  op Frob: node 'deep' in function 'F', node 'Frob_0' in node 'If_0'",
        "  type string: node 'Cast_0' in function 'F'",
        "Give a missing op a body, as an ONNX function in the model ('Your own op' in docs/models.md).",
        "Keep values of these types outside the model, for example with onnx.utils.extract_model.",
    ]


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(Error, match="nest over 40 deep in function 'F'"):
        import_onnx(with_functions([call("F", "x", "y")], function("F", "x", [call("F", "x", "out")])))


def test_calls_that_multiply_are_refused_at_once():
    levels = [
        function(f"F{n}", "x", [call(f"F{n + 1}", "x", "a"), call(f"F{n + 1}", "a", "out")])
        for n in range(35)
    ]
    with pytest.raises(Error, match="over 250,000 nodes"):
        import_onnx(
            with_functions([call("F0", "x", "y")], *levels, function("F35", "x", [node("Neg", "x", "out")]))
        )


def test_an_initializer_first_used_in_a_branch_serves_outside_it():
    branches = {
        "then_branch": branch(node("Add", "x w", "a")),
        "else_branch": branch(node("Mul", "x w", "b")),
    }
    inputs = X | {"flag": np.array(False)}
    nodes = [node("If", "flag", "c", **branches), node("Sub", "c w", "y")]
    check_model(make_model(nodes, inputs, {"w": random(2, 3, seed=1)}), inputs)


def test_given_values_are_constants_that_stay_in_the_signature():
    inputs = X | {"shape": i64([3, 2])}
    model = make_model([node("Reshape", "x shape", "y")], inputs)
    module = import_onnx(model, None, {"shape": inputs["shape"]})
    assert_close(interpret(module, list(inputs.values())), [X["x"].reshape(3, 2)])
    for values, message in [({"shape": i64([6])}, "2 and 1"), ({"size": i64([6])}, "no input 'size'")]:
        with pytest.raises(Error, match=message):
            import_onnx(model, None, values)
