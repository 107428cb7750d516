"""Let a GPU copy attention's keys and values as they lie, since each block of queries reads them again."""

from dataclasses import replace

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import estimate
from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.matching import scalar_value
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

FEW_QUERIES = 16
LEAST_FACTOR = 1 / 16
"""Queries take the keys' factor only where that can neither overflow nor make many of them subnormal."""


class StreamKeys(RulePass):
    """A factor on the keys moves to the queries. Whatever else computes keys or values will be stored."""

    name = "graph-stream-keys"

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(how := result.primitive, p.Attend) or how.stores_keys:
            return None
        scores, values = result.operands
        if values.dtype.size != 2:
            return None
        product = score_chain(scores)[0]
        queries, keys = product.operands
        builder, position = result.builder, result.builder.position
        builder.position = product.op
        if unscaled := _unscaled(keys):
            moved = _scaled(queries, unscaled[1]).apply(product.op.record, unscaled[0])
            product.value.replace_all_uses_with(moved.value)
            scores = moved if scores == product else scores
        builder.position = position
        if estimate(scores.shape[-2]) <= FEW_QUERIES:
            return None
        return scores.apply(replace(how, stores_keys=True), values)


def _unscaled(keys: Tensor) -> tuple[Tensor, float] | None:
    """And the factor that was taken off. A cast goes before the views that then lead to it."""
    match keys.primitive, keys.operands:
        case p.Elementwise("mul"), [a, b]:
            for source, factor in (a, scalar_value(b)), (b, scalar_value(a)):
                if factor and LEAST_FACTOR <= abs(factor) <= 1 and source.shape == keys.shape:
                    return source, factor
        case p.Cast(dtype), [source] if found := _unscaled(source):
            return _cast(found[0], dtype), found[1]
        case p.View() as view, [source] if found := _unscaled(source):
            return found[0].apply(view), found[1]
    return None


def _cast(x: Tensor, dtype: DType) -> Tensor:
    if isinstance(x.primitive, p.View):
        return x.builder.apply(x.primitive, *(_cast(each, dtype) for each in x.operands))
    return x.cast(dtype)


def _scaled(queries: Tensor, factor: float) -> Tensor:
    """Before they are rounded to a narrower type."""
    match queries.primitive, queries.operands:
        case p.View() | p.Cast() as step, [source] if source.dtype.is_float and source.dtype.size > 1:
            return _scaled(source, factor).apply(step)
    return queries * factor
