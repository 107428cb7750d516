"""`compile`. The compiler is imported only when it is called."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tilewright.files.checkpoints import is_language_model
from tilewright.lowering.workers import Workers
from tilewright.overwriting import guarding
from tilewright.processes.collector import rare_collections
from tilewright.runtime.model import Model
from tilewright.runtime.program import Program
from tilewright.runtime.random_keys import check_seed
from tilewright.settings import Settings, Shapes

if TYPE_CHECKING:
    import jax
    import onnx
    import torch

LARGE_FILE = 200_000

Source: TypeAlias = (
    "str | os.PathLike[str] | bytes | onnx.ModelProto | jax.export.Exported"
    " | torch.export.ExportedProgram | torch.nn.Module"
)


def compile(
    source: Source,
    target: str = "cpu",
    *,
    shapes: Shapes | None = None,
    example_inputs: Any = None,
    precision: str | None = None,
    state: Mapping[str, str] | None = None,
    tuning: str | os.PathLike[str] | None = None,
    device: str | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> Model:
    """Compile an ONNX, StableHLO or PyTorch model, given as a path or as the framework's own object.

    A causal language model may be a `.gguf` file, a Hugging Face folder or a hub name. Its state is declared.

    `shapes` pins a symbol to a number, bounds it by a `range`, or pins the whole shape of an input. What
    is not pinned stays dynamic. A `torch.nn.Module` needs `example_inputs`. `precision` ("tf32", "f16",
    "bf16" or "int8") narrows the operands of f32 contractions, and "w8" or "w4" only their weights. `state`
    maps outputs to the inputs that they feed in a session's next call. `tuning` is the path of a database
    that `tilewright tune` wrote. `threads` defaults to the processors that this process may use. `seed` makes
    random ops repeatable.
    """
    from tilewright.tune.database import read_winners

    settings = Settings(
        target,
        shapes or {},
        precision,
        device,
        seed=check_seed(seed),
        tuning=read_winners(tuning),
        state=state or {},
    )
    return guarding(compile_model(source, settings, threads, example_inputs), source, tuning)


@rare_collections()
def compile_model(
    source: Source, settings: Settings, threads: int | None = None, example_inputs: Any = None
) -> Model:
    """A model whose structure depends on its inputs is compiled when it is called."""
    with _workers_for(source, settings) as workers:
        from tilewright.frontend.sources import open_source
        from tilewright.specializing import model_of

        return model_of(open_source(source, example_inputs), settings, threads, workers)


@rare_collections()
def compile_source(source: Source, settings: Settings) -> Program:
    """One program for all inputs, or an error that names those which decide the model's structure."""
    with _workers_for(source, settings) as workers:
        from tilewright.compiler import compile_module
        from tilewright.frontend.sources import open_source

        return compile_module(open_source(source).graph(settings.shapes, {}), settings, workers)


def _workers_for(source: Source, settings: Settings) -> Workers:
    """For a large file they start at once, and import the compiler while this process reads the model.

    A dump needs none, since it keeps every kernel in the module.
    """
    workers = Workers()
    if (
        not settings.dump
        and isinstance(source, str | os.PathLike)
        and (os.path.getsize(source) > LARGE_FILE if os.path.isfile(source) else is_language_model(source))
    ):
        workers.start()
    return workers
