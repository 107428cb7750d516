"""The higher-order ops: `cond`, `while_loop`, `scan` and `map`. An integer passes through as an i64."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, compress
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Expr
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir import control
from tilewright.ir.composites import take
from tilewright.ir.composites.stacking import stacking_loop
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


def _tensors(values: Sequence[Any], node: Node) -> list[Tensor]:
    valid = all(isinstance(each, Tensor | int | Expr) for each in values)
    check(valid, "only real tensors and integers can pass through it")
    return [each if isinstance(each, Tensor) else node.tensor(each, DType.i64) for each in values]


def _truth(value: Any, node: Node) -> Tensor:
    return node.tensor(value, DType.bool)


@aten_op("higher_order.cond")
def cond(condition: Any, then: Any, otherwise: Any, operands: Sequence[Any], *, node: Node) -> list[Any]:
    """In a backward graph, the gradient of what is no tensor is None."""
    present = [example is not None for example in node.fx.meta["val"]]

    def branch(graph: Any) -> list[Tensor]:
        return _tensors(list(compress(node.subgraph(graph, operands), present)), node)

    results = iter(
        control.if_else(_truth(condition, node), partial(branch, then), partial(branch, otherwise))
    )
    return [next(results) if is_present else None for is_present in present]


@aten_op("higher_order.while_loop")
def while_loop(
    test: Any, body: Any, initial: Sequence[Any], others: Sequence[Any], *, node: Node
) -> list[Tensor]:
    return control.while_loop(
        lambda *carried: _truth(node.subgraph(test, [*carried, *others])[0], node),
        lambda *carried: _tensors(node.subgraph(body, [*carried, *others]), node),
        _tensors(initial, node),
    )


@aten_op("higher_order.scan")
def scan(
    body: Any, initial: Sequence[Any], rows: Sequence[Tensor], others: Sequence[Any], *, node: Node
) -> list[Tensor | None]:
    present = [example is not None for example in node.fx.meta["val"]]

    def step(number: Tensor, *carried: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        results = node.subgraph(body, [*carried, *(take(each, number, 0) for each in rows), *others])
        tensors = _tensors(list(compress(results, present)), node)
        return tensors[: len(carried)], tensors[len(carried) :]

    results = chain(*stacking_loop(node.builder, rows[0].shape[0], step, _tensors(initial, node)))
    return [next(results) if is_present else None for is_present in present]


@aten_op("higher_order.map_impl")
def map_(body: Any, rows: Sequence[Tensor], others: Sequence[Any], *, node: Node) -> list[Tensor | None]:
    return scan(body, [], rows, others, node=node)
