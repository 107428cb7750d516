"""Ops that prepare features."""

import math

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.symbolic import minimum, product
from tilewright.frontend.onnx.containers import Strings, Value
from tilewright.frontend.onnx.ops.ml import Floats, Texts, ml_op
from tilewright.frontend.onnx.ops.ml.scores import constant_like
from tilewright.frontend.onnx.registry import Ints
from tilewright.ir import primitives as p
from tilewright.ir.composites import anywhere, concat, take, where
from tilewright.ir.composites.mathematics import is_nan
from tilewright.ir.composites.ordering import bisect, order_key
from tilewright.ir.control import require
from tilewright.ir.tensor import Tensor, elementwise


def _for_features(x: Tensor, numbers: Floats) -> Tensor:
    """One number for all, or one for each feature. Those repeat along the flat tensor, whatever its rank."""
    p.check(numbers, "it has no numbers for the features")
    values = constant_like(x, numbers)
    if len(numbers) == 1:
        return values.reshape(())
    x.builder.unify(x.shape[min(x.rank - 1, 1)], len(numbers), "there must be a number for each feature")
    if x.rank <= 2:
        return values
    return values.broadcast_to((x.type.count // len(numbers), len(numbers))).reshape(x.shape)


@ml_op("Scaler", since=1)
def scaler(x: Tensor, *, offset: Floats = (), scale: Floats = ()) -> Tensor:
    x = x if x.dtype is DType.f64 else x.cast(DType.f32)
    return ((x - _for_features(x, offset)) * _for_features(x, scale)).cast(DType.f32)


@ml_op("Normalizer", since=1)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    p.check(norm in ("MAX", "L1", "L2"), f"unknown norm '{norm}'")
    x, axes = x.cast(DType.f32), [min(x.rank - 1, 1)]
    if norm == "MAX":
        size = where(is_nan(x), -math.inf, x).reduce("max", axes)
    elif norm == "L1":
        size = elementwise("abs", x).reduce("add", axes)
    else:
        size = elementwise("sqrt", (x * x).reduce("add", axes))
    return x / where(elementwise("equal", size, 0), 1, size)


@ml_op("Imputer", since=1)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    old = replaced_value_float if x.dtype.is_float else replaced_value_int64
    new = _for_features(x, imputed_value_floats if x.dtype.is_float else imputed_value_int64s)
    return where(is_nan(x) if math.isnan(old) else elementwise("equal", x, old), new, x)


@ml_op("Binarizer", since=1)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if x.dtype.is_float else x.cast(DType.f64)) > threshold).cast(x.dtype)


@ml_op("OneHotEncoder", since=1)
def one_hot_encoder(x: Tensor, *, cats_int64s: Ints = (), zeros: int = 1) -> Tensor:
    p.check(cats_int64s, "it has no categories")
    numbers = x.cast(DType.i64).reshape((*x.shape, 1))
    found = elementwise("equal", numbers, constant_like(numbers, cats_int64s))
    if not zeros:
        require(~anywhere(~found.reduce("max", [-1])), "each value must be one of the categories")
    return found.cast(DType.f32)


@ml_op("ArrayFeatureExtractor", since=1)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    p.check(x.rank, "a scalar has no features")
    flat = indices.reshape((indices.type.count,))
    checked = where(flat < 0, DType.i64.highest, flat).apply(p.CheckIndex(x.shape[-1]))
    return take(x.with_rank(max(x.rank, 2)), checked, max(x.rank, 2) - 1)


@ml_op("FeatureVectorizer", since=1)
def feature_vectorizer(*parts: Tensor, inputdimensions: Ints = ()) -> Tensor:
    """Each part is cut, or filled with zeros, to its width."""
    p.check(len(parts) == len(inputdimensions), "inputdimensions must have a width for each input")
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        rows, *rest = part.with_rank(max(part.rank, 2)).shape
        kept = minimum(product(rest), width)
        cut = part.cast(DType.f32).reshape((rows, product(rest))).slice(1, 0, kept)
        columns.append(cut.pad((0, 0), (0, width - kept)))
    return concat(columns, 1)


def _looked_up(x: Tensor, keys: Array, values: Array) -> Tensor:
    """The last value is for what is not among the keys. Of equal keys, the first counts. NaN finds NaN."""
    p.check(len(keys) + 1 == len(values) > 1, "there must be a value for each key")
    p.check(keys.dtype == x.dtype.numpy, f"its keys are not of the input's type, {x.dtype}")
    keys, firsts = np.unique(keys, return_index=True)
    table, wanted = order_key(x.builder.constant(keys)), order_key(x)
    place = bisect(x, len(keys), lambda position: take(table, position, 0) < wanted)
    place = where(elementwise("equal", take(table, place, 0), wanted), place, len(keys))
    return take(x.builder.constant(values[np.append(firsts, -1)]), place, 0)


def _named(x: Tensor, keys: Array, names: Texts, default: str) -> Strings:
    return Strings(_looked_up(x, keys, np.arange(len(names) + 1)), (*names, default))


@ml_op("LabelEncoder", since=1)
def label_by_position(
    x: Tensor, *, classes_strings: Texts = (), default_string: str = "_Unused", default_int64: int = -1
) -> Strings:
    return _named(x, np.arange(len(classes_strings)), classes_strings, default_string)


@ml_op("CategoryMapper", since=1)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Ints = (),
    cats_strings: Texts = (),
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Strings:
    """Of equal numbers, the last counts."""
    return _named(x, np.array(cats_int64s[::-1], np.int64), cats_strings[::-1], default_string)


@ml_op("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    keys_tensor: Tensor | None = None,
    values_int64s: Ints = (),
    values_floats: Floats = (),
    values_strings: Texts = (),
    values_tensor: Tensor | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "_Unused",
    default_tensor: Tensor | None = None,
) -> Value:
    keys = _listed(keys_int64s, keys_floats, keys_tensor)
    if values_strings:
        return _named(x, keys, values_strings, default_string)
    values = _listed(values_int64s, values_floats, values_tensor)
    default = default_float if values.dtype.kind == "f" else default_int64
    last = np.array(default_tensor.known if default_tensor else default, values.dtype)
    return _looked_up(x, keys, np.append(values, last))


def _listed(integers: Ints, floats: Floats, tensor: Tensor | None) -> Array:
    if tensor:
        return np.asarray(tensor.known).ravel()
    return np.array(floats, np.float32) if floats else np.array(integers, np.int64)
