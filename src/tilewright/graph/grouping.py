"""Decide which primitives share a kernel.

An anchor takes in what follows it, as long as each of its elements is enough to compute one element of that.
`storing.py` decides about everything else. Groups run in the order of their anchors, and an op may only join
the last group that it depends on, so no cycle can arise.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.matching import is_decoded, moves_innermost_axis
from tilewright.graph.storing import MAX_REGROUPINGS, Path, stored_producers
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MAX_MEMBERS = 64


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
    stored = stored_producers(tensors, {member: plan for plan in plans for member in plan.members}, outputs)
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


def _is_outer_product(tensor: Tensor) -> bool:
    operands = tensor.operands
    return tensor.primitive == p.Elementwise("mul") and all(each.shape != tensor.shape for each in operands)
