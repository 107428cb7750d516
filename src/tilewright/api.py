"""`compile`. The compiler is imported only when it is called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tilewright.runtime.model import Model

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto"
Shapes: TypeAlias = Mapping[str, int | range | Sequence[int]]


def compile(
    source: Source,
    target: str = "cpu",
    *,
    shapes: Shapes | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Model:
    """Compile an ONNX model.

    `shapes` pins a symbol to a number, bounds it by a `range`, or pins the whole shape of an input. What
    is not pinned stays dynamic. `threads` defaults to the processors that this process may use.
    """
    from tilewright.compiler import compile_module
    from tilewright.frontend.onnx import import_onnx

    module = import_onnx(Path(source) if isinstance(source, str | os.PathLike) else source, shapes)
    return Model(compile_module(module, target), device, threads)
