"""Write a planned pipeline as a prologue, a body and an epilogue, with one copy of a statement in each."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import groupby

from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.base.dtypes import DType
from tilewright.base.pipelines import PipelineEvent
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import Buffer, KernelBuilder
from tilewright.kernels.pipelining.loops import Action, Array
from tilewright.kernels.pipelining.plan import Plan
from tilewright.kernels.pipelining.reading import Reader
from tilewright.kernels.pipelining.versions import Slot
from tilewright.kernels.values import Value

Index = Value | int


@dataclass(frozen=True)
class Window:
    """Limits on a section's counter, where its own range does not imply them."""

    low: int | None = None
    high: int | None = None
    stage: int | None = None
    """If given, `counter - stage` must also be below the dynamic count."""


def version_stride(dtype: DType, count: int) -> int:
    """Versions keep the alignment that swizzles and vector accesses rely on."""
    return count + -count % (128 // dtype.size)


class Emitter:
    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._plan, self._reader = plan, reader
        self._pipeline = reader.loops[plan.loop]
        trips = self._pipeline.operands[0]
        self._kernel = kernel = KernelBuilder(tile.elements_of(trips.type)[0])
        count = plan.loop.count
        self._count: Index = Value(trips, kernel.index_type, 1, kernel) if count is None else count
        self._blocks = {op.body for op in reader.loops.values()}
        self._memory = {array: self._declare(array, versions) for array, versions in plan.versions.items()}
        actions = iter(plan.actions)
        self._step = [(e, next(actions) if e.kind == "run" else None) for e in plan.description.step]

    def emit(self) -> Block:
        depth, count = self._plan.description.depth, self._count
        if isinstance(count, int):
            if count == 0:
                return Block()
            self._edge(0, depth, 0, count)
            self._body(depth)
            self._edge(max(depth, count), count + depth, 0, count)
        elif depth:
            self._edge(0, depth, 0, None)
            self._body(depth)
            self._edge(0, depth, count, 0)
        else:
            self._body(0)
        for event in self._plan.description.end:
            self._synchronize(event)
        return self._kernel.entry

    def _declare(self, array: Array, versions: int) -> list[Buffer]:
        op = self._reader.declarations[array]
        dtype, count = tile.elements_of(op.results[0].type)
        if not array.shared:
            return [self._kernel.local(dtype, count, array.name) for _ in range(versions)]
        total = count if versions == 1 else version_stride(dtype, count) * versions
        (memory,) = self._kernel.emit(tile.SharedOp, op.record, (), tile.buffer_type(dtype, total))
        return [Buffer(memory, dtype, self._kernel)]

    def _value(self, index: Index) -> Value:
        return self._kernel.constant(index, self._kernel.index_type) if isinstance(index, int) else index

    def _loop(self, start: Index, stop: Index) -> AbstractContextManager[Index]:
        if isinstance(start, int) and stop == start + 1:
            return nullcontext(start)
        return self._kernel.counting([self._value(end).ssa for end in (start, stop, 1)])

    def _body(self, depth: int) -> None:
        if not isinstance(self._count, int) or self._count > depth:
            with self._loop(depth, self._count) as step:
                for event, action in self._step:
                    self._event(event, action, step)

    def _edge(self, start: int, stop: int, origin: Index, count: int | None) -> None:
        """Steps `origin + start` up to `origin + stop`. `count` is the trip count less `origin`, if known."""
        if start == stop:
            return
        kernel = self._kernel
        windows = [(_window(e, start, stop, count, isinstance(origin, Value)), e, a) for e, a in self._step]
        events = [(window, event, action) for window, event, action in windows if window]
        first: Index = start
        condition = None
        if isinstance(origin, Value):  # Below the depth, the prologue has already run some of these steps.
            first, condition = (start, origin > 0) if stop == 1 else ((stop - origin).apply("max", 0), None)
        with kernel.when(condition or ()), self._loop(first, stop) as counter:
            for window, group in groupby(events, key=lambda entry: entry[0]):
                with kernel.when(self._inside(window, counter) or ()):
                    for _, event, action in group:
                        self._event(event, action, _sum(origin, counter))

    def _inside(self, window: Window, counter: Index) -> Value | None:
        conditions = []
        if window.low is not None:
            conditions.append(self._value(counter) >= window.low)
        if window.high is not None:
            conditions.append(self._value(counter) < window.high)
        if window.stage is not None:
            conditions.append(self._value(_sum(counter, -window.stage)) < self._value(self._count))
        return reduce(Value.__and__, conditions) if conditions else None

    def _event(self, event: PipelineEvent, action: Action | None, step: Index) -> None:
        if action:
            self._run(action, _sum(step, -action.stage))
        elif event.kind == "rotate":
            for array, slot in self._plan.rotated:
                self._rotate(self._memory[array][slot.base : slot.base + slot.period])
        else:
            self._synchronize(event)

    def _synchronize(self, event: PipelineEvent) -> None:
        if event.kind == "wait":
            self._kernel.emit(tile.AsyncWaitOp, tile.Count(event.number), ())
        else:
            self._kernel.emit(tile.BarrierOp if event.kind == "barrier" else tile.AsyncCommitOp, None, ())

    def _rotate(self, versions: list[Buffer]) -> None:
        lane = self._kernel.lane(tile.elements_of(versions[0].ssa.type)[1])
        values = [version.load_raw(lane) for version in versions]
        for version, value in zip([*versions[1:], versions[0]], values, strict=True):
            version.store_raw(lane, value)

    def _version(self, array: Array, slot: Slot, stage: int, iteration: Index) -> SSAValue:
        kernel, memory = self._kernel, self._memory[array]
        if not array.shared:
            return memory[slot.base + stage % slot.period].ssa
        if self._plan.versions[array] == 1:
            return memory[0].ssa
        dtype, total = tile.elements_of(memory[0].ssa.type)
        turn: Index = 0
        if isinstance(iteration, int):
            turn = iteration % slot.period
        elif slot.period > 1:
            unsigned = iteration.bitcast(DType[f"u{iteration.dtype.bits}"])
            turn = unsigned.apply("rem", slot.period).bitcast(iteration.dtype)
        offset = self._value(_sum(turn, slot.base) * (total // self._plan.versions[array]))
        operands = [memory[0].ssa, offset.ssa]
        return kernel.once(
            (array, offset), lambda: kernel.emit(tile.ViewOp, None, operands, tile.buffer_type(dtype))[0]
        )

    def _run(self, action: Action, iteration: Index) -> None:
        kernel, reader = self._kernel, self._reader
        values: dict[SSAValue, SSAValue] = {}
        for array in action.arrays:
            if array in self._memory:
                slot = self._plan.slots[action.cell(array)]
                declared = reader.declarations[array].results[0]
                values[declared] = self._version(array, slot, action.stage, iteration)
        counters: dict[SSAValue, Index] = {reader.loops[loop].body.args[0]: i for loop, i in action.inner}
        counters[self._pipeline.body.args[0]] = iteration
        unused: dict[SSAValue, Array] = {op.results[0]: array for array, op in reader.declarations.items()}
        home = kernel.block

        def resolve(value: SSAValue) -> SSAValue:
            """Pure ops of the pipeline's own block are repeated where they are needed."""
            if value in values:
                return values[value]
            op = value.owner
            if value in counters:
                values[value] = self._value(counters[value]).ssa
            elif value in unused:
                values[value] = self._memory[unused[value]][0].ssa
            elif isinstance(op, Operation) and op.parent in self._blocks:
                operands = [resolve(operand) for operand in op.operands]
                results = kernel.once((op, *operands), lambda: append_copy(op, operands, home).results)
                values.update(zip(op.results, results, strict=True))
            return values.get(value, value)

        def copy(source: Block, target: Block) -> None:
            for op in source.ops:
                if isinstance(op, tile.SharedOp):
                    continue
                operands = [resolve(operand) for operand in op.operands]
                regions = [Region([copy_block(block) for block in region.blocks]) for region in op.regions]
                values.update(
                    zip(op.results, append_copy(op, operands, target, regions).results, strict=True)
                )

        def copy_block(source: Block) -> Block:
            target = Block(arg_types=source.arg_types)
            values.update(zip(source.args, target.args, strict=True))
            copy(source, target)
            return target

        copy(reader.statements[action.statement].body, home)


def append_copy(
    op: Operation, operands: list[SSAValue], block: Block, regions: list[Region] | None = None
) -> Operation:
    copy = op.create(
        operands=operands, result_types=op.result_types, properties=op.properties, regions=regions or ()
    )
    block.add_op(copy)
    return copy


def _sum(left: Index, right: Index) -> Index:
    return right if left == 0 else left if right == 0 else left + right


def _window(event: PipelineEvent, start: int, stop: int, count: int | None, drains: bool) -> Window | None:
    """None if the event is never needed. Synchronizing too often is harmless, so only runs test the count."""
    low = start if drains else max(start, event.first)
    high = stop if count is None else min(stop, count + event.last)
    if low >= high:
        return None
    stage = event.first if count is None and event.kind == "run" else None
    return Window(low if low > start else None, high if high < stop else None, stage)
