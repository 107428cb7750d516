"""Turn commands into operations, at the sizes of one run."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda.executable import CudaExecutable
from tilewright.runtime.drivers.cuda.operations import STATUS_SLOT, Launch, Memcpy, Memset, Operation, Place
from tilewright.runtime.drivers.cuda.tensor_maps import sized_map
from tilewright.runtime.program import Barrier, Command, Copy, Dispatch, Fill, Reference


class CudaCommandBuffer(hal.CommandBuffer):
    def __init__(self, executable: CudaExecutable, commands: Sequence[Command], sizes: hal.Sizes) -> None:
        self.executable, self._sizes = executable, sizes
        self.dispatches: list[Dispatch] = []
        """Those that are launched, in the order of their status words."""
        self.by_command = [self._operations(command) for command in commands]
        stages: list[list[Operation]] = [[]]
        for command, operations in zip(commands, self.by_command, strict=True):
            if isinstance(command, Barrier):
                stages.append([])
            stages[-1] += operations
        self.stages = [stage for stage in stages if stage]
        """The operations between one barrier and the next."""
        self.slots = 1 + max((p.slot for stage in stages for each in stage for p in each.places), default=-1)
        self.idle: dict[bool, list[Any]] = {False: [], True: []}
        """Replays, by whether they are timed. There is one for each submission that was in flight at once."""

    def _operations(self, command: Command) -> list[Operation]:
        match command:
            case Dispatch() if self._sizes[command.workgroups] > 0:
                return [self._launch(command)]
            case Fill() if self._sizes[command.count] > 0:
                return self._memsets(command)
            case Copy() if (nbytes := self._sizes[command.bytes]) > 0:
                return [Memcpy((self._place(command.source), self._place(command.target)), nbytes)]
        return []

    def _place(self, reference: Reference) -> Place:
        return Place(reference.slot, self._sizes[reference.offset])

    def _memsets(self, fill: Fill) -> list[Operation]:
        place, count = self._place(fill.target), self._sizes[fill.count]
        high, low = divmod(fill.pattern % 256**fill.width, 2**32)
        if fill.width < 8:
            return [Memset((place,), low, fill.width, count)]
        if high == low:
            return [Memset((place,), low, 4, 2 * count)]
        upper = Place(place.slot, place.offset + 4)
        return [Memset((at,), half, 4, count, alternate=True) for at, half in ((place, low), (upper, high))]

    def _launch(self, dispatch: Dispatch) -> Launch:
        gpu, function = self.executable.context.gpu, self.executable.functions[dispatch.kernel]
        workgroups, shared_bytes = self._sizes[dispatch.workgroups], self._sizes[dispatch.scratch_bytes]
        recompile = f"compile with --target {gpu.family}:{gpu.architecture}, without another GPU's tuning"
        for what, needed, limit, advice in (
            ("bytes of shared memory", shared_bytes, function.most_shared_bytes, recompile),
            ("threads in a block", dispatch.threads, function.most_threads, recompile),
            ("blocks", workgroups, gpu.most_workgroups, "use smaller inputs"),
        ):
            if needed > limit:
                raise Error(
                    f"kernel {dispatch.kernel!r} needs {needed:,} {what}, "
                    f"but the device {gpu.name!r} allows it {limit:,}: {advice}"
                )
        places = (*map(self._place, dispatch.bindings), Place(STATUS_SLOT, 4 * len(self.dispatches)))
        self.dispatches.append(dispatch)
        dims = tuple(self._sizes[dim] for dim in dispatch.dims)
        maps = tuple(sized_map(tensor, self._sizes, dispatch.kernel) for tensor in dispatch.tensor_maps)
        return Launch(places, function.handle, dims, workgroups, dispatch.threads, shared_bytes, maps)
