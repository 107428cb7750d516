"""Recognise softmax between two products, as exporters spell it, so that one kernel can do all three."""

import math
from dataclasses import dataclass
from functools import cache

from xdsl.ir import Block

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most
from tilewright.graph.rewriting import RulePass, in_one_stretch, scalar_value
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
        return _cut_early(tensor) or _attend(tensor, self.largest_head)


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
            users = [] if tensor == scores else _users(tensor)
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
    chain = score_chain(scores) if _users(scores) == [cut] else []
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


def _users(tensor: Tensor) -> list[Tensor]:
    """A use without a result, such as the model's own, is given as a value that is not in the graph."""
    nowhere = Block(arg_types=[tensor.value.type]).args
    return [Tensor((use.operation.results or nowhere)[0], tensor.builder) for use in tensor.value.uses]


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
    if not all(user in inside for tensor in (inside - {result}) | {scores} for user in _users(tensor)):
        return None
    attend = p.Attend(result.dtype, nan_to_zero=nan_to_zero, hidden_to_zero=bool(peaks))
    return scores.reshape(shape).apply(attend, values)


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
    if (total.primitive, total.operands) != (p.Reduce("add", last), [powers]):
        return None
    for shifted in _operands_of(powers, "exp"):
        match _operands_of(shifted, "sub"):
            case [scores, peak] if (peak.primitive, peak.operands) == (p.Reduce("max", last), [scores]):
                inside |= {total, powers, shifted, peak}
                return scores
    return None
