"""Activation functions that several front ends have. Narrow floats are computed in f32 and rounded once."""

import math

from tilewright.ir.composites.mathematics import log_one_plus, rounded_once
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@rounded_once
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return 0.5 * x * (1 + gelu_gate(x, approximate))


def gelu_gate(x: Tensor, approximate: str) -> Tensor:
    """From -1 to 1."""
    check(approximate in ("none", "tanh"), f"approximate must be 'none' or 'tanh', not '{approximate}'")
    if approximate == "tanh":
        return elementwise("tanh", GELU_SLOPE * (x + GELU_CUBIC * (x * x * x)))
    return elementwise("erf", x * math.sqrt(0.5))


@rounded_once
def softplus(x: Tensor) -> Tensor:
    return elementwise("max", x, 0) + log_one_plus(elementwise("exp", -elementwise("abs", x)))


@rounded_once
def mish(x: Tensor) -> Tensor:
    return x * elementwise("tanh", softplus(x))
