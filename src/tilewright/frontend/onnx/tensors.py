"""ONNX's element types and stored tensors. Large tensors are read only when their elements are needed."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.git_lfs import refuse_lfs_pointer
from tilewright.base.signature import TensorType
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
from tilewright.ir.reference import compute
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
    shape = tuple(tensor.dims)
    p.check(min(shape, default=0) >= 0, f"the tensor '{name}' has the shape {shape}")
    type = TensorType(dtype_of(header(tensor).data_type), shape)
    read: Callable[[], Array]
    if isinstance(tensor, SparseTensorProto):
        fits = math.prod(shape) * type.dtype.size <= MAX_SPARSE_BYTES
        p.check(
            fits, f"the sparse tensor '{name}' is over the limit of {MAX_SPARSE_BYTES:,} bytes once dense"
        )
        parts = (stored_constant(part, name, model_path) for part in (tensor.values, tensor.indices))
        read = partial(_densify, type, *(compute(part, (), {}) for part in parts))
    elif tensor.data_location == TensorProto.EXTERNAL:
        read = _external_reader(tensor, name, type, model_path)
    else:
        read = partial(_decode, tensor, type.dtype)
    try:
        array = read()
    except (ValueError, TypeError, IndexError, OverflowError, MemoryError):
        raise Error(f"the data of the tensor '{name}' does not make a {type}") from None
    if array.size <= folding.LITERAL_LIMIT:
        return folding.constant(array)
    return p.Constant(type, Weight(name, read))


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
            tensor.raw_data = compute(stored_constant(tensor, tensor.name, model_path), (), {}).tobytes()
            tensor.ClearField("data_location")


def _decode(tensor: TensorProto, dtype: DType) -> Array:
    if tensor.HasField("segment"):
        raise ValueError
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype.numpy).reshape(tensor.dims)
    listed = _LISTS.get(dtype.name, "int32")
    values = np.array(getattr(tensor, f"{listed}_data"), listed)
    stored = np.uint16 if dtype.is_float and dtype.size == 2 else dtype.numpy
    return values.astype(stored).view(dtype.numpy).reshape(tensor.dims)


def _densify(type: TensorType, values: Array, indices: Array) -> Array:
    dense = np.zeros(p.static(type.shape), values.dtype)
    coordinates = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
    dense.flat[np.ravel_multi_index(coordinates, dense.shape)] = values
    return dense


def _external_reader(
    tensor: TensorProto, name: str, type: TensorType, model_path: Path | None
) -> Callable[[], Array]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if model_path is None:
        raise Error(f"the weight '{name}' is in the file '{location}': pass the model's path, so it is found")
    try:
        path = _locate(location, model_path)
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", str(type.bytes)))
    except (ValueError, TypeError, RuntimeError, OSError):
        raise Error(f"the weight '{name}' has a malformed location, offset or length: {fields}") from None
    p.check(offset >= 0, f"the weight '{name}' has the offset {offset}")
    p.check(length == type.bytes, f"the weight '{name}' has {length} bytes, which do not make a {type}")
    refuse_lfs_pointer(path)
    return partial(_map, path, offset, type, name)


def _locate(location: str, model_path: Path) -> Path:
    """A link may lead beside the model's real file, or into the `blobs` of a Hugging Face cache."""
    folder = model_path.parent.resolve()
    relative = Path(os.path.normpath(location))
    path = folder / relative
    homes = [folder, model_path.resolve().parent, *(parent / "blobs" for parent in folder.parents)]
    if relative.anchor or ".." in relative.parts:
        raise Error(f"the weight file '{location}' is outside the model's folder, '{folder}'")
    if not any(map(path.resolve().is_relative_to, homes)):
        raise Error(
            f"the weight file '{path}' is a link to '{path.resolve()}', outside the model's folder: "
            "keep the model beside its weights, and link to both or to their folder"
        )
    return path


def _map(path: Path, offset: int, type: TensorType, name: str) -> Array:
    """Each read has its own mapping, so the pages leave the process with the array."""
    shape = p.static(type.shape)
    end = offset + math.prod(shape) * type.dtype.size
    try:
        p.check(path.is_file(), f"the weight file '{path}' is missing: it holds '{name}'")
        with path.open("rb") as file:
            size = path.stat().st_size
            p.check(end <= size, f"'{path}' is truncated: it has {size} bytes, but '{name}' ends at {end}")
            if end == offset:
                return np.empty(shape, type.dtype.numpy)
            mapped = np.memmap(file, np.uint8, "r", offset, end - offset)
    except OSError as error:
        raise Error(f"cannot read the weight file '{path}': {error.strerror}") from None
    return np.asarray(mapped).view(type.dtype.numpy).reshape(shape)
