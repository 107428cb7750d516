"""Rotary position embeddings: their frequencies under each scaling, and the rotation itself."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.ir.composites import concat
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@dataclass(frozen=True)
class Rotary:
    """It turns the first `size` elements of a head. A scaling is a divisor for each pair's frequency."""

    size: int
    base: float
    divisors: tuple[float, ...] = (1,)
    magnitude: float = 1
    long_divisors: tuple[float, ...] = ()
    """LongRoPE's, which take the place of the others in a context of more than `short_context`."""
    short_context: int = 0

    def __post_init__(self) -> None:
        check(
            self.size > 0 and self.size % 2 == 0, f"RoPE cannot turn {self.size} elements of a head in pairs"
        )
        check(self.base > 1, f"the base of RoPE must be above 1, not {self.base}")

    def frequencies(self, context: int = 0) -> Array:
        """Each step is rounded to f32, as in the training of the models."""
        is_long = self.long_divisors and context > self.short_context
        exponents = np.arange(0, self.size, 2, dtype=np.float32) / np.float32(self.size)
        powers = (self.base ** exponents.astype(np.float64)).astype(np.float32)
        return 1 / powers / np.array(self.long_divisors if is_long else self.divisors, np.float32)

    def llama3(self, factor: float, low: float, high: float, original: int) -> "Rotary":
        """Pairs that turn under `low` times in the original context slow down. Those over `high` stay."""
        turns = original * self.frequencies().astype(np.float64) / math.tau
        return self._blended(factor, turns >= high if low == high else (turns - low) / (high - low))

    def yarn(self, factor: float, slow: float, fast: float, original: int, truncate: bool = True) -> "Rotary":
        """As `llama3`, but the blend is even in the pairs' numbers."""
        first, last = (self.size / 2 * math.log(original / (n * math.tau), self.base) for n in (fast, slow))
        if truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, self.size - 1)
        return self._blended(factor, 1 - (np.arange(self.size // 2) - first) / (last - first or 0.001))

    def _blended(self, factor: float, unscaled: Array) -> "Rotary":
        share = np.clip(unscaled.astype(np.float64), 0, 1)
        return replace(self, divisors=tuple(1 / (share + (1 - share) / factor)))


def yarn_magnitude(factor: float, weight: float = 1) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def rotation(rotary: Rotary, positions: Tensor, context: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines as `[batch, n, 1, 1, pairs]`."""
    frequencies = positions.builder.constant(rotary.frequencies(context), "rotary frequencies")
    angles = positions.cast(DType.f32).reshape((*positions.shape, 1, 1, 1)) * frequencies
    cosines, sines = elementwise("cos", angles), elementwise("sin", angles)
    return (
        (cosines, sines) if rotary.magnitude == 1 else (cosines * rotary.magnitude, sines * rotary.magnitude)
    )


def rotated(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Of `[batch, n, heads, size]`, in which each element of the first half pairs with one of the second."""
    (*outer, size), pairs = x.shape, cosines.shape[-1]
    halves = x.slice(3, 0, 2 * pairs).reshape((*outer, 2, pairs))
    signs = x.builder.constant(np.array([[-1], [1]], np.float32))
    turned = halves * cosines + halves.slice(3, 1, 2, -1) * signs * sines
    whole = turned.reshape((*outer, 2 * pairs))
    return whole if size == 2 * pairs else concat([whole, x.slice(3, 2 * pairs, size - 2 * pairs)], 3)
