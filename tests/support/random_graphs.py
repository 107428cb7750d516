"""Seeded random graphs of views, broadcasts, gathers, reductions and contractions, in every type."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import numpy as np
from support.graphs import random

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import evaluate, product, symbol, variables
from tilewright.ir import composites
from tilewright.ir import primitives as p
from tilewright.ir.control import if_else, while_loop
from tilewright.ir.tensor import GraphBuilder, Tensor, elementwise

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 31, 33, 40, 65]
MAX_ELEMENTS = 20000
TYPES = [*(each for each in DType if not each.is_small), *[DType.f32] * 8, DType.f16, DType.bf16]


@dataclass
class Case:
    function: Callable
    """Of a `Random` and the input tensors."""
    inputs: list[TensorType]
    runs: list[dict[str, int]]
    """The values of the symbols, for each call."""
    precision: str | None = None
    state: dict[int, int] = field(default_factory=dict)
    """Which output feeds which input."""

    def build(self, seed):
        builder = GraphBuilder()
        results = self.function(Random(seed), *map(builder.input, self.inputs))
        names = [f"x{number}" for number in range(len(self.inputs))]
        return builder.finish(names, [(f"y{number}", result) for number, result in enumerate(results)])

    def arrays(self, sizes, seed):
        return [
            np.asarray(
                random(*(evaluate(n, sizes) for n in each.shape), dtype=each.dtype, seed=seed + number)
            )
            for number, each in enumerate(self.inputs)
        ]


class Sizes:
    """Draws sizes, some as symbols that take another value in each run."""

    def __init__(self, chance, dynamic=0.3):
        self.chance, self.dynamic, self.runs = chance, dynamic, [{}, {}, {}]

    def __call__(self, options, dynamic=None):
        if self.chance.random() >= (self.dynamic if dynamic is None else dynamic):
            return 0 if dynamic is None and self.chance.random() < 0.02 else self.chance.choice(options)
        name, low = f"n{len(self.runs[0])}", self.chance.choice([0, 0, min(options)])
        for run in self.runs:
            run[name] = low if self.chance.random() < 0.1 else self.chance.choice(options)
        return symbol(name, low, self.chance.choice([None, None, max(options)]))

    def case(self, function, inputs, **options):
        return Case(function, inputs, self.runs if self.runs[0] else [{}], **options)


def any_graph(chance):
    size = Sizes(chance, 0.25)
    shape = [size(SIZES) for _ in range(chance.randint(1, 4))]
    while max(evaluate(product(shape), run) for run in size.runs) > MAX_ELEMENTS // 4:
        shape.pop()

    def function(chance, *inputs):
        return grow(chance, inputs, chance.randint(2, 14), size.runs)

    return size.case(function, [TensorType(chance.choice(TYPES), tuple(shape))] * 2)


def long_rows(chance):
    """Enough elements for several workgroups, and for reductions and products that are split."""
    size = Sizes(chance)
    shape = [size([1, 2, 3, 5]), size([1, 4, 11, 19]), size([257, 1024, 1031, 2053])][chance.randint(0, 2) :]
    chance.shuffle(shape)

    def function(chance, *inputs):
        return grow(chance, inputs, chance.randint(2, 6), size.runs, 15 * MAX_ELEMENTS)

    return size.case(function, [TensorType(chance.choice(TYPES), tuple(shape))] * 2)


def grow(chance, tensors, steps, runs, limit=MAX_ELEMENTS):
    """The last tensor after so many random steps, and a few of the others."""
    tensors = list(tensors)
    for _ in range(steps):
        x = chance.choice(tensors[-2:] if chance.random() < 0.8 else tensors)
        result = chance.choice(STEPS)(x, chance, [each for each in tensors if each.dtype is x.dtype])
        if result is not None and all(evaluate(result.type.count, run) <= limit for run in runs):
            tensors.append(result)
    return [tensors[-1], *(tensor for tensor in tensors if chance.random() < 0.1)]


def is_exact(primitive, dtype):
    """Whether every implementation gives the same bits for the same operands."""
    if isinstance(primitive, p.Elementwise | p.Reduce | p.Scan | p.Scatter):
        return not dtype.is_float or primitive.kind in ("neg", "abs", "max", "min", "select", "replace")
    return not dtype.is_float or not isinstance(primitive, p.Contract | p.Cast)


def _can_decide(x):
    """A comparison or a truncation would turn a difference in rounding into a large one."""
    if x.primitive is None:
        return not x.dtype.is_float or x.value.owner is x.builder.entry
    return not x.dtype.is_float or (is_exact(x.primitive, x.dtype) and all(map(_can_decide, x.operands)))


def constant(x, chance, *shape):
    return x.builder.constant(np.asarray(random(*shape, dtype=x.dtype, seed=chance.randrange(99))))


def on_byte_steps(weights):
    """Scaled to keep a product near 1, and rounded so that `precision="w8"` loses nothing."""
    *depths, columns = weights.shape
    wide = weights.astype(np.float64)
    steps = np.rint(wide / np.abs(wide).max(tuple(range(len(depths))), initial=1e-9) * 127)
    scales = 2.0 ** -(6 + np.arange(columns) % 3 + product(depths).bit_length() // 2)
    return (steps * scales).astype(weights.dtype)


def _axis(x, chance):
    return chance.randrange(x.rank)


def _unary(x, chance, _):
    if x.dtype is DType.bool:
        return ~x
    if x.dtype.is_integer:
        return chance.choice([lambda: ~x, lambda: -x, lambda: x * 3 + 1, lambda: x / 3])()
    kind = chance.choice(["tanh", "erf", "abs", "neg", None, None])
    return elementwise(kind, x) if kind else x * 0.5 + 1


def _cast(x, chance, _):
    dtype = chance.choice(TYPES)
    if x.dtype.is_integer and dtype.is_float:
        x = elementwise("rem", x, 11)
    return x.cast(dtype) if dtype.is_float or _can_decide(x) else None


def _partner(x, chance, tensors):
    def fits(other):
        return other.rank == x.rank and all(
            a == b or 1 in (a, b) for a, b in zip(other.shape, x.shape, strict=True)
        )

    return chance.choice(list(filter(fits, tensors)))


def _binary(x, chance, tensors):
    kinds = ["max", "min", *([] if x.dtype is DType.bool else ["add", "add", "sub", "mul"])]
    kinds += [] if x.dtype.is_float else ["and", "xor"]
    kinds += ["div", "rem", "shift_right"] if x.dtype.is_integer else []
    return elementwise(chance.choice(kinds), x, _partner(x, chance, tensors))


def _select(x, chance, tensors):
    if _can_decide(x):
        condition = x > 0
    else:
        condition = composites.positions_along(x, _axis(x, chance)) <= composites.positions_along(x, 0)
    return composites.where(condition, x, _partner(x, chance, tensors))


def _bias(x, chance, _):
    shape = [size if isinstance(size, int) and chance.random() < 0.6 else 1 for size in x.shape]
    return elementwise("xor" if x.dtype is DType.bool else "add", x, constant(x, chance, *shape))


def _transpose(x, chance, _):
    return x.transpose(chance.sample(range(x.rank), x.rank))


def _reshape(x, chance, _):
    axis, shape = _axis(x, chance), x.shape
    if axis and chance.random() < 0.5:
        return x.reshape((*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]))
    factor = chance.choice([factor for factor in (1, 2, 3, 4, 8) if shape[axis] % factor == 0])
    parts = chance.sample([factor, shape[axis] // factor], 2)
    return x.reshape((*shape[:axis], *parts, *shape[axis + 1 :])) if x.rank < 5 else None


def _slice(x, chance, _):
    axis, step = _axis(x, chance), chance.choice([1, 2, 3, -1, -2])
    size = x.shape[axis]
    skipped = chance.randrange(size) if isinstance(size, int) and size else 0
    return x.slice(
        axis, skipped if step > 0 else size - 1 - skipped, (size - skipped - 1) // abs(step) + 1, step
    )


def _pad(x, chance, _):
    before, after = ([chance.choice([0, 0, 1, 3]) for _ in x.shape] for _ in range(2))
    if isinstance(x.shape[-1], int) and x.shape[-1] > 2 and chance.random() < 0.2:
        chance.choice([before, after])[-1] = -2
    return x.pad(before, after, chance.choice([0, 1.5]))


def _insert(x, chance, _):
    piece = _slice(x, chance, None)
    if not isinstance(piece.primitive, p.Slice):
        return None
    base = chance.choice([x, _unary(x, chance, None), x.builder.scalar(2, x.dtype).broadcast_to(x.shape)])
    return base.apply(p.Insert(piece.primitive.starts, piece.primitive.steps), _unary(piece, chance, None))


def _concat(x, chance, tensors):
    axis = _axis(x, chance)
    others = x.shape[:axis], x.shape[axis + 1 :], x.rank
    fitting = [t for t in tensors if (t.shape[:axis], t.shape[axis + 1 :], t.rank) == others]
    return composites.concat(
        [chance.choice(fitting), x, chance.choice(fitting)][: chance.randint(2, 3)], axis
    )


def _broadcast(x, chance, _):
    return x.broadcast_to([chance.choice([1, 3, 18]) if size == 1 else size for size in x.shape])


def _take(x, chance, _):
    indices = np.array([chance.randint(-2, 20) for _ in range(chance.choice(SIZES))])
    return composites.take(x, x.builder.constant(indices), _axis(x, chance))


def _scatter(x, chance, _):
    axis = _axis(x, chance)
    indices = x.builder.constant(np.array([chance.randint(-2, 20) for _ in range(chance.choice(SIZES))]))
    updates = _unary(composites.take(x, indices, axis), chance, None)
    kind = chance.choice(["replace", "max", "min" if x.dtype is DType.bool else "add"])
    follows = tuple(-1 if each == axis else each for each in range(x.rank))
    spread = indices.reshape([indices.shape[0] if each < 0 else 1 for each in follows])
    return x.apply(p.Scatter(kind, follows), updates, spread)


def _combination(x, chance):
    return chance.choice(["max", "min", *["add"] * 2 * (x.dtype is not DType.bool)])


def _window(x, chance, _):
    if x.rank > 4:
        return None
    axis = _axis(x, chance)
    taps = x.apply(p.Window(axis, *((chance.randint(1, most),) for most in (3, 2, 2))))
    return taps.reduce(_combination(x, chance), [axis + 1]) if chance.random() < 0.7 else taps


def _scan(x, chance, _):
    axis = _axis(x, chance)
    if _can_decide(x) and chance.random() < 0.4:
        return composites.take_along(x, composites.argsort(composites.sort_key(x), axis), axis)
    return x.apply(p.Scan(chance.choice(["max", "min"]) if x.dtype.size < 4 else "add", axis))


def _reduce(x, chance, _):
    axes = chance.sample(range(x.rank), chance.randint(1, x.rank))
    if not x.dtype.is_float:
        return x.reduce(_combination(x, chance), axes)
    return chance.choice(
        [
            lambda: composites.mean(x, axes),
            lambda: composites.softmax(x, axes),
            lambda: x - x.reduce(chance.choice(["max", "min"]), axes),
        ]
    )()


def _contract(x, chance, _):
    if x.rank < 2 or x.dtype is DType.bool:
        return None
    depth, dtype = x.shape[-1], DType.i32 if x.dtype.size == 1 and chance.random() < 0.8 else x.dtype
    if not variables(depth) and chance.random() < 0.6:
        weights = random(depth, chance.choice(SIZES), dtype=x.dtype, seed=chance.randrange(99))
        weights = on_byte_steps(weights) if dtype.is_float else weights
        return composites.matmul(x, x.builder.constant(weights), dtype)
    result = composites.matmul(x, x.move_axis(-1, -2), dtype)
    usual = evaluate(depth, {each.name: int(max(each.low, min(40, each.high))) for each in variables(depth)})
    return result / (min(usual, 1000) + 1) if dtype.is_float else result


def _control(x, chance, tensors):
    """A branch or a short loop, which the inputs decide."""
    builder = x.builder
    source = Tensor(builder.entry.args[-1], builder)
    if builder.block is not builder.entry or not source.rank:
        return None
    count = elementwise("rem", (source > 0).cast(DType.i64).reduce("add", range(source.rank)).reshape(()), 3)

    def changed(y):
        for _ in range(chance.randint(0, 3)):
            result = chance.choice([_unary, _binary, _select, _scan, _insert, _scatter])(
                y, chance, [*tensors, y]
            )
            y = result if result is not None and result.type == y.type else y
        return y

    if chance.random() < 0.5:
        return if_else(count > 0, lambda: [changed(x)], lambda: [changed(x)])[0]
    carried = [builder.scalar(0, DType.i64), x, x]
    return while_loop(lambda n, *_: n < count, lambda n, a, b: [n + 1, b, changed(a)], carried)[2]


STEPS = [
    _control,
    *[_unary, _cast, _binary, _binary, _select, _bias],
    *[_transpose, _transpose, _reshape, _reshape, _slice, _pad, _concat, _broadcast, _window],
    *[_insert, _take, _scatter, _scan, _reduce, _reduce, _contract, _contract],
]
