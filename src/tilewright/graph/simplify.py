"""Fold constants, merge equal ops and chains of views, and remove what does nothing."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Shape, at_most, estimate
from tilewright.graph.matching import long_axes, scalar_value, users_of
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import YieldOp
from tilewright.ir.folding import fold
from tilewright.ir.tensor import Tensor

MAX_SOFTMAX_OPS = 32


@dataclass(frozen=True)
class Simplify(ModulePass):
    name = "graph-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        seen: dict[Hashable, SSAValue] = {}

        def rule(tensor: Tensor) -> Tensor | None:
            if simpler := _without_elements(tensor) or _simpler(tensor):
                return simpler
            first = seen.setdefault((tensor.op.parent, tensor.primitive, *tensor.op.operands), tensor.value)
            return None if first is tensor.value else Tensor(first, tensor.builder)

        rewrite(op, rule)


def _filled(like: Tensor, number: float) -> Tensor:
    return like.builder.scalar(number, like.dtype).broadcast_to(like.shape)


def _without_elements(tensor: Tensor) -> Tensor | None:
    """No generator has to deal with an axis that is known to be empty."""
    operands = tensor.operands
    if 0 in tensor.shape:
        done = not operands or (isinstance(tensor.primitive, p.Broadcast) and not operands[0].operands)
        return None if done else _filled(tensor, 0)
    if not operands or 0 not in operands[0].shape:
        return None
    match tensor.primitive:
        case p.Reduce() as reduction:
            return _filled(tensor, reduction.identity(tensor.dtype))
        case p.Contract() | p.Attend():
            return _filled(tensor, 0)
        case p.Pad():
            return operands[1].broadcast_to(tensor.shape)
    return None


def _simpler(tensor: Tensor) -> Tensor | None:
    primitive, operands = tensor.primitive, tensor.operands
    if primitive is None or not operands:
        return None
    if folded := fold(primitive, [operand.primitive for operand in operands], tensor.type):
        return tensor.builder.apply(folded)
    source = operands[0]
    same_type = source.type == tensor.type
    match primitive, source.primitive:
        case p.Reshape() | p.Broadcast() | p.Cast() | p.Bitcast() | p.Reduce(), _ if same_type:
            return source
        case p.Slice(starts, steps), _ if same_type and not any(starts) and set(steps) <= {1}:
            return source
        case (p.Reshape(), p.Reshape()) | (p.Broadcast(), p.Broadcast()):
            return source.operands[0].apply(primitive)
        case p.Transpose(outer), p.Transpose(inner):
            return source.operands[0].transpose([inner[axis] for axis in outer])
        case p.Transpose(permutation), _ if [permutation[a] for a in long_axes(tensor)] == long_axes(source):
            return source.reshape(tensor.shape)
        case p.Bitcast(), p.Bitcast():
            return source.operands[0].apply(primitive)
        case p.Update(), _ if 0 in operands[1].shape:
            return source
        case p.Pad(before, after), _ if _is_mostly_filled_result(tensor, before + after):
            return operands[1].broadcast_to(tensor.shape).apply(p.Insert(before, (1,) * tensor.rank), source)
        case p.Elementwise("mul" | "div"), _ if same_type and scalar_value(operands[1]) == 1:
            return source
        case p.Elementwise(("max" | "min") as kind), _ if other := _beside_identity(tensor, kind):
            return other
        case p.Reshape() | p.Transpose() | p.Slice(), p.Broadcast() if not source.operands[0].shape:
            return source.operands[0].broadcast_to(tensor.shape)
        case p.Reduce(), _:
            return _in_rank_of_product(tensor, primitive)
        case p.Elementwise("erf" | "exp" | "tanh"), _ if factor := _reciprocal_of_divisor(source):
            return (source.operands[0] * factor).apply(primitive)
        case p.Elementwise("div"), p.Contract() if (
            factor := _reciprocal_of_divisor(tensor)
        ) and _leads_only_to_exp(tensor):
            return source * factor
        case p.Elementwise("add" | "sub"), _ if (
            same_type and tensor.dtype.is_integer and scalar_value(operands[1]) == 0
        ):
            return source
        case p.Elementwise("mul"), _ if tensor.dtype.is_integer and 0 in map(scalar_value, operands):
            return _filled(tensor, 0)
        case p.Pointwise(), _:
            return (
                _on_smaller_operands(tensor, primitive)
                or _before_squeezing(tensor, primitive)
                or _in_rank_of_product(tensor, primitive)
            )
    return None


def _beside_identity(tensor: Tensor, kind: str) -> Tensor | None:
    """The other operand, where one is such as the -inf of a maximum."""
    identity = p.Reduce(kind, ()).identity(tensor.dtype)
    pairs = tensor.operands, tensor.operands[::-1]
    return next((a for a, b in pairs if a.type == tensor.type and scalar_value(b) == identity), None)


def _before_squeezing(tensor: Tensor, primitive: p.Primitive) -> Tensor | None:
    """Drop axes of size 1 after computing, so that a reduction's result keeps the rank of its rows."""
    ranked = [operand for operand in tensor.operands if operand.shape]
    if not ranked or not all(isinstance(x.primitive, p.Reshape) and x.shape == tensor.shape for x in ranked):
        return None
    shape, *others = {x.operands[0].shape for x in ranked}
    squeezes = [size for size in shape if size != 1] == [size for size in tensor.shape if size != 1]
    if others or len(shape) <= tensor.rank or not squeezes:
        return None
    operands = [operand.operands[0] if operand.shape else operand for operand in tensor.operands]
    return tensor.builder.apply(primitive, *operands).reshape(tensor.shape)


def _in_rank_of_product(tensor: Tensor, primitive: p.Primitive) -> Tensor | None:
    """Add axes of size 1 after working on a batched product, so that attention under `vmap` is recognised."""
    if not isinstance((widened := _main_operand(tensor)).primitive, p.Reshape):
        return None
    origin = source = widened.operands[0]
    mine, theirs = long_axes(widened), long_axes(source)
    if source.rank >= widened.rank or [widened.shape[a] for a in mine] != [source.shape[a] for a in theirs]:
        return None
    while isinstance(origin.primitive, p.Pointwise):
        origin = _main_operand(origin)
    if not isinstance(origin.primitive, p.Contract) or origin.operands[1].rank < 3:
        return None
    axes = dict(zip(theirs, mine, strict=True))
    if isinstance(primitive, p.Reduce):
        return source.reduce(primitive.kind, [a for a in axes if axes[a] in primitive.axes]).reshape(
            tensor.shape
        )
    if widened.shape != tensor.shape:
        return None

    def narrowed(x: Tensor) -> Tensor:
        return x.reshape([x.shape[axes[a]] if a in axes else 1 for a in range(source.rank)]) if x.shape else x

    operands = [source if x == widened else narrowed(x) for x in tensor.operands]
    return tensor.builder.apply(primitive, *operands).reshape(tensor.shape)


def _main_operand(tensor: Tensor) -> Tensor:
    return tensor.operands[1 if tensor.primitive == p.Elementwise("select") else 0]


def _reciprocal_of_divisor(quotient: Tensor) -> float | None:
    """A product is much faster, and rounds a little differently: use it only beside an inexact op."""
    if quotient.primitive != p.Elementwise("div") or quotient.dtype is not DType.f32:
        return None
    divisor = None if quotient.operands[1].shape else scalar_value(quotient.operands[1])
    return 1 / divisor if divisor and 1e-30 < abs(divisor) < 1e30 else None


def _leads_only_to_exp(scores: Tensor) -> bool:
    """As in a softmax. Before a `round`, a `floor` or a comparison, a last digit may decide the result."""
    reached = [scores]
    for tensor in reached:
        for user in users_of(tensor):
            if len(reached) > MAX_SOFTMAX_OPS:
                return False
            match user.primitive:
                case p.Elementwise("exp"):
                    pass
                case p.Elementwise("add" | "sub" | "mul" | "max" | "select") | p.Reduce("max") | p.View():
                    reached += [] if user in reached else [user]
                case _:
                    return False
    return True


def _is_mostly_filled_result(padded: Tensor, amounts: Shape) -> bool:
    """Padding is free inside a kernel that reads it. In a result, a fill writes it faster than masks do."""
    source, fill = padded.operands
    is_result = all(isinstance(use.operation, YieldOp) for use in padded.value.uses)
    is_plain = scalar_value(fill) is not None and all(at_most(0, amount) for amount in amounts)
    return is_result and is_plain and 2 * estimate(source.type.count) <= estimate(padded.type.count)


def _on_smaller_operands(tensor: Tensor, primitive: p.Primitive) -> Tensor | None:
    """Broadcast after computing, and let a constant that is one number be written as one."""

    def smaller(operand: Tensor) -> Tensor:
        if operand.shape and (number := scalar_value(operand)) is not None:
            return tensor.builder.scalar(number, operand.dtype)
        return operand.operands[0] if isinstance(operand.primitive, p.Broadcast) else operand

    if 0 in tensor.shape or (operands := list(map(smaller, tensor.operands))) == tensor.operands:
        return None
    return tensor.builder.apply(primitive, *operands).broadcast_to(tensor.shape)
