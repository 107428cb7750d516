"""Ensembles of decision trees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.ops.ml import Floats, Texts, ml_op
from tilewright.frontend.onnx.ops.ml.scores import (
    TRANSFORMS,
    best,
    both_classes,
    class_labels,
    constant_like,
    labels_at,
    rows_of,
    transformed,
)
from tilewright.frontend.onnx.ops.ml.tree_nodes import MODES, Tests
from tilewright.frontend.onnx.registry import Attributes, Ints
from tilewright.ir.composites import concat, where
from tilewright.ir.composites.forests import Ensemble, Votes
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
"""In the order in which opset 5 numbers them."""


def _integers(values: Ints) -> Array:
    return np.array(values, np.int64)


def _numbers(like: Tensor, listed: Floats, tensor: Tensor | None) -> Array:
    return np.array(tensor.known if tensor else listed, like.dtype.numpy).ravel()


def _flags(listed: Ints, count: int) -> Array:
    return np.pad(_integers(listed[:count]) == 1, (0, max(count - len(listed), 0)))


def _features(x: Tensor, values: Tensor | None) -> Tensor:
    return rows_of(x, DType.f64 if DType.f64 in (x.dtype, values and values.dtype) else DType.f32)


@dataclass(frozen=True)
class Nodes(Attributes):
    """Branches and leaves, each named by its tree and a number. A tree's first is its root."""

    nodes_treeids: Ints = ()
    nodes_nodeids: Ints = ()
    nodes_modes: Texts = ()
    nodes_featureids: Ints = ()
    nodes_values: Floats = ()
    nodes_values_as_tensor: Tensor | None = None
    nodes_truenodeids: Ints = ()
    nodes_falsenodeids: Ints = ()
    nodes_missing_value_tracks_true: Ints = ()
    nodes_hitrates: Floats = ()
    nodes_hitrates_as_tensor: Tensor | None = None
    """Only hints."""
    base_values: Floats = ()
    base_values_as_tensor: Tensor | None = None
    post_transform: str = "NONE"

    def read(
        self, x: Tensor, trees: Ints, nodes: Ints, targets: Ints, listed: Floats, tensor: Tensor | None
    ) -> tuple[Ensemble, Votes, Array]:
        """With the votes that are listed here, and the base values. A branch's votes never count."""
        x = _features(x, self.nodes_values_as_tensor)
        values, weights = (
            _numbers(x, self.nodes_values, self.nodes_values_as_tensor),
            _numbers(x, listed, tensor),
        )
        numbered = {name: mode for mode, name in enumerate(["LEAF", *MODES], -1)}
        check(set(self.nodes_modes) <= numbered.keys(), "a node has an unknown mode")
        modes = _integers(tuple(map(numbered.__getitem__, self.nodes_modes)))
        lists = self.nodes_treeids, self.nodes_nodeids, self.nodes_featureids
        owners, own, features = map(_integers, lists)
        children = [_integers(self.nodes_truenodeids), _integers(self.nodes_falsenodeids)]
        lengths = set(map(len, [*lists, *children, values, modes]))
        check(len(lengths) == 1 and len(modes), "its lists of nodes are empty or differ in length")
        check(
            len(set(map(len, [trees, nodes, targets, weights]))) == 1, "its lists of weights differ in length"
        )
        is_branch = modes >= 0
        numbers = np.where(is_branch, np.cumsum(is_branch, dtype=int) - 1, -np.cumsum(~is_branch, dtype=int))
        order = np.argsort(names := (owners << 32) + own, kind="stable")
        names = names[order]
        check(np.diff(names).all(), "two nodes of a tree have the same number")

        def found(tree: Array, node: Array) -> Array:
            places = np.searchsorted(names, wanted := (tree << 32) + node).clip(max=len(names) - 1)
            check((names[places] == wanted).all(), "a tree names a node that it lacks")
            return np.asarray(numbers[order[places]])

        tracks = _flags(self.nodes_missing_value_tracks_true, len(modes))
        tests = Tests(
            *(each[is_branch] for each in (modes, features, values, tracks)),
            *(found(owners[is_branch], each[is_branch]) for each in children),
        )
        roots = numbers[np.diff(owners, prepend=~owners[0]) != 0]
        ensemble = Ensemble(x, tests.branches(values[:0]), roots, int((~is_branch).sum()))
        leaves = ~found(_integers(trees), _integers(nodes))
        votes = Votes(*(each[leaves >= 0] for each in (leaves, _integers(targets), weights)))
        return ensemble, votes, _numbers(x, self.base_values, self.base_values_as_tensor)


def _aggregated(ensemble: Ensemble, votes: Votes, targets: int, function: str, base: Array) -> Tensor:
    """Of several targets, one that no leaf has voted for is 0, without its base value."""
    check(function in AGGREGATES, f"unknown aggregate_function '{function}'")
    check(targets > 0, "n_targets must be positive")
    if targets == 1:  # Only a leaf's first weight counts then, and skl2onnx's `decision_leaf` relies on that.
        firsts = np.unique(votes.leaf, return_index=True)[1]
        votes = Votes(votes.leaf[firsts], votes.target[firsts], votes.weight[firsts])
    totals = ensemble.combined(AGGREGATES[function], votes, targets)
    check(len(base) in (0, targets), "there must be a base value for each target")
    totals = totals / len(ensemble.roots) if function == "AVERAGE" else totals
    totals = totals + constant_like(totals, base) if len(base) else totals
    if function in ("MIN", "MAX") or (len(base) and targets > 1):
        return where(ensemble.voted(votes, targets), totals, float(base.sum()) if targets == 1 else 0)
    return totals


@ml_op("TreeEnsembleRegressor", since=1)
def tree_regressor(
    x: Tensor,
    *,
    nodes: Nodes,
    n_targets: int = 0,
    aggregate_function: str = "SUM",
    target_treeids: Ints = (),
    target_nodeids: Ints = (),
    target_ids: Ints = (),
    target_weights: Floats = (),
    target_weights_as_tensor: Tensor | None = None,
) -> Tensor:
    ensemble, votes, base = nodes.read(
        x, target_treeids, target_nodeids, target_ids, target_weights, target_weights_as_tensor
    )
    scores = _aggregated(ensemble, votes, n_targets, aggregate_function, base)
    return transformed(scores, nodes.post_transform).cast(DType.f32)


@ml_op("TreeEnsembleClassifier", since=1)
def tree_classifier(
    x: Tensor,
    *,
    nodes: Nodes,
    classlabels_int64s: Ints = (),
    classlabels_strings: Texts = (),
    class_treeids: Ints = (),
    class_nodeids: Ints = (),
    class_ids: Ints = (),
    class_weights: Floats = (),
    class_weights_as_tensor: Tensor | None = None,
) -> Sequence[Value]:
    labels, transform = class_labels(classlabels_int64s, classlabels_strings), nodes.post_transform
    ensemble, votes, base = nodes.read(
        x, class_treeids, class_nodeids, class_ids, class_weights, class_weights_as_tensor
    )
    check(len(base) <= len(labels), "it has more base values than classes")
    if len(labels) == 2:
        is_second, scores = _two_classes(ensemble, votes, base, transform)
        is_named = classlabels_strings or len(set(class_ids)) == 1  # Otherwise ONNX Runtime gives 0 or 1.
        return labels_at(is_second, labels if is_named else (0, 1)), scores.cast(DType.f32)
    scores = ensemble.combined("add", votes, len(labels))
    if len(base):
        scores += constant_like(scores, np.pad(base, (0, len(labels) - len(base))))
    candidates = scores
    if len(base) < len(labels):
        has_base = x.builder.constant(np.arange(len(labels)) < len(base))
        candidates = where(ensemble.voted(votes, len(labels)) | has_base, scores, -math.inf)
    return labels_at(best(candidates), labels), transformed(scores, transform).cast(DType.f32)


def _two_classes(ensemble: Ensemble, votes: Votes, base: Array, transform: str) -> tuple[Tensor, Tensor]:
    """Whether the label is the second, and the scores.

    Converters mostly list the second class's weights alone, under the first's number. If none is negative,
    they add up to a probability.
    """
    is_probability = len(np.unique(votes.target)) == 1 and bool((votes.weight >= 0).all())
    limit = 0.5 if is_probability else 0
    if not votes.target.any() and len(base) < 2:
        score = ensemble.combined("add", votes, 1) + base.sum()
        return score > limit, both_classes(score, transform, is_probability)
    totals, voted = ensemble.combined("add", votes, 2), ensemble.voted(votes, 2)
    first, second, has_second = totals.slice(1, 0, 1), totals.slice(1, 1, 1), voted.slice(1, 1, 1)
    if len(base) == 2:
        second = first + base[1]
        first = where(has_second, -second, first + base[0])
    else:
        first += base.sum()
    scores = transformed(where(voted, concat([first, second], 1), 0), transform)
    if len(base) < 2 and not np.all(has_second.known):
        scores = where(has_second, scores, both_classes(first, transform, is_probability))
    return where(has_second, second, first) > limit, scores


@ml_op("TreeEnsemble", since=5)
def tree_ensemble(
    x: Tensor,
    *,
    tree_roots: Ints,
    nodes_modes: Tensor,
    nodes_featureids: Ints,
    nodes_splits: Tensor,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Tensor,
    n_targets: int = 0,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Tensor | None = None,
    membership_values: Tensor | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    check(aggregate_function in range(len(AGGREGATES)), f"unknown aggregate_function {aggregate_function}")
    check(post_transform in range(len(TRANSFORMS)), f"unknown post_transform {post_transform}")
    rows = _features(x, nodes_splits)
    values, weights, members = (
        _numbers(rows, (), each) for each in (nodes_splits, leaf_weights, membership_values)
    )
    check(len(weights) == len(leaf_targetids), "its lists of leaves differ in length")

    def children(numbers: Ints, are_leaves: Ints) -> Array:
        valid = len(numbers) == len(are_leaves) and min(numbers, default=0) >= 0
        check(
            valid and max(numbers, default=0) < max(len(values), len(weights)),
            "its lists of children are damaged",
        )
        return np.where(_integers(are_leaves), ~_integers(numbers), _integers(numbers))

    tests = Tests(
        np.asarray(nodes_modes.known).ravel(),
        _integers(nodes_featureids),
        values,
        _flags(nodes_missing_value_tracks_true, len(values)),
        children(nodes_truenodeids, nodes_trueleafs),
        children(nodes_falsenodeids, nodes_falseleafs),
    )
    ensemble = Ensemble(rows, tests.branches(members), _integers(tree_roots), len(weights))
    votes = Votes(np.arange(len(weights)), _integers(leaf_targetids), weights)
    scores = _aggregated(ensemble, votes, n_targets, list(AGGREGATES)[aggregate_function], weights[:0])
    return transformed(scores, list(TRANSFORMS)[post_transform]).cast(x.dtype)
