"""`compile`. The compiler is imported only when it is called."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tilewright.base.settings import Settings, Shapes
from tilewright.runtime.model import Model
from tilewright.runtime.program import Program

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto"


def compile(
    source: Source,
    target: str = "cpu",
    *,
    shapes: Shapes | None = None,
    precision: str | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Model:
    """Compile an ONNX model.

    `shapes` pins a symbol to a number, bounds it by a `range`, or pins the whole shape of an input. What
    is not pinned stays dynamic. `precision` ("tf32", "f16" or "bf16") narrows the operands of f32
    contractions. `threads` defaults to the processors that this process may use.
    """
    return Model(compile_source(source, Settings(target, shapes or {}, precision, device)), device, threads)


def compile_source(source: Source, settings: Settings) -> Program:
    from tilewright.compiler import compile_module
    from tilewright.frontend.onnx import import_onnx

    module = import_onnx(Path(source) if isinstance(source, str | os.PathLike) else source, settings.shapes)
    return compile_module(module, settings)
