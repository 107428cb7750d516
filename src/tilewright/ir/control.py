"""Build branches, loops, and sizes that are computed during the run.

A callback may use any outer tensor, and is called while the builder points into the new region. What it
builds may leave the region only as one of its results.
"""

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
from xdsl.ir import Block, Region, SSAValue

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr, at_most, complexity, maximum, product
from tilewright.ir import primitives as p
from tilewright.ir.composites import where
from tilewright.ir.dialects.attributes import GraphTensor
from tilewright.ir.dialects.graph import BindOp, IfOp, Symbols, WhileOp, YieldOp
from tilewright.ir.tensor import GraphBuilder, Tensor

MAX_LATE_ATOMS = 24

Branch = Callable[[], Sequence[Tensor]]
Step = Callable[..., Sequence[Tensor]]


def if_else(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """Results must agree in type and rank. Where their sizes differ, the branch that runs binds a symbol."""
    builder, condition = condition.builder, _single(condition, "a condition")
    if (decided := _decided(condition)) is not None:
        return list(then() if decided else otherwise())
    blocks, results = [Block(), Block()], []
    for block, branch in zip(blocks, (then, otherwise), strict=True):
        with builder.inside(block):
            results.append(branch())
    return join_branches(condition, blocks, results)


def join_branches(
    condition: Tensor, blocks: Sequence[Block], results: Sequence[Sequence[Tensor]]
) -> list[Tensor]:
    """`if_else` of two blocks that have been built."""
    builder, condition = condition.builder, _single(condition, "a condition")
    for block, tensors in zip(blocks, results, strict=True):
        block.add_op(YieldOp.of(operands=[tensor.value for tensor in tensors]))
    p.check(len(results[0]) == len(results[1]), "the branches give different numbers of results")
    symbols: dict[tuple[Dim, Dim], Dim] = {}

    def merged(first: Dim, second: Dim) -> Dim:
        if first != second and (first, second) not in symbols:
            high = max(first, second) if isinstance(first, int) and isinstance(second, int) else None
            symbols[first, second] = builder.late_symbol(high=high)
        return symbols.get((first, second), first)

    types = []
    for first, second in zip(*results, strict=True):
        agree = (first.dtype, first.rank) == (second.dtype, second.rank)
        p.check(agree, f"the branches must agree in type and rank, but give {first.type} and {second.type}")
        types.append(GraphTensor(TensorType(first.dtype, tuple(map(merged, first.shape, second.shape)))))
    regions = list(map(Region, blocks))
    return builder.add(
        IfOp.of(Symbols(tuple(symbols.values())), [condition.value], types, builder.nodes, regions)
    )


def while_loop(
    keep_going: Callable[..., Tensor], step: Step, initial: Sequence[Tensor], resizable: bool = False
) -> list[Tensor]:
    """Carried values keep their types, and each callback is called once.

    If `resizable`, a size that `step` changes becomes a symbol that each iteration binds anew. The
    callbacks are then called again, until no further size changes.
    """
    p.check(initial, "a loop must carry a value")
    builder, types = initial[0].builder, [tensor.type for tensor in initial]
    symbols: list[Dim] = []
    draws = builder.draws
    while True:
        test, body = (Block(arg_types=map(GraphTensor, types)) for _ in range(2))
        with builder.inside(test) as carried:
            (condition,) = _finish(builder, [_single(keep_going(*carried), "a condition")])
        if _decided(condition) is False:
            test.drop_all_references()
            return list(initial)
        with builder.inside(body) as carried:
            results = _finish(builder, _carried_on(step(*carried), types, resizable))
        if (wider := _widened(builder, types, results, symbols)) == types:
            break
        types = wider
        test.drop_all_references()
        body.drop_all_references()
    operands, regions = [tensor.value for tensor in initial], [Region(test), Region(body)]
    if builder.draws > draws:
        operands.append(_carry_random_key(builder, test, body))
    loop = WhileOp.of(Symbols(tuple(symbols)), operands, body.arg_types, builder.nodes, regions)
    return builder.add(loop)[: len(initial)]


def repeat(count: Dim, step: Step, initial: Sequence[Tensor]) -> list[Tensor]:
    """Carries tensors through `step(index, *tensors)` for each i64 index below `count`."""
    start = [initial[0].builder.scalar(0, DType.i64), *initial]
    return while_loop(lambda i, *_: i < count, lambda i, *rest: [i + 1, *step(i, *rest)], start)[1:]


def _carry_random_key(builder: GraphBuilder, test: Block, body: Block) -> SSAValue:
    """Each iteration adds this loop's own large odd number to the call's, so that it draws anew."""
    key, draw = builder.next_draw()
    for block in (test, body):
        own = block.insert_arg(key.value.type, len(block.args))
        for op in block.walk():
            op.operands = [own if operand is key.value else operand for operand in op.operands]
    stride = np.array([0, random.Random(draw).getrandbits(64) | 1], np.uint64)
    end = body.last_op
    assert end is not None
    with builder.inside(body) as carried:
        builder.position = end
        end.operands = [*end.operands, (carried[-1] + builder.constant(stride)).value]
    return key.value


def _carried_on(results: Sequence[Tensor], types: Sequence[TensorType], resizable: bool) -> list[Tensor]:
    p.check(len(results) == len(types), f"a loop carries {len(types)} values, but gives {len(results)}")
    for result, type in zip(results, types, strict=True):
        agree = (result.dtype, result.rank) == (type.dtype, len(type.shape))
        p.check(agree, f"a loop cannot turn the {type} that it carries into a {result.type}")
        for before, after in () if resizable else zip(type.shape, result.shape, strict=True):
            result.builder.unify(before, after, "a value that a loop carries must keep its sizes")
    return [x if resizable else x.with_sizes(type.shape) for x, type in zip(results, types, strict=True)]


def _widened(
    builder: GraphBuilder, types: Sequence[TensorType], results: Sequence[Tensor], symbols: list[Dim]
) -> list[TensorType]:
    def size(before: Dim, after: Dim) -> Dim:
        if before == after or before in symbols:
            return before
        symbols.append(builder.late_symbol())
        return symbols[-1]

    return [replace(t, shape=tuple(map(size, t.shape, x.shape))) for t, x in zip(types, results, strict=True)]


def bind_size(value: Tensor, high: Dim | None = None, low: int = 0) -> Dim:
    """A symbol for an integer that is computed during the run. One outside `low..high` fails the run."""
    p.check(value.dtype.is_integer, f"a size must be an integer, not {value.dtype}")
    builder, value = value.builder, _single(value, "a size")
    if (known := value.known) is not None:
        size: Dim = known.item() if isinstance(known.item(), Expr) else int(known.item())
        if low >= 0:
            builder.require_sizes([size])
        builder.require_at_most(low, size, f"a size must be at least {low}")
        if high is not None:
            builder.require_at_most(size, high, f"a size must be at most {high}")
        return size
    return _bound(value, high, low)


def shortened(builder: GraphBuilder, size: Dim) -> Dim:
    """A symbol for a late size whose formula is long, so that it does not multiply from layer to layer."""
    if not builder.is_late(size) or complexity(size) <= MAX_LATE_ATOMS:
        return size
    return _bound(builder.scalar(size, DType.i64), None, 0)


def _bound(value: Tensor, high: Dim | None, low: int) -> Dim:
    builder = value.builder
    key = recipe(value), low, high
    if key not in builder.found:
        symbol = builder.found[key] = builder.late_symbol(low, high)
        builder.add(BindOp.of(Symbols((symbol,)), [value.cast(DType.i64).value], (), builder.nodes))
    return builder.found[key]


def recipe(value: Tensor, depth: int = 8) -> Hashable:
    """Equal for values that are computed in the same way, as exporters do again in each layer."""
    if not depth or value.primitive is None or len(value.operands) > 3:
        return value.value
    return value.primitive, *(recipe(operand, depth - 1) for operand in value.operands)


def require(condition: Tensor, reason: str) -> None:
    """Fail the run unless a condition that is computed during it holds."""
    condition.builder.unify(bind_size(condition.cast(DType.i64), 1), 1, reason)


def nonzero(mask: Tensor) -> Tensor:
    """The positions at which a vector is true, or not zero, in ascending order and as i64."""
    builder, (length,) = mask.builder, mask.shape
    mask = source = mask.cast(DType.bool)
    while isinstance(source.primitive, p.Broadcast | p.Reshape | p.Cast):
        if isinstance(source.primitive, p.Cast) and source.dtype is not DType.bool:
            break
        (source,) = source.operands
    if (known := source.known) is not None and known.dtype != object:
        if known.all() or not known.any():
            return builder.iota(length if known.all() else 0)
        if known.size == length:
            return builder.constant(known.reshape(-1).nonzero()[0].astype(DType.i64.numpy))
    if at_most(length, 0):
        return builder.iota(0)
    ones = mask.cast(DType.i64)
    count = bind_size(ones.reduce("add", [0]), maximum(length, 0))
    places = where(mask, ones.apply(p.Scan("add", 0)) - 1, -1)
    blank = builder.scalar(0, DType.i64).broadcast_to((count,))
    return blank.apply(p.Scatter("replace", (-1,), unique=True), builder.iota(length), places)


def _single(value: Tensor, what: str) -> Tensor:
    value.builder.unify(product(value.shape), 1, f"{what} must have one element")
    return value.with_sizes((1,) * value.rank)


def _decided(condition: Tensor) -> bool | None:
    p.check(condition.dtype is DType.bool, f"a condition must be a bool, not {condition.dtype}")
    return None if (known := condition.known) is None else bool(known.item())


def _finish(builder: GraphBuilder, results: Sequence[Tensor]) -> list[Tensor]:
    builder.add(YieldOp.of(operands=[tensor.value for tensor in results]))
    return list(results)
