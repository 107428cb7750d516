"""ONNX's message classes and op schemas, without the rest of the `onnx` package.

Importing that loads `ml_dtypes`, which takes longer than compiling a small model.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any


def _load(name: str) -> Any:
    """Protocol Buffers keep one class for each message, so a later `import onnx` gets the same ones."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if not (spec and spec.loader):
        return import_module(name)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


class _Loaded:
    """The extension can be initialised only once. This hands it to a later `import onnx`."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _extension.__name__ else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _extension

    def exec_module(self, module: ModuleType) -> None:
        pass


_extension: ModuleType = _load("onnx.onnx_cpp2py_export")
sys.meta_path.insert(0, _Loaded())
defs: Any = _extension.defs
if TYPE_CHECKING:
    from onnx.onnx_ml_pb2 import *  # noqa: F403
else:
    globals().update(each for each in vars(_load("onnx.onnx_ml_pb2")).items() if each[0].endswith("Proto"))
