"""A session that knows its tokens, so that a prompt costs only those that differ from the last one's."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.runtime.model import Model

CHUNK = 512
"""The most tokens in one call, which bounds the memory that a long prompt needs."""


class Reader:
    """The session always holds a prefix of the tokens, even after an interrupt."""

    def __init__(self, model: Model) -> None:
        self.session = model.session()
        self._dtype = model.program.inputs["input_ids"].dtype.numpy
        self._tokens: list[int] = []

    def rewind_for(self, prompt: Sequence[int]) -> int:
        """How many tokens it could keep. The last is always computed, for its logits."""
        most = min(self.session.length, len(prompt) - 1)
        common = next((n for n in range(most) if self._tokens[n] != prompt[n]), most)
        self.session.rewind(common)
        del self._tokens[common:]
        return common

    def read(self, tokens: Sequence[int]) -> Array:
        """The logits after them."""
        self._tokens += tokens
        for start in range(0, len(tokens), CHUNK):
            logits: Array = self.session(self.ids(tokens[start : start + CHUNK]))[0]
        return logits.reshape(-1)

    def ids(self, tokens: Sequence[int]) -> Array:
        return np.array([tokens], self._dtype)
