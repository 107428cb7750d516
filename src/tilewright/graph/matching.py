"""Questions that several passes ask of a tensor."""

from xdsl.ir import Block

from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor


def long_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size != 1]


def moves_innermost_axis(tensor: Tensor) -> bool:
    """Whether it is a transpose that scatters neighbouring elements."""
    if not isinstance(tensor.primitive, p.Transpose):
        return False
    order = [tensor.primitive.permutation[axis] for axis in long_axes(tensor)]
    return bool(order) and order[-1] != max(order)


def scalar_value(tensor: Tensor) -> float | None:
    """The number that fills the tensor, if it is plainly a single constant."""
    while isinstance(tensor.primitive, p.Broadcast | p.Reshape):
        (tensor,) = tensor.operands
    if not isinstance(literal := tensor.primitive, p.Literal) or not literal.data:
        return None
    size = tensor.dtype.size
    number: float = literal.array.item(0)
    return number if literal.data == literal.data[:size] * (len(literal.data) // size) else None


def is_decoded(tensor: Tensor) -> bool:
    """Whether it is made of narrower codes, which are what should be stored."""
    return isinstance(tensor.primitive, p.Dequantize | p.Decode) and (
        tensor.operands[0].dtype.size < 4 or tensor.operands[0].is_constant
    )


def is_weight(tensor: Tensor) -> bool:
    """Whether it is constant codes as numbers, perhaps under views."""
    while isinstance(tensor.primitive, p.Reshape | p.Transpose | p.Slice):
        (tensor,) = tensor.operands
    return is_decoded(tensor) and tensor.operands[0].is_constant


def users_of(tensor: Tensor) -> list[Tensor]:
    """For a use without a result, such as the model's own, that is a value with no primitive."""
    nowhere = Block(arg_types=[tensor.value.type]).args
    return [Tensor((use.operation.results or nowhere)[0], tensor.builder) for use in tensor.value.uses]
