"""Activations with a bias or a gate. Narrow floats are computed in f32 and rounded once."""

from tilewright.base.symbolic import product
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.activations import swish
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op, plus_bias
from tilewright.frontend.onnx.ops.normalization import axes_from
from tilewright.frontend.onnx.ops.shaping import flatten
from tilewright.ir.composites import clamp, softmax, widened
from tilewright.ir.composites.activations import gelu
from tilewright.ir.composites.mathematics import rounded_once
from tilewright.ir.tensor import Tensor, elementwise


@microsoft_op("Gelu")
def exact_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@microsoft_op("BiasGelu")
@rounded_once
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(plus_bias(x, bias))


@microsoft_op("FastGelu")
@rounded_once
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus_bias(x, bias), approximate="tanh")


@microsoft_op("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@microsoft_op("BiasSplitGelu")
@rounded_once
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    linear, gate = halves(plus_bias(x, bias))
    return linear * gelu(gate)


@microsoft_op("SwiGLU")
def swiglu(
    gate: Tensor,
    up: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    limit: float = 0.0,
    round_activation: int = 0,
) -> Tensor:
    gate, up = halves(gate) if up is None else (gate, shaped(up, "up", gate.shape))
    opening, linear = limited(widened(gate), widened(up), limit if limit > 0 else None)
    opening = swish(opening, alpha=activation_alpha)
    if round_activation:
        opening = widened(opening.cast(gate.dtype))
    return (opening * (linear + activation_beta if activation_beta else linear)).cast(gate.dtype)


@microsoft_op("BiasAdd")
@rounded_once
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return plus_bias(x, bias) + widened(shaped(skip, "skip", x.shape))


@microsoft_op("GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return x + shaped(y, "Y", x.shape) * shaped(gate, "gate", (*x.shape[:-1], 1))


@microsoft_op("BiasSoftmax")
@rounded_once
def bias_softmax(x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1) -> Tensor:
    """Each row of the bias serves a run of rows of `x`, or else the bias repeats as a whole."""
    axes = axes_from(axis, x)
    rows, width = flatten(x, axis=axes[0]).shape
    own = bias.type.count // width
    grid, spread = ((own, rows // own), (own, 1)) if is_inner_broadcast else ((rows // own, own), (1, own))
    if bias.rank <= x.rank and _is_run(bias.with_rank(x.rank), x, axes[0], bool(is_inner_broadcast)):
        return softmax(x + widened(bias), axes)
    return softmax(x.reshape((*grid, width)) + widened(bias).reshape((*spread, width)), [2]).reshape(x.shape)


def _is_run(bias: Tensor, x: Tensor, axis: int, leading: bool) -> bool:
    """Whether NumPy's broadcasting does the same. It keeps the axes by which attention is recognised."""
    return any(
        bias.shape[axis:] == x.shape[axis:]
        and bias.shape[kept] == x.shape[kept]
        and product(bias.shape[:axis]) == product(x.shape[kept])
        for kept in (slice(0, cut) if leading else slice(cut, axis) for cut in range(axis + 1))
    )


def halves(x: Tensor, interleaved: bool = False) -> tuple[Tensor, Tensor]:
    """Of the last axis."""
    half = x.shape[-1] // 2
    x.builder.unify(2 * half, x.shape[-1], "the last axis must have two equal halves")
    if interleaved:
        return x.slice(-1, 0, half, 2), x.slice(-1, 1, half, 2)
    return x.slice(-1, 0, half), x.slice(-1, half, half)


def limited(gate: Tensor, linear: Tensor, limit: float | None) -> tuple[Tensor, Tensor]:
    """SwiGLU's two sides. The gate has no lower limit."""
    return (
        (gate, linear) if limit is None else (elementwise("min", gate, limit), clamp(linear, -limit, limit))
    )
