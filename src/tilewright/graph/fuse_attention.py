"""Recognise softmax between two products, as exporters spell it, so that one kernel can do all three."""

import math
from dataclasses import dataclass
from functools import cache

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most, estimate
from tilewright.graph.matching import scalar_value, users_of
from tilewright.graph.rewriting import RulePass, in_one_stretch
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MAX_HEAD = 128
"""Beyond this, a tile of results would not fit a GPU's registers."""
MAX_SCORE_OPS = 16


@dataclass(frozen=True)
class FuseAttention(RulePass):
    name = "graph-fuse-attention"

    largest_head: int = MAX_HEAD

    def rule(self, tensor: Tensor) -> Tensor | None:
        largest = self.largest_head
        return _cut_early(tensor) or _attend(tensor, largest) or _attend_by_groups(tensor, largest)


def score_chain(scores: Tensor) -> list[Tensor]:
    """A product of queries and keys, and what leads from it to the scores, if nothing else reads those."""
    ancestors: list[Tensor] = []
    pending = [scores]
    while pending and len(ancestors) < MAX_SCORE_OPS:
        tensor = pending.pop(0)
        if tensor not in ancestors and (tensor.shape[-2:], tensor.type.count) == (
            scores.shape[-2:],
            scores.type.count,
        ):
            ancestors.append(tensor)
            pending += tensor.operands if isinstance(tensor.primitive, p.Pointwise | p.Reshape) else []
    for product in filter(_is_head_product, ancestors):
        chain = [product]
        for tensor in chain:
            users = [] if tensor == scores else users_of(tensor)
            if not all(user in ancestors and not isinstance(user.primitive, p.Anchor) for user in users):
                break
            chain += [user for user in dict.fromkeys(users) if user not in chain]
        else:
            if all(isinstance(tensor.primitive, p.Pointwise | p.Reshape) for tensor in chain[1:]):
                return chain
    return []


def _cut_early(cut: Tensor) -> Tensor | None:
    """Slices the queries and keys, rather than their scores.

    Scores are sliced where a mask spells their size in another way, as `total` for `past + new`.
    """
    if not isinstance(how := cut.primitive, p.Slice):
        return None
    (scores,), last = cut.operands, cut.rank - 1
    chain = score_chain(scores) if users_of(scores) == [cut] else []
    if not chain or any(each.shape != scores.shape for each in chain) or not in_one_stretch(chain[0], cut):
        return None
    if any(old == 1 != new for old, new in zip(scores.shape, cut.shape, strict=True)):
        return None

    def sliced(x: Tensor, depth: int | None = None) -> Tensor:
        axes = [
            (0, 1, size)
            if size == 1 or axis == depth
            else (how.starts[axis], how.steps[axis], how.shape[axis])
            for axis, size in enumerate(x.shape)
        ]
        return x if axes == [(0, 1, size) for size in x.shape] else x.apply(p.Slice(*zip(*axes, strict=True)))

    @cache
    def rebuilt(tensor: Tensor) -> Tensor:
        if tensor not in chain or tensor.primitive is None:
            return sliced(tensor)
        if tensor == chain[0]:
            operands = [sliced(tensor.operands[0], last), sliced(tensor.operands[1], last - 1)]
        else:
            operands = list(map(rebuilt, tensor.operands))
        cut.builder.nodes = tensor.op.nodes
        return cut.builder.apply(tensor.primitive, *operands)

    return rebuilt(scores)


def _is_batched_product(tensor: Tensor) -> bool:
    if not isinstance(tensor.primitive, p.Contract) or tensor.dtype.computed_as is not DType.f32:
        return False
    left, right = tensor.operands
    return left.rank == right.rank and left.shape[:-1] == tensor.shape[:-1]


def _is_head_product(tensor: Tensor) -> bool:
    return _is_batched_product(tensor) and at_most(tensor.operands[0].shape[-1], MAX_HEAD)


def _operands_of(tensor: Tensor, kind: str) -> list[Tensor]:
    return tensor.operands if tensor.primitive == p.Elementwise(kind) else []


def _attend(result: Tensor, largest_head: int) -> Tensor | None:
    if not _is_batched_product(result) or not at_most(result.shape[-1], largest_head):
        return None
    (weights, values), nan_to_zero = result.operands, False
    shape, inside, peaks = weights.shape, {result}, list[Tensor]()
    while True:
        inside.add(weights)
        match weights.primitive, weights.operands:
            case p.Cast() | p.Reshape(), [source] if (
                source.dtype.is_float and source.shape[-2:] == shape[-2:]
            ):
                weights = source
            case p.Elementwise("select"), [test, fill, source] if (
                _operands_of(test, "not_equal") == [source, source] and scalar_value(fill) == 0
            ):
                inside.add(test)
                weights, nan_to_zero = source, True
            case p.Elementwise("select"), [test, fill, source] if (sides := _operands_of(test, "equal")) and (
                scalar_value(sides[1]),
                scalar_value(fill),
            ) == (-math.inf, 0):
                inside.add(test)
                weights, peaks = source, [*peaks, sides[0]]
            case _:
                break
    scores = _softmax_argument(weights, inside)
    if any(
        (peak.primitive, peak.operands) != (p.Reduce("max", (peak.rank - 1,)), [scores]) for peak in peaks
    ):
        return None
    if scores is None or not (chain := score_chain(scores)) or not in_one_stretch(chain[0], result):
        return None
    if not at_most(chain[0].operands[0].shape[-1], largest_head):
        return None
    if not all(user in inside for tensor in (inside - {result}) | {scores} for user in users_of(tensor)):
        return None
    attend = p.Attend(result.dtype, nan_to_zero=nan_to_zero, hidden_to_zero=bool(peaks))
    return scores.reshape(shape).apply(attend, values)


def _attend_by_groups(result: Tensor, largest_head: int) -> Tensor | None:
    """Where the heads that share keys are further rows of both products, as JAX has them.

    The shorter of those two axes becomes one of the batch.
    """
    if not _is_batched_product(result) or not _merges_rows(result.operands[0]):
        return None
    merged, values = result.operands
    (top,) = merged.operands
    swap = p.Transpose((*range(top.rank - 3), top.rank - 2, top.rank - 3, top.rank - 1))
    is_swapped, last = top.primitive == swap, (top.rank - 1,)
    top, reached, first = top.operands[0] if is_swapped else top, list[Tensor](), None
    pending = [top]
    while pending and len(reached) < 2 * MAX_SCORE_OPS:
        if (tensor := pending.pop(0)) in reached or tensor.shape[:-1] != top.shape[:-1]:
            continue
        how = tensor.primitive
        if isinstance(how, p.Pointwise) or (isinstance(how, p.Reduce) and how.axes == last):
            reached.append(tensor)
            pending += tensor.operands
        elif isinstance(tensor.primitive, p.Reshape) and _is_head_product(tensor.operands[0]):
            first = first or tensor
    if first is None or first.shape != top.shape or first.operands[0].shape != merged.shape:
        return None
    if any(user not in reached for each in {first, *reached} - {top} for user in users_of(each)):
        return None
    if any(len(users_of(each)) != 1 for each in (top, *merged.operands, merged, *first.operands)):
        return None
    turns = estimate(top.shape[-3]) > estimate(top.shape[-2])

    def turned(x: Tensor, is_turned: bool = turns) -> Tensor:
        return x.apply(swap) if is_turned and x.shape else x

    def shared(x: Tensor) -> Tensor:
        return x.reshape((*x.shape[:-2], 1, *x.shape[-2:]))

    @cache
    def rebuilt(tensor: Tensor) -> Tensor:
        if tensor == first:
            queries, keys = (product := tensor.operands[0]).operands
            rows = turned(queries.reshape((*tensor.shape[:-1], queries.shape[-1])))
            return rows.apply(product.op.record, shared(keys))
        if tensor not in reached:
            return turned(tensor)
        return result.builder.apply(tensor.op.record, *map(rebuilt, tensor.operands))

    mixed = _attend(rebuilt(top).apply(result.op.record, shared(values)), largest_head)
    return mixed and turned(mixed, turns != is_swapped).reshape(result.shape)


def _merges_rows(x: Tensor) -> bool:
    """Whether it is a reshape that makes one of the two axes before the last."""
    if not isinstance(x.primitive, p.Reshape) or (source := x.operands[0]).rank != x.rank + 1:
        return False
    return (source.shape[:-3], source.shape[-1]) == (x.shape[:-2], x.shape[-1])


def _before_cast(x: Tensor, inside: set[Tensor]) -> Tensor:
    """A narrow softmax may take its sum in f32."""
    types = {each.dtype for each in (x, *x.operands)}
    if not isinstance(x.primitive, p.Cast) or not types <= {DType.f32, DType.f16, DType.bf16}:
        return x
    inside.add(x)
    return x.operands[0]


def _softmax_argument(weights: Tensor, inside: set[Tensor]) -> Tensor | None:
    """Matches `exp(x - max x) / sum`, also with a reciprocal, and adds the ops between to `inside`."""
    match _operands_of(weights, "div"), _operands_of(weights, "mul"):
        case [powers, total], _:
            pass
        case _, [powers, reciprocal] if (parts := _operands_of(reciprocal, "div")) and scalar_value(
            parts[0]
        ) == 1:
            total = parts[1]
            inside.add(reciprocal)
        case _:
            return None
    last = (weights.rank - 1,)
    total = _before_cast(total, inside)
    if total.primitive != p.Reduce("add", last) or powers not in (
        total.operands[0],
        _before_cast(total.operands[0], inside),
    ):
        return None
    for shifted in _operands_of(powers, "exp"):
        match _operands_of(shifted, "sub"):
            case [scores, peak] if (peak.primitive, peak.operands) == (p.Reduce("max", last), [scores]):
                inside |= {total, powers, shifted, peak}
                return scores
    return None
