"""What the GPU targets have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.passes import ModulePass

from tilewright.base.errors import Error
from tilewright.graph.stream_keys import StreamKeys
from tilewright.ir.dialects import tile
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.find_bands import FindBands
from tilewright.kernels.generators import Form
from tilewright.kernels.gpu.contraction_schedule import choose_split
from tilewright.kernels.gpu.generate import GENERATORS
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.gpu.scaled_groups import scaled_unit
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.pipelining import PipelineLoops
from tilewright.kernels.plan_shared import PlanShared
from tilewright.targets.target import Target


@dataclass(frozen=True)
class GpuTarget(Target):
    architecture: str
    machine: GpuMachine
    generators = GENERATORS
    kernel_passes = PipelineLoops(), PlanShared()
    narrows_indices = narrows_weights = stores_codes = True

    @property
    def identity(self) -> str:
        return f"gpu {self.architecture}"

    @property
    def multiprocessors(self) -> int:
        return self.machine.multiprocessors

    @property
    def layout_passes(self) -> Sequence[ModulePass]:
        return StreamKeys(), FindBands()

    def choose_form(self, product: Contraction, knobs: Knobs) -> Form | None:
        return None if scaled_unit(product, self.machine) else choose_split(product, self.machine, knobs)

    def checked(self, op: tile.KernelOp | tile.FunctionOp) -> tile.KernelOp:
        """GPU generators share no functions."""
        assert isinstance(op, tile.KernelOp)
        if (launch := op.record).scratch_bytes > self.machine.shared_bytes:
            raise Error(
                f"the kernel {launch.name} needs {launch.scratch_bytes} bytes of shared memory, but "
                f"{self.architecture} has {self.machine.shared_bytes}: use smaller tiles or fewer stages"
            )
        return op
