"""The `hal` dialect: a host program's frame, and the commands that drivers record."""

from dataclasses import dataclass

from xdsl.ir import Dialect
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from tilewright.base.errors import Error
from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import Requirement, TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.dialects.graph import ANY, DECLARED, Interface, RecordOp, Symbols
from tilewright.ir.primitives import Constant


@dataclass(frozen=True)
class Signature:
    interface: Interface
    types: tuple[TensorType, ...]


class ProgramOp(RecordOp, name="hal.program", record=Signature, regions=1):
    """Its block takes a flat buffer for each input and then each output. The inputs bind the symbols."""

    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def check(self) -> None:
        interface = self.record.interface
        if not len(interface.inputs + interface.outputs) == len(self.record.types) == len(self.body.args):
            raise Error("needs a name, a type and a buffer for each input and output")


class WeightOp(RecordOp, name="hal.weight", record=Constant, results=1):
    """A buffer that holds a constant for as long as the model is loaded."""

    traits = traits_def(Pure())


@dataclass(frozen=True)
class Size:
    value: Dim


class SizeOp(RecordOp, name="hal.size", record=Size, results=1):
    traits = traits_def(Pure())


@dataclass(frozen=True)
class Slot:
    offset: Dim
    count: Dim


class SlotOp(RecordOp, name="hal.slot", record=Slot, operands=1, results=1):
    """`count` elements at a byte offset of an allocation. Slots at different offsets never overlap."""

    traits = traits_def(Pure())


class ReadOp(RecordOp, name="hal.read", operands=1, results=1):
    """Brings the one element of a buffer to the host, as an `i1` or an `i64`."""


class BindOp(RecordOp, name="hal.bind", record=Symbols, operands=ANY):
    """Gives symbols the operands' values, for each size that follows. One out of bounds fails the run."""

    def check(self) -> None:
        if len(list(map(variable_of, self.record.symbols))) != len(self.operands):
            raise Error("needs a value for each symbol")


class RequireOp(RecordOp, name="hal.require", record=Requirement):
    """Fails the run unless two sizes are equal."""


class ProvideOp(RecordOp, name="hal.provide", operands=1):
    """Gives memory to an output whose size has just been bound. Until then its buffer is not touched."""


class CommandBufferOp(RecordOp, name="hal.command_buffer", regions=1):
    """Submits its commands and waits for them. They may overlap, except across a barrier."""

    traits = traits_def(NoTerminator())


@dataclass(frozen=True)
class Grid:
    kernel: str
    dims: Shape
    workgroups: Dim
    scratch_bytes: Dim = 0
    threads: int = 1


class DispatchOp(RecordOp, name="hal.dispatch", record=Grid, operands=ANY):
    """Runs a kernel on its buffers."""


@dataclass(frozen=True)
class Pattern:
    data: bytes


class ScalarOp(RecordOp, name="hal.scalar", record=Pattern, results=1):
    """A number given by its bytes. Unlike `arith.constant`, it may be unsigned."""

    traits = traits_def(Pure())


class FillOp(RecordOp, name="hal.fill", record=Pattern, operands=1):
    """Repeats the pattern throughout a buffer."""


class CopyOp(RecordOp, name="hal.copy", operands=2):
    """`(target, source)`"""


class BarrierOp(RecordOp, name="hal.barrier"):
    """The commands before it end before those after it start."""


HAL = Dialect("hal", DECLARED["hal"])
