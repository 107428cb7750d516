import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.graphs import GPU_TARGETS
from support.ml_models import assert_same, check_meaning, check_ml, ml_graph, ml_model, ml_node, table
from support.onnx_models import f32, i64, node, random, run_onnxruntime

import tilewright as tw

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
X = random(37, 5)


def numbers(count, seed=0):
    return random(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_linear_regressor(transform, targets):
    weights = {"coefficients": numbers(5 * targets), "intercepts": numbers(targets)}
    check_meaning("LinearRegressor", X, targets=targets, post_transform=transform, **weights)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize(("scores", "labels"), [(1, [4, 9]), (2, [4, 9]), (3, [5, 1, 2])])
def test_linear_classifier(transform, scores, labels):
    weights = {"coefficients": numbers(5 * scores), "intercepts": numbers(scores)}
    check_meaning("LinearClassifier", X, classlabels_ints=labels, post_transform=transform, **weights)


def test_one_row_of_another_type():
    weights = {"coefficients": numbers(15), "intercepts": numbers(3), "classlabels_ints": [0, 1, 2]}
    check_ml("LinearClassifier", random(5, dtype=np.int64), **weights)
    check_ml("LinearClassifier", table(40, dtype=np.float64), **weights)


def machine(kernel, vectors, classes=2):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3.0],
        "support_vectors": numbers(5 * vectors),
        "coefficients": numbers((classes - 1) * vectors, 1),
        "rho": numbers(classes * (classes - 1) // 2, 2),
    }


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, one_class):
    check_meaning("SVMRegressor", X, n_supports=9, one_class=one_class, **machine(kernel, 9))


def test_svms_without_support_vectors():
    plain = {"kernel_params": [0.0] * 3, "rho": [0.5]}
    check_ml("SVMRegressor", X, n_supports=0, coefficients=numbers(5), **plain)
    for labels in ([3, 4], [3, 4, 8]):
        check_ml("SVMClassifier", X, classlabels_ints=labels, coefficients=numbers(5 * len(labels)), **plain)


def test_distances_far_from_the_origin():
    far = machine("RBF", 9) | {"support_vectors": (random(45) + 1e4).tolist()}
    check_ml("SVMRegressor", X + 1e4, n_supports=9, **far)


@pytest.mark.parametrize(("kernel", "transform"), list(zip(KERNELS, TRANSFORMS, strict=True)))
@pytest.mark.parametrize("counts", [[4, 3], [2, 4, 1, 3]])
def test_svm_classifier(kernel, transform, counts):
    attributes = machine(kernel, sum(counts), len(counts)) | {"classlabels_ints": [8, 3, 5, 1][: len(counts)]}
    check_meaning("SVMClassifier", X, vectors_per_class=counts, post_transform=transform, **attributes)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("counts", "target"), [([4, 3], "cpu"), *(([2, 4, 3], t) for t in ["cpu", *GPU_TARGETS])]
)
def test_svm_probabilities(counts, target):
    attributes = machine("RBF", sum(counts), len(counts)) | {"classlabels_ints": [8, 3, 5][: len(counts)]}
    pairs, x = len(attributes["rho"]), X.copy()
    x[3, 1] = np.nan
    attributes |= {"prob_a": numbers(pairs, 3), "prob_b": numbers(pairs, 4)}
    check_ml("SVMClassifier", x, target=target, vectors_per_class=counts, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_scaling(dtype):
    x = random(9, 5, dtype=dtype)
    x[2] = 0
    check_ml("Scaler", x, offset=numbers(5), scale=numbers(5, 1))
    check_ml("Scaler", x[0], offset=[0.5], scale=[3.0])
    for norm in ("MAX", "L1", "L2"):
        check_meaning("Normalizer", x, norm=norm)


def test_imputer_and_binarizer():
    check_ml("Imputer", table(30), imputed_value_floats=numbers(5), replaced_value_float=np.nan)
    check_ml("Imputer", table(30), imputed_value_floats=[7.0])
    check_ml("Imputer", i64([[1, 2], [2, 3]]), imputed_value_int64s=[2**60 + 1, 8], replaced_value_int64=2)
    check_ml("Binarizer", X, threshold=float(X[1, 1]))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_one_hot_encoder(dtype):
    x = (3 * X).astype(dtype)
    check_ml("OneHotEncoder", x, cats_int64s=[2, -1, 0])
    strict = check_ml("OneHotEncoder", x.clip(-1, 1), cats_int64s=[1, -1, 0], zeros=0)
    with pytest.raises(tw.Error, match="one of the categories"):
        strict(x)


def test_picking_features():
    check_ml("ArrayFeatureExtractor", X[0], i64([4, 0, 4]))
    compiled = check_ml("ArrayFeatureExtractor", random(3, 2, 5), i64([1, 3]))
    for bad in (-1, 5):
        with pytest.raises(tw.Error, match="out of range"):
            compiled(random(3, 2, 5), i64([1, bad]))
    check_ml("FeatureVectorizer", X, random(37, 2), random(37, 2, 2), inputdimensions=[3, 4, 4])


def test_label_encoder():
    keys = np.random.default_rng(0).permutation(300)[:200] - 150
    check_ml("LabelEncoder", i64(range(-160, 160)), keys_int64s=keys.tolist(), values_floats=numbers(200))
    floats = {"keys_floats": [0.5, np.nan, 0.0, -np.inf], "values_int64s": [4, 5, 6, 7], "default_int64": 9}
    check_ml("LabelEncoder", table(20), version=4, **floats)
    tensors = {"keys_tensor": np.array([0.1, -2]), "values_tensor": np.array([0.3, 0.7])}
    check_ml("LabelEncoder", table(20, dtype=float), version=4, default_tensor=np.array([1.5]), **tensors)


def test_numbers_to_strings():
    x = i64([2, 0, 7, 1, -1])
    check_ml("LabelEncoder", x, version=1, classes_strings=["a", "b", "c"], default_string="?")
    check_ml("LabelEncoder", x, keys_int64s=[7, 2], values_strings=["seven", "two"])
    check_ml("CategoryMapper", x, cats_int64s=[7, 2], cats_strings=["seven", "two"], default_string="?")


def classifier_of_words():
    """As skl2onnx writes it."""
    words = {"classlabels_strings": ["ox", "émeu", 'a "cat"\n']}
    nodes = [
        ml_node("LinearClassifier", "x", "word p", coefficients=numbers(15), intercepts=numbers(3), **words),
        node("Identity", "word", "label"),
        ml_node("ZipMap", "p", "maps", **words),
    ]
    model = ml_graph(nodes, {"x": X}, outputs=["label", "maps"])
    label, maps = model.graph.output
    label.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.STRING, [None]))
    pairs = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    maps.type.CopyFrom(helper.make_sequence_type_proto(pairs))
    return model, words["classlabels_strings"]


def test_string_labels_and_maps(tmp_path):
    model, words = classifier_of_words()
    labels, maps = run_onnxruntime(model, {"x": X})
    compiled = tw.compile(model)
    compiled.save(tmp_path / "words.twm")
    for each in (compiled, tw.load(tmp_path / "words.twm"), pickle.loads(pickle.dumps(compiled))):
        assert [info.dtype for info in each.outputs] == [object, np.float32]
        assert_same(each(X), [labels, f32([[row[word] for word in words] for row in maps])])
    with pytest.raises(tw.Error, match="'label' is strings"):
        compiled.run({"x": X}, out={"label": np.empty(len(X), np.int64)})


def test_labels_that_are_picked_from_a_stored_list():
    nodes = [
        node("ArgMax", "x", "best", axis=1),
        ml_node("ArrayFeatureExtractor", "words best", "picked"),
        node("Reshape", "picked flat", "row"),
        node("Cast", "row", "label", to=TensorProto.STRING),
    ]
    model = ml_graph(nodes, {"x": X}, {"words": np.array([*"abcde"], object), "flat": i64([-1])})
    assert_same(tw.compile(model)(X), run_onnxruntime(model, {"x": X}))


def test_other_uses_of_strings_are_refused():
    model, _ = classifier_of_words()
    model.graph.node.append(node("Equal", "word word", "same"))
    with pytest.raises(tw.Error, match="only be picked out and returned"):
        tw.compile(model)
    with pytest.raises(tw.Error, match="type string: input 'x0'"):
        tw.compile(ml_model("OneHotEncoder", np.array(["a"], object), cats_strings=["a"])[0])
