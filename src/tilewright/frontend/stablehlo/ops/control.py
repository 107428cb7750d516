"""Calls, branches, loops, tuples and tokens."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.errors import Error
from tilewright.frontend.stablehlo.program import leaves, nest
from tilewright.frontend.stablehlo.registry import Body, Node, dims, fitted, hlo_op, number
from tilewright.ir import primitives as p
from tilewright.ir.control import if_else, while_loop
from tilewright.ir.tensor import Tensor

ANNOTATIONS = (
    "optimization_barrier",
    "@LayoutConstraint",
    "@Sharding",
    "@annotate_device_placement",
    "sdy.reshard",
    "sdy.sharding_constraint",
)


@hlo_op("func.call", "composite", elementwise=True)
@hlo_op("func.call", "composite", elementwise=True, on_complex=True)
def call(
    *operands: Any, node: Node, no_inline: object = None, arg_attrs: object = None, res_attrs: object = None
) -> list[Any]:
    return node.bodies[0].call(*operands)


@hlo_op("map")
def map_(*operands: Tensor, node: Node, dimensions: Sequence[int]) -> list[Tensor]:
    return node.bodies[0].each(*(fitted(x, operands[0].shape) for x in operands))


def _branch(index: Tensor, bodies: Sequence[Body], first: int = 0) -> list[Tensor]:
    """Halves the branches at each test. The last one takes every index out of range."""
    if len(bodies) == 1:
        return leaves(tuple(bodies[0].call()))
    half = len(bodies) // 2
    early = (index >= 0) & (index < first + half)
    choices = (
        (lambda: _branch(index, bodies[:half], first)),
        (lambda: _branch(index, bodies[half:], first + half)),
    )
    return if_else(early, *choices) if (known := number(early)) is None else choices[not known]()


def _results(node: Node, flat: Sequence[Tensor]) -> list[Any]:
    return list(nest(tuple(value.type for value in node.op.results), iter(flat)))


@hlo_op("case")
def case(index: Tensor, *, node: Node) -> list[Any]:
    return _results(node, _branch(index, node.bodies))


@hlo_op("if")
def if_(condition: Tensor, *, node: Node) -> list[Any]:
    then, otherwise = node.bodies
    if (known := number(condition)) is not None:
        return (then if known else otherwise).call()
    flat = if_else(condition, lambda: leaves(tuple(then.call())), lambda: leaves(tuple(otherwise.call())))
    return _results(node, flat)


@hlo_op("while")
def while_(*initial: Any, node: Node) -> list[Any]:
    """What the body passes on untouched, as it does weights, stays outside the loop."""
    test, body = node.bodies
    changing = [i for i, each in enumerate(body.block.arguments) if body.block.results[i] is not each]
    carried = tuple(initial[index] for index in changing)

    def state(flat: Sequence[Tensor]) -> list[Any]:
        current = dict(zip(changing, nest(carried, iter(flat)), strict=True))
        return [current.get(index, value) for index, value in enumerate(initial)]

    def step(*flat: Tensor) -> list[Tensor]:
        results = body.call(*state(flat))
        following = leaves(tuple(results[index] for index in changing))
        return [fitted(new, old.shape) for new, old in zip(following, flat, strict=True)]

    if not leaves(carried):
        return list(initial)
    return state(while_loop(lambda *flat: test.call(*state(flat))[0], step, leaves(carried)))


@hlo_op("tuple", elementwise=True)
def tuple_(*elements: Any) -> tuple[Any, ...]:
    return elements


@hlo_op("get_tuple_element", elementwise=True)
def get_tuple_element(elements: tuple[Any, ...], *, index: int) -> Any:
    return elements[index]


@hlo_op("after_all", "create_token")
def after_all(*tokens: tuple[()]) -> tuple[()]:
    return ()


@hlo_op(*ANNOTATIONS, elementwise=True)
def unchanged(*operands: Any, sharding: object = None, backend_config: object = None) -> list[Any]:
    return list(operands)


@hlo_op("replica_id", "partition_id")
def process_id(*, node: Node) -> Tensor:
    return node.builder.scalar(0, node.dtype)


@hlo_op("@shape_assertion")
def shape_assertion(holds: Tensor, *sizes: Tensor, node: Node, error_message: str = "") -> list[Tensor]:
    """A comparison of sizes becomes a requirement, which is checked before each run."""
    message = error_message.split(" Using the following")[0]
    for index, size in enumerate(sizes):
        message = message.replace(f"{{{index}}}", str(number(size)))
    if (known := number(holds)) is not None:
        p.check(known, message)
        return []
    match holds.primitive, holds.operands:
        case p.Elementwise("equal"), [left, right]:
            node.builder.unify(dims(left)[0], dims(right)[0], message)
        case p.Elementwise(("less" | "less_equal") as kind), [left, right]:
            node.builder.require_at_most(dims(left)[0] + (kind == "less"), dims(right)[0], message)
        case _:
            raise Error("only a comparison of sizes can be asserted")
    return []
