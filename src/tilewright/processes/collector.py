"""Keep Python's cycle collector from walking the IR again and again while it grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.base.cached import clear_compile_caches

YOUNG_OBJECTS = 200_000
"""Python collects after some hundreds of new objects, which took a tenth of a large model's compile time."""


@contextmanager
def rare_collections() -> Iterator[None]:
    """Around a compile, whose caches it drops. Of several threads, the first to end restores the setting."""
    usual, *others = gc.get_threshold()
    if is_mine := 0 < usual < YOUNG_OBJECTS:
        gc.set_threshold(YOUNG_OBJECTS, *others)
    try:
        yield
    finally:
        clear_compile_caches()
        if is_mine:
            gc.set_threshold(usual, *others)
