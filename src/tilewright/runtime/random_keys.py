"""The key that each call of a model with random ops is given."""

import copy
import secrets
import sys
from numbers import Integral

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error


def check_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**64:
        raise Error(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    return int(seed)


class RandomKeys:
    """Threads may share it. Without a seed each call takes its own, so forked processes differ too."""

    def __init__(self, seed: int | None) -> None:
        # Like `itertools.count`, it advances in one step and needs no lock. Unlike that, it can be copied.
        self._seed, self._calls = seed, iter(range(sys.maxsize))

    def branch(self) -> "RandomKeys":
        """Keys that go on from the same call, by themselves."""
        return copy.deepcopy(self)

    def __next__(self) -> Array:
        seed = secrets.randbits(64) if self._seed is None else self._seed
        return np.array([seed, next(self._calls)], np.uint64)
