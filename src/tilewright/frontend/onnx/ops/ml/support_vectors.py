"""Support vector machines, as libsvm stores them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.ops.ml import Floats, Texts, ml_op
from tilewright.frontend.onnx.ops.ml.linear import products
from tilewright.frontend.onnx.ops.ml.scores import (
    best,
    both_classes,
    class_labels,
    constant_like,
    labels_at,
    rows_of,
    transformed,
)
from tilewright.frontend.onnx.registry import Attributes, Ints
from tilewright.ir.composites import anywhere, clamp, concat, matmul, take, where
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.control import while_loop
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

MAX_SWEEPS = 100


@dataclass(frozen=True)
class Machine(Attributes):
    coefficients: Floats = ()
    rho: Floats = ()
    support_vectors: Floats = ()
    kernel_type: str = "LINEAR"
    kernel_params: Floats = ()
    post_transform: str = "NONE"

    def kernel(self, x: Tensor, count: int) -> Tensor:
        """`[rows, count]`. Distances are sums of squares, since products would cancel far from the origin."""
        check(len(self.kernel_params) in (0, 3), "kernel_params must be gamma, coef0 and degree")
        gamma, offset, degree = self.kernel_params or (0, 0, 0)
        if self.kernel_type == "RBF":
            vectors = constant_like(x, np.reshape(self.support_vectors, (count, -1)).T)
            x = x.fitted((x.shape[0], vectors.shape[0]), "the input must be as wide as a support vector")
            gaps = x.reshape((*x.shape, 1)) - vectors
            return elementwise("exp", (gaps * gaps).reduce("add", [1]) * -gamma).reshape((x.shape[0], count))
        dots = products(x, self.support_vectors, count)
        if self.kernel_type == "LINEAR":
            return dots
        check(self.kernel_type in ("POLY", "SIGMOID"), f"unknown kernel_type '{self.kernel_type}'")
        dots = dots * gamma + offset
        return elementwise("pow", dots, degree) if self.kernel_type == "POLY" else elementwise("tanh", dots)


@ml_op("SVMRegressor", since=1)
def svm_regressor(x: Tensor, *, machine: Machine, n_supports: int = 0, one_class: int = 0) -> Tensor:
    """ONNX Runtime applies no `post_transform` here."""
    check(machine.rho, "it has no rho")
    features = machine.kernel(rows_of(x), n_supports) if n_supports > 0 else rows_of(x)
    score = products(features, machine.coefficients, 1) + machine.rho[0]
    return (score > 0).cast(score.dtype) * 2 - 1 if one_class else score


@ml_op("SVMClassifier", since=1)
def svm_classifier(
    x: Tensor,
    *,
    machine: Machine,
    vectors_per_class: Ints = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Texts = (),
) -> Sequence[Value]:
    """Each pair of classes has a score, and votes. The label follows the votes, not the probabilities."""
    x, labels = rows_of(x), class_labels(classlabels_ints, classlabels_strings)
    classes, count, transform = len(labels), sum(vectors_per_class), machine.post_transform
    check(machine.rho, "it has no rho")
    if not count:
        scores = products(x, machine.coefficients, classes) + machine.rho[0]
        chosen, top = best(scores), scores.reduce("max", [1])
        if classes == 2 and not prob_a:
            chosen = where(top >= 0.5 if min(machine.coefficients) >= 0 else top > 0, 1, chosen)
        return labels_at(chosen, labels), transformed(scores, transform)
    check(
        len(vectors_per_class) == classes > 1, "vectors_per_class must have a count for each of its classes"
    )
    check(len(machine.rho) == classes * (classes - 1) // 2, "rho must have a number for each pair of classes")
    check(len(machine.coefficients) == (classes - 1) * count, "the coefficients do not suit the vectors")
    first, second = np.triu_indices(classes, 1)
    owners = np.repeat(np.arange(classes), vectors_per_class)[:, None]
    listed = np.array(machine.coefficients, np.float32).reshape(-1, count).T
    weights = np.where(
        owners == first, listed[:, second - 1], np.where(owners == second, listed[:, first], 0)
    )
    scores = matmul(machine.kernel(x, count), constant_like(x, weights)) + constant_like(x, machine.rho)
    wins = constant_like(x, np.eye(classes)[first] - np.eye(classes)[second])
    votes = matmul((scores > 0).cast(x.dtype), wins) + constant_like(x, np.arange(classes))
    label = labels_at(best(votes), labels)
    if prob_a:
        check(len(prob_a) == len(prob_b) == len(first), "prob_a and prob_b need a number for each pair")
        odds = logistic(-(scores * constant_like(x, prob_a) + constant_like(x, prob_b)))
        return label, transformed(_coupled(clamp(odds, 1e-7, 1 - 1e-7), classes), transform)
    if classes == 2:
        return label, both_classes(scores, transform, is_probability=transform != "NONE")
    return label, transformed(scores, transform)


def _coupled(odds: Tensor, classes: int) -> Tensor:
    """The probabilities of classes from those of pairs, by the second method of Wu, Lin and Weng.

    It minimises `p Q p` one class at a time. Each row stops where libsvm would, well short of the minimum.
    """
    builder, (first, second) = odds.builder, np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    # Rows are the last axis from here on, so that vectors are full however few the classes.
    beats = take(concat([odds, 1 - odds], 1).pad((0, 0), (0, 1)).move_axis(0, 1), builder.constant(places), 0)
    diagonal, is_own = (beats * beats).reduce("add", [0]), np.eye(classes, dtype=bool)[..., None]
    matrix = where(builder.constant(is_own), diagonal, -beats * beats.transpose((1, 0, 2)))

    def residuals(shares: Tensor) -> Tensor:
        slopes = (matrix * shares).reduce("add", [1]).reshape(shares.shape)
        return (slopes * shares).reduce("add", [0]) - slopes

    def is_rough(shares: Tensor) -> Tensor:
        return elementwise("abs", residuals(shares)).reduce("max", [0]) >= 0.005 / classes

    def sweep(number: Tensor, shares: Tensor, rough: Tensor) -> list[Tensor]:
        better = shares
        for chosen in is_own:
            better += where(builder.constant(chosen), residuals(better) / diagonal.reshape(shares.shape), 0)
            better /= better.reduce("add", [0])
        shares = where(rough, better, shares)
        return [number + 1, shares, is_rough(shares)]

    even = builder.scalar(1 / classes, odds.dtype).broadcast_to((classes, odds.shape[0]))
    start = [builder.scalar(0, DType.i64), even, is_rough(even)]
    _, shares, _ = while_loop(lambda number, _, rough: (number < MAX_SWEEPS) & anywhere(rough), sweep, start)
    return shares.move_axis(0, 1)
