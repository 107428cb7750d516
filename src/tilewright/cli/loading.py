"""Turn the MODEL argument into a model."""

from pathlib import Path

from tilewright.base.errors import Error
from tilewright.cli.options import ShapePins
from tilewright.runtime import twm
from tilewright.runtime.model import Model, load
from tilewright.runtime.program import Program
from tilewright.runtime.repetition import repeat_dispatches


def is_compiled(path: Path) -> bool:
    """The name counts as well as the content, so that a damaged .twm is reported as one."""
    if path.suffix.lower() == ".twm":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(twm.MAGIC)) == twm.MAGIC


def compile_source(
    path: Path, target: str | None, shapes: ShapePins, dump: Path | None = None, repeats: int | None = None
) -> Program:
    if is_compiled(path):
        raise Error(f"'{path}' is a compiled model: this command takes the model's source file")

    from tilewright.compiler import compile_module
    from tilewright.frontend.onnx import import_onnx

    return compile_module(import_onnx(path, shapes), "cpu" if target is None else target, dump, repeats)


def open_model(
    path: Path,
    target: str | None,
    shapes: ShapePins,
    device: str | None,
    threads: int | None,
    repeats: int | None = None,
) -> Model:
    """Loads a .twm file, or compiles a source file with `shapes`. `repeats` is for timing only."""
    if not is_compiled(path):
        return Model(compile_source(path, target, shapes, repeats=repeats), device, threads)
    model = load(path, device, threads)
    check_target(path, model.program, target)
    return model if repeats is None else Model(repeat_dispatches(model.program, repeats), device, threads)


def check_target(path: Path, program: Program, target: str | None) -> None:
    if target is not None and target.strip().lower() != program.target.strip().lower():
        raise Error(f"'{path}' is compiled for {program.target}, not {target}: leave out --target")
