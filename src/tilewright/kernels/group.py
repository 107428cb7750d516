"""A fused group as generators see it: read any element of any of its tensors, write its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from tilewright.base.symbolic import Atom, Dim, Expr, Shape, ravel, symbol
from tilewright.graph.matching import scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import FusedOp, PrimitiveOp, yielded
from tilewright.ir.formats import RUN
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.kernels.builder import KernelBuilder, Location
from tilewright.kernels.evaluation import computed
from tilewright.kernels.indexing import Guard, below, within
from tilewright.kernels.strides import is_plain, pattern, stride
from tilewright.kernels.values import Value
from tilewright.kernels.views import destination, sources, stretched


def tensors_of(fused: FusedOp) -> list[Tensor]:
    graph = GraphBuilder(fused.body)
    return [Tensor(op.results[0], graph) for op in fused.body.ops if isinstance(op, PrimitiveOp)]


def anchors_of(fused: FusedOp) -> list[Tensor]:
    return [tensor for tensor in tensors_of(fused) if isinstance(tensor.primitive, p.Anchor)]


class Group:
    """Anchors are the ops that need a generator. What depends on one is epilogue; the rest are producers."""

    def __init__(self, fused: FusedOp, kernel: KernelBuilder) -> None:
        self.kernel, self.kind, self.tensors = kernel, fused.record.kind, tensors_of(fused)
        self.anchors = [t for t in self.tensors if isinstance(t.primitive, p.Anchor)]
        body, graph = fused.body, self.tensors[0].builder
        self.update = self.tensors[-1] if isinstance(self.tensors[-1].primitive, p.Update) else None
        self.inputs = {
            (t := Tensor(value, graph)): kernel.buffer_argument(t.dtype)
            for value in (body.args[:-1] if self.update else body.args)
        }
        self.outputs = {
            (t := Tensor(value, graph)): kernel.buffer_argument(t.dtype) for value in yielded(body)
        }
        self.loader: Callable[[Tensor, Dim, Guard], Value | None] | None = None
        """A generator's own way to make some loads."""
        self.epilogue: list[Tensor] = []
        for tensor in self.tensors:
            follows = any(operand in self.anchors or operand in self.epilogue for operand in tensor.operands)
            if follows and tensor not in self.anchors:
                self.epilogue.append(tensor)

    def read(self, tensor: Tensor, index: Shape, guard: Guard = ()) -> Value:
        """An element, or a vector of them if the index has lanes. Where the guard fails it is any value."""
        index = stretched(index, tensor.shape)
        guard = tuple(dict.fromkeys(guard))
        if tensor in self.inputs:
            return self._load(tensor, index, guard)
        return self.kernel.recall((tensor, index)) or self.kernel.once(
            ("read", tensor, index, guard), partial(computed, self, tensor, index, guard)
        )

    def provide(self, tensor: Tensor, index: Shape, value: Value) -> None:
        """Make `read` give this value for the rest of the current block."""
        self.kernel.remember((tensor, stretched(index, tensor.shape)), value)

    def store(self, tensor: Tensor, index: Shape, value: Value, guard: Guard = ()) -> None:
        offset = ravel(stretched(index, tensor.shape), tensor.shape)
        if self.kernel.lanes_of(offset) == 1 and self.kernel.lanes_of(*guard) > 1:
            guard = self._uniform(guard)
            value = value.shuffle([0]) if value.lanes > 1 else value
        self.outputs[tensor].store(offset, value, guard)

    def finish(self, seeds: Mapping[Tensor, Shape], guard: Guard = ()) -> None:
        """Run the epilogue on one element of each seed, which `read` must give, and store the results."""
        places = self.follow(seeds, guard)
        for tensor in self.outputs:
            if tensor in places:
                self.store(tensor, places[tensor], self.read(tensor, places[tensor], guard), guard)

    def reached(self, seeds: Mapping[Tensor, Shape]) -> dict[Tensor, Shape]:
        """The element of each later tensor that the seeds' elements lead to."""
        places = dict(seeds)
        for tensor in self.epilogue:
            source = next((o for o in tensor.operands if o in places), None)
            if source is None or tensor in places:
                continue
            if isinstance(tensor.primitive, p.View):
                places[tensor] = destination(tensor, places[source])
            elif tensor.shape == source.shape:
                places[tensor] = places[source]
        return places

    def follow(self, seeds: Mapping[Tensor, Shape], guard: Guard) -> dict[Tensor, Shape]:
        """As `reached`, and `read` then gives those elements."""
        places = self.reached(seeds)
        for view in (each for each in places if isinstance(each.primitive, p.View) and each not in seeds):
            (source,) = view.operands
            self.provide(view, places[view], self.read(source, places[source], guard))
        return places

    def locate(self, tensor: Tensor, index: Shape) -> Location | None:
        """Succeeds if only views lie between the element and a buffer, and they pad with nothing but zero."""
        guard: Guard = ()
        while isinstance(tensor.primitive, p.View):
            found = list(sources(tensor, index))
            if not found or any(repr(scalar_value(fill)) not in ("0", "0.0") for fill, _, _ in found[1:]):
                return None
            tensor, index, applies = found[0]
            guard += applies
        if tensor not in self.inputs:
            return None
        return Location(self.inputs[tensor], ravel(stretched(index, tensor.shape), tensor.shape), guard)

    def places(
        self, tensor: Tensor, index: Shape, fill: Tensor | None, guard: Guard = ()
    ) -> list[Location] | None:
        """For an element that may lie in one of several buffers. Where no guard holds, it is `fill`."""
        if tensor == fill or (fill and repr(scalar_value(tensor)) == repr(scalar_value(fill)) != "None"):
            return []
        if tensor in self.inputs:
            return [Location(self.inputs[tensor], ravel(stretched(index, tensor.shape), tensor.shape), guard)]
        if not isinstance(tensor.primitive, p.View):
            return None
        found = [self.places(x, place, fill, guard + applies) for x, place, applies in sources(tensor, index)]
        is_filled = isinstance(tensor.primitive, p.Pad) and len(found) > 1 and found[1]
        return None if None in found or is_filled else [each for some in found for each in some or ()]

    def is_stored(self, tensor: Tensor) -> bool:
        """Whether reading it takes no arithmetic."""
        is_view = isinstance(tensor.primitive, p.View) and all(map(self.is_stored, tensor.operands))
        return is_view or tensor in self.inputs or not tensor.shape

    def scattered_reads(self, tensor: Tensor, index: Shape, position: Atom) -> int:
        """How many loads of an element would be neither uniform nor contiguous as `position` counts up."""
        return sum(not is_plain(stride(offset, position)) for offset, _ in self.loads(tensor, index))

    def loads(self, tensor: Tensor, index: Shape) -> list[tuple[Dim, Guard]]:
        """The offset of each load that an element takes, with the conditions that views put on it."""
        found, seen = [], set[tuple[Tensor, Shape]]()
        pending: list[tuple[Tensor, Shape, Guard]] = [(tensor, index, ())]
        while pending:
            tensor, index, guard = pending.pop()
            if (tensor, index) in seen:
                continue
            seen.add((tensor, index))
            primitive = tensor.primitive
            if primitive is None:
                found.append((ravel(stretched(index, tensor.shape), tensor.shape), guard))
            elif isinstance(primitive, p.Gather):
                source, *indices = tensor.operands
                unknown = iter(sum(stretched(index, i.shape)) * symbol("%data", -1) for i in indices)
                pending.append(
                    (source, tuple(next(unknown) if a < 0 else index[a] for a in primitive.follows), guard)
                )
            elif isinstance(primitive, p.Decode):
                pending.append((tensor.operands[0], (index[0] // RUN, index[1]), guard))
            elif isinstance(primitive, p.View | p.Pointwise):
                pending += [(x, place, guard + applies) for x, place, applies in sources(tensor, index)]
        return found

    def _uniform(self, guard: Guard) -> Guard:
        return tuple(condition for condition in guard if self.kernel.lanes_of(condition) == 1)

    def _load(self, tensor: Tensor, index: Shape, guard: Guard) -> Value:
        offset = ravel(index, tensor.shape)
        if self.kernel.lanes_of(offset) < self.kernel.lanes_of(*guard):
            guard = within(offset, tensor.type.count)
        return self.kernel.once((tensor, offset, guard), partial(self._load_at, tensor, offset, guard))

    def _load_at(self, tensor: Tensor, offset: Dim, guard: Guard) -> Value:
        return (self.loader and self.loader(tensor, offset, guard)) or self.load_vector(tensor, offset, guard)

    def load_vector(self, tensor: Tensor, offset: Dim, guard: Guard) -> Value:
        """Elements in a fixed pattern nearby, or along an axis that may be stretched, take no gather."""
        kernel, buffer = self.kernel, self.inputs[tensor]
        lane, (start, varying) = kernel.lane(lanes := kernel.lanes_of(offset)), kernel.split_uniform(offset)
        if (
            kernel.has_vectors
            and tensor.dtype.size >= 4
            and varying != lane
            and (picks := pattern(varying, lanes))
        ):
            first, span = min(picks), max(picks) - min(picks) + 1
            value, count = None, tensor.type.count
            for at in range(0, span, lanes):
                place = start + first + at + lane
                inside = guard if kernel.lanes_of(*guard) == 1 else within(place, count)
                part = buffer.load(place, below(at + lane, span) + inside)
                taken = [n - first - at for n in picks]
                merged = [lanes + n if 0 <= n < lanes else own for own, n in enumerate(taken)]
                value = (value or part).shuffle(merged, part)
            assert value is not None
            return mask.select(value, 0) if (mask := kernel.mask(guard)) and mask.lanes > 1 else value
        step = stride(varying, lane.atom) if isinstance(lane, Expr) and lane.atom else None
        if not isinstance(step, Expr) or not is_plain(step) or varying != step * lane:
            return buffer.load(offset, guard)
        one = buffer.load(start, (-step, *within(start, tensor.type.count)))
        if mask := kernel.mask(guard):
            one = mask.select(one, kernel.constant(0, one.dtype))
        return kernel.index(step).equals(1).select(buffer.load(start + lane, (*guard, step - 1)), one)
