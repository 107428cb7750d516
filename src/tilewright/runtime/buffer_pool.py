"""Working memory that is reused from call to call."""

from collections.abc import Callable
from typing import Generic, TypeVar

from tilewright.runtime.hal import Buffer

AnyBuffer = TypeVar("AnyBuffer", bound=Buffer)


class BufferPool(Generic[AnyBuffer]):
    """Holds one buffer for each call that was in flight at once. It has no lock for `fork` to strand."""

    def __init__(self, allocate: Callable[[int], AnyBuffer]) -> None:
        self._allocate = allocate
        self._idle: list[AnyBuffer] = []

    def take(self, nbytes: int) -> AnyBuffer:
        """A buffer of at least that size. It grows by a quarter or more, so rising sizes seldom allocate."""
        try:
            buffer = self._idle.pop()
        except IndexError:
            return self._allocate(nbytes)
        if buffer.nbytes >= nbytes:
            return buffer
        nbytes = max(nbytes, buffer.nbytes + buffer.nbytes // 4)
        del buffer  # Freed before the larger one is made.
        return self._allocate(nbytes)

    def give_back(self, buffer: AnyBuffer) -> None:
        self._idle.append(buffer)
