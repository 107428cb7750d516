import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_models import check_model, i64, make_model, node, random, run

from tilewright import Error

X = {"x": random(5, 3)}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("split", [None, 2, [1, 0, 4]])
def test_split_and_join(split):
    nodes = [
        node("SplitToSequence", "x split" if split else "x", "parts", keepdims=int(bool(split))),
        node("SequenceAt", "parts first", "head"),
        node("SequenceErase", "parts first", "rest"),
        node("SequenceInsert", "rest head", "turned"),
        node("SequenceInsert", "turned head last", "longer"),
        node("SequenceLength", "longer", "count"),
        node("ConcatFromSequence", "longer", "y", axis=0, new_axis=int(not split)),
    ]
    constants = {"first": 0, "last": -1} | ({"split": split} if split else {})
    check_model(make_model(nodes, X, constants, outputs=["y", "count"], shapes={"x": ["n", "m"]}), X)


def test_map():
    a, b, c = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "abc")
    nodes = [
        node("Neg", "x", "minus"),
        node("SequenceConstruct", "x minus", "both"),
        node(
            "SequenceMap",
            "both x",
            "products",
            body=helper.make_graph([node("Mul", "a b", "c")], "body", [a, b], [c]),
        ),
        node("ConcatFromSequence", "products", "y", axis=-1),
    ]
    check_model(make_model(nodes, X), X)


def test_optionals():
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, [5, 3])
    nodes = [
        node("Optional", "x", "full"),
        node("Optional", "", "empty", type=kind),
        node("OptionalHasElement", "full", "yes"),
        node("OptionalHasElement", "empty", "no"),
        node("OptionalGetElement", "full", "y"),
    ]
    check_model(make_model(nodes, X, outputs=["yes", "no", "y"], opset=15), X)


def test_a_position_fed_at_run_time():
    inputs = X | {"position": i64(-2)}
    nodes = [node("SplitToSequence", "x", "parts"), node("SequenceAt", "parts position", "y")]
    np.testing.assert_array_equal(run(make_model(nodes, inputs), inputs)[0], X["x"][3:4])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (node("SequenceAt", "list one", "y"), r"no position 1 in a sequence of 1"),
        (node("Neg", "list", "y"), "cannot be a sequence"),
        (node("SequenceLength", "x", "y"), "cannot be of type f32"),
        (node("Identity", "list", "y"), "cannot leave a model"),
    ],
)
def test_misuse(last, message):
    with pytest.raises(Error, match=message):
        run(make_model([node("SequenceConstruct", "x", "list"), last], X, {"one": 1}), X)
