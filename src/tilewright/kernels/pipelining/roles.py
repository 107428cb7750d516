"""Lower a pipeline whose copies run on a thread of their own.

The producer and the consumers each get their own copy of the loop, and of the loops around it. Each copied
array becomes a ring of versions, with two signals for each: `full` and `free`. A ring keeps turning from one
run of the loop to the next, so the producer fills it while the consumers are busy after the loop.

Workgroups that have copies in common run as clusters of two. Each copies half of such a box into both rings,
so a version is free only when the consumers of both have released it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.pipelines import DYNAMIC, PipelinedLoop, PipelineEvent
from tilewright.base.tensor_maps import SWIZZLE_ROWS
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.pipelining.emission import append_copy
from tilewright.kernels.pipelining.loops import Action, Array
from tilewright.kernels.pipelining.plan import Plan
from tilewright.kernels.pipelining.reading import Reader
from tilewright.kernels.pipelining.teams import WARP, Teams
from tilewright.kernels.values import Value

PAIR = 2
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
        shared = [each for each in self.copies if each.statement.placement.name in pipeline.record.common]
        self.common = [array for action in shared for array in action.statement.copied]
        self.lagging = list(filter(self.lags, self.uses))
        self.tensor_maps = list(kernel.record.tensor_maps)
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
        if self.common and self.kernel.record.workgroups % PAIR != 0:
            raise Error(
                f"the pipeline '{self.loop.name}' has common copies, so workgroups must come in pairs"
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
        loops, teams = self.loops_around(), None
        if self.pipeline.record.teams > 1 and loops:
            teams = Teams(builder, self.pipeline, loops, self.thread, launch.threads)
        consumers = launch.threads * (self.pipeline.record.teams if teams else 1)
        self.set_up(launch.threads // WARP, teams)
        with builder.when(self.thread >= consumers):
            builder.emit(tile.RoleOp, tile.Named("producer"), ())
            with builder.when(self.thread.equals(consumers)):
                self.produce(loops, {})
        with builder.when(self.thread < consumers):
            builder.emit(tile.RoleOp, tile.Named("consumer"), ())
            with builder.inside(loop := Block()):
                self.consume(teams)
            Rewriter.inline_block(loop, InsertPoint.before(self.pipeline))
            Rewriter.erase_op(self.pipeline, safe_erase=False)
            team = [teams.number.ssa] if teams else []
            for barrier in [op for op in self.kernel.walk() if isinstance(op, tile.BarrierOp)]:
                Rewriter.replace_op(barrier, tile.TeamBarrierOp.of(tile.Count(launch.threads), team))
            if teams:
                teams.divide(self.kernel)
            _move(self.kernel.body, builder.block)
        if self.common:  # Neither may leave while the other can still signal to it.
            builder.emit(tile.ClusterBarrierOp, None, ())
        _move(builder.entry, self.kernel.body)
        self.kernel.record = replace(
            launch,
            threads=consumers + self.pipeline.record.producers,
            tensor_maps=tuple(self.tensor_maps),
            cluster=PAIR if self.common else 1,
        )

    def set_up(self, warps: int, teams: Teams | None) -> None:
        builder = self.builder
        with builder.when(self.thread.equals(0)):
            for array in self.rings:
                for version in range(self.size):
                    self.signal("init", array, FULL, version, 1)
                    self.signal("init", array, FREE, version, warps * (PAIR if array in self.common else 1))
            if teams:
                teams.set_up()
            builder.emit(tile.FenceOp, None, ())
        builder.emit(tile.ClusterBarrierOp if self.common else tile.BarrierOp, None, ())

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
                        if array in self.common and isinstance(op, tile.CopyBoxOp):
                            self.copy_half(op.record.count, *operands)
                        else:
                            append_copy(op, operands, builder.block)

    def copy_half(
        self,
        number: int,
        target: SSAValue,
        offset: SSAValue,
        inner: SSAValue,
        outer: SSAValue,
        *rest: SSAValue,
    ) -> None:
        """This workgroup's half of the box's rows, for both."""
        builder, whole = self.builder, self.kernel.record.tensor_maps[number]
        width, rows, *others = whole.box
        if rows % (PAIR * SWIZZLE_ROWS) or prod(others) != 1:
            raise Error(f"in the pipeline '{self.loop.name}', the box {whole.box} cannot be halved")
        self.tensor_maps[number] = replace(whole, box=(width, rows // PAIR, *others))
        workgroup = builder.pure(tile.SpecialOp, tile.Named("workgroup"), (), DType.i32, 1)
        first = (workgroup & PAIR - 1) * (rows // PAIR)
        place, row = (Value(each, DType.i32, 1, builder) for each in (offset, outer))
        place, row = place + first * width, row + first
        builder.emit(tile.MulticastBoxOp, tile.Count(number), [target, place.ssa, inner, row.ssa, *rest])

    def consume(self, teams: Teams | None) -> None:
        builder, pipeline = self.builder, self.pipeline
        if teams:
            self.turn.value = teams.take_over(2 * self.size)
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
        if teams:
            teams.hand_over()
        for action in self.lagging:
            self.release_previous("wait", action, pipeline.operands[0])

    def release_previous(self, step: str, action: Action, iterations: SSAValue) -> None:
        builder = self.builder
        builder.emit(tile.GroupOrderOp, tile.Named(step), ())
        with builder.when(Value(iterations, builder.index_type, 1, builder) > 0):
            self.release(action, (self.turn.value + (self.size - 1)).apply("rem", self.size))

    def release(self, action: Action, version: Value) -> None:
        lane, arrays = self.thread & WARP - 1, self.last_read(action)
        if own := [array for array in arrays if array not in self.common]:
            with self.builder.when(lane.equals(0)):
                for array in own:
                    self.signal("arrive", array, FREE, version)
        if common := [array for array in arrays if array in self.common]:
            with self.builder.when(lane < PAIR):
                for array in common:
                    self.signal("arrive_in", array, FREE, version, lane)


def _move(source: Block, target: Block, keep: type[Operation] | tuple[()] = ()) -> None:
    for op in [op for op in source.ops if not isinstance(op, keep)]:
        op.detach()
        target.add_op(op)
