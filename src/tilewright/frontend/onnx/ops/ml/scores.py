"""What predictors share: rows of features, transforms of scores, and labels."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.frontend.onnx.containers import Strings, Value
from tilewright.frontend.onnx.ops.ml import Texts, ml_op
from tilewright.frontend.onnx.registry import Ints
from tilewright.ir.composites import concat, softmax, take, where
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.composites.ordering import extreme_position
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


def rows_of(x: Tensor, dtype: DType = DType.f32) -> Tensor:
    check(x.rank in (1, 2), f"expected one or more rows of features, not the shape {x.shape}")
    return x.cast(dtype).with_rank(2)


def constant_like(like: Tensor, numbers: Sequence[float] | Array) -> Tensor:
    return like.builder.constant(np.asarray(numbers, like.dtype.numpy))


def _probit(x: Tensor) -> Tensor:
    """By Winitzki's formula for the inverse of erf, which is good to 2e-3, as in ONNX Runtime."""
    centred = 2 * x - 1
    logarithm = elementwise("log", (1 - centred) * (1 + centred))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    size = elementwise("sqrt", 2 * (elementwise("sqrt", middle * middle - logarithm / 0.147) - middle))
    return where(centred < 0, -size, size)


def _softmax_of_nonzero(x: Tensor) -> Tensor:
    powers = where(elementwise("abs", x) <= 1e-7, 0, elementwise("exp", x - x.reduce("max", [1])))
    return powers / powers.reduce("add", [1])


TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "SOFTMAX": lambda x: softmax(x, [1]),
    "LOGISTIC": logistic,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
"""In the order in which opset 5 numbers them."""


def transformed(scores: Tensor, name: str) -> Tensor:
    """A lone score takes no transform but the probit."""
    check(name in TRANSFORMS, f"unknown post_transform '{name}'")
    return TRANSFORMS[name](scores) if scores.shape[1] != 1 or name == "PROBIT" else scores


def both_classes(score: Tensor, name: str, is_probability: bool) -> Tensor:
    """The scores of two classes, from that of the second."""
    check(name in TRANSFORMS, f"unknown post_transform '{name}'")
    check(name != "PROBIT", "the probit of one score for two classes is not defined")
    if name == "LOGISTIC":
        return logistic(concat([-score, score], 1))
    return concat([1 - score if is_probability else -score, score], 1)


def best(scores: Tensor) -> Tensor:
    """The first of the largest. A NaN is never larger than what came before it."""
    first_is_nan = elementwise("not_equal", *[scores.slice(1, 0, 1)] * 2)
    numbers = where(elementwise("equal", scores, scores), scores, -math.inf)
    return where(first_is_nan, 0, extreme_position("max", numbers, 1))


def labels_at(positions: Tensor, labels: Ints | Texts) -> Value:
    """For a column of positions."""
    positions = positions.cast(DType.i64).reshape(positions.shape[:1])
    if isinstance(labels[0], str):
        return Strings(positions, tuple(map(str, labels)))
    if labels == tuple(range(len(labels))):
        return positions
    return take(positions.builder.constant(np.array(labels, np.int64)), positions, 0)


def class_labels(numbers: Ints, strings: Texts) -> Ints | Texts:
    check(numbers or strings, "it has no class labels")
    return strings or numbers


@ml_op("ZipMap", since=1)
def zip_map(x: Tensor, *, classlabels_int64s: Ints = (), classlabels_strings: Texts = ()) -> Tensor:
    """The maps stay rows, whose columns follow the labels."""
    x, count = rows_of(x), len(class_labels(classlabels_int64s, classlabels_strings))
    return x.fitted((x.shape[0], count), "there must be a score for each label")
