"""Seeded random graphs of views, broadcasts, gathers, reductions and contractions."""

import random as random_module

import numpy as np
from support.graphs import random

from tilewright.base.symbolic import at_most, estimate, product
from tilewright.ir import composites
from tilewright.ir import primitives as p
from tilewright.ir.tensor import elementwise

SIZES = [1, 2, 3, 4, 5, 7, 16, 17, 24, 40]
MAX_ELEMENTS = 20000


def random_case(seed):
    """A function of tensors, arrays for it, and the sizes to leave dynamic."""
    chance = random_module.Random(seed)
    shape = [chance.choice(SIZES) for _ in range(chance.randint(1, 4))]
    while product(shape) > MAX_ELEMENTS // 4:
        shape.pop()
    dynamic = [size for size in shape if size != 1 and chance.random() < 0.25]

    def function(*inputs):
        chance = random_module.Random(seed)
        tensors = list(inputs)
        for _ in range(chance.randint(2, 14)):
            x = chance.choice(tensors[-2:] if chance.random() < 0.8 else tensors)
            result = chance.choice(STEPS)(x, chance, tensors)
            if result is not None and estimate(result.type.count, 40) <= MAX_ELEMENTS:
                tensors.append(result)
        return [tensors[-1], *(tensor for tensor in tensors if chance.random() < 0.1)]

    return function, [random(*shape, seed=seed), random(*shape, seed=seed + 1)], dynamic


def _axis(x, chance):
    return chance.randrange(x.rank)


def _unary(x, chance, _):
    return chance.choice([lambda: elementwise("tanh", x), lambda: -x, lambda: x * 0.5 + 1])()


def _binary(x, chance, tensors):
    def fits(other):
        return other.rank == x.rank and all(
            a == b or 1 in (a, b) for a, b in zip(other.shape, x.shape, strict=True)
        )

    return elementwise(
        chance.choice(["add", "sub", "mul", "max"]), x, chance.choice(list(filter(fits, tensors)))
    )


def _bias(x, chance, _):
    shape = [size if isinstance(size, int) and chance.random() < 0.6 else 1 for size in x.shape]
    return x + x.builder.constant(random(*shape, seed=chance.randrange(99)))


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
    return x.pad(before, after, chance.choice([0, 1.5]))


def _insert(x, chance, _):
    piece = _slice(x, chance, None)
    if not isinstance(piece.primitive, p.Slice):
        return None
    base = chance.choice([x, -x, x.builder.scalar(2, x.dtype).broadcast_to(x.shape)])
    return base.apply(p.Insert(piece.primitive.starts, piece.primitive.steps), piece * 3)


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


def _window(x, chance, _):
    axis, size = _axis(x, chance), chance.randint(1, 3)
    if x.rank > 4 or not at_most(2 * size, x.shape[axis]):
        return None
    taps = x.apply(p.Window(axis, (size,), (chance.randint(1, 2),), (chance.randint(1, 2),)))
    return taps.reduce(chance.choice(["add", "max"]), [axis + 1]) if chance.random() < 0.7 else taps


def _reduce(x, chance, _):
    axes = chance.sample(range(x.rank), chance.randint(1, x.rank))
    return chance.choice(
        [
            lambda: composites.mean(x, axes),
            lambda: composites.softmax(x, axes),
            lambda: x - x.reduce("max", axes),
        ]
    )()


def _contract(x, chance, _):
    if x.rank < 2:
        return None
    if isinstance(x.shape[-1], int) and chance.random() < 0.6:
        weights = random(x.shape[-1], chance.choice(SIZES)) / np.float32(x.shape[-1] ** 0.5)
        return composites.matmul(x, x.builder.constant(weights))
    return composites.matmul(x, x.move_axis(-1, -2)) / x.shape[-1]


STEPS = [
    _unary,
    _binary,
    _binary,
    _bias,
    _transpose,
    _reshape,
    _slice,
    _pad,
    _insert,
    _concat,
    _broadcast,
    _take,
    _window,
    _reduce,
    _contract,
]
