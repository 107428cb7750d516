"""Two teams of consumers that take alternate turns of the loop around a pipeline.

The producer fills one ring for both, in the loop's order. A team has a signal that lets it into the pipeline,
once the other has started its last iteration. Without that it could take an earlier phase of a version for
its own. What follows the pipeline in a turn then runs beside the other team's pipeline.
"""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.plan_shared import ALIGNMENT
from tilewright.kernels.values import Value

WARP = 32
TEAMS = 2


class Teams:
    def __init__(
        self,
        builder: KernelBuilder,
        pipeline: tile.PipelineOp,
        loops: Sequence[scf.ForOp],
        thread: Value,
        threads: int,
    ) -> None:
        self.builder, self.loop, self.thread, self.threads = builder, loops[0], thread, threads
        self.count = pipeline.operands[0]
        if pipeline.record.teams != TEAMS or len(loops) > 1 or self._varies(self.count):
            raise Error(
                f"the pipeline '{pipeline.record.name}' may have {TEAMS} teams only if one loop stands "
                "around it, and its count is the same in every turn"
            )
        self.signals = builder.shared(DType.u64, TEAMS, "order")
        self.number = (thread >= threads).convert(DType.i32)

    def _varies(self, value: SSAValue) -> bool:
        if not isinstance(value, OpResult):
            return value.owner is self.loop.body.block
        return not value.op.has_trait(Pure) or any(map(self._varies, value.op.operands))

    def _index(self, value: SSAValue) -> Value:
        return Value(value, self.builder.index_type, 1, self.builder)

    def _signal(self, kind: str, team: Value, *numbers: Value) -> None:
        signal = self.signals.view(self.builder.bind(team))
        self.builder.emit(tile.SignalOp, tile.Named(kind), [signal.ssa, *(each.ssa for each in numbers)])

    def set_up(self) -> None:
        for team in range(TEAMS):
            self._signal("init", *(self.builder.constant(n, DType.i32) for n in (team, self.threads // WARP)))

    def take_over(self, period: int) -> Value:
        """Gives how many iterations all earlier turns had, modulo `period`."""
        turn = self._index(self.loop.body.block.args[0]) - self._index(self.loop.lb)
        # A new signal counts as having ended a phase of parity 1, so the first turn does not wait.
        self._signal("wait", self.number, (turn + 3 >> 1 & 1).convert(DType.i32))
        turns, count = (
            each.apply("max", 0).apply("rem", period).convert(DType.i32)
            for each in (turn, self._index(self.count))
        )
        return (turns * count).apply("rem", period)

    def hand_over(self) -> None:
        with self.builder.when((self.thread & WARP - 1).equals(0)):
            self._signal("arrive", self.number ^ 1)

    def divide(self, kernel: tile.KernelOp) -> None:
        """Gives each team its own turns, numbers of threads, and shared arrays."""
        builder, team = self.builder, self.number.convert(self.builder.index_type)
        for op in list(kernel.walk()):
            if isinstance(op, tile.SpecialOp) and op.record.name == "thread":
                own = self.thread.apply("rem", self.threads).convert(tile.elements_of(op.results[0].type)[0])
                Rewriter.replace_op(op, [], [own.ssa])
            elif isinstance(op, tile.SharedOp):
                dtype, count = tile.elements_of(op.results[0].type)
                count += -count % (ALIGNMENT // dtype.size)
                both = builder.shared(dtype, TEAMS * count, op.record.name, op.record.phase)
                Rewriter.replace_op(op, [], [both.view(builder.bind(team) * count).ssa])
        with builder.inside(before := Block()):
            self.loop.operands[0] = (self._index(self.loop.lb) + team).ssa
            self.loop.operands[2] = builder.index(TEAMS).ssa
        Rewriter.inline_block(before, InsertPoint.before(self.loop))
