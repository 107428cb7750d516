"""Choose the front end for a source. A framework is imported only for a source that is its own."""

import copy
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.files.checkpoints import is_language_model, locate
from tilewright.files.git_lfs import refuse_lfs_pointer
from tilewright.frontend.shapes import Shapes
from tilewright.frontend.specialization import Signature


@dataclass(frozen=True)
class OnnxSource:
    model: Any
    path: Path | None = None
    """External weights are found beside it."""
    given: frozenset[str] | None = frozenset()
    """The inputs whose initializers are set aside. With None, every initializer is a constant."""

    def graph(self, shapes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        from tilewright.frontend.onnx import import_onnx

        return import_onnx(self.model, shapes, values, self.path, self.given)

    def signature(self, shapes: Shapes) -> Signature:
        from tilewright.frontend.onnx.signature import declared_signature

        return declared_signature(self.model, shapes, self.given or ())

    def initialized_inputs(self) -> dict[str, tuple[Any, Any]]:
        from tilewright.frontend.onnx.signature import initialized_inputs

        return initialized_inputs(self.model)

    def kept(self) -> "OnnxSource":
        """For later use: it needs neither the caller's message nor any file."""
        from tilewright.frontend.onnx.tensors import read_external_weights

        read_external_weights(model := copy.deepcopy(self.model), self.path)
        return replace(self, model=model, path=None)

    def __getstate__(self) -> dict[str, Any]:
        """A message of over 2 GiB cannot be serialised, so the tensors' data goes beside it."""
        model, data = copy.deepcopy(self.model), {}
        for number, tensor in enumerate(_tensors(model)):
            if tensor.HasField("raw_data"):
                data[number] = tensor.raw_data
                tensor.ClearField("raw_data")
        return vars(self) | {"model": model, "data": data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors = _tensors(state["model"])
        for number, data in state.pop("data").items():
            tensors[number].raw_data = data
        vars(self).update(state)


def _tensors(model: Any) -> list[Any]:
    from tilewright.frontend.onnx import model_file, standard

    return list(model_file.parts_of(model, standard.TensorProto))


@dataclass(frozen=True)
class StablehloSource:
    source: Any

    def graph(self, shapes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        from tilewright.frontend.stablehlo import import_stablehlo

        return import_stablehlo(self.source, shapes)


@dataclass(frozen=True)
class TorchSource:
    program: Any

    def graph(self, shapes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        from tilewright.frontend.torch.program import import_program

        return import_program(self.program, shapes)


@dataclass(frozen=True)
class LanguageSource:
    path: Path

    def graph(self, shapes: Shapes, values: Mapping[str, Array]) -> ModuleOp:
        from tilewright.frontend.language import import_language_model

        return import_language_model(self.path, shapes)


def open_source(
    source: Any, example_inputs: Any = None
) -> OnnxSource | StablehloSource | TorchSource | LanguageSource:
    """A file is taken for ONNX unless its suffix says otherwise."""
    is_module = _is_instance(source, "torch.nn", "Module")
    if example_inputs is not None and not is_module:
        raise Error("example_inputs is only for a torch.nn.Module: leave it out")
    if is_language_model(source):
        return LanguageSource(locate(source))
    suffix = ""
    if isinstance(source, str | os.PathLike):
        source = Path(source)
        suffix = source.suffix.lower()
        refuse_lfs_pointer(source)
    if suffix in (".mlir", ".mlirbc") or _is_instance(source, "jax.export", "Exported"):
        require("StableHLO", "stablehlo", "jax", "jaxlib")
        return StablehloSource(source)
    if suffix == ".pt2" or is_module or _is_instance(source, "torch.export", "ExportedProgram"):
        require("PyTorch", "torch", "torch")
        from tilewright.frontend.torch.exporting import exported

        return TorchSource(exported(source, example_inputs))
    if isinstance(source, Path):
        from tilewright.frontend.onnx.model_file import read_model

        return OnnxSource(read_model(source), source)
    if isinstance(source, bytes | bytearray | memoryview):
        from tilewright.frontend.onnx.model_file import parse_model

        return OnnxSource(parse_model(bytes(source), "the source, which is bytes,"))
    if _is_instance(source, "onnx", "ModelProto"):
        return OnnxSource(source)
    raise Error(
        f"cannot compile a {type(source).__name__}: give a path (.onnx, .mlir, .mlirbc, .pt2, .gguf), a "
        "Hugging Face folder or hub name, an onnx.ModelProto or its bytes, a jax.export.Exported, "
        "a torch.export.ExportedProgram or a torch.nn.Module"
    )


def _is_instance(source: object, module: str, name: str) -> bool:
    """No object can be of a class that nobody has imported."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def require(format: str, extra: str, *packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise Error(f"{format} models need {' and '.join(missing)}: pip install 'tilewright[{extra}]'")
