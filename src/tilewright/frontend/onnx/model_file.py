"""Read a model's file, without its external weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped,unused-ignore]

from tilewright.base.errors import Error
from tilewright.files.git_lfs import refuse_lfs_pointer
from tilewright.frontend.onnx.standard import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, defs

NEWEST_OPSETS = {
    domain: min(written, defs.schema_version_map()[domain][1])
    for domain, written in {"": 29, "ai.onnx.ml": 5}.items()
}
"""The newest that the standard's ops were written against, and that the installed `onnx` has schemas for."""

MAX_FILE_BYTES = 2**31 - 1
"""Protocol Buffers allow no more."""

T = TypeVar("T")


def read_model(path: Path) -> ModelProto:
    refuse_lfs_pointer(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Error(f"'{path}' is not an ONNX model: none is over 2 GiB without external weights")
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    return parse_model(data, f"'{path}'")


def parse_model(data: bytes, what: str) -> ModelProto:
    if not data:
        raise Error(f"{what} is empty")
    try:
        model: ModelProto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        model = ModelProto()
    if not (model.HasField("graph") and model.opset_import):
        raise Error(f"{what} is not an ONNX model, or it is truncated or damaged")
    return model


def parts_of(message: Any, kind: type[T]) -> Iterator[T]:
    """The messages of one kind, at any depth: in subgraphs, functions, attributes and sparse tensors."""
    if isinstance(message, kind):
        yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            for each in [value] * message.HasField(field.name) if isinstance(value, Message) else value:
                yield from parts_of(each, kind)


def domain_of(message: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    """The default domain has two names."""
    return "" if message.domain == "ai.onnx" else str(message.domain)


def opsets_of(model: ModelProto | FunctionProto) -> dict[str, int]:
    """The version of each domain that it imports."""
    entries = sorted(model.opset_import, key=lambda entry: entry.version)
    opsets = {domain_of(entry): int(entry.version) for entry in entries}
    for domain, newest in NEWEST_OPSETS.items():
        if not 0 <= (opset := opsets.get(domain, 0)) <= newest:
            which = f"opset {opset} of {domain}" if domain else f"opset {opset}"
            raise Error(f"the model uses {which}, but the newest supported is {newest}")
    return opsets
