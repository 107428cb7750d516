"""Read a `tile.pipeline` as a `Loop`, finding what each statement reads and writes."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from tilewright.base.errors import Error
from tilewright.ir.dialects import tile
from tilewright.kernels.pipelining.loops import Array, Loop, Statement


class Access(NamedTuple):
    memory: SSAValue
    writes: bool
    is_async: bool = False


def _root(buffer: SSAValue) -> SSAValue:
    while isinstance(buffer.owner, tile.ViewOp):
        buffer = buffer.owner.operands[0]
    return buffer


def accesses(op: Operation) -> Iterator[Access]:
    for each in op.walk():
        match each:
            case tile.LoadOp() | tile.LoadMatricesOp() | tile.DescribeOp() | tile.StoreBoxOp():
                yield Access(_root(each.operands[0]), False)
            case tile.StoreOp():
                yield Access(_root(each.operands[1]), True)
            case tile.AsyncCopyOp():
                yield Access(_root(each.operands[0]), True, True)
                yield Access(_root(each.operands[2]), False, True)
            case tile.CopyBoxOp():
                yield Access(_root(each.operands[0]), True, True)
            case tile.CallOp():
                yield from (Access(_root(o), True) for o in each.operands if isinstance(o.type, MemRefType))


class Reader:
    """Remembers the op that each loop, statement and array of an iteration came from."""

    def __init__(self) -> None:
        self.loops: dict[Loop, tile.PipelineOp] = {}
        self.statements: dict[Statement, tile.StatementOp] = {}
        self.declarations: dict[Array, tile.LocalOp | tile.SharedOp] = {}
        self._arrays: dict[Hashable, Array] = {}

    def loop(self, pipeline: tile.PipelineOp) -> Loop:
        items: list[Statement | Loop] = []
        arrays = []
        for op in pipeline.body.ops:
            if isinstance(op, tile.PipelineOp):
                items.append(self.loop(op))
            elif isinstance(op, tile.StatementOp):
                # A shared array is one piece of memory, however many copies of the statement there are.
                arrays += [self._declared(o) for o in op.walk() if isinstance(o, tile.SharedOp)]
                items.append(self._statement(op))
            elif isinstance(op, tile.LocalOp | tile.SharedOp):
                arrays.append(self._declared(op))
            elif not op.has_trait(Pure):
                raise Error(f"in the pipeline '{pipeline.record.name}', {op.name} must be inside a statement")
        trips = pipeline.operands[0].owner
        count = max(int(trips.record.name), 0) if isinstance(trips, tile.ConstantOp) else None
        loop = Loop(pipeline.record.name, count, tuple(items), tuple(arrays), pipeline.record.parts)
        self.loops[loop] = pipeline
        return loop

    def _declared(self, op: tile.LocalOp | tile.SharedOp) -> Array:
        array = self._array(op.results[0])
        self.declarations[array] = op
        return array

    def _array(self, memory: SSAValue) -> Array:
        owner = memory.owner
        name = owner.record.name if isinstance(owner, tile.LocalOp | tile.SharedOp | tile.SpecialOp) else ""
        key = name if isinstance(owner, tile.SpecialOp) else memory
        return self._arrays.setdefault(key, Array(name, isinstance(owner, tile.SharedOp)))

    def _statement(self, op: tile.StatementOp) -> Statement:
        def matters(memory: SSAValue) -> bool:
            """Failures may be reported in any order, and a statement's own locals are nobody else's."""
            if isinstance(memory.owner, tile.SpecialOp):
                return bool(memory.owner.record.name != "status")
            return not (isinstance(memory.owner, tile.LocalOp) and op.is_ancestor(memory.owner))

        def arrays(chosen: Iterable[Access]) -> tuple[Array, ...]:
            return tuple(dict.fromkeys(self._array(access.memory) for access in chosen))

        found = [access for access in dict.fromkeys(accesses(op)) if matters(access.memory)]
        statement = Statement(
            op.record,
            reads=arrays(access for access in found if not access.writes),
            writes=arrays(access for access in found if access.writes),
            copied=arrays(access for access in found if access.is_async),
        )
        self.statements[statement] = op
        return statement


def needs_closing_barrier(pipeline: tile.PipelineOp) -> bool:
    """Whether what may run next, up to a barrier, conflicts with the pipeline's use of shared memory."""
    used = _shared_accesses(pipeline)

    def conflicts(op: Operation) -> bool:
        return any(
            (writes or other_writes) if array is other else array.record.phase != other.record.phase
            for other, other_writes in _shared_accesses(op)
            for array, writes in used
        )

    def from_here(op: Operation | None, parent: Operation | None, repeats: bool) -> bool:
        while op is not None:
            if isinstance(op, tile.BarrierOp):
                return False
            if conflicts(op):
                return True
            op = op.next_op
        if not repeats or not isinstance(parent, scf.ForOp | scf.IfOp):
            return False
        if isinstance(parent, scf.ForOp) and from_here(parent.body.block.first_op, parent, False):
            return True
        return from_here(parent.next_op, parent.parent_op(), True)

    return bool(used) and from_here(pipeline.next_op, pipeline.parent_op(), True)


def _shared_accesses(op: Operation) -> set[tuple[tile.SharedOp, bool]]:
    return {(a.memory.owner, a.writes) for a in accesses(op) if isinstance(a.memory.owner, tile.SharedOp)}
