"""Decide which primitives share a kernel.

An anchor (a contraction or a reduction) takes in what follows it, as long as each of its elements is
enough to compute one element of that. Everything else is recomputed by the kernels that read it, unless
it costs enough to be stored. Groups run in the order of their anchors, and an op may only join the last
group that it depends on, so no cycle can arise.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tilewright.base.symbolic import at_most, estimate
from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.rewriting import is_decoded, is_weight, long_axes, moves_innermost_axis
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MAX_MEMBERS = 64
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


@dataclass(eq=False)
class Plan:
    """One kernel. Each member is listed with the views between the anchor and it.

    What leads to an attention's scores comes before its anchor, and is listed with None.
    """

    position: tuple[int, int]
    members: dict[Tensor, Path | None] = field(default_factory=dict)

    @property
    def anchor(self) -> Tensor:
        return next(iter(self.members))


def kernel_operands(tensor: Tensor) -> list[Tensor]:
    return tensor.operands[1:] if isinstance(tensor.primitive, p.Update) else tensor.operands


def plan_kernels(tensors: Sequence[Tensor], outputs: Collection[Tensor]) -> list[Plan]:
    plans: list[Plan] = []
    latest: dict[Tensor, int] = defaultdict(lambda: -1)
    users: dict[Tensor, list[Tensor]] = defaultdict(list)
    chains = {t: score_chain(t.operands[0]) for t in tensors if isinstance(t.primitive, p.Attend)}
    in_chains = {link for chain in chains.values() for link in chain}
    for tensor in tensors:
        for operand in tensor.operands:
            users[operand].append(tensor)
        last = latest[tensor] = max((latest[operand] for operand in tensor.operands), default=-1)
        dependents = [operand for operand in tensor.operands if latest[operand] == last]
        if tensor in in_chains:
            continue
        if last >= 0 and (path := _path_if_joins(tensor, dependents, plans[last])) is not None:
            plans[last].members[tensor] = path
        elif sibling := _sibling(tensor, users, plans, latest):
            latest[tensor] = latest[sibling]
            plans[latest[tensor]].members[tensor] = ()
        elif isinstance(tensor.primitive, p.Anchor):
            latest[tensor] = len(plans)
            plans.append(Plan((len(plans), -1), {tensor: (), **dict.fromkeys(chains.get(tensor, ()))}))
    for plan in plans:
        _drop_needless_results(plan, users, outputs)
    demanded = {t.operands[number] for t in tensors for number in t.op.record.stored_operands}
    stored = _stored_producers(tensors, plans, {*outputs, *demanded})
    plans += [Plan((latest[t], number), {t: ()}) for number, t in enumerate(tensors) if t in stored]
    return sorted(plans, key=lambda plan: plan.position)


def _sibling(
    tensor: Tensor, users: dict[Tensor, list[Tensor]], plans: Sequence[Plan], latest: dict[Tensor, int]
) -> Tensor | None:
    """An anchor that reduces the same axes of the same tensor, such as the minimum beside a maximum."""
    if isinstance(tensor.primitive, p.Reduce):
        for other in users[tensor.operands[0]][:-1]:
            is_alike = isinstance(other.primitive, p.Reduce) and other.shape == tensor.shape
            if is_alike and plans[latest[other]].anchor == other:
                return other
    return None


def _path_if_joins(tensor: Tensor, dependents: Sequence[Tensor], plan: Plan) -> Path | None:
    paths = {plan.members.get(operand) for operand in dependents}
    path = paths.pop()
    if paths or path is None or len(plan.members) >= MAX_MEMBERS:
        return None
    primitive, anchor = tensor.primitive, plan.anchor
    row_shape = anchor.operands[0].shape if isinstance(anchor.primitive, p.Reduce) and not path else None
    match primitive, anchor.primitive:
        case p.Reshape() | p.Transpose(), _:
            is_long = sum(isinstance(view, p.Transpose) for view in path) >= MAX_REGROUPINGS
            return None if is_long or moves_innermost_axis(tensor) else (*path, primitive)
        case p.Pointwise(), _:
            fits = tensor.shape == row_shape or all(operand.shape == tensor.shape for operand in dependents)
            return path if fits else None
        case p.Reduce(_, axes), p.Reduce(_, first_axes):
            return path if axes == first_axes and dependents[0].shape == row_shape else None
    return None


def _drop_needless_results(
    plan: Plan, users: dict[Tensor, list[Tensor]], outputs: Collection[Tensor]
) -> None:
    """Leave to its readers a last op that is free, or is cheap and would only add a second result."""

    def leaves(tensor: Tensor) -> bool:
        return tensor in outputs or any(user not in plan.members for user in users[tensor])

    for tensor in reversed(list(plan.members)):
        if tensor in outputs or any(user in plan.members for user in users[tensor]):
            continue
        match tensor.primitive:
            case p.Reshape():
                del plan.members[tensor]
            case p.Elementwise(kind) if kind in p.FLOAT_FUNCTIONS:
                pass
            case p.Cast(dtype) if dtype.is_float and dtype.size < tensor.operands[0].dtype.size:
                pass
            case p.Quantize():
                pass
            case _ if is_decoded(tensor) or _is_outer_product(tensor):
                del plan.members[tensor]
            case p.Pointwise() | p.Transpose():
                if all(leaves(o) and o.shape == tensor.shape for o in tensor.operands if o in plan.members):
                    del plan.members[tensor]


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


def _stored_producers(
    tensors: Sequence[Tensor], plans: Sequence[Plan], outputs: Collection[Tensor]
) -> set[Tensor]:
    owners = {member: plan for plan in plans for member in plan.members}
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


def _is_outer_product(tensor: Tensor) -> bool:
    operands = tensor.operands
    return tensor.primitive == p.Elementwise("mul") and all(each.shape != tensor.shape for each in operands)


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
