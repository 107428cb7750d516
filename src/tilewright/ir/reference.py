"""What each primitive computes, in NumPy. Serves constant folding and checks, never a model's run."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, evaluate
from tilewright.ir import primitives as p


def compute(primitive: p.Primitive, operands: Sequence[Array], symbols: Mapping[str, int]) -> Array:
    def bound(sizes: Sequence[Dim]) -> tuple[int, ...]:
        return tuple(evaluate(size, symbols) for size in sizes)

    with np.errstate(all="ignore"):
        return np.asarray(_compute(primitive, operands, bound))


def _compute(
    primitive: p.Primitive, operands: Sequence[Array], bound: Callable[[Sequence[Dim]], tuple[int, ...]]
) -> Array:
    match primitive:
        case p.Literal():
            return primitive.array
        case p.Constant(_, weight):
            return weight.read()
        case p.Sizes(type, values):
            return np.array(bound(values), np.int64).astype(type.dtype.numpy).reshape(bound(type.shape))
        case p.Iota(count):
            return np.arange(bound([count])[0], dtype=np.int64)
    x = operands[0]
    match primitive:
        case p.Elementwise(kind):
            result = np.asarray(_ELEMENTWISE[kind](*map(_widened, operands)))
            return result if kind in p.COMPARISONS else result.astype(operands[-1].dtype, copy=False)
        case p.Cast(dtype):
            return _cast(x, dtype)
        case p.Bitcast(dtype):
            return x.view(dtype.numpy)
        case p.Quantize():
            limits = np.iinfo(operands[1].dtype)
            return np.asarray(
                np.fmin(np.fmax(np.rint(x) + operands[1], limits.min), limits.max), limits.dtype
            )
        case p.Dequantize():
            x, *others = (each.astype(np.float32) for each in operands)
            return (x - others[0]) * others[1] if others else x
        case p.Decode(form, depth, dtype):
            return form.numbers(depth, *operands).astype(dtype.numpy, copy=False)
        case p.CheckIndex(size):
            (limit,) = bound([size])
            x = x.astype(np.int64)
            if (bad := x[(x < -limit) | (x >= limit)]).size:
                raise Error(f"the index {bad[0]} is out of range for an axis of size {limit}")
            return np.where(x < 0, x + limit, x)
        case p.Reshape(shape):
            return x.reshape(bound(shape))
        case p.Transpose(permutation):
            return x.transpose(permutation)
        case p.Broadcast(shape):
            return np.broadcast_to(x, bound(shape))
        case p.Slice(starts, steps, shape):
            sizes, strides = bound(shape), bound(steps)
            counts = [n if step else min(n, 1) for n, step in zip(sizes, strides, strict=True)]
            taken = _slice(x, bound(starts), [step or 1 for step in strides], counts)
            return taken if all(strides) else np.broadcast_to(taken, sizes)
        case p.Insert(starts, steps):
            x = x.copy()
            _slice(x, bound(starts), steps, operands[1].shape)[...] = operands[1]
            return x
        case p.Pad(before, after):
            amounts = list(zip(bound(before), bound(after), strict=True))
            x = np.pad(x, np.maximum(amounts, 0), constant_values=operands[1])
            return x[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in amounts)]
        case p.Concat(axis):
            return np.concatenate(operands, axis)
        case p.Window():
            return _window(x, primitive)
        case p.Unpack(columns, interleave, spare):
            *batch, panels, steps, row = x.shape
            x = x.reshape(*batch, panels, steps, row // interleave, interleave)
            x = np.moveaxis(x, (-4, -2), (-2, -1))
            x = x.reshape(*batch, steps * interleave, panels * row // interleave)
            return x[..., : steps * interleave - spare, :columns]
        case p.Gather(follows, shape):
            return _gather(x, follows, operands[1:], bound(shape))
        case p.Scatter():
            return _scatter(x, primitive, operands[1], operands[2:])
        case p.Scan(kind, axis):
            return _COMBINE[kind].accumulate(_widened(x), axis, _widened(x).dtype).astype(x.dtype)
        case p.Sort(count):
            return np.argsort(x, kind="stable")[..., : bound([count])[0]].astype(np.int64)
        case p.Fourier(bins, sign, parts, order):
            z = x.astype(np.complex128)
            z.imag = operands[1] if len(operands) == 3 else 0
            z = (np.fft.fft(z) if sign < 0 else np.fft.ifft(z, norm="forward")) if z.size else z
            pairs = np.stack([z.real, z.imag], -1)[:, :, : bound([bins])[0], :parts]
            return np.ascontiguousarray(pairs.transpose(order), x.dtype)
        case p.Forest():
            return _forest(primitive, *operands)
        case p.AttendToCache(window, pieces):
            return _attend_to_cache(window, bound([pieces])[0], *operands)
        case p.Reduce(kind, axes):
            wide, combine = _widened(x), _COMBINE[kind]
            identity = primitive.identity(DType.of(x.dtype))
            # NumPy sums pairwise only along contiguous axes, so floats are combined in f64.
            total = np.dtype(np.float64) if wide.dtype.kind == "f" else wide.dtype
            return np.asarray(combine.reduce(wide, axes, total, keepdims=True, initial=identity), x.dtype)
        case p.Winograd():
            height, width = bound([primitive.height, primitive.width])
            taps = _window(x, p.Window(1, (3, 3), (1, 1), (1, 1)))[:, :height, :width]
            return _compute(p.Contract(3, DType.f32), [taps, operands[1][-9 * x.shape[-1] :]], bound)
        case p.Attend():
            powers = np.exp(_widened(x) - _widened(x).max(-1, keepdims=True, initial=-np.inf))
            weights = powers / powers.sum(-1, keepdims=True)
            if primitive.hidden_to_zero:
                weights = np.where((x == -np.inf).all(-1, keepdims=True), 0, weights)
            weights = (np.nan_to_num(weights) if primitive.nan_to_zero else weights).astype(operands[1].dtype)
            return _compute(p.Contract(1, primitive.dtype), [weights, operands[1]], bound)
        case p.Contract(depth_axes, dtype):
            is_small = dtype is DType.i32 and x.itemsize == 1  # f64 holds these sums, and NumPy is faster.
            sums = np.dtype(np.float64) if is_small else dtype.computed_as.numpy
            left, right = (operand.astype(sums, copy=False) for operand in operands)
            batch_axes = right.ndim - 2
            rows = left.shape[batch_axes:-depth_axes]
            result = left.reshape(*left.shape[:batch_axes], math.prod(rows), right.shape[-2]) @ right
            result = result.astype(np.int64) if is_small else result
            return np.asarray(result.reshape(*result.shape[:-2], *rows, right.shape[-1]), dtype.numpy)
    raise NotImplementedError(primitive)


def _at(x: Array, *index: Any) -> Array:
    """Indexing that gives an array even of rank 0."""
    return np.asarray(x[index], x.dtype)


def _slice(x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Array:
    x = _at(x, *(slice(start, None, step) for start, step in zip(starts, steps, strict=True)), ...)
    return _at(x, *map(slice, shape), ...)


def _widened(x: Array) -> Array:
    return x.astype(DType.of(x.dtype).computed_as.numpy, copy=False)


def _cast(x: Array, dtype: DType) -> Array:
    if not (DType.of(x.dtype).is_float and dtype.is_integer):
        return _widened(x).astype(dtype.numpy)
    x = np.trunc(x.astype(np.float64))
    too_high = x >= float(dtype.highest + 1)
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, dtype.lowest)).astype(dtype.numpy)
    return np.where(too_high, np.array(dtype.highest, dtype.numpy), inside)


def _window(x: Array, window: p.Window) -> Array:
    first, end = window.axis, window.axis + len(window.sizes)
    shape = p.static(window.infer([TensorType(DType.bool, x.shape)]).shape)
    spatial = x.strides[first:end] * 2
    steps = [a * b for a, b in zip(spatial, window.strides + window.dilations, strict=True)]
    as_bytes = x.view(f"V{x.itemsize}")  # `as_strided` does not know bf16.
    strides = (*x.strides[:first], *steps, *x.strides[end:])
    return np.lib.stride_tricks.as_strided(as_bytes, shape, strides, writeable=False).view(x.dtype)


def _gather(x: Array, follows: Sequence[int], indices: Sequence[Array], shape: tuple[int, ...]) -> Array:
    if x.size == 0:
        return np.zeros(shape, x.dtype)
    grid, given = np.indices(shape, sparse=True), iter(indices)
    index = [
        np.clip(next(given) if axis < 0 else grid[axis], 0, size - 1)
        for axis, size in zip(follows, x.shape, strict=True)
    ]
    return np.broadcast_to(_at(x, *index), shape)


def _scatter(base: Array, scatter: p.Scatter, updates: Array, indices: Sequence[Array]) -> Array:
    grid, given = np.indices(updates.shape, sparse=True), iter(indices)
    offset, inside = np.zeros(updates.shape, np.int64), np.ones(updates.shape, bool)
    for axis, size in zip(scatter.follows, base.shape, strict=True):
        position = next(given) if axis < 0 else grid[axis]
        offset, inside = offset * size + position, inside & (position >= 0) & (position < size)
    result = base.flatten()
    if scatter.kind == "replace":
        result[offset[inside]] = updates[inside]
    else:
        _COMBINE[scatter.kind].at(result, offset[inside], updates[inside])
    return result.reshape(base.shape)


def _forest(forest: p.Forest, keys: Array, nodes: Array, trees: Array, leaves: Array) -> Array:
    identity = p.Reduce(forest.kind, ()).identity(DType.of(leaves.dtype))
    totals = np.full((len(keys), len(trees), leaves.shape[1]), identity, leaves.dtype)
    for roots, depths in trees.transpose(1, 2, 0):
        at = np.broadcast_to(roots, totals.shape[:2])
        for _ in range(depths.max()):
            at = nodes[at + 2 + (np.take_along_axis(keys, nodes[at].astype(np.int64), 1) >= nodes[at + 1])]
        totals = _COMBINE[forest.kind](totals, leaves[at // forest.NODE])
    return totals


def _attend_to_cache(
    window: int, pieces: int, queries: Array, keys: Array, values: Array, firsts: Array
) -> Array:
    (_, count, heads, size), (_, shared, total, _) = queries.shape, keys.shape
    parts = np.zeros((*queries.shape[:3], max(pieces, 1), size + 2), np.float32)
    for batch, position, piece in np.ndindex(len(queries), count, max(pieces, 1)):
        high = total - count + position + 1
        low = min(max(firsts[batch], high - window if window else 0, 0), high)
        seen = slice(*(low + (high - low) * edge // max(pieces, 1) for edge in (piece, piece + 1)))
        scores = queries[batch, position].reshape(shared, -1, size) @ keys[batch, :, seen].swapaxes(1, 2)
        peaks = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - peaks)
        whole = np.concatenate([weights @ values[batch, :, seen], peaks, weights.sum(-1, keepdims=True)], -1)
        parts[batch, position, :, piece] = whole.reshape(heads, -1)
    return parts if pieces else parts[..., 0, :size] / parts[..., 0, -1:]


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.asarray(np.fmod(a, b)) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))


def _power(a: Array, b: Array) -> Array:
    """A negative integer power is 0, unless the base is 1 or -1."""
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    return np.where((b < 0) & (a != 1) & (a != -1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _bits(a: Array) -> Array:
    """Along a new last axis, the highest first."""
    return np.unpackbits(a[..., None].astype(a.dtype.newbyteorder(">"), order="C").view(np.uint8), axis=-1)


_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "atan2": np.arctan2,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "not": np.invert,
    "popcount": lambda a: _bits(a).sum(-1),
    "leading_zeros": lambda a: (_bits(a).cumsum(-1) == 0).sum(-1),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": _remainder,
    "pow": _power,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "select": np.where,
}
