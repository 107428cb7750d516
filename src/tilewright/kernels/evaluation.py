"""Compute one element of a group's tensor from those of its operands."""

from collections.abc import Sequence
from functools import reduce
from typing import Protocol

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, maximum, ravel
from tilewright.ir import primitives as p
from tilewright.ir.formats import RUN, Format
from tilewright.ir.tensor import Tensor
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import KernelBuilder, Location, Register
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.values import Value, joined
from tilewright.kernels.views import sources
from tilewright.runtime.program import STATUS_BAD_INDEX


class Readable(Protocol):
    """What this needs of a `Group`."""

    kernel: KernelBuilder

    def read(self, tensor: Tensor, index: Shape, guard: Guard = ()) -> Value: ...

    def locate(self, tensor: Tensor, index: Shape) -> Location | None: ...


def computed(group: Readable, tensor: Tensor, index: Shape, guard: Guard) -> Value:
    kernel, dtype = group.kernel, tensor.dtype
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
            return _choose(group, tensor, index, guard)
        case p.Gather(follows):
            return _gather(group, tensor, follows, index, guard)
        case p.Decode(form):
            return _decode(group, tensor, form, index, guard)
        case p.Dequantize() if len(tensor.operands) > 1:
            return _steps(group, tensor, index, guard) * group.read(tensor.operands[2], index, guard)
        case p.Bitcast():
            (source,) = tensor.operands
            bits = arithmetic.to_stored(group.read(source, index, guard), source.dtype)
            return arithmetic.from_stored(bits.bitcast(dtype.stored_as), dtype)
        case p.Elementwise("add") if dtype.is_float:
            for left, right in (tensor.operands, reversed(tensor.operands)):
                if _is_lone_product(left):
                    a, b = (group.read(factor, index, guard) for factor in left.operands)
                    return a.fma(b, group.read(right, index, guard))
    operands = [group.read(operand, index, guard) for operand in tensor.operands]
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
            return _check_index(group, operands[0].convert(DType.i64), size, guard)
    raise NotImplementedError(tensor.primitive)


def accumulated(
    group: Readable, kind: str, total: Value, tensor: Tensor, index: Shape, guard: Guard = ()
) -> Value:
    """One step of a reduction."""
    if kind == "add" and _is_lone_product(tensor):
        a, b = (group.read(factor, index, guard) for factor in tensor.operands)
        return a.fma(b, total)
    if kind == "add" and _is_sum_of_products(tensor):
        return reduce(
            lambda sum, term: accumulated(group, kind, sum, term, index, guard), tensor.operands, total
        )
    return arithmetic.elementwise(kind, total, group.read(tensor, index, guard))


def _is_lone_product(tensor: Tensor) -> bool:
    """Fusing a product that has other users would give them two different values of it."""
    return tensor.primitive == p.Elementwise("mul") and tensor.value.has_one_use()


def _is_sum_of_products(tensor: Tensor) -> bool:
    is_sum = tensor.primitive == p.Elementwise("add") and tensor.value.has_one_use()
    return all(map(_is_sum_of_products, tensor.operands)) if is_sum else _is_lone_product(tensor)


def _steps(group: Readable, dequantized: Tensor, index: Shape, guard: Guard) -> Value:
    """Its codes less their zero. Codes that this kernel makes need not become integers on the way."""
    codes, zero, _ = dequantized.operands
    if isinstance(codes.primitive, p.Quantize) and codes.operands[1] == zero:
        return arithmetic.nearest_steps(*(group.read(each, index, guard) for each in codes.operands))
    value, origin = (group.read(each, index, guard).convert(DType.f32) for each in (codes, zero))
    return value - origin


def _decode(group: Readable, matrix: Tensor, form: Format, index: Shape, guard: Guard) -> Value:
    (words, *tables), (step, column), parts = matrix.operands, index, []
    for word, shift, width, place in form.fields(step % RUN):
        value = group.read(words, (step // RUN * form.bits + word, column), guard)
        parts.append((value >> group.kernel.index(shift).convert(DType.u32) & (1 << width) - 1) << place)
    entries = [group.read(x, (step // n, column), guard) for x, n in zip(tables, form.groups, strict=True)]
    if form.book or group.kernel.has_vectors:
        level = arithmetic.level_of(form, joined(parts))
    elif len(parts) == 1 and isinstance(shift, int):  # A GPU is slow to convert an integer.
        level = arithmetic.level_in_place(form, value, shift)
    else:
        level = arithmetic.level_in_place(form, joined(parts), 0)
    return arithmetic.decoded(form, level, entries)


def _choose(group: Readable, view: Tensor, index: Shape, guard: Guard) -> Value:
    result: Value | None = None
    for operand, place, applies in reversed(list(sources(view, index))):
        if (
            result
            and group.kernel.has_vectors
            and (branched := _branched(group, view, operand, place, guard, applies, result))
        ):
            result = branched
            continue
        value = group.read(operand, place, guard + applies)
        if result is None or (repr(result.number) == "0.0" and _masks_to_zero(group, operand, place)):
            result = value
        else:
            result = group.kernel.masked(applies, value, result)
    return result or group.kernel.constant(0, view.dtype.computed_as)


def _branched(
    group: Readable, view: Tensor, part: Tensor, place: Shape, guard: Guard, applies: Guard, other: Value
) -> Value | None:
    """A part of a concatenation that has to be computed is skipped where no lane needs it."""
    kernel = group.kernel
    if (
        not isinstance(view.primitive, p.Concat)
        or group.locate(part, place)
        or not (mask := kernel.mask(applies))
    ):
        return None
    result = Register(kernel, other.spread(max(other.lanes, kernel.lanes_of(*place, *applies))))
    with kernel.when(arithmetic.combine_lanes("max", mask)):
        result.value = mask.select(group.read(part, place, guard + applies), result.value)
    return result.value


def _masks_to_zero(group: Readable, tensor: Tensor, index: Shape) -> bool:
    """Whether the element is a plain vector load, whose masked lanes are zero already."""
    found = group.locate(tensor, index)
    return found is not None and group.kernel.lanes_of(found.offset) > 1


def _gather(group: Readable, tensor: Tensor, follows: Sequence[int], index: Shape, guard: Guard) -> Value:
    source, *indices = tensor.operands
    place = []
    for axis, size in zip(follows, source.shape, strict=True):
        guard += below(0, size)
        if axis >= 0:
            place.append(index[axis])
            continue
        last = group.kernel.index(size - 1, DType.i64)
        position = group.read(indices.pop(0), index, guard).apply("min", last).apply("max", 0)
        place.append(group.kernel.bind(position, 0, maximum(size - 1, 0)))
    return group.read(source, tuple(place), guard)


def _check_index(group: Readable, position: Value, size: Dim, guard: Guard) -> Value:
    kernel = group.kernel
    limit = kernel.index(size, DType.i64)
    position = (position < 0).select(position + limit, position)
    bad = (position < 0) | (position >= limit)
    if mask := kernel.mask(guard):
        bad &= mask
    with kernel.when(arithmetic.combine_lanes("max", bad)):
        kernel.special_buffer("status", DType.i32).store(0, kernel.constant(STATUS_BAD_INDEX, DType.i32))
    return position
