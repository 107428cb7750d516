"""A mixture of experts. A loop gives each expert only the tokens that chose it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tilewright.base.symbolic import Dim, product
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.activations import relu, swish
from tilewright.frontend.onnx.ops.microsoft.activations import halves, limited
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op, plus_bias
from tilewright.frontend.onnx.registry import Attributes
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, positions_along, softmax, take, take_along, where, widened
from tilewright.ir.composites.activations import gelu
from tilewright.ir.composites.ordering import sorted_positions
from tilewright.ir.control import bind_size, nonzero, repeat
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

MIXER_JITTER = 0.01
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "gelu": partial(gelu, approximate="tanh"),
    "geglu": partial(gelu, approximate="tanh"),
    "silu": swish,
}


@dataclass(frozen=True, kw_only=True)
class Mixing(Attributes):
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    activation_type: str = "relu"
    k: int = 1
    normalize_routing_weights: int = 0
    swiglu_fusion: int = 0
    swiglu_limit: float | None = None
    swiglu_limit_after_activation: int = 0
    use_sparse_mixer: int = 0

    def routes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's `k` experts, and their weights."""
        chosen = sorted_positions(logits, 1, True, self.k)
        if self.use_sparse_mixer:
            check(self.k == 2, f"the sparse mixer chooses two experts, not {self.k}")
            return chosen, _mixer_weights(logits, chosen)
        if self.normalize_routing_weights:
            return chosen, softmax(take_along(logits, chosen, 1), [1])
        return chosen, take_along(softmax(logits, [1]), chosen, 1)

    def activated(self, gate: Tensor, linear: Tensor | None) -> Tensor:
        if linear is None and self.activation_type in ("swiglu", "geglu"):
            check(self.swiglu_fusion in (1, 2), "a gated activation needs fc3 or a swiglu_fusion of 1 or 2")
            gate, linear = halves(gate, interleaved=self.swiglu_fusion == 1)
        if self.activation_type == "swiglu" and linear is not None:
            opened = partial(swish, alpha=self.activation_alpha)
            if self.swiglu_limit_after_activation:
                gate, linear = limited(opened(gate), linear, self.swiglu_limit)
            else:
                gate, linear = limited(gate, linear, self.swiglu_limit)
                gate = opened(gate)
            return gate * (linear + self.activation_beta)
        check(self.activation_type in ACTIVATIONS, f"unknown activation_type '{self.activation_type}'")
        gate = ACTIVATIONS[self.activation_type](gate)
        return gate if linear is None else gate * linear


def _mixer_weights(logits: Tensor, chosen: Tensor) -> Tensor:
    """Phi-3.5's: each choice's share of a softmax over the experts near it, but for an earlier choice."""
    tokens, experts = logits.shape
    best, rivals = take_along(logits, chosen, 1).reshape((tokens, 2, 1)), logits.reshape((tokens, 1, experts))
    is_far = best - rivals > 2 * MIXER_JITTER * elementwise("max", elementwise("abs", rivals), best)
    is_first = elementwise("equal", positions_along(rivals, 2), chosen.slice(1, 0, 1).reshape((tokens, 1, 1)))
    gaps = where(is_far | (is_first & (positions_along(best, 1) > 0)), -math.inf, rivals - best)
    return (1 / elementwise("exp", gaps).reduce("add", [2])).reshape((tokens, 2))


@microsoft_op("MoE")
def mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_bias: Tensor | None = None,
    fc2: Tensor | None = None,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    *,
    how: Mixing,
) -> Tensor:
    """`router_probs` holds logits, in spite of its name."""
    return mixed(x, router_probs, [(fc1, fc1_bias), (fc2, fc2_bias), (fc3, fc3_bias)], how)


def mixed(
    x: Tensor,
    router_probs: Tensor,
    layers: Sequence[tuple[Tensor | None, Tensor | None]],
    how: Mixing,
    router_weights: Tensor | None = None,
) -> Tensor:
    """`layers` has the matrices and biases of fc1, fc2 and fc3."""
    (fc1, fc1_bias), (fc2, fc2_bias), (fc3, fc3_bias) = layers
    count, hidden = product(x.shape[:-1]), x.shape[-1]
    tokens, logits = x.reshape((count, hidden)), shaped(router_probs, "router_probs", (count, None))
    experts = logits.shape[1]
    check(how.k > 0, f"k must be positive, not {how.k}")
    x.builder.require_at_most(how.k, experts, "k must not pass the number of experts")
    chosen, weights = how.routes(widened(logits))
    if router_weights is not None:
        weights = take_along(widened(shaped(router_weights, "router_weights", logits.shape)), chosen, 1)
        weights = weights / weights.reduce("add", [1]) if how.normalize_routing_weights else weights

    def layer(rows: Tensor, expert: Dim, name: str, matrices: Tensor | None, biases: Tensor | None) -> Tensor:
        """The elements lie as `[experts, outputs, inputs]`, even where the last two sizes are swapped."""
        matrices = shaped(matrices, f"{name}_experts_weights", (experts, None, None))
        shape = (product(matrices.shape[1:]) // rows.shape[1], rows.shape[1])
        matrix = matrices.slice(0, expert, 1).reshape(shape).move_axis(0, 1)
        bias = biases and biases.reshape((experts, shape[0])).slice(0, expert, 1).reshape(shape[:1])
        return plus_bias(matmul(rows.cast(x.dtype), matrix, x.dtype.computed_as), bias)

    def add_expert(index: Tensor, total: Tensor) -> Sequence[Tensor]:
        expert, is_its = bind_size(index, experts - 1), elementwise("equal", chosen, index)
        own = nonzero(is_its.reduce("max", [1]).reshape((count,)))
        rows = take(tokens, own, 0)
        linear = fc3 and layer(rows, expert, "fc3", fc3, fc3_bias)
        inner = how.activated(layer(rows, expert, "fc1", fc1, fc1_bias), linear)
        share = take(where(is_its, weights, 0).reduce("add", [1]), own, 0)
        results = shaped(layer(inner, expert, "fc2", fc2, fc2_bias), "fc2", rows.shape) * share
        return [total.apply(p.Scatter("add", (-1, 1), unique=True), results, own.reshape(share.shape))]

    (total,) = repeat(experts, add_expert, [x.builder.scalar(0, weights.dtype).broadcast_to(tokens.shape)])
    return total.cast(x.dtype).reshape(x.shape)
