"""CHLO: special functions, and binary ops that broadcast."""

from collections.abc import Callable
from functools import partial

from tilewright.frontend.stablehlo.ops.arithmetic import BINARY, compare
from tilewright.frontend.stablehlo.ops.shaping import spread
from tilewright.frontend.stablehlo.registry import Body, Ints, Node, hlo_op
from tilewright.ir.composites import mathematics
from tilewright.ir.tensor import Tensor, broadcast_shapes, elementwise

INFINITY = float("inf")
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(mathematics, name) for name in ("acos", "asin", "atan", "tan", "erf")},
    **{name: getattr(mathematics, name) for name in ("acosh", "asinh", "atanh", "cosh", "sinh")},
    "conj": lambda x: x,
    "is_inf": mathematics.is_infinite,
    "is_neg_inf": lambda x: elementwise("equal", x, -INFINITY),
    "is_pos_inf": lambda x: elementwise("equal", x, INFINITY),
    "square": lambda x: x * x,
}
EXPANDED_UNARY = ("bessel_i1e", "digamma", "erf_inv", "erfc", "lgamma")
EXPANDED_BINARY = ("mulhi", "next_after", "polygamma", "zeta")

for _name, _function in FUNCTIONS.items():
    hlo_op(f"chlo.{_name}", elementwise=True)(_function)


@hlo_op(*(f"chlo.{name}" for name in EXPANDED_UNARY + EXPANDED_BINARY), elementwise=True)
def expanded(*operands: Tensor, node: Node) -> Tensor:
    """CHLO defines these by their expansion into StableHLO."""
    from tilewright.frontend.stablehlo.reader import expansion

    block = expansion(node.op.name.replace("broadcast_", ""), operands[0].dtype, len(operands))
    shape = broadcast_shapes(node.builder, [each.shape for each in operands])
    return Body(block, node.scope).each(*(each.broadcast_to(shape) for each in operands))[0]


def _aligned(x: Tensor, y: Tensor, axes: Ints | None) -> list[Tensor]:
    """`axes` says where those of the operand of lower rank go. By default NumPy's rule holds."""
    rank = max(x.rank, y.rank)
    return [spread(each, axes, rank) if axes and 0 < each.rank < rank else each for each in (x, y)]


@hlo_op(*(f"chlo.broadcast_{name}" for name in (*BINARY, *EXPANDED_BINARY[1:])), elementwise=True)
def broadcasting(x: Tensor, y: Tensor, *, node: Node, broadcast_dimensions: Ints | None = None) -> Tensor:
    function = BINARY.get(node.op.name.removeprefix("chlo.broadcast_"), partial(expanded, node=node))
    return function(*_aligned(x, y, broadcast_dimensions))


@hlo_op("chlo.broadcast_compare", elementwise=True)
def broadcast_compare(
    x: Tensor,
    y: Tensor,
    *,
    comparison_direction: str,
    compare_type: str = "NOTYPE",
    broadcast_dimensions: Ints | None = None,
) -> Tensor:
    x, y = _aligned(x, y, broadcast_dimensions)
    return compare(x, y, comparison_direction=comparison_direction, compare_type=compare_type)


@hlo_op("chlo.constant_like", elementwise=True)
def constant_like(x: Tensor, *, node: Node, value: float) -> Tensor:
    return x.builder.scalar(value, node.dtype).broadcast_to(x.shape)
