"""ONNX's element types and stored tensors. Large tensors are read only when their elements are needed."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import ceil_div
from tilewright.frontend.onnx.external_data import external_reader
from tilewright.frontend.onnx.model_file import parts_of
from tilewright.frontend.onnx.standard import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)
from tilewright.ir import folding
from tilewright.ir import primitives as p
from tilewright.ir.primitives import compute
from tilewright.ir.weights import Weight

MAX_SPARSE_BYTES = 2**31
DTYPES: dict[int, DType] = {
    TensorProto.BOOL: DType.bool,
    TensorProto.INT8: DType.i8,
    TensorProto.INT16: DType.i16,
    TensorProto.INT32: DType.i32,
    TensorProto.INT64: DType.i64,
    TensorProto.UINT8: DType.u8,
    TensorProto.UINT16: DType.u16,
    TensorProto.UINT32: DType.u32,
    TensorProto.UINT64: DType.u64,
    TensorProto.FLOAT16: DType.f16,
    TensorProto.BFLOAT16: DType.bf16,
    TensorProto.FLOAT: DType.f32,
    TensorProto.DOUBLE: DType.f64,
    TensorProto.INT2: DType.i2,
    TensorProto.INT4: DType.i4,
    TensorProto.UINT2: DType.u2,
    TensorProto.UINT4: DType.u4,
    TensorProto.FLOAT4E2M1: DType.f4e2m1fn,
    TensorProto.FLOAT6E2M3: DType.f6e2m3fn,
    TensorProto.FLOAT6E3M2: DType.f6e3m2fn,
    TensorProto.FLOAT8E4M3FN: DType.f8e4m3fn,
    TensorProto.FLOAT8E4M3FNUZ: DType.f8e4m3fnuz,
    TensorProto.FLOAT8E5M2: DType.f8e5m2,
    TensorProto.FLOAT8E5M2FNUZ: DType.f8e5m2fnuz,
    TensorProto.FLOAT8E8M0: DType.f8e8m0fnu,
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
_LISTS = {"f32": "float", "f64": "double", "i64": "int64", "u32": "uint64", "u64": "uint64"}
"""The field that lists the elements of a type. All others are in `int32_data`, floats as their bits."""
_TYPE_NAMES: dict[int, str] = {code: name.lower() for name, code in TensorProto.DataType.items()}


def type_name(code: int) -> str:
    return _TYPE_NAMES.get(code, f"number {code}")


def dtype_of(code: int) -> DType:
    p.check(code in DTYPES, f"the element type {type_name(code)} is not supported")
    return DTYPES[code]


def header(tensor: TensorProto | SparseTensorProto) -> TensorProto:
    """The message that holds the name and the element type."""
    return tensor.values if isinstance(tensor, SparseTensorProto) else tensor


def stored_constant(
    tensor: TensorProto | SparseTensorProto, name: str, model_path: Path | None
) -> p.Literal | p.Constant:
    """Whatever is wrong with the data is reported now, not when it is read."""
    type = _type_of(tensor, name)
    stored = _type_in_file(tensor, type)
    read: Callable[[], Array]
    if isinstance(tensor, SparseTensorProto):
        fits = math.prod(tensor.dims) * type.dtype.size <= MAX_SPARSE_BYTES
        p.check(
            fits, f"the sparse tensor '{name}' is over the limit of {MAX_SPARSE_BYTES:,} bytes once dense"
        )
        parts = (stored_constant(part, name, model_path) for part in (tensor.values, tensor.indices))
        read = partial(_densify, type, *(compute(part, (), {}) for part in parts))
    elif tensor.data_location == TensorProto.EXTERNAL:
        read = external_reader(tensor, name, stored, model_path)
    else:
        read = partial(_decode, tensor, stored)
    try:
        array = read()
    except (ValueError, TypeError, IndexError, OverflowError, MemoryError):
        raise Error(f"the data of the tensor '{name}' does not make a {type}") from None
    weight = Weight(name, read)
    if stored != type:
        weight = Weight(name, partial(_unpacked, type), [weight])
    if type.count in range(folding.LITERAL_LIMIT + 1):
        return folding.constant(array if stored == type else weight.read())
    return p.Constant(type, weight)


def read_external_weights(model: ModelProto, model_path: Path | None) -> None:
    """Put them in the message, which then needs no file. An initializer that nothing uses is left empty."""
    graphs = list(parts_of(model, GraphProto))
    used = {name for node in parts_of(model, NodeProto) for name in node.input}
    used.update(value.name for graph in graphs for value in graph.output)
    for graph in graphs:
        for tensor in graph.initializer:
            if tensor.name not in used:
                tensor.CopyFrom(TensorProto(name=tensor.name))
    for tensor in parts_of(model, TensorProto):
        if tensor.data_location == TensorProto.EXTERNAL:
            stored = _type_in_file(tensor, _type_of(tensor, tensor.name))
            tensor.raw_data = external_reader(tensor, tensor.name, stored, model_path)().tobytes()
            tensor.ClearField("data_location")


def _type_of(tensor: TensorProto | SparseTensorProto, name: str) -> TensorType:
    shape = tuple(tensor.dims)
    p.check(min(shape, default=0) >= 0, f"the tensor '{name}' has the shape {shape}")
    return TensorType(dtype_of(header(tensor).data_type), shape)


def _type_in_file(tensor: TensorProto | SparseTensorProto, type: TensorType) -> TensorType:
    """Elements of under 8 bits are a stream of bits, but a list has an entry for each one of 6."""
    width = type.dtype.width
    if width >= 8 or isinstance(tensor, SparseTensorProto) or (width == 6 and tensor.int32_data):
        return type
    return TensorType(DType.u8, (ceil_div(type.count * width, 8),))


def _unpacked(type: TensorType, stream: Array) -> Array:
    width, shape = type.dtype.width, p.static(type.shape)
    together = 8 // math.gcd(8, width)
    codes = np.zeros((-(-math.prod(shape) // together), together), np.uint8)
    step = together * width // 8
    for number in range(together):
        byte, shift = divmod(number * width, 8)
        low = stream[byte::step]
        codes[: len(low), number] = low >> shift & (1 << width) - 1
        if shift + width > 8:
            high = stream[byte + 1 :: step]
            codes[: len(high), number] |= high << 8 - shift & (1 << width) - 1
    return codes.reshape(-1)[: math.prod(shape)].view(type.dtype.numpy).reshape(shape)


def _decode(tensor: TensorProto, type: TensorType) -> Array:
    dtype, shape = type.dtype, p.static(type.shape)
    if tensor.HasField("segment"):
        raise ValueError
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype.numpy).reshape(shape)
    listed = _LISTS.get(dtype.name, "int32")
    values = np.array(getattr(tensor, f"{listed}_data"), listed)
    stored = np.dtype(f"u{dtype.size}") if dtype.is_float and dtype.size < 4 else dtype.numpy
    return values.astype(stored).view(dtype.numpy).reshape(shape)


def _densify(type: TensorType, values: Array, indices: Array) -> Array:
    dense = np.zeros(p.static(type.shape), values.dtype)
    coordinates = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
    dense.flat[np.ravel_multi_index(coordinates, dense.shape)] = values
    return dense
