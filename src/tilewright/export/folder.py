"""Write an exported model's folder."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.export.c_text import word
from tilewright.export.compiling import compile_for_export
from tilewright.export.model import MARK, ExportedModel
from tilewright.export.sources import WRAPPERS, sources
from tilewright.files.atomic_file import replacing
from tilewright.frontend.sources import OnnxSource, open_source
from tilewright.settings import Settings
from tilewright.targets import find_target, full_name, variants_of


def library_name(name: str) -> str:
    return word(name).lower() or "model"


def file_names(name: str) -> list[str]:
    """All that an export of that library writes."""
    return [f"{name}.h", f"{name}.o", f"{name}_runtime.c", f"{name}.weights", "example.c", "Makefile"]


def export_model(
    source: Path, settings: Settings, folder: Path, name: str
) -> tuple[ExportedModel, list[str]]:
    """Gives the model, and the names of its files."""
    name = library_name(name)
    settings = replace(settings, target=full_name(settings.target, settings.device))
    if find_target(variants_of(settings.target)[0]).driver not in WRAPPERS:
        raise Error(
            f"export has no C runtime for {settings.target}: use cpu, cuda or rocm, or compile to a .twm file"
        )
    if folder.exists() and not folder.is_dir():
        raise Error(f"cannot export into '{folder}': it is not a folder")
    names = file_names(name)
    for path in (folder / each for each in names):
        if path.exists() and not _is_exported(path):
            raise Error(
                f"export would replace '{path}', which it did not write: move it, or use another folder"
            )

    opened = open_source(source)
    if isinstance(opened, OnnxSource):
        opened = replace(opened, given=None)  # A C function cannot leave an argument out.
    model = compile_for_export(opened.graph(settings.shapes, {}), name, settings)
    header = MARK.encode().ljust(32, b"\0") + model.identity()
    contents: dict[str, list[bytes | memoryview]] = {
        f"{name}.o": [model.code],
        f"{name}.weights": [header, model.weights.data],
        **{each: [text.encode()] for each, text in sources(model, header).items()},
    }
    folder.mkdir(parents=True, exist_ok=True)
    # All are written before any is replaced, so a full disk leaves the old library whole. The runtime knows
    # its weights, but not its object, so those two are replaced last and next to each other.
    with ExitStack() as drafts:
        for each in sorted(names, key=lambda each: not each.endswith((".o", "_runtime.c"))):
            file = drafts.enter_context(replacing(folder / each))
            file.writelines(contents[each])
            file.flush()
            os.fsync(file.fileno())
    return model, names


def _is_exported(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(-1 if path.suffix == ".o" else 256)
