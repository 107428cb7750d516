"""Random layers at the sizes where the compiler changes its method, each with a few random steps after it."""

import numpy as np
from support.graphs import random
from support.random_graphs import Case, Sizes, constant, grow, on_byte_steps

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import symbol, variables
from tilewright.ir.composites import concat, matmul, positions_along, softmax, take, where
from tilewright.ir.composites.convolution import convolve
from tilewright.ir.composites.quantised import dequantize_groups, product_of_groups
from tilewright.ir.tensor import elementwise

FEW = [1, 1, 2, 3, 4, 5]
FLOATS = [*[DType.f32] * 6, DType.f16, DType.bf16, DType.f64]
HALVES = [DType.f16, DType.bf16]
PRECISIONS = [None, None, None, None, "w8", "w8", "f16", "bf16", "tf32"]
LIMIT = 100_000


def _weights(x, chance, shape, precision):
    """Often values that a narrower type holds."""
    depth = max(int(np.prod(shape[:-1])), 1)
    if not x.dtype.is_float:
        dtype = chance.choice([np.int8, np.uint8])
        return np.random.default_rng(chance.randrange(99)).integers(0, 256, shape).astype(dtype)
    values = random(*shape, dtype=DType.f64, seed=chance.randrange(99))
    if precision == "w8":
        values = on_byte_steps(values)
    else:
        values = (values / depth**0.5).astype(chance.choice([*HALVES, x.dtype]).numpy)
    return values.astype(x.dtype.numpy)


def _finish(chance, size, *results):
    return grow(chance, results, chance.choice([0, 1, 2, 4]), size.runs, LIMIT)


def _sum_type(x):
    return x.dtype if x.dtype.is_float else DType.i32


def product_with_weights(chance):
    size, precision = Sizes(chance), chance.choice(PRECISIONS)
    small = [1, 2, 3, 17, 31, 64] * (chance.random() < 0.4)
    depth, columns = (chance.choice([*small, *small, 128, 130, 192, 257, 263, 576]) for _ in range(2))
    rows = [*(size([1, 2]) for _ in range(chance.randint(0, 1))), size([*FEW, *FEW, 7, 13, 29, 67])]

    def function(chance, x):
        x = elementwise("max", x, 0) if chance.random() < 0.3 else x
        matrices = [x.builder.constant(_weights(x, chance, (depth, columns), precision)) for _ in range(2)]
        y = matmul(x, matrices[0], _sum_type(x))
        if chance.random() < 0.3:
            y = y * matmul(x, chance.choice(matrices), _sum_type(x))
        return _finish(chance, size, y + constant(y, chance, columns) if chance.random() < 0.5 else y)

    dtype = chance.choice([*FLOATS, DType.f32, DType.f32, DType.i8, DType.u8])
    return size.case(function, [TensorType(dtype, (*rows, depth))], precision=precision)


def packed_product(chance):
    size, bits = Sizes(chance), chance.choice([1, 2, 3, 4, 4, 4, 5, 6, 8])
    depth, columns = chance.choice([16, 33, 64, 96, 250, 512, 1056]), chance.choice([1, 5, 17, 64, 130, 263])
    group, rows = chance.choice([16, 24, 32, 32, 64, 128, depth]), size([*FEW, *FEW, 7, 29, 67])

    def function(chance, x):
        generator = np.random.default_rng(chance.randrange(99))

        def table(group, dtype):
            shape = columns, -(-depth // group)
            values = generator.integers(0, 1 << bits, shape) if dtype is DType.u8 else generator.random(shape)
            return x.builder.constant(values.astype(dtype.numpy)), group

        scales = [table(group, chance.choice(FLOATS[5:8])) for _ in range(chance.choice([1, 1, 2]))]
        zero = table(group, DType.u8) if chance.random() < 0.4 else 1 << bits - 1
        offsets = [table(group, DType.f16)] * (chance.random() < 0.2)
        book = generator.standard_normal(1 << bits) if bits <= 4 and chance.random() < 0.2 else None
        weights = dequantize_groups(table(1, DType.u8)[0], bits, scales, zero, offsets, book).transpose(
            (1, 0)
        )
        if chance.random() < 0.4:  # Signs lose nothing in 8 bits.
            signs = where(x < 0, -1, x.builder.scalar(1, x.dtype))
            y = product_of_groups(signs, weights, chance.choice([16, 32, group]))
        else:
            y = matmul(x, weights)
        return _finish(chance, size, y * (2.0**-bits / depth**0.5))

    return size.case(function, [TensorType(DType.f32, (rows, depth))])


def tied_embedding(chance):
    size, precision = Sizes(chance, 0.5), chance.choice(PRECISIONS)
    words, width = chance.choice([3, 97, 128, 263, 521]), chance.choice([5, 33, 64, 127, 192])

    def function(chance, ids, bias):
        matrix = _weights(bias, chance, (width, words), precision)
        rows = take(bias.builder.constant(matrix.T.copy()), ids * chance.choice([1, 29, 59]), 0)
        logits = matmul(elementwise("tanh", rows + bias), bias.builder.constant(matrix))
        return [*_finish(chance, size, logits), *[rows] * (chance.random() < 0.5)]

    ids = TensorType(DType.i64, (size([1, 2]), size([*FEW, 19])))
    return size.case(function, [ids, TensorType(chance.choice(FLOATS), (width,))], precision=precision)


def _attend(chance, q, k, v):
    """Of `[batch, heads, tokens, width]`, where keys and values may have fewer heads."""

    def repeated(x):
        batch, heads, *rest = x.shape
        spread = x.reshape((batch, heads, 1, *rest)).broadcast_to((batch, heads, q.shape[1] // heads, *rest))
        return spread.reshape((batch, q.shape[1], *rest))

    scores = matmul(q, repeated(k).move_axis(-1, -2)) * q.shape[-1] ** -0.5
    if chance.random() < 0.6:
        ahead = positions_along(scores, 3) - positions_along(scores, 2)
        is_seen = ahead <= k.shape[2] - q.shape[2]
        fill = chance.choice([-np.inf, -1e4])
        bias = where(is_seen, 0, q.builder.scalar(fill, q.dtype))
        scores = where(is_seen, scores, fill) if chance.random() < 0.5 else scores + bias
    weights = softmax(scores, [-1])
    if chance.random() < 0.4:
        weights = where(elementwise("not_equal", weights, weights), 0, weights)
    return matmul(weights, repeated(v))


def attention(chance, types=FLOATS, widths=(1, 7, 8, 16, 24, 33, 64, 128, 130), queries=(*FEW, *FEW, 17, 67)):
    size, dtype = Sizes(chance, 0.4), chance.choice(types)
    batch, heads, group = size([1, 1, 2]), chance.randint(1, 2), chance.choice([1, 1, 3])
    count, keys, width = size(queries), size([1, 2, 5, 16, 31, 64, 67, 131, 389]), chance.choice(widths)
    value_width = chance.choice([width, width, chance.choice(widths)])
    shapes = [(heads * group, count, width), (heads, keys, width), (heads, keys, value_width)]
    order = chance.choice([(0, 1, 2, 3), (0, 2, 1, 3)])

    def function(chance, *inputs):
        result = _attend(chance, *(x.transpose(order) for x in inputs))
        return _finish(chance, size, result.transpose(order))

    inputs = [TensorType(dtype, tuple((batch, *shape)[axis] for axis in order)) for shape in shapes]
    return size.case(function, inputs, precision=chance.choice([None] * 5 + ["f16", "bf16"]))


def convolution(chance):
    size, precision = Sizes(chance), chance.choice(PRECISIONS)
    spatial, groups = chance.choice([1, 2, 2]), chance.choice([1, 1, 1, 1, 2, 17])
    channels = 1 if groups > 2 else chance.choice([1, 3, 16, 17, 32, 67])
    filters = groups * chance.choice([1, 1, 2] if groups > 2 else [1, 2, 3, 1, 2, 3, 16, 37, 64])
    is_plain, dtype = chance.random() < 0.3, chance.choice([*FLOATS, DType.f32, DType.u8, DType.i8])
    if chance.random() < 0.15:  # What Winograd's form takes.
        spatial, groups, is_plain, dtype, precision = 2, 1, True, DType.f32, None
        channels, filters = (chance.choice([17, 32, 37, 64]) for _ in range(2))
    taps, strides, dilations = (
        [options[0] if is_plain else chance.choice(options) for _ in range(spatial)]
        for options in ([3, 1, 2, 5, 7], [1, 1, 2, 3], [1, 1, 2])
    )
    padding = [(chance.randint(0, n // 2 + 1), chance.randint(0, n // 2 + 1)) for n in taps]
    extents = [size([1, 3, 7, 8, 13, 16, 19] if spatial > 1 else [1, 5, 31, 64, 131]) for _ in taps]
    shape, is_first = [size([1, 1, 2]), *extents], chance.random() < 0.5
    shape.insert(1 if is_first else len(shape), channels * groups)

    def function(chance, x):
        weights = x.builder.constant(_weights(x, chance, (*taps, channels, filters), precision))
        x = x.move_axis(1, -1) if is_first else x
        x = elementwise("max", x, 0) if chance.random() < 0.3 else x
        y = convolve(x, weights, strides, dilations, padding, groups, _sum_type(x))
        y = y + constant(y, chance, filters)
        return _finish(chance, size, y.move_axis(-1, 1) if is_first else y)

    return size.case(function, [TensorType(dtype, tuple(shape))], precision=precision)


def product_of_views(chance, types=(*FLOATS, *HALVES, DType.i32)):
    """Both operands are inputs, seen through what a tensor map can describe, or nearly can."""
    size, dtype = Sizes(chance, 0.2), chance.choice(types)
    batch = [size([1, 2, 3]) for _ in range(chance.choice([0, 1, 1, 2]))]
    rows, depth, columns = (
        size([1, 2, 5, 8, 9, 17]) * 8 if chance.random() < 0.8 else size([1, 2, 3, 31, 67]) for _ in range(3)
    )

    def operand(*matrix):
        shape = [*(1 if chance.random() < 0.2 else n for n in batch), *matrix]
        cuts = [
            chance.choice([(0, 1, 0)] * 8 + [(8, 1, 0), (0, 1, 8), (1, 1, 7), (0, 2, 0), (0, -1, 0)])
            for _ in shape
        ]
        cuts[:-2] = [(min(before, 1), step, min(after, 1)) for before, step, after in cuts[:-2]]
        stored = [
            before + n * abs(step) + after for n, (before, step, after) in zip(shape, cuts, strict=True)
        ]
        order = chance.sample(range(len(shape)), len(shape)) if chance.random() < 0.5 else range(len(shape))

        def view(x):
            x = x.transpose(np.argsort(order).tolist())
            for axis, (n, (before, step, _)) in enumerate(zip(shape, cuts, strict=True)):
                x = x.slice(axis, before if step > 0 else n - 1, n, step)
            return x

        return TensorType(dtype, tuple(stored[axis] for axis in order)), view

    (left, view_left), (right, view_right) = operand(rows, depth), operand(depth, columns)

    def function(chance, a, b, *_):
        y = matmul(view_left(a), view_right(b))
        return _finish(chance, size, y * 0.125 if dtype.is_float else y)

    witnesses = [TensorType(DType.u8, (each.expr,)) for each in sorted(variables(*left.shape, *right.shape))]
    return size.case(function, [left, right, *witnesses])  # Each symbol must be a whole size of some input.


def hopper_product(chance):
    return product_of_views(chance, HALVES)


def hopper_attention(chance):
    return attention(chance, HALVES, (64, 64, 128, 32, 72), (1, 3, 5, 64, 67, 130))


def decoder(chance):
    """Keys and values that grow past the room they start with, and a state that is replaced."""
    dtype, heads, width = chance.choice(FLOATS), chance.randint(1, 2), chance.choice([1, 7, 16, 24, 64])
    batch, group, order = chance.randint(1, 2), chance.choice([1, 3]), chance.sample(range(4), 4)
    order = chance.choice([order, range(4), range(4)])
    runs, past = [], 0
    for _ in range(chance.randint(2, 5)):
        runs.append({"past": past, "new": chance.choice([0, *FEW, 31, 59, 64, 67])})
        past += runs[-1]["new"]

    def function(chance, keys, values, total, q, k, v):
        q, axis = q.transpose(np.argsort(order).tolist()), list(order).index(2)
        grown = [concat([keys, k], axis), concat([values, elementwise("tanh", v)], axis)]
        result = _attend(chance, q, *(x.transpose(np.argsort(order).tolist()) for x in grown))
        summed = elementwise("tanh", total + q.reduce("add", [1, 2]).reshape(total.shape))
        extra = grow(chance, [chance.choice([keys, *grown])], chance.randint(0, 3), runs, LIMIT)
        return [*grown, summed, result, *extra]

    def tensor(heads, tokens):
        return TensorType(dtype, tuple((batch, heads, symbol(tokens), width)[axis] for axis in order))

    inputs = [*[tensor(heads, "past")] * 2, TensorType(dtype, (batch, width)), tensor(heads * group, "new")]
    return Case(function, [*inputs, *[tensor(heads, "new")] * 2], runs, state={0: 0, 1: 1, 2: 2})
