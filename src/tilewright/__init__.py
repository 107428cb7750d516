"""Tilewright compiles trained models into fused native kernels, and runs them."""

from tilewright.api import compile
from tilewright.base.errors import Error
from tilewright.runtime.model import Model, load

__all__ = ["Error", "Model", "compile", "load"]
