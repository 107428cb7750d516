"""Arrays with a value for each thread.

They have the shape (threads of a block, blocks of a batch), and an axis along which the value is known
not to vary has length 1. They are never changed in place, so registers may share them.
"""

import numpy as np

from tilewright.base.dtypes import Array

WARP = 32

Mask = Array | None
"""The threads that take part. `None` is all of them."""


class LaneFault(Exception):
    """A fault of one thread. It reaches the user as `Fault`, with the kernel, the line and the block."""

    def __init__(self, message: str, thread: int, block: int) -> None:
        super().__init__(message)
        self.thread, self.block = thread, block


def first(lanes: Array) -> tuple[int, int]:
    """The first thread and block where `lanes` holds."""
    block, thread = np.argwhere(lanes.T)[0]
    return int(thread), int(block)


def both(mask: Mask, condition: Array) -> Array:
    return condition if mask is None else mask & condition


def refuse(lanes: Array, message: str, values: Array | None = None) -> None:
    """Faults if `lanes` holds anywhere, with that thread's value put into the message."""
    if lanes.any():
        if values is not None:
            lanes, values = np.broadcast_arrays(lanes, values)
            message = message.format(int(values[first(lanes)]))
        raise LaneFault(message, *first(lanes))


def narrowed(values: Array) -> Array:
    """Drops the axis of blocks if they all agree."""
    return values[:, :1] if values.shape[1] > 1 and (values == values[:, :1]).all() else values


def spread(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape == shape:
        return values
    full = np.empty(shape, values.dtype)
    full[...] = values
    return full


def by_warp(values: Array, threads: int, padding: int = 0) -> Array:
    """As (warps, 32, blocks), with `padding` in the lanes that a last, partial warp lacks."""
    blocks = values.shape[1]
    values = spread(values, (threads, blocks))
    if threads % WARP:
        values = np.concatenate([values, np.full((-threads % WARP, blocks), padding, values.dtype)])
    return values.reshape(-1, WARP, blocks)
