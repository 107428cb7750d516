"""What the zoo knows of a model: how to get its file, inputs at two sizes, and what counts as right."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str, ...]
    """A name stands for a dynamic size."""
    fill: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def normal(*shape: int | str) -> Input:
    return Input(shape, lambda random, sizes: random.standard_normal(sizes, np.float32))


def integers(low: int, high: int, *shape: int | str) -> Input:
    return Input(shape, lambda random, sizes: random.integers(low, high, sizes))


def padding_mask(*shape: int | str) -> Input:
    """Each row is three positions shorter than the one before."""
    return Input(
        shape,
        lambda _, sizes: (np.arange(sizes[1]) + 3 * np.arange(sizes[0])[:, None] < sizes[1]).astype(np.int64),
    )


def samples(inputs: Mapping[str, Input], **sizes: tuple[int, int]) -> Callable[[int], Arrays]:
    """Each dynamic size has two values, and the function that is returned takes 0 or 1 to choose."""

    def sample(which: int) -> Arrays:
        random = np.random.default_rng(which)
        return {
            name: each.fill(random, tuple(sizes[n][which] if isinstance(n, str) else n for n in each.shape))
            for name, each in inputs.items()
        }

    return sample


def largest_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Relative to the largest expected value."""
    expected = expected.astype(np.float64)
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


@dataclass(frozen=True)
class Entry:
    task: str
    path: Callable[[], Path]
    """Builds the file if it is not there."""
    sample: Callable[[int], Arrays]
    """Sample 0 is the one that is timed. Both are checked."""
    error: Callable[[np.ndarray, np.ndarray], float] = largest_error
    tolerance: float = 1e-4
