"""Decide which producers are stored. The others are recomputed by each kernel that reads them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.base.symbolic import at_most, estimate
from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.matching import is_decoded, is_weight, long_axes, moves_innermost_axis
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MAX_PRODUCER_DEPTH = 32
MAX_READS = 4
"""A producer that one kernel would compute at more places than this is stored instead."""
MAX_REGROUPINGS = 4
"""Of reshapes with transposes between them. Each multiplies the length of an index expression."""
MAX_PARTS = 64
"""A kernel chooses among all parts of a concatenation for each element, so what this many read is stored."""
MAX_REREAD_PARTS = 8
"""A concatenation of more is stored too, if its elements are read more than once."""
SPREAD = 16
MAX_SPREADING_OPS = 12
SHORT_AXIS = 8
"""Windows read an innermost axis shorter than this together with the next, which padding would prevent."""

Path = tuple[p.Primitive, ...]
"""The views that lie between two ops."""


def kernel_operands(tensor: Tensor) -> list[Tensor]:
    return tensor.operands[1:] if isinstance(tensor.primitive, p.Update) else tensor.operands


@dataclass
class _Demand:
    """How kernels read a producer."""

    reads: set[tuple[object, Path, tuple[int, ...]]] = field(default_factory=set)
    """The kernel, the views on the way, and which part of each concatenation among them."""
    repeated: bool = False
    windowed: bool = False
    multiplied: bool = False
    """Whether only views lie between it and a product."""
    as_rows: bool = False
    """Whether that is as the left operand."""
    streamed: bool = False
    """Whether it is keys or values that attention wants to copy as they lie, under views of them alone."""
    depth: int = 0
    regroupings: int = 0


def stored_producers(
    tensors: Sequence[Tensor], owners: Mapping[Tensor, object], outputs: Collection[Tensor]
) -> set[Tensor]:
    """`owners` has the kernel of each anchor, and of what that takes in."""
    outputs = {*outputs, *(t.operands[number] for t in tensors for number in t.op.record.stored_operands)}
    demands: dict[Tensor, _Demand] = defaultdict(_Demand)
    stored = set()
    for tensor in tensors:
        if isinstance(tensor.primitive, p.Attend) and tensor.primitive.stores_keys:
            for product in tensor, score_chain(tensor.operands[0])[0]:
                demands[product.operands[1]].streamed = True
    for tensor in reversed(tensors):
        primitive, demand = tensor.primitive, demands[tensor]
        assert primitive is not None
        if tensor in owners:
            demand = _Demand({(owners[tensor], (), ())})
        elif isinstance(primitive, p.Literal | p.Constant):
            continue
        elif tensor in outputs or isinstance(primitive, p.Standalone) or _worth_storing(tensor, demand):
            stored.add(tensor)
            demand = _Demand({(tensor, (), ())})
        step = [primitive] if isinstance(primitive, p.View | p.Gather) else []
        for number, operand in enumerate(kernel_operands(tensor)):
            wanted = demands[operand]
            part = [number] if isinstance(primitive, p.Concat) else []
            wanted.reads |= {
                (kernel, (*path, *step), (*parts, *part)) for kernel, path, parts in demand.reads
            }
            wanted.regroupings = max(wanted.regroupings, demand.regroupings + _regroups(tensor))
            wanted.windowed |= isinstance(primitive, p.Window)
            wanted.depth = max(wanted.depth, demand.depth + 1)
            wanted.repeated |= demand.repeated or _repeats(tensor, operand, number)
            # A product reads transposed rows where they lie, but would compute them an element at a time.
            wanted.repeated |= demand.as_rows and moves_innermost_axis(tensor)
            is_product, is_view = isinstance(primitive, p.Contract | p.Attend), isinstance(primitive, p.View)
            wanted.streamed |= is_view and demand.streamed
            wanted.multiplied |= is_product or (is_view and demand.multiplied)
            wanted.as_rows |= (is_product and number == 0) or (is_view and demand.as_rows)
    return stored


def _regroups(tensor: Tensor) -> bool:
    """Whether it is a reshape that does more than add or drop axes of size 1."""
    if not isinstance(tensor.primitive, p.Reshape):
        return False
    return [n for n in tensor.shape if n != 1] != [n for n in tensor.operands[0].shape if n != 1]


def _repeats(user: Tensor, operand: Tensor, number: int) -> bool:
    """Whether the user reads each of the operand's elements several times."""
    if isinstance(user.primitive, p.Pointwise | p.Broadcast | p.Window | p.Gather):
        is_table = isinstance(user.primitive, p.Gather) and number == 0
        is_row_number = isinstance(user.primitive, p.Gather) and not is_table
        return not is_row_number and not at_most(user.type.count, operand.type.count)
    return bool(user.op.record.rereads)


def _spreads_small_inputs(tensor: Tensor) -> bool:
    """Whether a few cheap ops make it of far fewer elements, as with a mask that grows as length squared."""
    if not isinstance(tensor.primitive, p.Pointwise | p.Broadcast):
        return False
    pending, ops = [tensor], 0
    while pending:
        current = pending.pop()
        if estimate(current.type.count) * SPREAD <= estimate(tensor.type.count):
            continue
        primitive, ops = current.primitive, ops + 1
        is_dear = isinstance(primitive, p.Elementwise) and primitive.kind in {
            *p.FLOAT_FUNCTIONS,
            "div",
            "rem",
            "pow",
        }
        if (
            is_dear
            or ops > MAX_SPREADING_OPS
            or not isinstance(primitive, p.Pointwise | p.Broadcast | p.Reshape | p.Slice)
        ):
            return False
        pending += current.operands
    return True


def _is_position(tensor: Tensor, depth: int = 4) -> bool:
    """Whether it is a sum of indices and sizes, which costs less than a load."""
    if not tensor.operands:
        return isinstance(tensor.primitive, p.Iota) or bool(tensor.primitive and tensor.type.count == 1)
    is_sum = tensor.primitive in (p.Elementwise("add"), p.Elementwise("sub")) and tensor.dtype.is_integer
    is_cheap = depth > 0 and (is_sum or isinstance(tensor.primitive, p.Reshape))
    return is_cheap and all(_is_position(each, depth - 1) for each in tensor.operands)


def _interleaves_short_runs(tensor: Tensor) -> bool:
    """As swapping a filter's taps and channels does. A product would gather it for each block of rows."""
    if not moves_innermost_axis(tensor):
        return False
    (source,) = tensor.operands
    return at_most(source.shape[long_axes(source)[-1]], SHORT_AXIS - 1)


def _repeats_within_vectors(tensor: Tensor) -> bool:
    """Whether it is a last axis in which each element stands a few times in a row."""
    if not _regroups(tensor) or not isinstance((spread := tensor.operands[0]).primitive, p.Broadcast):
        return False
    last, (source,) = long_axes(spread)[-1], spread.operands
    return bool(source.shape) and source.shape[last] == 1 and spread.shape[last] != tensor.shape[-1]


def _is_computed(keys: Tensor) -> bool:
    """The cast of a session's cache does not count: to store that, each token would convert all of it."""
    source, *others = keys.operands
    if isinstance(keys.primitive, p.View):
        return bool(others)
    return not (isinstance(keys.primitive, p.Cast) and isinstance(source.primitive, p.Insert))


def _worth_storing(tensor: Tensor, demand: _Demand) -> bool:
    if (
        not tensor.operands
        or is_decoded(tensor)
        or (isinstance(tensor.primitive, p.View) and is_weight(tensor))
    ):
        return False
    if isinstance(tensor.primitive, p.Window):
        return False
    if demand.streamed and _is_computed(tensor):
        return True
    kernels, places = {read[0] for read in demand.reads}, {read[:2] for read in demand.reads}
    if demand.depth >= MAX_PRODUCER_DEPTH or (
        len(places) > MAX_READS * len(kernels)
        and not (demand.windowed and isinstance(tensor.primitive, p.Pad))
    ):
        return True
    if len(demand.reads) // max(len(kernels), 1) >= MAX_PARTS:
        return True
    if demand.regroupings + _regroups(tensor) > MAX_REGROUPINGS:
        return True
    if not (axes := long_axes(tensor)):
        return False
    if isinstance(tensor.primitive, p.Pad):
        return demand.windowed and at_most(tensor.shape[axes[-1]], SHORT_AXIS - 1)
    if demand.multiplied and not demand.as_rows and _interleaves_short_runs(tensor):
        return True
    if _spreads_small_inputs(tensor) or _is_position(tensor):
        return False
    if (
        isinstance(tensor.primitive, p.Concat)
        and len(tensor.operands) > MAX_REREAD_PARTS
        and (demand.repeated or len(places) > 1)
    ):
        return True
    costly = (
        not isinstance(tensor.primitive, p.View)
        or moves_innermost_axis(tensor)
        or _repeats_within_vectors(tensor)
    )
    return costly and (demand.repeated or len(kernels) > 1)
