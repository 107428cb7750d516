"""A fused group as generators see it: read any element of any of its tensors, write its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import (
    Atom,
    Dim,
    Expr,
    Shape,
    Variable,
    bounds,
    evaluate,
    maximum,
    ravel,
    split_linear,
    symbol,
    variables,
)
from tilewright.graph.rewriting import scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import FusedOp, PrimitiveOp, yielded
from tilewright.ir.formats import RUN, Format
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.indexing import Guard, below, within
from tilewright.kernels.values import Value, joined
from tilewright.kernels.views import destination, sources, stretched

MAX_PATTERN_VECTORS = 4
BAD_INDEX = 1
"""The status that the runtime reports as an index out of range."""


class Location(NamedTuple):
    """Where an element lies. Where the guard fails, it is zero instead."""

    buffer: Buffer
    offset: Dim
    guard: Guard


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
            ("read", tensor, index, guard), partial(self._compute, tensor, index, guard)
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

    def follow(self, seeds: Mapping[Tensor, Shape], guard: Guard) -> dict[Tensor, Shape]:
        """The element of each later tensor that the seeds' elements lead to."""
        places = dict(seeds)
        for tensor in self.epilogue:
            source = next((o for o in tensor.operands if o in places), None)
            if source is None or tensor in places:
                continue
            if isinstance(tensor.primitive, p.View):
                places[tensor] = destination(tensor, places[source])
                self.provide(tensor, places[tensor], self.read(source, places[source], guard))
            elif tensor.shape == source.shape:
                places[tensor] = places[source]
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

    def _compute(self, tensor: Tensor, index: Shape, guard: Guard) -> Value:
        kernel, dtype = self.kernel, tensor.dtype
        match tensor.primitive:
            case p.Literal() as literal:
                return kernel.constant(literal.array.item(), dtype.computed_as)
            case p.Sizes(type, values):
                position, value = ravel(index, type.shape), kernel.index(values[0], DType.i64)
                for number, size in enumerate(values[1:], 1):
                    value = kernel.index(position).equals(number).select(kernel.index(size, DType.i64), value)
                return value.convert(dtype)
            case p.Iota():
                return kernel.index(index[0], DType.i64)
            case p.View():
                return self._choose(tensor, index, guard)
            case p.Gather(follows):
                return self._gather(tensor, follows, index, guard)
            case p.Decode(form):
                return self._decode(tensor, form, index, guard)
            case p.Dequantize() if len(tensor.operands) > 1:
                return self._steps(tensor, index, guard) * self.read(tensor.operands[2], index, guard)
            case p.Bitcast():
                (source,) = tensor.operands
                bits = arithmetic.to_stored(self.read(source, index, guard), source.dtype)
                return arithmetic.from_stored(bits.bitcast(dtype.stored_as), dtype)
            case p.Elementwise("add") if dtype.is_float:
                for left, right in (tensor.operands, reversed(tensor.operands)):
                    if self._is_lone_product(left):
                        a, b = (self.read(factor, index, guard) for factor in left.operands)
                        return a.fma(b, self.read(right, index, guard))
        operands = [self.read(operand, index, guard) for operand in tensor.operands]
        match tensor.primitive:
            case p.Elementwise(kind):
                return arithmetic.elementwise(kind, *operands)
            case p.Cast():
                return arithmetic.cast(arithmetic.rounded(operands[0], tensor.operands[0].dtype), dtype)
            case p.Quantize():
                return arithmetic.quantized(*operands)
            case p.Dequantize():
                return operands[0].convert(DType.f32)
            case p.CheckIndex(size):
                return self._check_index(operands[0].convert(DType.i64), size, guard)
        raise NotImplementedError(tensor.primitive)

    def _is_lone_product(self, tensor: Tensor) -> bool:
        """Fusing a product that has other users would give them two different values of it."""
        return tensor.primitive == p.Elementwise("mul") and tensor.value.has_one_use()

    def _steps(self, dequantized: Tensor, index: Shape, guard: Guard) -> Value:
        """Its codes less their zero. Codes that this kernel makes need not become integers on the way."""
        codes, zero, _ = dequantized.operands
        if isinstance(codes.primitive, p.Quantize) and codes.operands[1] == zero:
            return arithmetic.nearest_steps(*(self.read(each, index, guard) for each in codes.operands))
        value, origin = (self.read(each, index, guard).convert(DType.f32) for each in (codes, zero))
        return value - origin

    def _decode(self, matrix: Tensor, form: Format, index: Shape, guard: Guard) -> Value:
        (words, *tables), (step, column), parts = matrix.operands, index, []
        for word, shift, width, place in form.fields(step % RUN):
            value = self.read(words, (step // RUN * form.bits + word, column), guard)
            parts.append((value >> self.kernel.index(shift).convert(DType.u32) & (1 << width) - 1) << place)
        entries = [self.read(x, (step // n, column), guard) for x, n in zip(tables, form.groups, strict=True)]
        if form.book or self.kernel.has_vectors:
            level = arithmetic.level_of(form, joined(parts))
        elif len(parts) == 1 and isinstance(shift, int):  # A GPU is slow to convert an integer.
            level = arithmetic.level_in_place(form, value, shift)
        else:
            level = arithmetic.level_in_place(form, joined(parts), 0)
        return arithmetic.decoded(form, level, entries)

    def accumulate(self, kind: str, total: Value, tensor: Tensor, index: Shape, guard: Guard = ()) -> Value:
        """One step of a reduction."""
        if kind == "add" and self._is_lone_product(tensor):
            a, b = (self.read(factor, index, guard) for factor in tensor.operands)
            return a.fma(b, total)
        if kind == "add" and self._is_sum_of_products(tensor):
            return reduce(
                lambda sum, term: self.accumulate(kind, sum, term, index, guard), tensor.operands, total
            )
        return arithmetic.elementwise(kind, total, self.read(tensor, index, guard))

    def _is_sum_of_products(self, tensor: Tensor) -> bool:
        is_sum = tensor.primitive == p.Elementwise("add") and tensor.value.has_one_use()
        return (
            all(map(self._is_sum_of_products, tensor.operands)) if is_sum else self._is_lone_product(tensor)
        )

    def _choose(self, view: Tensor, index: Shape, guard: Guard) -> Value:
        result: Value | None = None
        for operand, place, applies in reversed(list(sources(view, index))):
            if (
                result
                and self.kernel.has_vectors
                and (branched := self._branched(view, operand, place, guard, applies, result))
            ):
                result = branched
                continue
            value = self.read(operand, place, guard + applies)
            if result is None or (repr(result.number) == "0.0" and self._masks_to_zero(operand, place)):
                result = value
            else:
                mask = self.kernel.mask(applies)
                result = mask.select(value, result) if mask else value
        return result or self.kernel.constant(0, view.dtype.computed_as)

    def _branched(
        self, view: Tensor, part: Tensor, place: Shape, guard: Guard, applies: Guard, other: Value
    ) -> Value | None:
        """A part of a concatenation that has to be computed is skipped where no lane needs it."""
        kernel = self.kernel
        if (
            not isinstance(view.primitive, p.Concat)
            or self.locate(part, place)
            or not (mask := kernel.mask(applies))
        ):
            return None
        result = Register(kernel, other.spread(max(other.lanes, kernel.lanes_of(*place, *applies))))
        with kernel.when(arithmetic.combine_lanes("max", mask)):
            result.value = mask.select(self.read(part, place, guard + applies), result.value)
        return result.value

    def _masks_to_zero(self, tensor: Tensor, index: Shape) -> bool:
        """Whether the element is a plain vector load, whose masked lanes are zero already."""
        found = self.locate(tensor, index)
        return found is not None and self.kernel.lanes_of(found.offset) > 1

    def _gather(self, tensor: Tensor, follows: Sequence[int], index: Shape, guard: Guard) -> Value:
        source, *indices = tensor.operands
        place = []
        for axis, size in zip(follows, source.shape, strict=True):
            guard += below(0, size)
            if axis >= 0:
                place.append(index[axis])
                continue
            last = self.kernel.index(size - 1, DType.i64)
            position = self.read(indices.pop(0), index, guard).apply("min", last).apply("max", 0)
            place.append(self.kernel.bind(position, 0, maximum(size - 1, 0)))
        return self.read(source, tuple(place), guard)

    def _check_index(self, position: Value, size: Dim, guard: Guard) -> Value:
        kernel = self.kernel
        limit = kernel.index(size, DType.i64)
        position = (position < 0).select(position + limit, position)
        bad = (position < 0) | (position >= limit)
        if mask := kernel.mask(guard):
            bad &= mask
        with kernel.when(arithmetic.combine_lanes("max", bad)):
            kernel.special_buffer("status", DType.i32).store(0, kernel.constant(BAD_INDEX, DType.i32))
        return position


def stride(offset: Dim, position: Atom) -> Dim | None:
    """How far an offset moves for each step of a variable, if that is always the same."""
    factor, rest = split_linear(offset, position)
    return None if position in variables(factor, rest) else factor


def pattern(offset: Dim, lanes: int) -> list[int]:
    """Each lane's offset, if those are numbers that lie within a few vectors."""
    if [each.name for each in variables(offset)] != ["%lane"]:
        return []
    picks = [evaluate(offset, {"%lane": lane}) for lane in range(lanes)]
    return picks if max(picks) - min(picks) < MAX_PATTERN_VECTORS * lanes else []


def is_plain(step: Dim | None) -> bool:
    return step is not None and bounds(step)[0] >= 0 and bounds(step)[1] <= 1


def probe(name: str, count: Dim) -> Atom:
    """A variable over `range(count)`, to try out an access before any code is written."""
    return Variable(f"%{name}", 0, count - 1)
