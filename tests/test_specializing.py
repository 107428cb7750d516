import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_models import i64, make_model, node, random

import tilewright as tw
from tilewright import specializing

X = random(2, 3, 4)


def reduction(**options):
    nodes = [node("ReduceSum", "x axes", "y", keepdims=0)]
    return make_model(nodes, {"x": X, "axes": i64([0])}, **options)


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows with each compile."""
    made, compile_module = [], specializing.compile_module
    monkeypatch.setattr(specializing, "compile_module", lambda *a: made.append(1) or compile_module(*a))
    return made


def test_each_value_compiles_once_and_other_sizes_stay_dynamic(compiles):
    model = tw.compile(reduction(shapes={"x": ("rows", 3, 4), "axes": ("count",)}))
    compiles.clear()
    for x, axes in [(X, [1]), (X, [0, 2]), (random(5, 3, 4), [1]), (X, [0, 2])]:
        np.testing.assert_allclose(model(x, axes=i64(axes))["y"], x.sum(tuple(axes)), 1e-5, 1e-5)
    assert len(compiles) == 2


def test_the_cache_is_bounded(compiles, monkeypatch):
    monkeypatch.setattr(specializing, "CACHED_VARIANTS", 2)
    model = tw.compile(reduction())
    compiles.clear()
    for axis in (0, 1, 2, 2, 0):
        model(X, i64([axis]))
    assert len(compiles) == 4


def test_inputs_that_later_ops_need_are_found():
    nodes = [node("ReduceSum", "x first", "a"), node("ReduceMax", "a second", "y")]
    model = tw.compile(make_model(nodes, {"x": X, "first": i64([0]), "second": i64([0])}))
    for second in (1, 2):
        expected = X.sum(0, keepdims=True).max(second, keepdims=True)
        out = np.empty_like(expected)
        model.run({"x": X, "first": i64([0]), "second": i64([second])}, out=[out])
        np.testing.assert_allclose(out, expected, 1e-5, 1e-5)


def test_a_size_that_decides_the_rank():
    model = tw.compile(make_model([node("Squeeze", "x", "y")], {"x": X}, shapes={"x": ("rows", 3, 4)}))
    assert [model(x)[0].shape for x in (X, X[:1])] == [(2, 3, 4), (3, 4)]


def test_the_signature_is_what_the_model_declares():
    source = reduction(shapes={"x": ("rows", 3, 4)})
    assert [(o.name, o.dtype, o.shape) for o in tw.compile(source).outputs] == [("y", None, None)]
    source.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, "n"]))
    model = tw.compile(source, shapes={"rows": range(1, 3)})
    assert [(i.name, i.shape) for i in model.inputs] == [("x", ("rows", 3, 4)), ("axes", (1,))]
    assert [(o.name, o.dtype, o.shape) for o in model.outputs] == [("y", np.float32, ("?", "n"))]
    with pytest.raises(tw.Error, match="rows must be at most 2"):
        model(random(3, 3, 4), i64([0]))


def test_threads_get_their_own_results():
    model = tw.compile(reduction())
    axes = [0, 1, 2] * 3
    with ThreadPoolExecutor(4) as pool:
        for axis, (y,) in zip(axes, pool.map(lambda axis: model(X, i64([axis])), axes), strict=True):
            np.testing.assert_allclose(y, X.sum(axis), 1e-5, 1e-5)


def test_the_source_may_change_after_compiling(tmp_path):
    source, path = reduction(), tmp_path / "sum.ONNX"
    onnx.save(source, path, format="protobuf")
    models = tw.compile(source), tw.compile(path)
    source.Clear()
    os.remove(path)
    for model in models:
        np.testing.assert_allclose(model(X, i64([1]))[0], X.sum(1), 1e-5, 1e-5)


def with_external_weights(path, w):
    """The sum of (x * w + w) * w, with w as an initializer, as a Constant and in a branch."""
    result = helper.make_tensor_value_info("q", TensorProto.FLOAT, None)
    branch = helper.make_graph(
        [node("Mul", "p v", "q")], "b", [], [result], [numpy_helper.from_array(w, "v")]
    )
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(w, "value")),
        node("Mul", "x w", "m"),
        node("Add", "m c", "p"),
        node("If", "go", "r", then_branch=branch, else_branch=branch),
        node("ReduceSum", "r axes", "y", keepdims=0),
    ]
    source = make_model(nodes, {"x": w, "axes": i64([0]), "go": np.array(True)}, {"w": w})
    (path.parent / "w.bin").unlink(missing_ok=True)
    onnx.save(
        source, path, save_as_external_data=True, location="w.bin", size_threshold=0, convert_attribute=True
    )
    assert (path.parent / "w.bin").stat().st_size >= 4 * w.nbytes


@pytest.mark.parametrize("shape", [(2, 3), (40, 70)])
def test_external_weights_are_read_once(tmp_path, monkeypatch, shape):
    x, w, path = random(*shape), random(*shape, seed=1), tmp_path / "m.onnx"
    with_external_weights(path, w)
    monkeypatch.chdir(tmp_path)
    model = tw.compile("m.onnx")
    monkeypatch.chdir("/")
    with_external_weights(path, -w)
    np.testing.assert_allclose(model(x, i64([0]), np.array(True))[0], ((x * w + w) * w).sum(0), 1e-4, 1e-4)
    os.remove(tmp_path / "w.bin")
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each(x, i64([1]), np.array(True))[0], ((x * w + w) * w).sum(1), 1e-4, 1e-4)


def test_only_weights_that_are_used_must_exist(tmp_path):
    source = reduction()
    lost = source.graph.initializer.add(name="lost", data_type=TensorProto.FLOAT, dims=[3])
    lost.data_location = TensorProto.EXTERNAL
    lost.external_data.add(key="location", value="absent.bin")
    onnx.save(source, tmp_path / "m.onnx")
    np.testing.assert_allclose(tw.compile(tmp_path / "m.onnx")(X, i64([2]))[0], X.sum(2), 1e-5, 1e-5)
    source.graph.node.append(node("Add", "y lost", "z"))
    onnx.save(source, tmp_path / "m.onnx")
    with pytest.raises(tw.Error, match=r"absent\.bin' is missing"):
        tw.compile(tmp_path / "m.onnx")


def test_the_shapes_may_change_after_compiling():
    shapes = {"x": [2, 3, 4]}
    model = tw.compile(reduction(shapes={"x": ("rows", 3, 4)}), shapes=shapes)
    shapes["x"][0] = 9
    np.testing.assert_allclose(model(X, i64([1]))[0], X.sum(1), 1e-5, 1e-5)


def test_a_bad_value_is_an_error_and_the_model_still_works():
    model = tw.compile(reduction())
    with pytest.raises(tw.Error, match="ReduceSum"):
        model(X, i64([7]))
    assert model(X, i64([0]))[0].shape == (3, 4)


def test_saving_names_the_input(tmp_path):
    with pytest.raises(tw.Error, match=r"cannot save.*input 'axes'"):
        tw.compile(reduction()).save(tmp_path / "sum.twm")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("options", [{"target": "abacus"}, {"precision": "f7"}, {"threads": 0}])
def test_bad_settings_are_refused_when_compiling(options):
    with pytest.raises(tw.Error, match=str(*options.values())):
        tw.compile(reduction(), **options)


def test_unsupported_ops_are_refused_when_compiling():
    source = reduction()
    source.graph.node.append(node("Mystery", "y", "z"))
    with pytest.raises(tw.Error, match="op Mystery"):
        tw.compile(source)
