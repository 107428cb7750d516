"""The structure of a group whose anchors are reductions over the same axes."""

from collections.abc import Iterable

from tilewright.base.symbolic import Shape
from tilewright.graph.matching import users_of
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.group import Group
from tilewright.kernels.strides import probe


class Rows:
    """A row is what one result reduces. `kept` and `reduced` are the sizes of the axes that are not 1."""

    def __init__(self, group: Group) -> None:
        self.group = group
        first = group.anchors[0]
        assert isinstance(first.primitive, p.Reduce)
        self.shape = first.operands[0].shape
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        self.reduced_axes = [axis for axis in axes if axis in first.primitive.axes]
        self.kept_axes = [axis for axis in axes if axis not in first.primitive.axes]
        self.reduced = tuple(self.shape[axis] for axis in self.reduced_axes)
        self.kept = tuple(self.shape[axis] for axis in self.kept_axes)
        self.innermost = not axes or axes[-1] in self.reduced_axes
        """Whether a row lies along the fastest axis."""
        before_views = list(group.anchors)
        for tensor in group.epilogue:
            if isinstance(tensor.primitive, p.Pointwise) and any(o in before_views for o in tensor.operands):
                before_views.append(tensor)
        self.row_values = [t for t in before_views if t.shape == first.shape and t not in group.anchors]
        self.full_values = [t for t in before_views if t.shape != first.shape]
        """What is computed from the reductions for each element of the row."""
        self.full_results = [t for t in group.outputs if t.type.count != first.type.count]

    def index(self, row: Shape, element: Shape) -> Shape:
        given = dict(zip(self.kept_axes + self.reduced_axes, row + element, strict=True))
        return tuple(given.get(axis, 0) for axis in range(len(self.shape)))

    def probe_row(self) -> Shape:
        return tuple(probe(f"row{axis}", size).expr for axis, size in enumerate(self.kept))

    def row_values_after(self, anchor: Tensor) -> list[Tensor]:
        """The values, one for each row, that this reduction is the last to be needed for."""
        ready = self.group.anchors[: self.group.anchors.index(anchor) + 1]
        fresh = [anchor]
        for tensor in self.row_values:
            inside = [o for o in tensor.operands if o in self.row_values or o in self.group.anchors]
            if all(operand in ready for operand in inside):
                ready.append(tensor)
                fresh += [tensor] if any(operand in fresh for operand in inside) else []
        return fresh[1:]

    def shared_values(self) -> list[list[Tensor]]:
        """For each reduction, the elements that it computes and a later pass over the row needs again."""
        passes = [anchor.operands for anchor in self.group.anchors]
        first_pass: dict[Tensor, int] = {}
        shared: list[list[Tensor]] = [[] for _ in passes]
        for number, roots in enumerate([*passes, self._final_roots()]):
            pending = list(roots)
            while pending:
                tensor = pending.pop()
                if tensor.shape != self.shape or self._is_plain_load(tensor):
                    continue
                if tensor not in first_pass:
                    first_pass[tensor] = number
                    pending += tensor.operands if isinstance(tensor.primitive, p.Pointwise) else []
                elif first_pass[tensor] < number and tensor not in shared[first_pass[tensor]]:
                    shared[first_pass[tensor]].append(tensor)
        return shared

    def _final_roots(self) -> Iterable[Tensor]:
        for tensor in self.full_values:
            is_viewed = any(isinstance(user.primitive, p.View) for user in users_of(tensor))
            if tensor in self.group.outputs or is_viewed:
                yield tensor

    def _is_plain_load(self, tensor: Tensor) -> bool:
        while isinstance(tensor.primitive, p.Reshape | p.Slice | p.Broadcast):
            (tensor,) = tensor.operands
        return not tensor.operands
