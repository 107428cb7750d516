"""Make blocking `gpu` ops asynchronous, each waiting only for those whose buffers conflict with its own.

Distinct allocations and arguments are taken not to overlap. An op on any other buffer runs alone.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.traits import IsTerminator, is_side_effect_free

from tilewright.host.buffers import may_alias_anything, storage
from tilewright.ir.dialects import gpu, tile


@dataclass(frozen=True)
class ChainTokens(ModulePass):
    name = "gpu-chain-tokens"

    serial: bool = False
    """Make each op wait for the one before it instead, which needs one stream and no event."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in list(host_blocks(op)):
            _Chains(block, self.serial).run()


def host_blocks(op: Operation) -> Iterator[Block]:
    for block in (block for region in op.regions for block in region.blocks):
        yield block
        for inner in block.ops:
            if inner.regions and not isinstance(inner, tile.KernelOp | tile.FunctionOp):
                yield from host_blocks(inner)


@dataclass
class _Accesses:
    writer: list[SSAValue] = field(default_factory=list)
    readers: list[SSAValue] = field(default_factory=list)


class _Chains:
    def __init__(self, block: Block, serial: bool) -> None:
        self.block, self.serial = block, serial
        self.accesses: dict[SSAValue, dict[Hashable, _Accesses]] = defaultdict(dict)
        self.loose_ends: dict[SSAValue, None] = {}
        """The tokens that no later op waits for."""

    def run(self) -> None:
        for op in self.block.ops:
            if isinstance(op, gpu.HostOp) and not (op.token or isinstance(op, gpu.WaitOp)):
                is_alone = not self.serial and any(map(may_alias_anything, (*op.read, *op.written)))
                if is_alone and self.loose_ends:
                    self.block.insert_op_before(self.join_all(), op)
                chained = self.make_async(op)
                if is_alone:
                    self.block.insert_op_after(self.join_all(), chained)
            elif self.loose_ends and (op.has_trait(IsTerminator) or not is_side_effect_free(op)):
                self.block.insert_op_before(self.join_all(), op)
        if self.loose_ends:
            self.block.add_op(self.join_all())

    def join_all(self) -> gpu.WaitOp:
        wait = gpu.WaitOp.of(dependencies=list(self.loose_ends))
        self.accesses.clear()
        self.loose_ends.clear()
        return wait

    def overlapping(self, buffer: SSAValue) -> list[_Accesses]:
        allocation, slot = storage(buffer)
        parts = self.accesses[allocation]
        return list(parts.values()) if slot is None else [parts[key] for key in (None, slot) if key in parts]

    def own(self, buffer: SSAValue) -> _Accesses:
        allocation, slot = storage(buffer)
        return self.accesses[allocation].setdefault(slot, _Accesses())

    def conflicts(self, op: gpu.HostOp) -> Iterator[SSAValue]:
        yield from (t for b in op.read for a in self.overlapping(b) for t in a.writer)
        yield from (t for b in op.written for a in self.overlapping(b) for t in a.writer + a.readers)

    def make_async(self, op: gpu.HostOp) -> gpu.HostOp:
        earlier = self.loose_ends if self.serial else self.conflicts(op)
        tokens = list(dict.fromkeys([*op.dependencies, *earlier]))
        for token in tokens:
            self.loose_ends.pop(token, None)
        if len(tokens) != 1:  # An op runs on the stream of its one dependency.
            self.block.insert_op_before(join := gpu.WaitOp.of(dependencies=tokens, is_async=True), op)
            tokens = list(join.results)
        chained = op.of(op.arguments, op.result_types, op.properties, tokens, is_async=True)
        chained.attributes = op.attributes
        Rewriter.replace_op(op, chained, chained.results[:-1])
        token = chained.results[-1]
        self.loose_ends[token] = None
        for buffer in chained.read:
            self.own(buffer).readers.append(token)
        for buffer in chained.written:
            accesses = self.own(buffer)
            accesses.writer, accesses.readers = [token], []
        return chained
