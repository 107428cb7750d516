"""The domain `ai.onnx.ml`. Where the standard is vague or ONNX Runtime departs from it, that decides."""

from functools import partial
from typing import TypeAlias

from tilewright.frontend.onnx.registry import onnx_op

ml_op = partial(onnx_op, domain="ai.onnx.ml")

Floats: TypeAlias = tuple[float, ...]
Texts: TypeAlias = tuple[str, ...]
