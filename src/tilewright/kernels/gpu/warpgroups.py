"""A workgroup's share of a product, multiplied by whole warpgroups straight from shared memory."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.ir.dialects.graph import RecordOp
from tilewright.kernels.gpu.boxes import ELEMENT_BYTES, PanelTile, Unmappable
from tilewright.kernels.gpu.fragments import BlockProduct, BlockTiling
from tilewright.kernels.gpu.machine import MatrixInstruction
from tilewright.kernels.gpu.tiles import SharedTile
from tilewright.kernels.values import Value

WARPS = 4
SIGNAL_BYTES = 384


def warpgroup_tiling(instruction: MatrixInstruction, groups: int, columns: int, slab: int) -> BlockTiling:
    """A warpgroup's results lie as those of four warps would, each with one step of rows."""
    if instruction.operand.size != ELEMENT_BYTES:
        raise Unmappable("the operands are not f16 or bf16")
    return BlockTiling(
        instruction, groups * WARPS * instruction.rows, columns, groups * WARPS, 1, columns // slab
    )


def producers_for(tiling: BlockTiling, teams: int = 1) -> int:
    """One warp is enough, but registers are handed over by whole warpgroups, and two consumers need them."""
    return tiling.instruction.threads * (WARPS if teams * tiling.row_warps > WARPS else 1)


class WarpgroupProduct(BlockProduct):
    sums_phase = 0
    """The producer is already filling the operands' tiles again."""

    def multiply_tiles(self, left: SharedTile | Sequence[Value], right: SharedTile) -> None:
        self.start(left, right)
        self.settle()

    def start(self, left: SharedTile | Sequence[Value], right: SharedTile) -> None:
        """Only another `start` may follow, until `settle`."""
        assert isinstance(right, PanelTile)
        depths, count = range(0, right.layout.depth, self.instruction.depth), len(self.totals)
        fragments = [] if isinstance(left, SharedTile) else left
        values = self._order("begin", [*self._values(), *(each.bitcast(DType.u32) for each in fragments)])
        totals, lefts = values[:count], values[count:]
        if isinstance(left, PanelTile):
            rows = WARPS * self.instruction.rows
            lefts = [
                left.describe(self.thread // (WARPS * self.instruction.threads) * rows, d) for d in depths
            ]
        is_turned = isinstance(left, SharedTile) and not left.layout.depth_is_inner
        record = tile.GroupProduct(self.instruction.operand, is_turned, not right.layout.depth_is_inner)
        for a, depth in zip(lefts, depths, strict=True):
            totals = self._through(tile.GroupMultiplyOp, record, [a, right.describe(0, depth)], totals)
        self._order("commit", [])
        self._keep(totals)

    def settle(self) -> None:
        self._keep(self._order("wait", self._values()))

    def _values(self) -> list[Value]:
        return [total.value for total in self.totals.values()]

    def _keep(self, values: Sequence[Value]) -> None:
        for total, value in zip(self.totals.values(), values, strict=True):
            total.value = value

    def _order(self, step: str, values: Sequence[Value]) -> list[Value]:
        return self._through(tile.GroupOrderOp, tile.Named(step), [], values)

    def _through(
        self, kind: type[RecordOp], record: object, first: Sequence[Value], values: Sequence[Value]
    ) -> list[Value]:
        operands = [value.ssa for value in (*first, *values)]
        results = self.kernel.emit(kind, record, operands, *(value.ssa.type for value in values))
        return [
            Value(new, old.dtype, old.lanes, self.kernel) for new, old in zip(results, values, strict=True)
        ]
