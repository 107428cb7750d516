"""Finding GPUs, and saying which code each can run. None of this needs a context."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.program import Binary


class Gpu(ABC):
    family: str
    api: Any
    """`api.cuMemAlloc(8)` gives the call's result or raises a `CallError`."""
    name: str
    index: int
    handle: Any
    model: str
    architecture: str
    """The best target for it."""
    memory_bytes: int
    shared_bytes: int
    most_workgroups: int
    simulated = False

    @abstractmethod
    def runs(self, architecture: str) -> bool: ...

    def describe(self) -> str:
        return f"{self.model}, {self.architecture}, {self.memory_bytes / 2**30:.0f} GiB"

    def check(self, binary: Binary) -> None:
        _check_family(binary, self.family)
        if not self.runs(binary.architecture):
            raise Error(
                f"the code is for {binary.architecture}, but the device {self.name!r} ({self.model}) is "
                f"{self.architecture}: compile it with --target {self.family}:{self.architecture}"
            )


AnyGpu = TypeVar("AnyGpu", bound=Gpu)


class GpuDriver(hal.Driver, Generic[AnyGpu]):
    kind: str
    family: str

    @abstractmethod
    def _gpus(self) -> Sequence[AnyGpu]: ...

    def find(self, index: int) -> AnyGpu:
        gpus = self._gpus()
        if index >= len(gpus):
            names = ", ".join(gpu.name for gpu in gpus)
            raise Error(f"there is no device '{self.kind}:{index}': this machine has {names}")
        return gpus[index]

    def describe(self) -> dict[str, str]:
        return {gpu.name: gpu.describe() for gpu in self._gpus()}

    def check(self, binary: Binary) -> None:
        _check_family(binary, self.family)


def _check_family(binary: Binary, family: str) -> None:
    if binary.driver != family:
        raise Error(f"the code is for the device {binary.driver!r}: compile it with --target {family}")
