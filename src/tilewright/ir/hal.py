"""The `hal` dialect: a host program's frame, and the commands that drivers record."""

from dataclasses import dataclass

from xdsl.ir import Dialect
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from tilewright.base.errors import Error
from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import Requirement, TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.graph import Interface, RecordOp, Symbols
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
    """`count` elements at a byte offset of an allocation. Slots at different offsets never overlap."""

    name = "hal.slot"
    record_type = Slot
    traits = traits_def(Pure())


class ReadOp(RecordOp):
    """Brings the one element of a buffer to the host, as an `i1` or an `i64`."""

    name = "hal.read"


class BindOp(RecordOp):
    """Gives symbols the operands' values, for each size that follows. One out of bounds fails the run."""

    name = "hal.bind"
    record_type = Symbols

    def check(self) -> None:
        if len(list(map(variable_of, self.record.symbols))) != len(self.operands):
            raise Error("needs a value for each symbol")


class RequireOp(RecordOp):
    name = "hal.require"
    record_type = Requirement


class ProvideOp(RecordOp):
    """Gives memory to an output whose size has just been bound. Until then its buffer is not touched."""

    name = "hal.provide"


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
    [
        *(ProgramOp, WeightOp, SizeOp, ScalarOp, SlotOp, ReadOp, BindOp, RequireOp, ProvideOp),
        *(CommandBufferOp, DispatchOp, FillOp, CopyOp, BarrierOp),
    ],
)
