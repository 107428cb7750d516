"""Sizes and identities of the values in a host program."""

from collections.abc import Hashable

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, IntegerAttr, MemRefType
from xdsl.ir import Attribute, Block, BlockArgument, SSAValue
from xdsl.traits import IsolatedFromAbove

from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, product
from tilewright.ir.dialects import gpu, hal, tile

_VIEWS = (memref.CastOp, memref.SubviewOp, memref.ViewOp, memref.ReinterpretCastOp)
_RESHAPES = (memref.CollapseShapeOp, memref.ExpandShapeOp, memref.MemorySpaceCastOp)


def flat_type(type: TensorType) -> MemRefType:
    return tile.buffer_type(type.dtype, type.count if isinstance(type.count, int) else DYNAMIC_INDEX)


def size_op(value: Dim, type: Attribute | None = None) -> hal.SizeOp:
    return hal.SizeOp.of(hal.Size(value), (), [type or IndexType()])


def size_of(value: SSAValue) -> Dim:
    match value.owner:
        case hal.SizeOp(record=hal.Size(size)):
            return size
        case arith.ConstantOp(value=IntegerAttr() as number):
            return number.value.data
    raise Error("a command's sizes must come from hal.size or arith.constant")


def element_count(buffer: SSAValue) -> Dim:
    owner, type = buffer.owner, buffer.type
    assert isinstance(type, MemRefType)
    if DYNAMIC_INDEX not in type.get_shape():
        return type.element_count()
    if isinstance(buffer, BlockArgument) and isinstance(program := buffer.block.parent_op(), hal.ProgramOp):
        return product(program.record.types[buffer.index].shape)
    if isinstance(owner, hal.SlotOp):
        return product([owner.record.count])
    if isinstance(owner, gpu.AllocOp):
        return product([*map(size_of, owner.arguments), *(n for n in type.get_shape() if n != DYNAMIC_INDEX)])
    raise Error(f"the size of a {type} is not known")


def byte_count(buffer: SSAValue) -> Dim:
    return element_count(buffer) * tile.elements_of(buffer.type)[0].size


def is_passed_on(buffer: SSAValue) -> bool:
    """Whether a branch or a loop takes the allocation over."""
    return any(isinstance(use.operation, scf.YieldOp | scf.WhileOp | scf.ConditionOp) for use in buffer.uses)


def may_alias_anything(buffer: SSAValue) -> bool:
    """True of a buffer that was chosen at run time, by a select, a branch, a loop or a call."""
    owner = storage(buffer)[0].owner
    if isinstance(owner, Block):
        parent = owner.parent_op()
        return owner.prev_block is not None or parent is None or not parent.has_trait(IsolatedFromAbove)
    return not isinstance(owner, gpu.AllocOp | hal.WeightOp | memref.AllocOp | memref.AllocaOp)


def storage(buffer: SSAValue) -> tuple[SSAValue, Hashable]:
    """The allocation behind a buffer, and which of its slots it is in. None is anywhere in it."""
    while isinstance(owner := buffer.owner, _VIEWS + _RESHAPES):
        buffer = owner.operands[0]
    return (owner.operands[0], owner.record.offset) if isinstance(owner, hal.SlotOp) else (buffer, None)
