"""Keep Python's cycle collector from walking the IR again and again while it grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 200_000
"""Python collects after some hundreds of new objects, which took a tenth of a large model's compile time."""


@contextmanager
def rare_collections() -> Iterator[None]:
    """If threads compile at once, the first to end restores the setting."""
    usual, *others = gc.get_threshold()
    if is_mine := 0 < usual < YOUNG_OBJECTS:
        gc.set_threshold(YOUNG_OBJECTS, *others)
    try:
        yield
    finally:
        if is_mine:
            gc.set_threshold(usual, *others)
