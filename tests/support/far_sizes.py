"""Layers in which one size is a symbol that takes values far below and far above its estimate."""

from support.random_graphs import Case

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import symbol
from tilewright.ir import composites
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import convolve

BELOW, ABOVE = [0, 1, 2, 3, 5], [389, 521, 1031]


def _attention(q, k, v):
    return [matmul(softmax(matmul(q, k.move_axis(-1, -2)) * 0.125, [-1]), v)]


def _convolution(x, weights):
    return [convolve(x, weights, [1, 2], [1, 1], [(1, 1)] * 2)]


def _product_of_windows(x, weights):
    """A convolution's own weights must have static sizes."""
    return [
        x.apply(p.Window(1, (3,), (1,), (1,))).apply(
            p.Contract(2, x.dtype), weights.reshape((3 * x.shape[-1], 8))
        )
    ]


def _windows(x):
    return [x.pad([0, 1, 0], [0, 1, 0], 0).apply(p.Window(1, (3,), (2,), (1,))).reduce("add", [2])]


def _rows(x):
    return [softmax(x, [-1]), softmax(x, [0]), x.reduce("add", [0, 1]), x.move_axis(0, 1) + 1]


def _orders(x):
    order = composites.argsort(composites.sort_key(x), 1)
    return [composites.take_along(x, order, 1), x.apply(p.Scan("max", 0)), x.apply(p.Scan("max", 1))]


LAYERS = {
    "attention": (_attention, "batch queries head", "batch keys head", "batch keys width"),
    "product": (lambda a, b: [matmul(a, b)], "batch rows depth", "batch depth columns"),
    "thin product": (lambda a, b: [matmul(a, b)], "rows depth", "depth 2"),
    "convolution": (_convolution, "batch height breadth 8", "3 3 8 8"),
    "product of windows": (_product_of_windows, "1 5 channels", "3 channels 8"),
    "windows": (_windows, "batch breadth channels"),
    "rows": (_rows, "rows columns"),
    "orders": (_orders, "rows columns"),
}
"""A function, and the roles of the sizes of each input."""

ROLES = [
    (layer, role)
    for layer, (_, *inputs) in LAYERS.items()
    for role in dict.fromkeys(" ".join(inputs).split())
    if not role.isdigit()
]
STATIC = {"batch": 1, "queries": 3, "keys": 9, "rows": 5, "height": 2, "breadth": 3}
"""The others are 8, so that tensor maps can describe their rows."""
DIVISORS = {"head": 8, "width": 8}
"""Attention is fused up to a size of 128, which can exceed its estimate only as a fraction of a symbol."""


def far_case(chance, layer, role, bounded, dtype=DType.f32):
    """One more input carries the symbol, so that the size itself may be a formula of it."""
    function, *inputs = LAYERS[layer]
    low, high = chance.choice(BELOW), chance.choice(ABOVE)
    if bounded and role in DIVISORS:
        high = DIVISORS[role] * chance.choice([40, 64, 128])
    n = symbol("n", 0, high if bounded else None)
    size = n // DIVISORS.get(role, 1)
    if dtype.size == 2:
        size = size // 8 * 8

    def shape(roles):
        return tuple(
            size if r == role else int(r) if r.isdigit() else STATIC.get(r, 8) for r in roles.split()
        )

    types = [*(TensorType(dtype, shape(each)) for each in inputs), TensorType(DType.u8, (n,))]
    runs = [{"n": value} for value in (low, low * 8 + 8, high)]
    return Case(lambda _, *tensors: function(*tensors[:-1]), types, runs)
