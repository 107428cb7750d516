"""Hopper's own instructions: TMA, `mbarrier`, `wgmma`, `setmaxnreg` and clusters, as inline PTX."""

from collections.abc import Sequence

from xdsl.ir import Operation

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.targets.llvm.cuda_emitter import CudaEmitter
from tilewright.targets.llvm.emitter import Operand, Result, typed

REGISTER_FILE = 65536
THREAD_REGISTERS = 255
WARPGROUP, PRODUCER_REGISTERS = 128, 40
SWIZZLED_ROWS = 1 << 62 | (1024 >> 4) << 32
"""A descriptor's constant fields: the 128-byte swizzle, and 1,024 bytes from one eight rows to the next."""

_CONSTRAINTS = {"float": "f", "i16": "h", "i32": "r", "i64": "l", "ptr": "l"}
_SIGNALS = {
    "init": "mbarrier.init.shared::cta.b64 [$0], $1;",
    "arrive": "mbarrier.arrive.shared::cta.b64 _, [$0];",
    "arrive_in": "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, $0, $1; "
    "mbarrier.arrive.shared::cluster.b64 _, [remote]; }",
    "expect": "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
    "wait": "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; "
    "@!done bra again; }",
}
_STEPS = {
    "begin": "wgmma.fence.sync.aligned;",
    "commit": "wgmma.commit_group.sync.aligned;",
    "wait": "wgmma.wait_group.sync.aligned 0;",
    "lag": "wgmma.wait_group.sync.aligned 1;",
}
_STORE_STEPS = {
    "commit": "cp.async.bulk.commit_group;",
    "lag": "cp.async.bulk.wait_group.read 1;",
    "wait": "cp.async.bulk.wait_group 0;",
}
_CLUSTER_BARRIER = "fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;"


def _places(first: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"


class HopperEmitter(CudaEmitter):
    def attributes(self, kernel: tile.KernelOp) -> str:
        """Registers are handed over only where an even share is less than a thread could use."""
        launch = kernel.record
        share = REGISTER_FILE // launch.threads // 8 * 8
        self.consumer_registers, self.cluster = 0, launch.cluster
        attributes = super().attributes(kernel)
        if launch.cluster > 1:
            attributes += f' "nvvm.cluster_dim"="{launch.cluster},1,1"'
        if not launch.tensor_maps or share >= THREAD_REGISTERS:
            return attributes
        spare = (share - PRODUCER_REGISTERS) * WARPGROUP // (launch.threads - WARPGROUP)
        self.consumer_registers = (share + spare) // 8 * 8
        return f'{attributes} "nvvm.maxnreg"="{share}"'

    def last_parameters(self, launch: tile.Launch) -> list[str]:
        type = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
        return [
            *super().last_parameters(launch),
            *(f"{type} %map{n}" for n in range(len(launch.tensor_maps))),
        ]

    def ptx(self, text: str, *inputs: Operand, through: Sequence[Operand] = ()) -> list[Operand]:
        """The lanes of `through` are read and written in place. They are numbered first, then the inputs."""
        lanes = [self.element(value, lane) for value in through for lane in range(value.lanes)]
        constraints = [
            *(f"={_CONSTRAINTS[lane.type]}" for lane in lanes),
            *(_CONSTRAINTS[value.type] for value in inputs),
            *map(str, range(len(lanes))),
            "~{memory}",
        ]
        type = "{" + ", ".join(lane.type for lane in lanes) + "}" if lanes else "void"
        arguments = ", ".join(map(str, [*inputs, *lanes]))
        call = (
            f'call {type} asm sideeffect "{text}", "{",".join(constraints)}"({arguments}) convergent nounwind'
        )
        if not lanes:
            self.lines.append(call)
            return []
        results = self.assign(call)
        fresh = iter(
            typed(self.assign(f"extractvalue {type} {results}, {n}"), o.dtype) for n, o in enumerate(lanes)
        )
        return [self.vector([next(fresh) for _ in range(value.lanes)]) for value in through]

    def shared_address(self, pointer: Operand) -> Operand:
        return typed(self.assign(f"ptrtoint {pointer} to i32"), DType.i32)

    def operation(self, op: Operation, operands: list[Operand]) -> Result:
        match op:
            case tile.CopyBoxOp() | tile.MulticastBoxOp():
                self.load_box(op.record.count, operands, isinstance(op, tile.MulticastBoxOp))
            case tile.StoreBoxOp():
                source, corner = self.shared_address(self.address(*operands[:2])), operands[2:]
                name = f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group"
                target = Operand(f"%map{op.record.count}", "ptr")
                self.ptx(f"{name} [$0, {_places(2, len(corner))}], [$1];", target, source, *corner)
            case tile.StoreOrderOp():
                self.ptx(_STORE_STEPS[op.record.name])
            case tile.SignalOp():
                self.ptx(_SIGNALS[op.record.name], self.shared_address(operands[0]), *operands[1:])
            case tile.FenceOp():
                self.ptx("fence.proxy.async.shared::cta;")
            case tile.TeamBarrierOp():
                numbers = [typed(self.assign(f"add {team}, 1"), DType.i32) for team in operands]
                self.ptx(f"bar.sync {'$0' if numbers else 1}, {op.record.count};", *numbers)
            case tile.SubgroupBarrierOp():
                self.ptx("bar.warp.sync -1;")
            case tile.ClusterBarrierOp():
                self.ptx(_CLUSTER_BARRIER)
            case tile.RoleOp():
                if self.consumer_registers and op.record.name == "producer":
                    self.ptx(f"setmaxnreg.dec.sync.aligned.u32 {PRODUCER_REGISTERS};")
                elif self.consumer_registers:
                    self.ptx(f"setmaxnreg.inc.sync.aligned.u32 {self.consumer_registers};")
            case tile.DescribeOp():
                return self.describe_matrix(operands[0], operands[1], op.record.count)
            case tile.GroupOrderOp():
                return self.ptx(_STEPS[op.record.name], through=operands)
            case tile.GroupMultiplyOp():
                return self.group_multiply(op.record, *operands)
            case _:
                return super().operation(op, operands)
        return None

    def load_box(self, number: int, operands: Sequence[Operand], to_all: bool) -> None:
        target, signal = map(self.shared_address, (self.address(*operands[:2]), operands[-1]))
        corner, source = operands[2:-1], Operand(f"%map{number}", "ptr")
        name = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        places = f"[$0], [$1, {_places(3, len(corner))}], [$2]"
        if to_all:
            everybody = typed(str(2**self.cluster - 1), DType.i16)
            text = f"{name}.multicast::cluster {places}, ${3 + len(corner)};"
            self.ptx(text, target, source, signal, *corner, everybody)
        else:
            self.ptx(f"{name} {places};", target, source, signal, *corner)

    def describe_matrix(self, buffer: Operand, offset: Operand, panel_bytes: int) -> str:
        """Addresses count 16 bytes. The offset is added last, so that descriptors share all but one sum."""
        start = self.assign(f"lshr {self.shared_address(buffer)}, 4")
        start = self.assign(f"or i32 {self.assign(f'and i32 {start}, 16383')}, {panel_bytes >> 4 << 16}")
        step = self.recast(typed(self.assign(f"lshr {offset}, 3"), offset.dtype), DType.i32, "convert")
        low = self.assign(f"zext i32 {self.assign(f'add {step}, {start}')} to i64")
        return self.assign(f"or i64 {low}, {SWIZZLED_ROWS}")

    def group_multiply(
        self, product: tile.GroupProduct, a: Operand, b: Operand, *totals: Operand
    ) -> list[Operand]:
        count, type = sum(total.lanes for total in totals), product.operand.name
        words = [self.element(a, lane) for lane in range(a.lanes)]
        left, turned = _places(count + 1, a.lanes), [product.right_transposed]
        if a.lanes == 1:
            left, turned = f"${count + 1}", [product.left_transposed, *turned]
        text = (
            f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{type}.{type} {_places(0, count)}, {left}, "
            f"${count}, 1, 1, 1, {', '.join(str(int(flag)) for flag in turned)};"
        )
        return self.ptx(text, b, *words, through=totals)
