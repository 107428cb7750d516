"""The matrices of Winograd's F(m, 3), by `m`: m results of a 3-tap filter from m + 2 products."""

from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array

Coefficients = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Transforms:
    """results = `result` @ ((`filter` @ taps) * (`data` @ inputs))"""

    data: Coefficients
    filter: Coefficients
    result: Coefficients


TRANSFORMS = {
    2: Transforms(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
    ),
    4: Transforms(
        (
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        (
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
}


def transform_filters(size: int, filters: Array) -> Array:
    """`[9 * channels, filters]` to `[((size + 2)^2 + 9) * channels, filters]`: transformed, then as given."""
    both_axes = np.kron(TRANSFORMS[size].filter, TRANSFORMS[size].filter)
    with np.errstate(all="ignore"):
        transformed = (both_axes @ filters.reshape(9, -1)).reshape(-1, filters.shape[-1])
        return np.concatenate([transformed, filters], dtype=filters.dtype)


def channel_weights(filters: Array) -> Array:
    """How much each channel counts in the results, up to 1. Filters that could overflow give NaN.

    None is 0, so that a value which would overflow in the transform is seen in any channel.
    """
    largest = np.abs(filters).reshape(9, -1, filters.shape[-1]).max(axis=(0, 2))
    if not largest.max() < 2.0**40:
        return np.full(largest.shape, np.nan, filters.dtype)
    return np.asarray(np.maximum(largest / (largest.max() or 1), 2.0**-40), filters.dtype)
