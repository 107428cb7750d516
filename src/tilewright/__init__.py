"""Tilewright compiles trained models into fused native kernels, and runs them."""

from tilewright.api import compile
from tilewright.base.errors import Error
from tilewright.runtime.model import Model, load
from tilewright.runtime.session import Session

__all__ = ["Error", "Model", "Session", "compile", "load"]
