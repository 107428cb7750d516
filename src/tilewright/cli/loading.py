"""Turn the MODEL argument into a model."""

from dataclasses import replace
from pathlib import Path

from tilewright import api
from tilewright.base.errors import Error
from tilewright.base.signature import Boundary
from tilewright.runtime import twm
from tilewright.runtime.model import Model, load
from tilewright.runtime.program import Program
from tilewright.runtime.repetition import repeat_dispatches
from tilewright.runtime.variants import full_target
from tilewright.settings import Settings
from tilewright.targets import names_target
from tilewright.tune.database import read_winners


def is_compiled(path: Path) -> bool:
    """The name counts as well as the content, so that a damaged .twm is reported as one."""
    if path.suffix.lower() == ".twm":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(twm.MAGIC)) == twm.MAGIC


def read_tuning(path: Path, database: Path | None) -> dict[str, dict[str, int]]:
    """What `--tuning` means for the model at `path`."""
    if database is not None and is_compiled(path):
        raise Error(f"'{path}' is compiled already: leave out --tuning")
    return read_winners(database)


def refuse_compiled(path: Path) -> None:
    if is_compiled(path):
        raise Error(f"'{path}' is a compiled model: this command takes the model's source file")


def compile_source(path: Path, target: str | None, settings: Settings) -> Program:
    refuse_compiled(path)
    return api.compile_source(path, _for_target(settings, target))


def _for_target(settings: Settings, target: str | None) -> Settings:
    return settings if target is None else replace(settings, target=target)


def open_model(path: Path, target: str | None, settings: Settings, threads: int | None) -> Model:
    """Loads a .twm file, or compiles a source file."""
    device, repeats = settings.device, settings.repeats
    if not is_compiled(path):
        return as_stored(api.compile_model(path, _for_target(settings, target), threads), device, threads)
    model = as_stored(load(path, device, threads), device, threads)
    check_compiled(path, model.program, target, settings)
    return model if repeats is None else Model(repeat_dispatches(model.program, repeats), device, threads)


def as_stored(model: Model, device: str | None, threads: int | None) -> Model:
    """Commands see what kernels do: pairs of parts, positions of labels, and changed inputs as outputs."""
    own = model.program.boundary
    boundary = Boundary(ranked_outputs=own.ranked_outputs, optional_inputs=own.optional_inputs)
    if boundary == own:
        return model
    return Model(replace(model.program, boundary=boundary), device, threads)


def check_compiled(path: Path, program: Program, target: str | None, settings: Settings) -> None:
    """Options that only compiling could honour are not ignored."""
    if target is not None and not names_target(target, program):
        raise Error(f"'{path}' is compiled for {full_target(program)}, not {target}: leave out --target")
    if settings.precision is not None:
        raise Error(f"'{path}' is compiled already: leave out --precision")
