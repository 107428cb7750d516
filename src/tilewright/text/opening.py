"""From what the user named to a model with its vocabulary. Only a first start imports the compiler."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.files import checkpoints
from tilewright.files.gguf_header import read_header
from tilewright.overwriting import guarding
from tilewright.runtime.model import Model, load
from tilewright.runtime.program import Program, Vocabulary
from tilewright.runtime.twm import is_compiled
from tilewright.runtime.variants import full_target
from tilewright.targets import full_name, names_target
from tilewright.text import model_cache


def open_model(
    source: str | os.PathLike[str],
    precision: str | None,
    target: str | None,
    device: str | None,
    threads: int | None,
    progress: Callable[[str], object],
) -> Model:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise Error(f"give a hub name, a folder, a .gguf file or a .twm file, not {source!r}")
    if is_compiled(Path(source)):
        return _load(source, precision, target, device, threads)
    path, full = checkpoints.locate(source), full_name(target or "cpu", device)

    def compile_program() -> Program:
        from tilewright import api

        progress(f"compiling {os.fspath(source)}")
        vocabulary = read_vocabulary(path)
        model = api.compile(path, full, precision=precision, device=device, threads=threads)
        return replace(model.program, vocabulary=vocabulary)

    shards = checkpoints.safetensors_files(path) if path.is_dir() else []  # An index may name any file.
    files = sorted({*checkpoints.files_of(path), *shards})
    program = model_cache.cached(files, [precision, full], threads, compile_program)
    return guarding(Model(program, device, threads), path)


def read_vocabulary(path: Path) -> Vocabulary:
    """Of a folder or a GGUF file."""
    checkpoints.require_text_extra("tokenizers")
    from tilewright.text.folder_vocabulary import read_folder
    from tilewright.text.gguf_vocabulary import read_metadata

    metadata = None if path.is_dir() else read_header(path).keys
    try:
        return read_folder(path) if metadata is None else read_metadata(metadata)
    except Exception as failure:  # The library raises nothing narrower.
        reason = f"{failure} is missing" if isinstance(failure, KeyError) else failure
        raise Error(f"cannot read the tokenizer of '{path}': {reason}") from None


def _load(
    path: str | os.PathLike[str],
    precision: str | None,
    target: str | None,
    device: str | None,
    threads: int | None,
) -> Model:
    name = os.fspath(path)
    if precision is not None:
        raise Error(f"'{name}' is compiled already: leave out the precision")
    program = (model := load(path, device, threads)).program
    if target is not None and not names_target(target, program):
        raise Error(f"'{name}' is compiled for {full_target(program)}, not {target}: leave out the target")
    if program.vocabulary is None:
        raise Error(
            f"'{name}' has no tokenizer: make it from a language model's folder or .gguf file, "
            "with Generator.save or `tilewright compile`"
        )
    return model
