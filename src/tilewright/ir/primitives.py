"""The few operations that every model is written in, and the type of each one's result.

`tilewright.ir.reference` says what they compute.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, dataclass_transform

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape, maximum, product
from tilewright.ir.formats import RUN, Format
from tilewright.ir.weights import Weight

FLOAT_FUNCTIONS = {"sqrt", "exp", "log", "tanh", "erf", "sin", "cos", "floor", "ceil", "round"}
BITWISE = {"not", "and", "or", "xor"}
SHIFTS = {"shift_left", "shift_right"}
BIT_COUNTS = {"popcount", "leading_zeros"}
COMPARISONS = {"equal", "not_equal", "less", "less_equal"}
ARITY = {
    **dict.fromkeys([*FLOAT_FUNCTIONS, *BITWISE, *BIT_COUNTS, "neg", "abs"], 1),
    **dict.fromkeys([*COMPARISONS, *SHIFTS, "and", "or", "xor"], 2),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "pow", "atan2", "max", "min"], 2),
    "select": 3,
}
REDUCTIONS = ("add", "mul", "max", "min")


def check(condition: object, message: str) -> None:
    if not condition:
        raise Error(message)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shapes have one rank, scalars aside, and an axis of size 1 stretches."""
    ranked = [shape for shape in shapes if shape]
    check(len({len(shape) for shape in ranked}) <= 1, f"the shapes {ranked} differ in rank")
    sizes = [set(column) - {1} or {1} for column in zip(*ranked, strict=True)]
    check(all(len(size) == 1 for size in sizes), f"the shapes {ranked} do not broadcast")
    return tuple(size.pop() for size in sizes)


@dataclass_transform(frozen_default=True)
class Primitive:
    """An operation with its attributes, apart from its operands. Each kind is a frozen dataclass."""

    name: ClassVar[str]
    by_name: ClassVar[dict[str, type[Primitive]]] = {}

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            dataclass(frozen=True)(cls)
            cls.name = "graph." + re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
            Primitive.by_name[cls.name] = cls

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        """The result's type. Raises `Error` if the operands do not suit."""
        raise NotImplementedError


class Pointwise(Primitive, abstract=True):
    """Each result element comes from the operands' elements at its own index (see `common_shape`)."""


class View(Primitive, abstract=True):
    """Moves elements and computes nothing, so it becomes index arithmetic in whoever reads it."""


class Anchor(Primitive, abstract=True):
    """It combines many elements, so it needs a generator of its own, and takes in the ops that follow it."""


class Standalone(Primitive, abstract=True):
    """Its result is always stored, by a kernel that takes in producers but no epilogue."""


class Update(Standalone, abstract=True):
    """The first operand with some elements changed. The host puts it in place, and a kernel changes those."""


class Literal(Primitive):
    """A small constant, written in the IR."""

    type: TensorType
    data: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.type.dtype.numpy).reshape(static(self.type.shape))

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        check(not operands and len(self.data) == self.type.bytes, f"the data does not fill a {self.type}")
        return self.type


class Constant(Primitive):
    """A large constant, of which the IR holds only the name."""

    type: TensorType
    weight: Weight

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        return self.type


class Sizes(Primitive):
    """A small integer tensor whose elements are symbolic: what is left of shape arithmetic."""

    type: TensorType
    values: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        check(self.type.dtype.is_integer and len(self.values) == self.type.count, "wrong type for the sizes")
        return self.type


class Iota(Primitive):
    """0, 1, 2... as i64."""

    count: Dim

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        return TensorType(DType.i64, (self.count,))


class Elementwise(Pointwise):
    """`div` and `rem` on integers round toward zero, and give -1 and the dividend for a divisor of 0."""

    kind: str

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        kind = self.kind
        check(ARITY.get(kind) == len(operands), f"there is no '{kind}' of {len(operands)} operands")
        dtype = operands[-1].dtype
        expected = [DType.bool, dtype, dtype] if kind == "select" else [dtype] * len(operands)
        found = [operand.dtype for operand in operands]
        if kind in FLOAT_FUNCTIONS or kind == "atan2":
            suits = dtype.is_float
        elif kind in BITWISE:
            suits = not dtype.is_float
        elif kind in SHIFTS | BIT_COUNTS:
            suits = dtype.is_integer
        else:
            suits = dtype is not DType.bool or kind in {*COMPARISONS, "select", "max", "min"}
        check(suits and found == expected, f"'{kind}' does not take {found}")
        shape = common_shape([operand.shape for operand in operands])
        return TensorType(DType.bool if kind in COMPARISONS else dtype, shape)


class Cast(Pointwise):
    """Floats round to nearest even. To an integer they truncate and saturate, and NaN becomes 0."""

    dtype: DType

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        return TensorType(self.dtype, source.shape)


class Bitcast(Pointwise):
    """The same bits as another type of the same size."""

    dtype: DType

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        valid = source.dtype.width == self.dtype.width and DType.bool not in (source.dtype, self.dtype)
        check(valid, f"cannot read {source.dtype} as {self.dtype}")
        return TensorType(self.dtype, source.shape)


class Quantize(Pointwise):
    """Rounds f32 steps to nearest even and adds a zero of 8 or 16 bits. It saturates, and NaN is lowest."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        steps, zero = operands
        valid = steps.dtype is DType.f32 and zero.dtype.is_integer and zero.dtype.width in (8, 16)
        check(valid, f"cannot quantise {steps.dtype} to {zero.dtype}")
        return TensorType(zero.dtype, common_shape([steps.shape, zero.shape]))


class Dequantize(Pointwise):
    """`(codes - zero) * scale` in f32, or with one operand the codes as they are."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        found = [operand.dtype for operand in operands]
        check(found[1:] in ([], [found[0], DType.f32]), f"{found} are not codes, a zero and a scale")
        return TensorType(DType.f32, common_shape([operand.shape for operand in operands]))


class Decode(Primitive):
    """The matrix `[depth, columns]`, from the words of its codes and then the tables of its format."""

    format: Format
    depth: int
    dtype: DType = DType.f32

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        form, columns = self.format, operands[0].shape[-1]
        valid = 0 < form.bits <= 8 and len(form.book) in (0, 4 << form.bits) and self.dtype.is_float
        check(valid and form.scales and min(form.groups) > 0 and len(form.zeros) < 2, f"{form} is malformed")
        rows = [-(-self.depth // RUN) * form.bits, *(-(-self.depth // group) for group in form.groups)]
        valid = [each.shape for each in operands] == [(n, columns) for n in rows]
        check(valid and operands[0].dtype is DType.u32, f"{', '.join(map(str, operands))} do not suit {form}")
        return TensorType(self.dtype, (self.depth, columns))


class CheckIndex(Pointwise):
    """Counts negative indices from the end, as i64. One outside `-size..size-1` fails the run."""

    size: Dim

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        check(source.dtype.is_signed, f"indices must be signed integers, not {source.dtype}")
        return TensorType(DType.i64, source.shape)


class Reshape(View):
    """Where sizes are symbolic, a requirement of the graph makes the two counts equal."""

    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        gap = source.count - product(self.shape)
        check(gap == 0 or not isinstance(gap, int), f"cannot reshape {source.shape} to {self.shape}")
        return TensorType(source.dtype, self.shape)


class Transpose(View):
    """Axis `i` of the result is axis `permutation[i]` of the operand."""

    permutation: tuple[int, ...]

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.permutation.index(axis) for axis in range(len(self.permutation)))

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        valid = sorted(self.permutation) == list(range(len(source.shape)))
        check(valid, f"{self.permutation} is not a permutation of the axes of {source.shape}")
        return TensorType(source.dtype, tuple(source.shape[axis] for axis in self.permutation))


class Broadcast(View):
    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        valid = common_shape([source.shape, self.shape]) == self.shape
        check(valid, f"cannot broadcast {source.shape} to {self.shape}")
        return TensorType(source.dtype, self.shape)


class Slice(View):
    """Element `i` is the operand's `start + i * step`, on each axis. All of those must exist.

    A step of 0 or 1, as the sizes decide, stretches an axis that turns out to be 1.
    """

    starts: Shape
    steps: Shape
    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        ranks = {len(self.starts), len(self.steps), len(self.shape), len(source.shape)}
        check(len(ranks) == 1, "a slice needs a start, a step and a size for each axis")
        return TensorType(source.dtype, self.shape)


class Pad(View):
    """Surrounds the first operand with the second, a scalar. A negative amount crops."""

    before: Shape
    after: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        source, fill = operands
        check(fill == TensorType(source.dtype, ()), f"the padding must be one {source.dtype}, not {fill}")
        check(len(self.before) == len(self.after) == len(source.shape), "pad needs amounts for each axis")
        return TensorType(
            source.dtype, tuple(map(sum, zip(self.before, source.shape, self.after, strict=True)))
        )


class Concat(View):
    axis: int

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        others = {(o.dtype, o.shape[: self.axis], o.shape[self.axis + 1 :]) for o in operands}
        valid = len(others) == 1 and 0 <= self.axis < len(operands[0].shape)
        check(valid, f"cannot join {', '.join(map(str, operands))} along axis {self.axis}")
        dtype, before, after = others.pop()
        return TensorType(dtype, (*before, sum(o.shape[self.axis] for o in operands), *after))


class Window(View):
    """Slides a window over the axes from `axis` on: `[.., spatial, ..]` to `[.., positions, taps, ..]`.

    A convolution is a contraction of this view, and pooling is a reduction of it.
    """

    axis: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        end = self.axis + len(self.sizes)
        valid = len(self.sizes) == len(self.strides) == len(self.dilations) and end <= len(source.shape)
        check(valid, f"the window {self.sizes} does not suit the shape {source.shape}")
        check(min(self.sizes + self.strides + self.dilations, default=1) > 0, "a window needs positive steps")
        spans = zip(source.shape[self.axis : end], self.sizes, self.strides, self.dilations, strict=True)
        positions = [maximum((n - (size - 1) * gap - 1) // step + 1, 0) for n, size, step, gap in spans]
        shape = (*source.shape[: self.axis], *positions, *self.sizes, *source.shape[end:])
        return TensorType(source.dtype, shape)


class Unpack(View):
    """Reads `[.., panels, depth, width]`, as weights are packed, as the matrix `[.., depth, columns]`."""

    columns: int
    interleave: int = 1
    """This many steps of the depth lie together, so that a row of a panel is that many times as long."""
    spare: int = 0
    """Steps of zeros that follow the matrix's own."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        *batch, _, depth, _ = source.shape
        return TensorType(source.dtype, (*batch, depth * self.interleave - self.spare, self.columns))


class Gather(Primitive):
    """Reads the first operand at computed positions, which are clamped to its bounds.

    On its axis `a`, the position is the result's index on axis `follows[a]`. Where that is -1, it is
    the element of the next operand, an i64 tensor that broadcasts to `shape`.
    """

    follows: tuple[int, ...]
    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        source, *indices = operands
        valid = len(self.follows) == len(source.shape) and self.follows.count(-1) == len(indices)
        check(valid and all(i.dtype is DType.i64 for i in indices), "gather needs an i64 index for each axis")
        valid = common_shape([self.shape, *(index.shape for index in indices)]) == self.shape
        check(valid, f"the indices do not broadcast to {self.shape}")
        return TensorType(source.dtype, self.shape)


class Insert(Update):
    """Element `i` of the second operand goes to `start + i * step`, on each axis. All of those must exist."""

    starts: Shape
    steps: tuple[int, ...]

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        base, piece = operands
        valid = Slice(self.starts, self.steps, piece.shape).infer([base]) == piece and 0 not in self.steps
        check(valid, f"cannot insert {piece} into {base}")
        return base


class Scatter(Update):
    """Puts each element of the second operand where `Gather`, given its shape, would have read it.

    `kind` is `replace` or a reduction. Updates apply in row-major order, and one that is out of bounds is
    dropped. With `unique` they apply in any order: if two meet even so, either may be lost.
    """

    kind: str
    follows: tuple[int, ...]
    unique: bool = False

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        base, updates, *indices = operands
        check(Gather(self.follows, updates.shape).infer([base, *indices]) == updates, "the types differ")
        if self.kind != "replace":
            Reduce(self.kind, ()).infer([base])
        return base


class Scan(Standalone):
    """Each element combined with all before it on one axis, as `Reduce` would."""

    kind: str
    axis: int

    def may_regroup(self, dtype: DType) -> bool:
        """A product of later floats may overflow where the running product never does."""
        return not (self.kind == "mul" and dtype.is_float)

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        Reduce(self.kind, (self.axis,)).infer(operands)
        return operands[0]


class Sort(Standalone):
    """The positions of the `count` least integers along the last axis, least first.

    Equal ones keep their order. The axis must have at least that many.
    """

    count: Dim

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (keys,) = operands
        check(keys.dtype.is_integer and keys.shape, f"cannot sort {keys}")
        return TensorType(DType.i64, (*keys.shape[:-1], self.count))


class Merge(Sort):
    """A sort of keys whose last axis is a whole number of runs of this length, each in order already."""

    run: Dim


class Forest(Standalone):
    """Sends each row of keys down decision trees, and combines the leaves of each group of trees, in order.

    The operands are unsigned keys `[rows, columns]`, nodes of that type, trees `[groups, count, 2]` and
    leaves `[leaves, width]`. They give `[rows, groups, width]`. A node is `NODE` numbers, and is named by its
    offset: a column, a key, and the nodes that follow where that column is below the key and where it is not.
    The first nodes stand for the leaves, and lead to themselves. A tree is its root and its depth. All that
    the tables name must exist.
    """

    kind: str
    depth: int
    """Of the deepest tree."""

    NODE: ClassVar[int] = 4

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        keys, nodes, trees, leaves = operands
        Reduce(self.kind, ()).infer([leaves])
        valid = [len(each.shape) for each in operands] == [2, 1, 3, 2] and trees.shape[2] == 2
        valid &= keys.dtype is nodes.dtype is trees.dtype in (DType.u32, DType.u64)
        check(valid, f"{nodes}, {trees} and {leaves} are not a forest for {keys}")
        return TensorType(leaves.dtype, (keys.shape[0], trees.shape[0], leaves.shape[1]))


class Fourier(Standalone):
    """The first `bins` of the transform along the last axis of `[outer, signals, length]`, unscaled.

    The operands are the real part, perhaps the imaginary one, and `exp(-2 pi i k / length)` in pairs. The
    result is `[outer, signals, bins, parts]`, with its axes in `order`.
    """

    bins: Dim
    sign: int
    parts: int = 2
    order: tuple[int, ...] = (0, 1, 2, 3)

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        *given, turn = operands
        (outer, signals, length), dtype = given[0].shape, given[0].dtype
        valid = len(given) <= 2 and given[-1] == given[0] and turn == TensorType(dtype, (length, 2))
        valid &= self.order in ((0, 1, 2, 3), (0, 1, 3, 2), (0, 2, 1, 3)) and self.parts in (1, 2)
        check(valid and dtype in (DType.f32, DType.f64), f"cannot transform {given[0]} with {turn}")
        return Transpose(self.order).infer([TensorType(dtype, (outer, signals, self.bins, self.parts))])


class AttendToCache(Standalone):
    """Causal attention in f32, with no scale, of queries that belong to the last keys.

    It takes queries `[batch, count, heads, size]`, keys and values `[batch, fewer heads, total, size]`, and
    each sequence's first key, an i64. What lies before that may be anything.
    """

    window: int = 0
    """If not 0, a query sees no more keys than this."""
    pieces: Dim = 0
    """If not 0, each query's keys are cut evenly, and the result is `[.., heads, pieces, size + 2]`: values
    weighed by `exp(score - peak)`, that peak, and the sum of the weights. Only a `count` of 1 may have more
    than one."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        queries, keys, values, firsts = operands
        (batch, _, heads, size), (_, shared, total, _) = queries.shape, keys.shape
        valid = keys == values == TensorType(DType.f32, (batch, shared, total, size)) and heads % shared == 0
        valid &= queries.dtype is DType.f32 and firsts == TensorType(DType.i64, (batch,))
        check(valid, f"{queries} cannot attend to {keys} and {values} from {firsts}")
        return (
            TensorType(DType.f32, (*queries.shape[:3], self.pieces, size + 2))
            if self.pieces != 0
            else queries
        )


class Reduce(Anchor):
    """Combines along `axes`, which are ascending and keep a size of 1. Narrow floats combine as f32."""

    kind: str
    axes: tuple[int, ...]

    def identity(self, dtype: DType) -> float:
        return {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest}[self.kind]

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        check(self.kind in REDUCTIONS, f"there is no reduction '{self.kind}'")
        Elementwise(self.kind).infer([source, source])
        valid = self.axes == tuple(axis for axis in range(len(source.shape)) if axis in self.axes)
        check(valid, f"cannot reduce axes {self.axes} of {source.shape}")
        return TensorType(source.dtype, tuple(1 if a in self.axes else n for a, n in enumerate(source.shape)))


class Contract(Anchor):
    """`[batch.., rows.., depth..]` times `[batch.., depth, columns]` gives `[batch.., rows.., columns]`.

    The left operand's last `depth_axes` axes count as one. Batch axes of size 1 stretch. Products and
    sums are taken in `dtype.computed_as`. With `tf32`, a target may round f32 operands to that.
    """

    depth_axes: int
    dtype: DType
    tf32: bool = False
    small_pairs: bool = False
    """Whether the right operand's steps 2k and 2k + 1, times any two u8, always sum to an i16."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        left, right = operands
        batch_axes, split = len(right.shape) - 2, len(left.shape) - self.depth_axes
        valid = 0 <= batch_axes <= split < len(left.shape) and product(left.shape[split:]) == right.shape[-2]
        valid &= left.dtype is right.dtype is not DType.bool or {left.dtype, right.dtype} == {
            DType.i8,
            DType.u8,
        }
        check(valid, f"cannot multiply {left} by {right}")
        batch = common_shape([left.shape[:batch_axes], right.shape[:batch_axes]])
        return TensorType(self.dtype, (*batch, *left.shape[batch_axes:split], right.shape[-1]))


class Attend(Anchor):
    """The softmax of the left operand along its last axis, in the type of the right one, times that."""

    dtype: DType
    tf32: bool = False
    nan_to_zero: bool = False
    """Whether a row whose softmax is NaN, as that of all -inf is, counts as zeros."""
    hidden_to_zero: bool = False
    """Whether only a row of all -inf does."""
    band: Shape = ()
    """The least and the most of `key - query` that its mask lets through, if those are known."""
    ceiling: float = -math.inf
    slope: float = 0.0
    """Outside the band, a score is at most `ceiling + slope * abs(product of query and key)`."""
    stores_keys: bool = False
    """Whether keys and values that have to be computed are stored first."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        scores, values = operands
        check(scores.dtype.is_float and values.dtype.is_float, "attention takes floats")
        return Contract(1, self.dtype).infer([TensorType(values.dtype, scores.shape), values])


class SymbolicSizeError(Error):
    def __init__(self, shape: Shape) -> None:
        super().__init__(f"the sizes {shape} must be known when compiling")
        self.shape = shape


class Winograd(Anchor):
    """A 3x3 convolution of `[batch, y, x, channels]`, in tiles of `size` by `size` results.

    The other operands are `transform_filters` and `channel_weights` of the filters. The
    input is padded to whole tiles, and the results are cropped to `height` by `width`.
    """

    size: int
    height: Dim
    width: Dim

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        x, filters, weights = operands
        batch, _, _, channels = x.shape
        suits = (*filters.shape[:-1], *weights.shape) == (((self.size + 2) ** 2 + 9) * channels, channels)
        check(suits, f"{filters} and {weights} do not suit {x}")
        return TensorType(x.dtype, (batch, self.height, self.width, filters.shape[-1]))


def static(shape: Sequence[Dim]) -> tuple[int, ...]:
    sizes = tuple(size for size in shape if isinstance(size, int))
    if len(sizes) < len(shape):
        raise SymbolicSizeError(tuple(shape))
    return sizes
