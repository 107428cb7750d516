"""Lower a pipeline whose copies run on a thread of their own.

The producer and the consumers each get their own copy of the loop, and of the loops around it. Each copied
array becomes a ring of versions, with two signals for each: `full` and `free`. A ring keeps turning from one
run of the loop to the next, so the producer fills it while the consumers are busy after the loop.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.pipelines import DYNAMIC, PipelinedLoop, PipelineEvent
from tilewright.ir import tile
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.pipelining.emission import append_copy
from tilewright.kernels.pipelining.loops import Action, Array
from tilewright.kernels.pipelining.plan import Plan
from tilewright.kernels.pipelining.reading import Reader
from tilewright.kernels.values import Value

WARP = 32
FULL, FREE = 0, 1


def split_roles(kernel: tile.KernelOp | tile.FunctionOp) -> list[PipelinedLoop]:
    pipelines = [op for op in kernel.walk() if isinstance(op, tile.PipelineOp) and op.record.producers]
    if not pipelines:
        return []
    if len(pipelines) > 1 or not isinstance(kernel, tile.KernelOp):
        raise Error("only a kernel may have a pipeline with producers, and only one")
    roles = _Roles(kernel, pipelines[0])
    roles.split()
    return [roles.description]


class _RingPlan(Plan):
    def _roomy_arrays(self) -> list[Array]:
        return [array for array in self.loop.own_arrays() if array.shared]


class _Roles:
    def __init__(self, kernel: tile.KernelOp, pipeline: tile.PipelineOp) -> None:
        self.kernel, self.pipeline, self.reader = kernel, pipeline, Reader()
        self.loop = self.reader.loop(pipeline)
        self.plan = _RingPlan(replace(self.loop, count=None))
        self.size = self.plan.description.depth + 1
        self.copies = [action for action in self.plan.actions if action.statement.copied]
        self.uses = [action for action in self.plan.actions if not action.statement.copied]
        self.rings = [array for action in self.copies for array in action.statement.copied]
        self.lagging = list(filter(self.lags, self.uses))
        self.check()
        self.builder = KernelBuilder(tile.elements_of(pipeline.operands[0].type)[0])

    def check(self) -> None:
        in_time = {action.stage for action in self.copies} == {0} and self.size > 1
        in_time &= {action.stage for action in self.uses} == {self.size - 1}
        is_ring = all(self.plan.versions.get(array) == self.size for array in self.rings)
        if not in_time or not is_ring or any(action.inner for action in self.plan.actions):
            raise Error(
                f"in the pipeline '{self.loop.name}', copies must be at stage 0 and fill arrays of the "
                "iteration, and all other statements must share one later stage"
            )

    def body_of(self, action: Action) -> Block:
        return self.reader.statements[action.statement].body

    def lags(self, action: Action) -> bool:
        """Whether it leaves multiplies in flight. Those of the iteration before are awaited after it."""
        steps = [op.record.name for op in self.body_of(action).walk() if isinstance(op, tile.GroupOrderOp)]
        return steps[-1:] == ["commit"]

    def first_read(self, action: Action, uses: Sequence[Action]) -> list[Array]:
        return [a for a in self.rings if next(use for use in uses if a in use.statement.reads) is action]

    def last_read(self, action: Action) -> list[Array]:
        return self.first_read(action, self.uses[::-1])

    @property
    def description(self) -> PipelinedLoop:
        def events(kind: str, stage: int, text: str, arrays: Sequence[Array]) -> list[PipelineEvent]:
            name = text.format(" and ".join(array.name for array in arrays))
            return [PipelineEvent(kind, stage, stage, name=name)] if arrays else []

        written, step, end = self.plan.description, [], []
        runs = (event for event in written.step if event.kind == "run")
        for action, run in zip(self.plan.actions, runs, strict=True):
            if action in self.copies:
                step += [*events("acquire", 0, "{} is free", action.statement.copied), run]
                continue
            done = self.last_read(action)
            step += [*events("acquire", run.first, "{} has arrived", self.first_read(action, self.uses)), run]
            if action in self.lagging:
                later = events("release", run.first + 1, "the previous {}, once multiplied", done)
                step += [replace(event, last=run.first) for event in later]
                end += events("release", 0, "the last {}, once multiplied", done)
            else:
                step += events("release", run.first, "{}", done)
        count = DYNAMIC if self.loop.count is None else self.loop.count
        return replace(written, count=count, step=tuple(step), end=tuple(end))

    def split(self) -> None:
        builder, launch = self.builder, self.kernel.record
        self.thread = builder.pure(tile.SpecialOp, tile.Named("thread"), (), DType.i32, 1)
        self.memory = {array: self.declare(array) for array in self.rings}
        self.signals = builder.shared(DType.u64, 2 * self.size * len(self.rings), "signals")
        self.turn = Register(builder, builder.constant(0, DType.i32))
        """Twice round the ring, so that it gives the phase as well as the version."""
        with builder.when(self.thread.equals(0)):
            for array in self.rings:
                for version in range(self.size):
                    self.signal("init", array, FULL, version, 1)
                    self.signal("init", array, FREE, version, launch.threads // WARP)
            builder.emit(tile.FenceOp, None, ())
        builder.barrier()
        with builder.when(self.thread >= launch.threads):
            builder.emit(tile.RoleOp, tile.Named("producer"), ())
            with builder.when(self.thread.equals(launch.threads)):
                self.produce(self.loops_around(), {})
        with builder.when(self.thread < launch.threads):
            builder.emit(tile.RoleOp, tile.Named("consumer"), ())
            with builder.inside(consumers := Block()):
                self.consume()
            Rewriter.inline_block(consumers, InsertPoint.before(self.pipeline))
            Rewriter.erase_op(self.pipeline, safe_erase=False)
            for barrier in [op for op in self.kernel.walk() if isinstance(op, tile.BarrierOp)]:
                Rewriter.replace_op(barrier, tile.TeamBarrierOp.of(tile.Count(launch.threads)))
            _move(self.kernel.body, builder.block)
        _move(builder.entry, self.kernel.body)
        self.kernel.record = replace(launch, threads=launch.threads + self.pipeline.record.producers)

    def declare(self, array: Array) -> Buffer:
        dtype, count = tile.elements_of(self.reader.declarations[array].results[0].type)
        return self.builder.shared(dtype, count * self.size, array.name)

    def version(self, array: Array, version: Value) -> Buffer:
        total = tile.elements_of(self.memory[array].ssa.type)[1]
        return self.memory[array].view(self.builder.bind(version) * (total // self.size))

    def signal_of(self, array: Array, which: int, version: Value | int) -> SSAValue:
        number = version if isinstance(version, int) else self.builder.bind(version)
        return self.signals.view((2 * self.rings.index(array) + which) * self.size + number).ssa

    def signal(self, kind: str, array: Array, which: int, version: Value | int, *number: Value | int) -> None:
        values = [self.builder.constant(n, DType.i32) if isinstance(n, int) else n for n in number]
        operands = [self.signal_of(array, which, version), *(value.ssa for value in values)]
        self.builder.emit(tile.SignalOp, tile.Named(kind), operands)

    @contextmanager
    def turning(self, count: SSAValue) -> Iterator[tuple[SSAValue, Value, Value]]:
        """The pipeline's own loop. Gives the iteration, the version and the phase."""
        zero, one = (self.builder.index(number).ssa for number in (0, 1))
        with self.builder.counting([zero, count, one]) as iteration:
            turn = self.turn.value
            is_second = turn >= self.size
            yield iteration.ssa, is_second.select(turn - self.size, turn), is_second.convert(DType.i32)
            self.turn.value = turn.equals(2 * self.size - 1).select(0, turn + 1)

    def loops_around(self) -> list[scf.ForOp]:
        loops: list[scf.ForOp] = []
        parent = self.pipeline.parent_op()
        while isinstance(parent, scf.ForOp):
            loops.insert(0, parent)
            parent = parent.parent_op()
        if parent is not self.kernel:
            raise Error(f"the pipeline '{self.loop.name}' has producers, so only loops may stand around it")
        return loops

    def produce(self, loops: Sequence[scf.ForOp], values: dict[SSAValue, SSAValue]) -> None:
        builder = self.builder

        def resolve(value: SSAValue) -> SSAValue:
            """The producer works out for itself what it needs."""
            if value in values or not isinstance(value, OpResult):
                return values.get(value, value)
            if not (op := value.op).has_trait(Pure):
                raise Error(f"in the pipeline '{self.loop.name}', a copy depends on {op.name}")
            operands = list(map(resolve, op.operands))
            return builder.once((op, *operands), lambda: append_copy(op, operands, builder.block).results[0])

        if loops:
            with self.builder.counting(list(map(resolve, loops[0].operands))) as counter:
                self.produce(loops[1:], values | {loops[0].body.block.args[0]: counter.ssa})
            return
        with self.turning(resolve(self.pipeline.operands[0])) as (iteration, version, phase):
            values[self.pipeline.body.args[0]] = iteration
            for action in self.copies:
                (array,) = action.statement.copied
                declared = self.reader.declarations[array].results[0]
                dtype, count = tile.elements_of(declared.type)
                values[declared] = self.version(array, version).ssa
                self.signal("wait", array, FREE, version, phase ^ 1)
                self.signal("expect", array, FULL, version, count * dtype.size)
                for op in self.body_of(action).ops:
                    if not op.has_trait(Pure):
                        operands = [*map(resolve, op.operands), self.signal_of(array, FULL, version)]
                        append_copy(op, operands, builder.block)

    def consume(self) -> None:
        builder, pipeline = self.builder, self.pipeline
        with self.turning(pipeline.operands[0]) as (iteration, version, phase):
            pipeline.body.args[0].replace_all_uses_with(iteration)
            for array in self.rings:
                declared = self.reader.declarations[array]
                declared.results[0].replace_all_uses_with(self.version(array, version).ssa)
                Rewriter.erase_op(declared)
            _move(pipeline.body, builder.block, keep=tile.StatementOp)
            for action in self.uses:
                for array in self.first_read(action, self.uses):
                    self.signal("wait", array, FULL, version, phase)
                _move(self.body_of(action), builder.block)
                if action in self.lagging:
                    self.release_previous("lag", action, iteration)
                else:
                    self.release(action, version)
        for action in self.lagging:
            self.release_previous("wait", action, pipeline.operands[0])

    def release_previous(self, step: str, action: Action, iterations: SSAValue) -> None:
        builder = self.builder
        builder.emit(tile.GroupOrderOp, tile.Named(step), ())
        with builder.when(Value(iterations, builder.index_type, 1, builder) > 0):
            self.release(action, (self.turn.value + (self.size - 1)).apply("rem", self.size))

    def release(self, action: Action, version: Value) -> None:
        with self.builder.when((self.thread & WARP - 1).equals(0)):
            for array in self.last_read(action):
                self.signal("arrive", array, FREE, version)


def _move(source: Block, target: Block, keep: type[Operation] | tuple[()] = ()) -> None:
    for op in [op for op in source.ops if not isinstance(op, keep)]:
        op.detach()
        target.add_op(op)
