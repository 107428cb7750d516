"""What reports say about a kernel."""

from tilewright.base.symbolic import Dim
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.group import Group


def flops(group: Group) -> Dim:
    return sum(t.op.record.flops([each.type for each in t.operands], t.type) for t in group.tensors)


def bytes_moved(group: Group) -> Dim:
    """Each buffer once, but of a gathered table or an updated result only the elements that are touched."""
    touched = {t.operands[0]: t.type.bytes for t in group.tensors if isinstance(t.primitive, p.Gather)}
    if group.update:
        touched[group.update] = group.update.operands[1].type.bytes
    return sum(touched.get(tensor, tensor.type.bytes) for tensor in (*group.inputs, *group.outputs))


def operations(group: Group) -> tuple[str, ...]:
    return tuple(f"{_name(tensor)} {tensor.type}" for tensor in group.tensors if tensor.operands)


def _name(tensor: Tensor) -> str:
    match tensor.primitive:
        case p.Elementwise(kind):
            return kind
        case p.Reduce(kind):
            return f"reduce_{kind}"
    return tensor.op.name.removeprefix("graph.")


def layouts(group: Group) -> tuple[str, ...]:
    """A line for each tensor that is not used in the order in which it lies."""
    lines = []
    for tensor in group.tensors:
        match tensor.primitive:
            case p.Unpack():
                lines.append(f"weights {tensor.type} are packed in panels as {tensor.operands[0].type}")
            case p.Window():
                lines.append(f"{tensor.operands[0].type} is read channels-last, as windows {tensor.type}")
            case p.Transpose():
                verb = "written" if tensor in group.epilogue else "read"
                lines.append(f"{tensor.operands[0].type} is {verb} transposed, as {tensor.type}")
    return tuple(lines)
