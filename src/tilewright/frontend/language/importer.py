"""From a checkpoint's path to its graph."""

from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tilewright.frontend.language.decoder import build_decoder
from tilewright.frontend.language.gguf_file import read_gguf
from tilewright.frontend.language.hugging_face import read_folder
from tilewright.frontend.shapes import Shapes


def import_language_model(path: Path, shapes: Shapes | None = None) -> ModuleOp:
    """The weights are read later, from the files."""
    architecture, tensors = read_folder(path) if path.is_dir() else read_gguf(path)
    module = build_decoder(architecture, tensors, shapes)
    tensors.refuse_unused()
    return module
