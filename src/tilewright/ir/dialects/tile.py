"""The `tile` dialect: arithmetic and memory accesses on scalars and vectors, inside `scf` control flow.

xDSL's `arith` has no vector comparisons, selects or casts, so `tile.compute` holds all arithmetic. Its
types keep their sign. Buffers are flat memrefs, and offsets count elements.
"""

from dataclasses import dataclass
from functools import cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerType, MemRefType, Signedness, VectorType
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.pipelines import PipelinedLoop
from tilewright.base.symbolic import Dim, Shape
from tilewright.base.tensor_maps import TensorMap
from tilewright.ir.dialects.graph import ANY, DECLARED, RecordOp, ops_of

KERNEL_MODULE = "kernels"

ELEMENT_TYPES: dict[DType, Attribute] = {
    DType.bool: builtin.i1,
    DType.f16: builtin.f16,
    DType.bf16: builtin.bf16,
    DType.f32: builtin.f32,
    DType.f64: builtin.f64,
    **{
        dtype: IntegerType(dtype.bits, Signedness.SIGNLESS if dtype.is_signed else Signedness.UNSIGNED)
        for dtype in DType
        if dtype.is_integer and not dtype.is_small
    },
}
_DTYPES = {type: dtype for dtype, type in ELEMENT_TYPES.items()}

ARITY = {
    "lane_numbers": 0,
    **dict.fromkeys(
        ["neg", "abs", "sqrt", "exp2", "floor", "ceil", "round", "convert", "bitcast", "splat"], 1
    ),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor"], 2),
    **dict.fromkeys(["shift_left", "shift_right", "equal", "not_equal", "less", "less_equal"], 2),
    **dict.fromkeys(["fma", "multiply_add", "select"], 3),
}
"""`min` and `max` take integers only. Integer division, shifts and float conversions must be in range.

`exp2` is a GPU's approximation, for f32. `multiply_add` is a CPU's `fma`, or without one rounds twice.
"""


@cache
def value_type(dtype: DType, lanes: int = 1) -> Attribute:
    """A small type is a plain byte."""
    element = ELEMENT_TYPES[DType.u8 if dtype.is_small else dtype]
    return element if lanes == 1 else VectorType(element, [lanes])


@cache
def buffer_type(dtype: DType, count: int = DYNAMIC_INDEX) -> MemRefType:
    return MemRefType(value_type(dtype), [count])


@cache
def elements_of(type: Attribute) -> tuple[DType, int]:
    """The element type and the number of elements of a scalar, vector or memref type."""
    element, count = type, 1
    if isinstance(type, VectorType | MemRefType):
        element, count = type.element_type, type.element_count()
    if element not in _DTYPES:
        raise Error(f"does not take the type {type}")
    return _DTYPES[element], count


@dataclass(frozen=True)
class Named:
    name: str


@dataclass(frozen=True)
class Launch:
    """How to start a kernel. Its arguments are the buffers it reads, those it writes, and `dims`."""

    name: str
    dims: Shape
    workgroups: Dim
    scratch_bytes: Dim = 0
    flops: Dim = 0
    bytes_moved: Dim = 0
    schedule: str = ""
    operations: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    threads: int = 1
    pipelines: tuple[PipelinedLoop, ...] = ()
    tensor_maps: tuple[TensorMap, ...] = ()
    cluster: int = 1
    """So many neighbouring workgroups run at once, and may reach into each other's shared memory."""


@dataclass(frozen=True)
class Lanes:
    lanes: tuple[int, ...]


@dataclass(frozen=True)
class Access:
    aligned: bool = False
    """Whether the offset of a vector is a multiple of its length. A GPU's buffers are aligned too."""


@dataclass(frozen=True)
class Count:
    count: int


@dataclass(frozen=True)
class Shared:
    """Arrays of different phases may lie in the same memory. `tile-plan-shared` sets the byte offset."""

    name: str
    phase: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Placement:
    """At step `t` of its pipeline, a statement runs iteration `t - stage`, in position `order`."""

    name: str
    stage: int
    order: int


@dataclass(frozen=True)
class Pipeline:
    name: str
    parts: tuple[Placement, ...] = ()
    """Inside another pipeline, these place this one's prologue, body and epilogue as its statements."""
    producers: int = 0
    """How many threads to add to the workgroup, one of which runs the statements that copy boxes."""
    teams: int = 1
    """With 2, the consumers are doubled, and take alternate turns of the loop around the pipeline."""
    common: tuple[str, ...] = ()
    """The statements that copy the same boxes in workgroups `2n` and `2n + 1`, which then share that work."""


@dataclass(frozen=True)
class GroupProduct:
    operand: DType
    left_transposed: bool
    right_transposed: bool
    """Whether the depth is not the innermost axis."""


class FunctionOp(RecordOp, name="tile.function", record=Named, regions=1):
    """Code that several kernels share, so that it is compiled once."""

    traits = traits_def(IsolatedFromAbove(), NoTerminator())


class KernelOp(RecordOp, name="tile.kernel", record=Launch, regions=1):
    traits = traits_def(IsolatedFromAbove(), NoTerminator())


def kernels_of(module: builtin.ModuleOp) -> list[KernelOp]:
    nested = [op for inner in (module, *ops_of(module, builtin.ModuleOp)) for op in inner.ops]
    return [op for op in nested if isinstance(op, KernelOp)]


def code_of(module: builtin.ModuleOp) -> list[KernelOp | FunctionOp]:
    nested = [op for inner in ops_of(module, builtin.ModuleOp) for op in inner.ops]
    return [op for op in nested if isinstance(op, KernelOp | FunctionOp)]


def launches(module: builtin.ModuleOp) -> dict[str, Launch]:
    return {op.record.name: op.record for op in kernels_of(module)}


class CallOp(RecordOp, name="tile.call", record=Named, operands=ANY):
    """Runs the `tile.function` of that name."""


class ConstantOp(RecordOp, name="tile.constant", record=Named, results=1):
    """The number that `name` spells, in every lane."""

    traits = traits_def(Pure())


class ComputeOp(RecordOp, name="tile.compute", record=Named, operands=ANY, results=1):
    traits = traits_def(Pure())

    def check(self) -> None:
        if ARITY.get(self.record.name) != len(self.operands) or len(self.results) != 1:
            raise Error(f"has no '{self.record.name}' of {len(self.operands)} operands")
        lanes = {elements_of(type)[1] for type in (*self.operand_types, *self.result_types)}
        if len(lanes) > 1 and self.record.name not in ("splat", "bitcast"):
            raise Error("needs the same number of lanes throughout")


class ShuffleOp(RecordOp, name="tile.shuffle", record=Lanes, operands=ANY, results=1):
    """Picks lanes out of its operands, laid end to end. One lane gives a scalar."""

    traits = traits_def(Pure())


class SpecialOp(RecordOp, name="tile.special", record=Named, results=1):
    """What the driver hands to a running kernel: `workgroup`, `thread`, `scratch` or `status`."""

    traits = traits_def(Pure())


class LocalOp(RecordOp, name="tile.local", record=Named, results=1):
    """An array private to the thread. It lives in registers if every offset into it is a constant."""


class ViewOp(RecordOp, name="tile.view", operands=2, results=1):
    """`(buffer, offset)`: the memory from there on, perhaps as another type."""

    traits = traits_def(Pure())


class AddressOp(RecordOp, name="tile.address", operands=2, results=1):
    """`(buffer, offset)`: where an element lies, as an i64 for each lane of the offset. For CPUs."""

    traits = traits_def(Pure())


class BufferAtOp(RecordOp, name="tile.buffer_at", operands=1, results=1):
    """The memory from such an address on."""

    traits = traits_def(Pure())


class LoadOp(RecordOp, name="tile.load", record=Access, operands=range(2, 4), results=1):
    """`(buffer, offset[, mask])`: adjacent elements, or for a vector of offsets one from each.

    The mask is one bit or a bit for each lane. A masked lane touches no memory and reads as zero.
    """


class StoreOp(RecordOp, name="tile.store", record=Access, operands=range(3, 5)):
    """`(value, buffer, offset[, mask])`, as `tile.load`."""


class PrefetchOp(RecordOp, name="tile.prefetch", operands=2):
    """`(buffer, offset)`: a hint to bring a line into the second-level cache. Any offset is safe."""


class SharedOp(RecordOp, name="tile.shared", record=Shared, results=1):
    """An array that the threads of a workgroup share."""


class BarrierOp(RecordOp, name="tile.barrier"):
    """Waits for every thread of the workgroup, and orders their accesses to shared arrays."""


class AsyncCopyOp(RecordOp, name="tile.async_copy", operands=range(4, 6)):
    """`(shared, offset, buffer, offset[, mask])`: starts to copy 16 aligned bytes, or to zero them."""


class AsyncCommitOp(RecordOp, name="tile.async_commit"):
    """Makes a group, perhaps an empty one, of the copies that this thread has started since the last."""


class AsyncWaitOp(RecordOp, name="tile.async_wait", record=Count):
    """Waits until no more than the newest `count` of this thread's groups are unfinished."""


class ExchangeOp(RecordOp, name="tile.exchange", record=Count, operands=1, results=1):
    """The operand of the thread whose number is this one's xor `count`. The whole subgroup takes part."""


class LoadMatricesOp(RecordOp, name="tile.load_matrices", record=Named, operands=2, results=1):
    """`(shared, offset)`: the subgroup loads four 8x16-byte matrices, `plain` or `transposed`.

    Each thread gives the place of one row, and gets four bytes of each matrix.
    """


class MultiplyOp(RecordOp, name="tile.multiply", record=Named, operands=3, results=1):
    """`(a, b, c)`: this thread's fragment of `a b + c`, by one of the target's matrix instructions."""


class IntrinsicOp(RecordOp, name="tile.intrinsic", record=Named, operands=ANY, results=1):
    """One of LLVM's that has no effects, by its name."""

    traits = traits_def(Pure())


class EffectOp(RecordOp, name="tile.effect", record=Named, operands=ANY):
    """One of LLVM's intrinsics that has effects and no result."""


class CopyBoxOp(RecordOp, name="tile.copy_box", record=Count, operands=range(3, 9)):
    """`(shared, offset, coordinates..[, signal])`: starts to copy a box of the tensor map number `count`.

    The signal, which `tile-pipeline` adds, counts the bytes as they arrive.
    """


class MulticastBoxOp(RecordOp, name="tile.multicast_box", record=Count, operands=range(4, 9)):
    """As `tile.copy_box`, to the same place and the same signal in every workgroup of the cluster."""


class StoreBoxOp(RecordOp, name="tile.store_box", record=Count, operands=range(3, 8)):
    """`(shared, offset, coordinates..)`: starts to copy a box out, less what lies outside the tensor."""


class StoreOrderOp(RecordOp, name="tile.store_order", record=Named):
    """A step in the life of this thread's box stores.

    `commit` makes a batch. `lag` waits until all but the newest have been read, `wait` until all are done.
    """


class SignalOp(RecordOp, name="tile.signal", record=Named, operands=range(1, 3)):
    """`(signal[, number])`: a word of shared memory whose phase flips after enough arrivals and bytes.

    `init` sets the arrivals of a phase; `arrive` is one; `expect` is one that announces a number of bytes;
    `wait` blocks while the phase has the given parity; `arrive_in` arrives in that workgroup of the cluster.
    """


class FenceOp(RecordOp, name="tile.fence"):
    """Shows this thread's stores to shared memory to box copies and to `tile.group_multiply`."""


class TeamBarrierOp(RecordOp, name="tile.team_barrier", record=Count, operands=range(2)):
    """`([team])`: a barrier among the first `count` threads, or among that later team of as many."""


class SubgroupBarrierOp(RecordOp, name="tile.subgroup_barrier"):
    """A barrier among the threads of a subgroup."""


class ClusterBarrierOp(RecordOp, name="tile.cluster_barrier"):
    """A barrier among all threads of a cluster. It also shows new signals to the other workgroups."""


class RoleOp(RecordOp, name="tile.role", record=Named):
    """From here on the thread is a `producer` or a `consumer`. Producers may give up registers."""


class DescribeOp(RecordOp, name="tile.describe", record=Count, operands=2, results=1):
    """`(shared, offset)`: a word that names a swizzled matrix, whose panels are `count` bytes apart."""


class GroupMultiplyOp(RecordOp, name="tile.group_multiply", record=GroupProduct, operands=ANY, results=ANY):
    """`(a, b, totals..)`: a warpgroup starts to add `a b` to its totals, and gives those.

    `b` is described, and `a` is described or a fragment.
    """


class GroupOrderOp(RecordOp, name="tile.group_order", record=Named, operands=ANY, results=ANY):
    """`(values..)`: gives its operands, no earlier than a step in the life of a batch of group multiplies.

    The steps are `begin`, `commit`, `wait` for all batches, and `lag`, which waits for all but the newest.
    """


class PipelineOp(RecordOp, name="tile.pipeline", record=Pipeline, operands=1, regions=1):
    """`(count)`: a loop whose block takes the iteration, and holds statements, pure ops and arrays.

    It means what running the statements as written would, with a barrier after each and every copy
    finished. An array that is declared in the block belongs to one iteration. `tile-pipeline` lowers it.
    """

    traits = traits_def(NoTerminator())


class StatementOp(RecordOp, name="tile.statement", record=Placement, regions=1):
    """A named part of a pipeline's iteration. Statements pass values to each other only through arrays."""

    traits = traits_def(NoTerminator())


TILE = Dialect("tile", DECLARED["tile"])
