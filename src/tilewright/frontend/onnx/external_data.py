"""Find the weights that a model keeps in other files."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.files.git_lfs import refuse_lfs_pointer
from tilewright.frontend.onnx.standard import TensorProto
from tilewright.frontend.weight_files import mapped_tensor
from tilewright.ir.primitives import check


def external_reader(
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
    check(offset >= 0, f"the weight '{name}' has the offset {offset}")
    check(length == type.bytes, f"the weight '{name}' has {length} bytes, which do not make a {type}")
    refuse_lfs_pointer(path)
    return partial(mapped_tensor, path, offset, type, name)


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
