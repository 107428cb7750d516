"""What the compiler asks of a back end: its machine, its generators, its own passes, and its builder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most
from tilewright.graph.fuse_attention import MAX_HEAD
from tilewright.ir.dialects import tile
from tilewright.ir.dialects.graph import FusedOp, tensor_type
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.generators import Form, Generators
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.runtime.program import Binary


class Target(ABC):
    """Its `repr` holds all that its code depends on."""

    machine: Any
    driver: ClassVar[str]
    generators: ClassVar[Generators]
    kernel_passes: ClassVar[Sequence[ModulePass]] = ()
    narrows_indices: ClassVar[bool] = False
    """Whether 32-bit index arithmetic is faster, so that it should be used where it is enough."""
    has_vectors: ClassVar[bool] = False
    narrows_weights: ClassVar[bool] = False
    stores_codes: ClassVar[bool] = False
    """Whether a product would quantise its left operand again for each block of columns."""
    largest_head: ClassVar[int] = MAX_HEAD
    """Attention with a larger head is not fused into one kernel."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal for targets on which the same schedules are best."""

    @abstractmethod
    def choose_form(self, product: Contraction, knobs: Knobs) -> Form | None: ...

    @abstractmethod
    def assemble(self, op: tile.KernelOp | tile.FunctionOp, unroll: bool, dump: Path | None = None) -> bytes:
        """With `dump`, its listings are written there too."""

    @abstractmethod
    def binary(self, images: tuple[bytes, ...], unroll: bool) -> Binary: ...

    @property
    def layout_passes(self) -> Sequence[ModulePass]:
        return ()

    @property
    def threads(self) -> int:
        """How many workgroups it takes to keep the machine busy."""
        return 1024

    @property
    def multiprocessors(self) -> int:
        """Of a GPU, where many threads work together on each. A CPU has none."""
        return 0

    @property
    def wants_small_pairs(self) -> bool:
        """Whether 8-bit products are faster with `Contract.small_pairs`."""
        return False

    def may_unroll(self) -> bool:
        return True

    def group(self, fused: FusedOp) -> Group:
        """With 32-bit indices if they all fit, with room for tiles that overhang."""
        values = [*fused.body.args, *(result for op in fused.body.ops for result in op.results)]
        sizes = (size for type in map(tensor_type, values) for size in (type.count, *type.shape))
        is_narrow = self.narrows_indices and all(at_most(size, 1 << 29) for size in sizes)
        return Group(fused, KernelBuilder(DType.i32 if is_narrow else DType.i64, self.has_vectors))
