"""Place temporaries in arenas, in slots that are reused once their tenant is freed.

Offsets are sums of slot sizes, so one plan holds for every value of the symbols. One arena serves all
sizes that are known before the run. A size that is bound later, or is symbolic and needed only inside a
region, goes in an arena that is allocated at that point and freed at the end of its block.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Variable, at_most, estimate, maximum, round_up, variables
from tilewright.host.buffers import byte_count, element_count, flat_type, is_passed_on, size_op
from tilewright.ir.dialects import gpu, hal
from tilewright.ir.dialects.graph import ops_of
from tilewright.runtime.program import ALIGNMENT

RIVALS = 8
"""How many of a slot's largest sizes each other one is compared with."""

_typical = attrgetter("typical")


@dataclass(eq=False)
class _Slot:
    tenants: list[gpu.AllocOp] = field(default_factory=list)
    sizes: set[Dim] = field(default_factory=set)
    typical: int = 0

    def bytes(self) -> Dim:
        """The sizes that may be the largest are paired off, so that the formula stays shallow."""
        sizes: list[Dim] = []
        for size in sorted(self.sizes, key=lambda size: (-estimate(size), str(size))):
            if not any(at_most(size, rival) for rival in sizes[:RIVALS]):
                sizes.append(size)
        while len(sizes) > 1:
            sizes = [*map(maximum, sizes[::2], sizes[1::2]), *sizes[len(sizes) // 2 * 2 :]]
        return round_up(sizes[0], ALIGNMENT)


@dataclass(eq=False)
class _Arena:
    block: Block
    after: Operation | None
    """Where in the block it is allocated. None is the start."""
    slots: list[_Slot] = field(default_factory=list)
    free: list[_Slot] = field(default_factory=list)
    """By size, and then in the order freed."""

    def admit(self, tenant: gpu.AllocOp, size: Dim) -> _Slot:
        """The slot whose size is nearest wins, and of equal ones the last freed, which is still in cache."""
        typical = estimate(round_up(size, ALIGNMENT))
        if not self.free:
            self.slots.append(_Slot())
            self.free.append(self.slots[-1])
        nearest = self.free[min(bisect_left(self.free, typical, key=_typical), len(self.free) - 1)]
        slot = self.free.pop(bisect_right(self.free, nearest.typical, key=_typical) - 1)
        slot.tenants.append(tenant)
        slot.sizes.add(size)
        slot.typical = max(slot.typical, typical)
        return slot


@dataclass(frozen=True)
class PlanArena(ModulePass):
    name = "gpu-plan-arena"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in ops_of(op, hal.ProgramOp):
            if any(isinstance(inner, gpu.HostOp) and inner.token for inner in program.walk()):
                raise Error("gpu-plan-arena needs blocking ops: run it before gpu-chain-tokens")
            planner = _Planner()
            planner.visit(program.body)
            for free in planner.frees:
                Rewriter.erase_op(free)
            for arena in planner.arenas:
                if arena.slots:
                    _place(arena)


class _Planner:
    def __init__(self) -> None:
        self.arenas: list[_Arena] = []
        self.first_with: dict[Variable, int] = defaultdict(int)
        """For each symbol, the number of the first arena that is allocated when it has its value."""
        self.homes: dict[SSAValue, tuple[_Arena, _Slot]] = {}
        self.frees: list[Operation] = []

    def visit(self, block: Block) -> None:
        own = len(self.arenas)
        self.arenas.append(_Arena(block, None))
        for op in block.ops:
            if isinstance(op, gpu.AllocOp) and not is_passed_on(op.results[0]):
                size = byte_count(op.results[0])
                number = max((max(own, self.first_with[v]) for v in variables(size)), default=0)
                # A requirement that rules out a negative size may be checked after the arena is in use.
                arena, size = self.arenas[number], maximum(size, 0) if number else size
                self.homes[op.results[0]] = arena, arena.admit(op, size)
            elif isinstance(op, gpu.DeallocOp) and op.arguments[0] in self.homes:
                arena, slot = self.homes[op.arguments[0]]
                insort(arena.free, slot, key=_typical)
                self.frees.append(op)
            elif isinstance(op, scf.IfOp | scf.WhileOp | hal.BindOp):
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self.visit(inner)
                bound = [s for each in op.walk() if isinstance(each, hal.BindOp) for s in each.record.symbols]
                self.first_with |= dict.fromkeys(variables(*bound), len(self.arenas))
                self.arenas.append(_Arena(block, op))


def _place(plan: _Arena) -> None:
    block, last = plan.block, plan.block.last_op
    offsets: list[Dim] = [0]
    for slot in plan.slots:
        offsets.append(offsets[-1] + slot.bytes())
    total = offsets[-1]
    size = [] if isinstance(total, int) else [size_op(total)]
    arena = gpu.AllocOp.of([op.results[0] for op in size], [flat_type(TensorType(DType.u8, (total,)))])
    Rewriter.insert_op(
        [*size, arena], InsertPoint.after(plan.after) if plan.after else InsertPoint.at_start(block)
    )
    end = InsertPoint.before(last) if last and last.has_trait(IsTerminator) else InsertPoint.at_end(block)
    Rewriter.insert_op(gpu.DeallocOp.of(arena.results), end)
    for slot, offset in zip(plan.slots, offsets, strict=False):
        for tenant in slot.tenants:
            place = hal.Slot(offset, element_count(tenant.results[0]))
            Rewriter.replace_op(tenant, hal.SlotOp.of(place, arena.results, tenant.result_types))
