"""The matrices of Winograd's F(m, 3), by `m`: m results of a 3-tap filter from m + 2 products."""

from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Transforms:
    """results = `result` @ ((`filter` @ taps) * (`data` @ inputs))"""

    data: Matrix
    filter: Matrix
    result: Matrix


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
    """`[9 * channels, filters]` to `[(size + 2)^2 * channels, filters]`."""
    both_axes = np.kron(TRANSFORMS[size].filter, TRANSFORMS[size].filter)
    return np.asarray((both_axes @ filters.reshape(9, -1)).reshape(-1, filters.shape[-1]), filters.dtype)


def convolve(size: int, x: Array, filters: Array) -> Array:
    """The reference for the primitive, before its results are cropped."""
    span, transforms = size + 2, TRANSFORMS[size]
    tiles = np.lib.stride_tricks.sliding_window_view(x, (span, span), (1, 2))[:, ::size, ::size]
    data = np.einsum("ia,nhwcab,jb->ijnhwc", transforms.data, tiles, transforms.data, optimize=True)
    products = data @ filters.reshape(span, span, 1, 1, x.shape[-1], -1)
    y = np.einsum("ai,ijnhwc,bj->nhawbc", transforms.result, products, transforms.result, optimize=True)
    return np.asarray(y.reshape(len(x), x.shape[1] - 2, x.shape[2] - 2, -1), x.dtype)
