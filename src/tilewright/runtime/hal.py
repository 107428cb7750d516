"""The one interface that every driver implements. `tests/runtime/test_conformance.py` holds them to it.

Every object may be used from several threads at once, and frees what it holds when it is collected.
Arrays that cross this interface are C-contiguous, aligned and in the host's byte order, and a
`DeviceArray` is plain.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim, evaluate
from tilewright.runtime import dlpack
from tilewright.runtime.program import STATUS_BAD_INDEX, Binary, Command, Dispatch, Program


class Sizes(dict[Dim, int]):
    """`sizes[dim]` is the value of a symbolic integer in one run. Each is worked out once."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols

    def __missing__(self, dim: Dim) -> int:
        value = self[dim] = evaluate(dim, self.symbols)
        return value


class Span(NamedTuple):
    """When a command ran, in nanoseconds since its submission began, by the device's own clock."""

    start: int
    end: int


class Submitted(NamedTuple):
    """One command buffer of a timed run."""

    commands: Sequence[Command]
    sizes: Sizes
    spans: Sequence[Span]


@dataclass
class Trace:
    submissions: list[Submitted] = field(default_factory=list)
    working_bytes: dict[int, int] = field(default_factory=dict)
    """The most that was allocated for each slot, the arena's included."""


class DeviceArray(ABC):
    """A tensor in a device's own memory, in any strides."""

    view: dlpack.View

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype

    @property
    @abstractmethod
    def is_plain(self) -> bool:
        """Whether kernels can use it where it is."""

    @abstractmethod
    def empty_like(self, dtype: np.dtype[Any]) -> "DeviceArray":
        """A plain array of the same shape."""

    @abstractmethod
    def assign(self, source: "DeviceArray") -> None:
        """Copy an array of the same shape, and wait. Its type is the same, or a narrower integer."""


AnyArray: TypeAlias = Array | DeviceArray


class Buffer(ABC):
    """Memory that a device's commands can reach."""

    __slots__ = ()
    nbytes: int

    @abstractmethod
    def download(self, array: AnyArray) -> None:
        """Copy the buffer into an array of the same size. Wait first for the work that writes it."""


class Executable:
    """Kernels that are loaded on a device."""


class CommandBuffer:
    """Recorded commands. It names buffers by slot only, and keeps its executable alive."""


class Event(ABC):
    """The end of a submission. It keeps the submission's buffers alive for as long as they are in use."""

    __slots__ = ()

    @abstractmethod
    def wait(self) -> Sequence[Span]:
        """Block until the work has ended. A timed submission gives a span for each command.

        If a kernel failed this raises `kernel_failure`, each time, and what the submission wrote is
        unspecified. The device and the command buffer stay usable.
        """


class Flow(ABC):
    """Runs a whole program, with its branches, loops and late sizes."""

    @abstractmethod
    def run(self, table: list[Buffer], outputs: list[AnyArray], sizes: Sizes, trace: Trace | None) -> None:
        """An output whose size is bound during the run is replaced, in `outputs` and in `table`."""


class Device(ABC):
    name: str

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """A buffer of unspecified contents, at a multiple of `ALIGNMENT`."""

    @abstractmethod
    def upload(self, array: AnyArray) -> Buffer:
        """A buffer with the array's contents. It may be the array's own memory."""

    @abstractmethod
    def mirror(self, array: AnyArray) -> Buffer:
        """A buffer of unspecified contents to download into the array. It may be the array's own memory."""

    def borrow(self, tensor: Any) -> DeviceArray:
        """A DLPack tensor that is not on the host, ready for later submissions, or a `BufferError`."""
        raise dlpack.on_another_device(tensor, self.name)

    @abstractmethod
    def load(self, binary: Binary, kernels: Iterable[str]) -> Executable:
        """Make the named kernels ready to dispatch, or raise why this device cannot run them."""

    @abstractmethod
    def record(self, executable: Executable, commands: Sequence[Command], sizes: Sizes) -> CommandBuffer:
        """Fix the commands at these sizes. The two ranges of a copy must not overlap."""

    def recorder(
        self, executable: Executable, commands: Sequence[Command]
    ) -> Callable[[Sizes], CommandBuffer]:
        """`record`, for commands that will be recorded at many sizes."""
        return partial(self.record, executable, commands)

    def flow(self, executable: Executable, program: Program) -> Flow | None:
        """Without one, Python follows the program and submits the commands between its decisions."""
        return None

    @abstractmethod
    def submit(self, commands: CommandBuffer, table: Sequence[Buffer], timed: bool = False) -> Event:
        """Run the commands on the buffers of `table`. A thread's submissions run in order."""


class Driver(ABC):
    """A kind of device. Making a driver loads no vendor library."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """A description of each device, by name. If there is none, raise an `Error` that says why."""

    @abstractmethod
    def open(self, index: int, threads: int | None) -> Device:
        """Open a device, or raise an `Error` that says why it is missing."""

    @abstractmethod
    def check(self, binary: Binary) -> None:
        """Refuse code that cannot run here, as far as that is known without opening a device."""


def kernel_failure(dispatch: Dispatch, status: int) -> Error:
    place = f"kernel {dispatch.kernel!r}"
    if dispatch.nodes:
        place = f"node{'s' * (len(dispatch.nodes) > 1)} {', '.join(map(repr, dispatch.nodes))}"
    if status == STATUS_BAD_INDEX:
        return Error(f"an index is out of range in {place}: check the values of the inputs")
    return Error(f"{place} failed with status {status}")
