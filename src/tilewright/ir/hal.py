"""The `hal` dialect: a host program's frame, and the commands that drivers record."""

from dataclasses import dataclass

from xdsl.ir import Dialect
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.graph import Interface, RecordOp
from tilewright.ir.primitives import Constant


@dataclass(frozen=True)
class Signature:
    interface: Interface
    types: tuple[TensorType, ...]


class ProgramOp(RecordOp):
    """Its block takes a flat buffer for each input and then each output. The inputs bind the symbols."""

    name = "hal.program"
    record_type = Signature
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def check(self) -> None:
        interface = self.record.interface
        if not len(interface.inputs + interface.outputs) == len(self.record.types) == len(self.body.args):
            raise Error("needs a name, a type and a buffer for each input and output")


class WeightOp(RecordOp):
    """A buffer that holds a constant for as long as the model is loaded."""

    name = "hal.weight"
    record_type = Constant
    traits = traits_def(Pure())


@dataclass(frozen=True)
class Size:
    value: Dim


class SizeOp(RecordOp):
    name = "hal.size"
    record_type = Size
    traits = traits_def(Pure())


@dataclass(frozen=True)
class Slot:
    offset: Dim
    count: Dim


class SlotOp(RecordOp):
    """`count` elements at a byte offset of the arena. Slots at different offsets never overlap."""

    name = "hal.slot"
    record_type = Slot
    traits = traits_def(Pure())


class CommandBufferOp(RecordOp):
    """Submits its commands and waits for them. They may overlap, except across a barrier."""

    name = "hal.command_buffer"
    traits = traits_def(NoTerminator())


@dataclass(frozen=True)
class Grid:
    kernel: str
    dims: Shape
    workgroups: Dim
    scratch_bytes: Dim = 0
    threads: int = 1


class DispatchOp(RecordOp):
    name = "hal.dispatch"
    record_type = Grid


@dataclass(frozen=True)
class Pattern:
    data: bytes


class ScalarOp(RecordOp):
    """A number given by its bytes. Unlike `arith.constant`, it may be unsigned."""

    name = "hal.scalar"
    record_type = Pattern
    traits = traits_def(Pure())


class FillOp(RecordOp):
    name = "hal.fill"
    record_type = Pattern


class CopyOp(RecordOp):
    """`(target, source)`"""

    name = "hal.copy"


class BarrierOp(RecordOp):
    name = "hal.barrier"


HAL = Dialect(
    "hal",
    [ProgramOp, WeightOp, SizeOp, ScalarOp, SlotOp, CommandBufferOp, DispatchOp, FillOp, CopyOp, BarrierOp],
)
