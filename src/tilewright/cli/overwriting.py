"""No command writes over a file that it reads, under whatever name."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilewright.base.errors import Error
from tilewright.cli.loading import is_compiled
from tilewright.files.checkpoints import files_of, is_language_model


def refuse_overwriting(written: Iterable[Path | None], model: Path, *read: Path | None) -> None:
    """The model is only parsed, for the files of its weights, if something would be replaced."""
    replaced = {identity: path for path in written if path and (identity := _identity(path))}
    if not replaced:
        return
    for path in (model, *read, *_weight_files(model)):
        if path and (identity := _identity(path)) in replaced:
            alias = "" if path == replaced[identity] else f", as '{path}'"
            raise Error(
                f"'{replaced[identity]}' is a file that this command reads{alias}: "
                "choose another name for the output"
            )


def _identity(path: Path) -> tuple[int, int] | None:
    """The path is resolved as a writer resolves it: `missing/../a` is `a`."""
    try:
        status = os.stat(os.path.realpath(path))
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _weight_files(model: Path) -> set[Path]:
    """A model that cannot be read is reported by the command itself."""
    if is_language_model(model):
        return files_of(model)
    if (
        model.is_file()
        and not is_compiled(model)
        and model.suffix.lower() not in (".mlir", ".mlirbc", ".pt2")
    ):
        from tilewright.frontend.onnx.model_file import read_model

        with suppress(Error):
            return {model.parent / os.path.normpath(each) for each in _locations(read_model(model))}
    return set()


def _locations(message: Any) -> Iterator[str]:
    """Of tensors anywhere: in initializers, attributes, sparse tensors, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (os.fsdecode(entry.value) for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for member in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(member)
