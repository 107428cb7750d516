import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS
from support.ml_models import MODES, SPLITS, assert_same, check_meaning, check_ml, ml_model, table, trees
from support.onnx_models import f32, run_onnxruntime

import tilewright as tw
from tilewright.frontend.onnx.importer import import_onnx
from tilewright.graph.interpreter import interpret

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
VOTES = {
    "all": lambda count: lambda tree, leaf: range(count),
    "by tree": lambda count: lambda tree, leaf: [tree % count],
    "by leaf": lambda count: lambda tree, leaf: [leaf % count],
    "first": lambda count: lambda tree, leaf: [0],
    "last": lambda count: lambda tree, leaf: [count - 1],
}


def regressor(count=7, depth=4, targets=1, votes="all", **options):
    return {"n_targets": targets, **trees("target", count, depth, VOTES[votes](targets), **options)}


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES])
def test_modes_with_missing_values(modes):
    check_meaning("TreeEnsembleRegressor", table(300), **regressor(modes=modes, splits=[*SPLITS, np.nan]))


@pytest.mark.one_in(6)
@pytest.mark.parametrize("target", [*CPU_TARGETS, *GPU_TARGETS])
@pytest.mark.parametrize(
    ("count", "depth", "targets", "votes", "dtype"),
    [(37, 3, 1, "all", "f4"), (2, 25, 19, "all", "f4"), (11, 4, 3, "by tree", "f4"), (3, 5, 3, "all", "f8")],
)
def test_every_target(target, count, depth, targets, votes, dtype):
    attributes = regressor(count, depth, targets, votes, modes=MODES, stop=0.4 if depth > 5 else 0.2)
    compiled = check_ml("TreeEnsembleRegressor", table(131, dtype=dtype), target=target, **attributes)
    for rows in (0, 1, 7):
        model, inputs = ml_model("TreeEnsembleRegressor", table(rows, dtype=dtype), **attributes)
        assert_same(compiled.run(inputs), run_onnxruntime(model, inputs))


def chain(depth):
    """One tree that rounds its feature up to a whole number, by trying each in turn."""
    numbers = range(2 * depth + 1)
    leaves = [n for n in numbers if n % 2 or n == 2 * depth]
    return {
        "n_targets": 1,
        "nodes_treeids": [0] * len(numbers),
        "nodes_nodeids": list(numbers),
        "nodes_modes": ["LEAF" if n % 2 or n == 2 * depth else "BRANCH_LEQ" for n in numbers],
        "nodes_featureids": [0] * len(numbers),
        "nodes_values": [n / 2 for n in numbers],
        "nodes_truenodeids": [n + 1 for n in numbers],
        "nodes_falsenodeids": [n + 2 for n in numbers],
        "target_treeids": [0] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": [float(n // 2) for n in leaves],
    }


@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_walks_of_very_different_lengths(target):
    x = np.random.default_rng(0).uniform(0, 300, (50, 1)).astype(np.float32)
    compiled = check_ml("TreeEnsembleRegressor", x, target=target, **chain(300))
    np.testing.assert_array_equal(compiled(x)[0], np.ceil(x))
    assert compiled.program.weights.nbytes < 20_000


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("votes", ["all", "by tree", "by leaf", "last"])
def test_aggregates(function, votes):
    attributes = regressor(4, 3, 3, votes) | {"base_values": [0.5, -1.0, 2.0]}
    check_meaning("TreeEnsembleRegressor", table(60), aggregate_function=function, **attributes)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("targets", [1, 3])
def test_transforms(transform, targets):
    attributes = regressor(2, 3, targets, "by leaf", low=0)
    check_meaning("TreeEnsembleRegressor", table(60), post_transform=transform, atol=1e-3, **attributes)


def test_one_target_takes_the_first_weight_of_a_leaf():
    check_ml("TreeEnsembleRegressor", table(60), n_targets=1, **trees("target", 3, 3, lambda *_: [0, 0]))


def test_doubles_are_compared_as_doubles():
    attributes, x = regressor(splits=[1 + 1e-12, 1 - 1e-12]), 1 + 1e-12 * table(90, dtype=np.float64)
    for name in ("nodes_values", "target_weights"):
        attributes[f"{name}_as_tensor"] = np.array(attributes.pop(name))
    check_ml("TreeEnsembleRegressor", x, base_values_as_tensor=np.array([0.25]), **attributes)


def test_few_of_many_features_and_lone_leaves():
    check_ml("TreeEnsembleRegressor", table(20, 500), **regressor(2, 3, features=500))
    check_ml("TreeEnsembleRegressor", table(20), **regressor(3, 0))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_features(dtype):
    x = np.random.default_rng(0).integers(-3, 4, (50, 5)).astype(dtype)
    attributes = trees("class", 5, 4, VOTES["all"](3), modes=MODES)
    check_ml("TreeEnsembleClassifier", x, version=1, classlabels_int64s=[5, 3, 9], **attributes)


@pytest.mark.parametrize("votes", VOTES)
@pytest.mark.parametrize("base", [[], [0.1, -0.2, 0.0, 0.3]])
def test_classes(votes, base):
    attributes = trees("class", 3, 3, VOTES[votes](4)) | {"base_values": base, "post_transform": "SOFTMAX"}
    check_meaning("TreeEnsembleClassifier", table(80), classlabels_int64s=[7, 2, -1, 4], **attributes)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("votes", "base"),
    # With one base value and no weight for the second class, ONNX Runtime leaves that score unwritten.
    [(votes, [0.1, -0.2][:n]) for votes in VOTES for n in range(3) if (votes, n) != ("by leaf", 1)],
)
@pytest.mark.parametrize("low", [-1, 0])
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_two_classes(votes, base, low, transform):
    attributes = trees("class", 2, 3, VOTES[votes](2), low=low) | {"post_transform": transform}
    check_meaning(
        "TreeEnsembleClassifier", table(80), classlabels_int64s=[7, 2], base_values=base, **attributes
    )


def ensemble(dtype, **changes):
    """Two trees. The first asks about two sets."""
    return {
        "version": 5,
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_modes": np.array([6, 1, 6, 2], np.uint8),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": np.array([0, 0.5, 0, -1], dtype),
        "membership_values": np.array([2, -1, 0, 9, np.nan, 1, np.nan], dtype),
        "nodes_missing_value_tracks_true": [1, 0, 0, 1],
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": [0, 1, 1, 0, 0, 1],
        "leaf_weights": np.array([1, -2, 3, 4, -5, 6], dtype),
    } | changes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("number", range(4))
def test_opset_5(dtype, number):
    attributes = ensemble(dtype, aggregate_function=number, post_transform=3 * (number % 2))
    x = table(200, dtype=dtype)
    x[:, [0, 2]] = x[:, [0, 2]].round().clip(-9, 9)  # ONNX Runtime truncates what it looks for in a set.
    check_meaning("TreeEnsemble", x, **attributes)


def test_opset_5_numbers_its_transforms_as_the_standard_does():
    """ONNX Runtime has the softmax and the logistic function the other way round."""
    x = f32([[2, 0, 0, 0], [1, 0, 1, -2]])
    plain, softmax, logistic = (
        interpret(import_onnx(ml_model("TreeEnsemble", x, **ensemble("f4", post_transform=n))[0]), [x])[0]
        for n in range(3)
    )
    np.testing.assert_array_equal(plain, [[1 - 5, 0], [0, 3 + 6]])
    np.testing.assert_allclose(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), 1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), 1e-5)


def test_sets_of_any_floats():
    """ONNX Runtime takes only whole numbers."""
    members = f32([0.5, np.nextafter(np.float32(0.5), 1), -np.inf, np.nan, np.nan])
    x = np.zeros((6, 4), np.float32)
    x[:, 0] = [*members[:4], np.nextafter(np.float32(0.5), 0), np.inf]
    model, _ = ml_model("TreeEnsemble", x, **ensemble(np.float32, membership_values=members))
    np.testing.assert_array_equal(tw.compile(model)(x)[0], [[1 - 5, 0]] * 4 + [[4 - 5, 0]] * 2)


def test_the_interpreter_and_a_saved_file(tmp_path):
    attributes = trees("class", 20, 12, VOTES["all"](3), modes=MODES, stop=0.4)
    model, inputs = ml_model("TreeEnsembleClassifier", table(70), classlabels_int64s=[1, 2, 3], **attributes)
    expected = run_onnxruntime(model, inputs)
    assert_same(interpret(import_onnx(model), list(inputs.values())), expected)
    tw.compile(model).save(tmp_path / "forest.twm")
    assert_same(tw.load(tmp_path / "forest.twm").run(inputs), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [2, 0, 0, 0, 0]}, "a tree loops"),
        ({"nodes_truenodeids": [1, 0, 9, 0, 0]}, "names a node that it lacks"),
        ({"nodes_nodeids": [0, 1, 2, 3, 3]}, "the same number"),
        ({"nodes_featureids": [0, 0, 1, 0, 0]}, "all features that the trees read"),
        ({"nodes_featureids": [0, 0, -1, 0, 0]}, "cannot be negative"),
        ({"nodes_values": [1.0]}, "differ in length"),
        ({"nodes_modes": ["BRANCH"] * 5}, "unknown mode"),
        ({"target_ids": [0, 0, 1]}, "only 1 targets"),
        ({"n_targets": 2**40}, "over the limit"),
    ],
)
def test_damaged_trees_are_refused(changes, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(ml_model("TreeEnsembleRegressor", f32([[1]]), **chain(2) | changes)[0])
