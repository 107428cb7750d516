"""Place all temporaries in one arena, in slots that are reused once their tenant is freed.

Offsets are sums of slot sizes, so one plan holds for every value of the symbols.
"""

from dataclasses import dataclass, field
from functools import reduce

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, estimate, maximum, round_up
from tilewright.host.buffers import byte_count, element_count, flat_type, size_op
from tilewright.ir import gpu, hal
from tilewright.ir.graph import ops_of
from tilewright.runtime.program import ALIGNMENT


@dataclass(eq=False)
class _Slot:
    tenants: list[gpu.AllocOp] = field(default_factory=list)
    sizes: set[Dim] = field(default_factory=set)
    typical: int = 0


@dataclass(frozen=True)
class PlanArena(ModulePass):
    name = "gpu-plan-arena"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in ops_of(op, hal.ProgramOp):
            if any(isinstance(inner, gpu.HostOp) and inner.token for inner in program.walk()):
                raise Error("gpu-plan-arena needs blocking ops: run it before gpu-chain-tokens")
            if slots := _assign_slots(program.body):
                _place(program.body, slots)


def _assign_slots(block: Block) -> list[_Slot]:
    """The slot whose size is nearest wins, and of equal ones the last freed, which is still in cache."""
    slots: list[_Slot] = []
    free: list[_Slot] = []
    slot_of: dict[SSAValue, _Slot] = {}
    for op in block.ops:
        if isinstance(op, gpu.AllocOp):
            size = round_up(byte_count(op.results[0]), ALIGNMENT)
            typical = estimate(size)
            if not free:
                slots.append(_Slot())
                free.append(slots[-1])
            slot = min(reversed(free), key=lambda s: (s.typical < typical, abs(s.typical - typical)))
            free.remove(slot)
            slot.tenants.append(op)
            slot.sizes.add(size)
            slot.typical = max(slot.typical, typical)
            slot_of[op.results[0]] = slot
        elif isinstance(op, gpu.DeallocOp) and op.arguments[0] in slot_of:
            free.append(slot_of[op.arguments[0]])
            block.erase_op(op)
    return slots


def _place(block: Block, slots: list[_Slot]) -> None:
    offsets: list[Dim] = [0]
    for slot in slots:
        offsets.append(offsets[-1] + reduce(maximum, sorted(slot.sizes, key=str)))
    total = offsets[-1]
    size = [] if isinstance(total, int) else [size_op(total)]
    arena = gpu.AllocOp.of([op.results[0] for op in size], [flat_type(TensorType(DType.u8, (total,)))])
    assert block.first_op is not None
    block.insert_ops_before([*size, arena], block.first_op)
    block.add_op(gpu.DeallocOp.of(arena.results))
    for slot, offset in zip(slots, offsets, strict=False):
        for tenant in slot.tenants:
            place = hal.Slot(offset, element_count(tenant.results[0]))
            Rewriter.replace_op(tenant, hal.SlotOp.of(place, arena.results, tenant.result_types))
