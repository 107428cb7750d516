"""Choose the next token: the repetition penalty, then temperature, top-k, top-p and min-p."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.text.options import Options

BLOCK = 256
_FLOORS = 1e-2, 1e-4, 1e-6, 0.0
"""Of the weights that are sorted to find a nucleus. The first that leaves enough mass is taken."""
_LEAST_EXPONENT = -80.0
"""Lower ones give subnormal weights, which are slow, and would never be drawn."""
_TINY = float(np.finfo(np.float32).tiny)


class Sampler:
    """For one sequence."""

    def __init__(self, options: Options, prompt: Sequence[int]) -> None:
        self._options, self._random = options, np.random.default_rng(options.seed)
        self._seen = np.unique(prompt) if options.repetition_penalty != 1 else None

    def __call__(self, logits: Array) -> int:
        if (seen := self._seen) is not None:
            logits, penalty = logits.copy(), self._options.repetition_penalty
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        token = int(logits.argmax())
        if not np.isfinite(logits[token]):
            raise Error("the model's logits are not finite: check its weights, or use a wider precision")
        if self._options.temperature:
            token = self._draw(weights_of(logits, self._options))
        if seen is not None and token not in seen:
            self._seen = np.append(seen, token)
        return token

    def _draw(self, weights: Array) -> int:
        """A block, and then a token in it, so that few random numbers are needed."""
        start = BLOCK * self._race(np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)))
        return start + self._race(weights[start : start + BLOCK])

    def _race(self, weights: Array) -> int:
        """Unlike a search in running sums, it has the same winner when a batch rounds the weights apart."""
        return int(np.argmax(weights / (self._random.standard_exponential(len(weights)) + _TINY)))


def weights_of(logits: Array, options: Options) -> Array:
    """In proportion to each token's probability, with 1 for the likeliest. Tokens that tie stay together."""
    with np.errstate(over="ignore"):
        exponents = (logits - logits.max()) / max(options.temperature, _TINY)
    kept = exponents > _LEAST_EXPONENT
    if 0 < options.top_k < len(logits):
        kept &= logits >= np.partition(logits, -options.top_k)[-options.top_k]
    weights: Array = np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)
    weights *= kept
    if least := max(options.min_p, _least_of_nucleus(weights, options.top_p) if options.top_p < 1 else 0):
        weights *= weights >= least
    return weights


def _least_of_nucleus(weights: Array, share: float) -> float:
    mass = share * float(weights.sum())
    for floor in _FLOORS:
        if (heavy := weights[weights > floor]).sum() >= mass:
            break
    falling = np.sort(heavy)[::-1]
    return float(falling[np.searchsorted(np.cumsum(falling[:-1], dtype=np.float64), mass)])
