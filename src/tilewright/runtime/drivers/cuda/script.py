"""What only CUDA's scripts have: strided fills and tensor maps."""

from collections.abc import Sequence

from tilewright.base.tensor_maps import TensorMap
from tilewright.runtime.drivers.cuda.tensor_maps import MOST_ELEMENTS, MapEncoder
from tilewright.runtime.drivers.cuda_hip.executable import GpuExecutable
from tilewright.runtime.drivers.cuda_hip.operations import Memset, Operation
from tilewright.runtime.drivers.cuda_hip.script import Script, Word
from tilewright.runtime.program import Command, Dispatch, Fill


class CudaScript(Script):
    def __init__(self, executable: GpuExecutable, commands: Sequence[Command | None]) -> None:
        self.maps: list[MapEncoder] = []
        self._map_numbers: dict[object, int] = {}
        super().__init__(executable, commands)

    def _uneven_fill(self, fill: Fill, low: int, high: int) -> list[Operation]:
        halves = (self._place(fill.target), low), (self._place(fill.target, 4), high)
        return [Memset(at, self._size(fill.count), half, 4, alternate=True) for at, half in halves]

    def _maps_of(self, dispatch: Dispatch) -> tuple[int, ...]:
        return tuple(self._map(tensor, dispatch) for tensor in dispatch.tensor_maps)

    def _map(self, tensor: TensorMap, dispatch: Dispatch) -> int:
        """Layers that use the same temporaries share their maps."""
        binding = dispatch.bindings[tensor.binding]
        words = Word(binding.offset + tensor.offset, binding.slot), *map(Word, tensor.sizes + tensor.strides)
        assert len(words) == 2 * len(tensor.box)
        if (key := (words, tensor.box)) not in self._map_numbers:
            self._map_numbers[key] = len(self.maps)
            self.maps.append(MapEncoder(self.executable.context.api, len(self._words), tensor.box))
            self._words += words
            excess = (
                f" elements along one axis, but a tensor map allows {MOST_ELEMENTS:,}: "
                "use smaller inputs, or compile with --target cuda:sm_90"
            )
            for size in tensor.sizes:
                self._limit(size, MOST_ELEMENTS, f"kernel {dispatch.kernel!r} reads a tensor with ", excess)
        return self._map_numbers[key]
