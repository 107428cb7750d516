"""Matrix products and convolutions with the transposes, sums and activations that were fused into them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops import activations
from tilewright.frontend.onnx.ops.matrix import gemm
from tilewright.frontend.onnx.ops.microsoft.activations import fast_gelu
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op
from tilewright.frontend.onnx.ops.microsoft.experimental import parametric_softplus, scaled_tanh
from tilewright.frontend.onnx.ops.windows import Sliding, conv
from tilewright.frontend.onnx.registry import Attributes
from tilewright.ir.composites import clamp, matmul
from tilewright.ir.composites.activations import softplus
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (clamp, ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (parametric_softplus, ("alpha", "beta")),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (scaled_tanh, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (logistic, ()),
    "Softplus": (softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (lambda x: elementwise("tanh", x), ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}
"""Each with its parameters, in the order of `activation_params`."""


def _activated(x: Tensor, name: str, values: Sequence[float | None]) -> Tensor:
    formula, parameters = ACTIVATIONS[name]
    suits = len(values) == len(parameters) and None not in values
    check(suits, f"the activation '{name}' takes {' and '.join(parameters) or 'no parameters'}")
    return formula(x, **dict(zip(parameters, values, strict=True)))


def _parameters_of(name: str) -> tuple[str, ...]:
    check(name in ACTIVATIONS, f"unknown activation '{name}'")
    return ACTIVATIONS[name][1]


@dataclass(frozen=True, kw_only=True)
class Epilogue(Attributes):
    """What follows a convolution."""

    activation: str = ""
    activation_params: tuple[float, ...] = ()

    def after(self, x: Tensor, addend: Tensor | None) -> Tensor:
        total = x if addend is None else x + shaped(addend, "Z", x.shape)
        return _activated(
            total, self.activation, self.activation_params if _parameters_of(self.activation) else ()
        )


@microsoft_op("FusedMatMul")
@microsoft_op("TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    left, right = _arranged(a, transBatchA, transA), _arranged(b, transBatchB, transB)
    if alpha == 1:
        return matmul(left, right)
    return (matmul(left, right, a.dtype.computed_as) * alpha).cast(a.dtype)


def _arranged(x: Tensor, batch_inside: int, transposed: int) -> Tensor:
    """With `batch_inside`, the batch axes lie between those of the matrix. A vector is never transposed."""
    if batch_inside:
        check(x.rank > 2, f"the shape {x.shape} has no batch axes to transpose")
        x = x.move_axis(0, -2)
    return x.move_axis(-1, -2) if transposed and x.rank > 1 else x


@microsoft_op("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    result = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(result, activation, [given.get(name) for name in _parameters_of(activation)])


@microsoft_op("GemmFastGelu")
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(matmul(x, weights, x.dtype.computed_as), bias).cast(x.dtype)


@microsoft_op("FusedConv")
def fused_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    group: int = 1,
    window: Sliding,
    epilogue: Epilogue,
) -> Tensor:
    return epilogue.after(conv(x, weights, bias, group=group, window=window), addend)


@microsoft_op("NhwcFusedConv")
def fused_conv_of_last_channels(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    group: int = 1,
    window: Sliding,
    epilogue: Epilogue,
) -> Tensor:
    result = conv(x.move_axis(-1, 1), weights, bias, group=group, window=window)
    return epilogue.after(result.move_axis(1, -1), addend)


@microsoft_op("NhwcConv")
def conv_of_last_channels(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, group: int = 1, window: Sliding
) -> Tensor:
    """Unlike those of `NhwcFusedConv`, its weights have their channels last too."""
    return conv(x.move_axis(-1, 1), weights.move_axis(-1, 1), bias, group=group, window=window).move_axis(
        1, -1
    )
