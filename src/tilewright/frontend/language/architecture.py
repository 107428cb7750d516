"""What the one decoder needs to know of a model, whichever format it came in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tilewright.frontend.language.rotary import Rotary
from tilewright.ir.composites.activations import gelu
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.tensor import Tensor, elementwise

MAX_LAYERS = 1024


def _silu(x: Tensor) -> Tensor:
    return x * logistic(x)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(["silu", "swish"], _silu),
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], partial(gelu, approximate="tanh")),
    "gelu": gelu,
    "relu": lambda x: elementwise("max", x, 0),
}


@dataclass(frozen=True)
class Family:
    """How its layers differ from Llama's."""

    activation: str = "silu"
    gated: bool = True
    centred_norms: bool = False
    """Layer normalisation with a bias, in place of RMS."""
    head_norms: bool = False
    """Each head of the queries and keys is normalised."""
    output_norms: bool = False
    """So are the results of attention and of the feed-forward network."""
    scaled_embedding: bool = False
    """By the square root of the width."""
    learned_positions: bool = False


LLAMA = Family()
QWEN3 = Family(head_norms=True)
GEMMA3 = Family("gelu_pytorch_tanh", head_norms=True, output_norms=True, scaled_embedding=True)
GPT2 = Family("gelu_new", gated=False, centred_norms=True, learned_positions=True)


class Layer(NamedTuple):
    scale: float
    """Of the attention scores."""
    rotary: Rotary | None
    window: int = 0


@dataclass(frozen=True)
class Architecture:
    family: Family
    layers: Sequence[Layer]
    vocabulary: int
    context: int
    width: int
    inner_width: int
    heads: int
    shared_heads: int
    """Those of the keys and values."""
    head_size: int
    epsilon: float
    biased: frozenset[str] = frozenset()
    """The roles of the products that add a bias."""
    norm_offset: float = 0
    """It is added to the stored weights of the norms."""
    interleaved: bool = False
    """Whether the stored queries and keys rotate neighbours together, rather than halves."""
