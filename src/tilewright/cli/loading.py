"""Turn the MODEL argument into a model."""

from dataclasses import replace
from pathlib import Path

from tilewright import api
from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import Boundary
from tilewright.cli.inputs import gather_inputs
from tilewright.cli.options import Compiling, Running, parse_shapes
from tilewright.runtime.model import Model, load, specialized
from tilewright.runtime.program import Program
from tilewright.runtime.twm import is_compiled
from tilewright.runtime.variants import full_target
from tilewright.targets import names_target


def refuse_compiled(path: Path) -> None:
    if is_compiled(path):
        raise Error(f"'{path}' is a compiled model: this command takes the model's source file")


def open_model(path: Path, how: Running) -> Model:
    """Loads a .twm file, or compiles a source file."""
    if not is_compiled(path):
        return api.compile_model(path, how.settings(), how.threads)
    model = load(path, how.device, how.threads)
    check_compiled(path, model.program, how)
    return model


def prepare_call(model: Model, path: Path, how: Running) -> tuple[Model, dict[str, Array], bool]:
    """The model whose program runs, its inputs, and whether they were seeded."""
    inputs, seeded = gather_inputs(model.program, how, parse_shapes(how.shape) if is_compiled(path) else {})
    return as_stored(specialized(model, inputs), how.device, how.threads), inputs, seeded


def as_stored(model: Model, device: str | None, threads: int | None) -> Model:
    """Commands see what kernels do: pairs of parts, positions of labels, and changed inputs as outputs."""
    own = model.program.boundary
    boundary = Boundary(ranked_outputs=own.ranked_outputs, optional_inputs=own.optional_inputs)
    if boundary == own:
        return model
    return Model(replace(model.program, boundary=boundary), device, threads)


def check_compiled(path: Path, program: Program, how: Compiling) -> None:
    """Options that only compiling could honour are not ignored."""
    if how.target is not None and not names_target(how.target, program):
        raise Error(f"'{path}' is compiled for {full_target(program)}, not {how.target}: leave out --target")
    for option, value in (("--precision", how.precision), ("--tuning", how.tuning)):
        if value is not None:
            raise Error(f"'{path}' is compiled already: leave out {option}")
