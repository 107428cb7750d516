"""Kernels that are loaded on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda_hip.context import Context


class Function(NamedTuple):
    handle: Any
    most_threads: int
    most_shared_bytes: int
    reads_block: bool = False
    waits: bool = False
    """Whether it waits for the kernel before it, and so may be launched while that runs."""


class GpuExecutable(hal.Executable, ABC):
    """Only the images that hold a wanted kernel are compiled."""

    def __init__(self, context: Context, images: Iterable[bytes], kernels: Iterable[str]) -> None:
        self.context = context
        self.functions: dict[str, Function] = {}
        wanted = {name.encode() for name in kernels}
        with context:
            for image in images:
                if held := wanted.intersection(self._kernels_in(image)):
                    module = self._compile(image)
                    for name in held:
                        self.functions[name.decode()] = self._function(image, module, name)
                    wanted -= held
        if wanted:
            raise Error(f"the code has no kernel {min(wanted).decode()!r}: compile the model again")

    @abstractmethod
    def _kernels_in(self, image: bytes) -> list[bytes]: ...

    @abstractmethod
    def _compile(self, image: bytes) -> Any:
        """A module that is unloaded with this."""

    @abstractmethod
    def _function(self, image: bytes, module: Any, name: bytes) -> Function: ...
