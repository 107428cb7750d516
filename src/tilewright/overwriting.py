"""Neither a command nor `save` writes over a file that a model is made from, under whatever name."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.files.checkpoints import files_of, is_language_model
from tilewright.runtime.model import Model
from tilewright.runtime.twm import has_magic, is_compiled


def refuse_overwriting(
    written: Iterable[Path | None], model: Path | None, *read: Path | None, reader: str = "this command"
) -> None:
    """The model is only parsed, for the files of its weights, if something would be replaced."""
    replaced = {identity: path for path in written if path and (identity := _identity(path))}
    if not replaced:
        return
    for path in (model, *read, *(_weight_files(model) if model else ())):
        if path and (identity := _identity(path)) in replaced:
            alias = "" if path == replaced[identity] else f", as '{path}'"
            raise Error(
                f"'{replaced[identity]}' is a file that {reader} reads{alias}: "
                "choose another name for the output"
            )


def guarding(model: Model, source: object, tuning: object = None) -> Model:
    """The model, whose `save` now spares those of these that are files."""
    source_path, tuning_path = (
        Path(each).absolute() if isinstance(each, str | os.PathLike) else None for each in (source, tuning)
    )
    model.before_saving = partial(_spare, source_path, tuning_path)
    return model


def _spare(source: Path | None, tuning: Path | None, written: Path) -> None:
    """A compiled file is no source, even where one used to be. So saving again parses nothing."""
    if not has_magic(written):
        refuse_overwriting([written], source, tuning, reader="compiling this model")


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
        from tilewright.frontend.onnx.model_file import parts_of, read_model
        from tilewright.frontend.onnx.standard import TensorProto

        with suppress(Error):
            entries = (e for tensor in parts_of(read_model(model), TensorProto) for e in tensor.external_data)
            locations = (os.fsdecode(entry.value) for entry in entries if entry.key == "location")
            return {model.parent / os.path.normpath(each) for each in locations}
    return set()
