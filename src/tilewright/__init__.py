"""Tilewright compiles trained models into fused native kernels, and runs them."""

from importlib import import_module
from typing import TYPE_CHECKING

import tilewright.processes.forking as _forking  # noqa: F401  # Its hook must precede the imports that it guards.

__version__ = "0.1.0"
__all__ = ["Error", "Generator", "Model", "Session", "compile", "load"]

if TYPE_CHECKING:
    from tilewright.api import compile
    from tilewright.base.errors import Error
    from tilewright.runtime.model import Model, load
    from tilewright.runtime.session import Session
    from tilewright.text.generator import Generator
else:
    _HOMES = {
        "Error": "base.errors",
        "Generator": "text.generator",
        "Model": "runtime.model",
        "Session": "runtime.session",
        "compile": "api",
        "load": "runtime.model",
    }

    def __getattr__(name: str) -> object:
        """Names load at first use, so that the command line starts at once and can answer Ctrl-C."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
