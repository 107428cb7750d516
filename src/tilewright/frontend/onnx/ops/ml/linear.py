"""Linear models."""

from collections.abc import Sequence

import numpy as np

from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.ops.ml import Floats, Texts, ml_op
from tilewright.frontend.onnx.ops.ml.scores import (
    best,
    both_classes,
    class_labels,
    constant_like,
    labels_at,
    rows_of,
    transformed,
)
from tilewright.frontend.onnx.registry import Ints
from tilewright.ir.composites import matmul
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


def products(x: Tensor, numbers: Floats, count: int) -> Tensor:
    """Of each row with each of `count` vectors that are listed in one run."""
    check(count > 0 and numbers and len(numbers) % count == 0, f"its numbers do not make {count} vectors")
    return matmul(x, constant_like(x, np.reshape(numbers, (count, -1)).T))


@ml_op("LinearRegressor", since=1)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    scores = products(rows_of(x), coefficients, targets)
    if len(intercepts) == targets:
        scores += constant_like(scores, intercepts)
    return transformed(scores, post_transform)


@ml_op("LinearClassifier", since=1)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Texts = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Sequence[Value]:
    """`multi_class` only tells how it was trained."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    scores = products(rows_of(x), coefficients, len(intercepts) or len(labels))
    if intercepts:
        scores += constant_like(scores, intercepts)
    if scores.shape[1] != 1:
        check(scores.shape[1] == len(labels), "there must be an intercept for each label")
        return labels_at(best(scores), labels), transformed(scores, post_transform)
    if len(labels) == 2:
        return labels_at(scores > 0, labels), both_classes(scores, post_transform, is_probability=True)
    return labels_at(scores > 0, ("0", "1") if classlabels_strings else (0, 1)), transformed(
        scores, post_transform
    )
