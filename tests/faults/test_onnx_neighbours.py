"""For each kind of wrong result: other ONNX ops, types and ranks. NumPy gives the right values."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto
from support.faults import Case, check_cases, neighbours, op, whole
from support.onnx_models import f32, i64, random

NARROW = {"f16": np.float16, "bf16": bfloat16}
END = 2**63 - 1


def softmax(x, axis=-1):
    powers = np.exp(x.astype("f8") - x.astype("f8").max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def negative_index(n):
    x, at = whole(3, n), np.arange(-n, 0)[::-1].copy()
    rows, updated = np.stack([at % 3 - 3, at], 1), x.copy()
    updated[rows[:, 0], at] = 9
    nines = np.full(n, 9, "f4")
    yield Case("Gather of i8 by i32", op("Gather", x.astype("i1"), at.astype("i4"), axis=-1), x[:, at])
    yield Case("Gather by a scalar", op("Gather", x.astype("f2"), i64(-3)), x[0])
    yield Case("GatherElements", op("GatherElements", x, np.tile(at, (3, 1)), axis=-1), x[:, at])
    yield Case("GatherND", op("GatherND", x.astype("i8"), rows), x[rows[:, 0], at])
    yield Case("ScatterND", op("ScatterND", x, rows, nines), updated)
    yield Case("ScatterElements", op("ScatterElements", x[0], at, x[1]), x[1, ::-1])
    yield Case("OneHot", op("OneHot", at, n, f32([0, 1])), np.eye(n)[at], "f4")


def negative_step(n):
    x = whole(4, n)
    for dtype in ("f4", "i1", bfloat16):
        reverse = op("Slice", x.astype(dtype), [END], [-END], [1], [-1])
        yield Case(f"reversed {np.dtype(dtype)}", reverse, x[:, ::-1])
    both = op("Slice", x, [-1, -2], [0, -END], [0, 1], [-2, -3])
    yield Case("two axes", both, x[:0:-2, -2::-3])
    yield Case("twice", op("Slice", both, [-1], [-END], [1], [-1]), x[:0:-2, -2::-3][:, ::-1])
    yield Case("into a product", op("MatMul", op("Slice", x, [-1], [-END], [1], [-1]), x.T), x[:, ::-1] @ x.T)
    yield Case("CumSum", op("CumSum", x, -1, reverse=1), x[:, ::-1].cumsum(1)[:, ::-1])


def empty_tensor(n):
    none, x = whole(0, n), whole(2, n)
    yield Case(
        "Pad of i8", op("Pad", none.astype("i1"), [1, 0, 1, 1], np.array(7, "i1")), [[7] * (n + 1)] * 2
    )
    yield Case("Concat", op("Concat", none, x, none, axis=0), x)
    yield Case("Gemm", op("Gemm", none, none, x[0], transA=1), [x[0]] * n)
    yield Case("ReduceMax", op("ReduceMax", none, [0]), [[-np.inf] * n])
    yield Case("ReduceProd", op("ReduceProd", none.astype("i4"), [0]), [[1] * n])
    yield Case("Softmax", op("Softmax", none, axis=0), none)
    yield Case("Gather", op("Gather", x, i64([])), none)
    yield Case("ScatterND", op("ScatterND", x, np.zeros((0, 1), "i8"), none), x)
    yield Case("Tile", op("Tile", x, [0, 1]), none)


def folding(n):
    a, b = np.resize([-5, 5, -5, 5, -128], n), np.resize([3, -3, -3, 3, 7], n)
    for dtype in ("i1", "i8"):
        operands = a.astype(dtype), b.astype(dtype)
        yield Case(f"Mod of {dtype}", op("Mod", *operands), a % b)
        yield Case(f"Div of {dtype}", op("Div", *operands), np.trunc(a / b))
    yield Case("Mod by one number", op("Mod", a, i64(4)), a % 4)
    yield Case("Div by one number", op("Div", a.astype("i4"), np.array(4, "i4")), np.trunc(a / 4))
    yield Case("fmod", op("Mod", f32(a), f32(b), fmod=1), np.fmod(a, b))
    yield Case("Mul wraps", op("Mul", a.astype("i1"), a.astype("i1")), a * a)
    yield Case("i64 keeps its digits", op("Add", a + 2**60, b), a + b + 2**60)
    yield Case("Cast", op("Cast", f32(a / 2), to=TensorProto.INT32), np.trunc(a / 2), "i4")
    zeros = f32(np.resize([0.0, -0.0], n))
    yield Case("zeros of both signs", op("Div", np.ones(n, "f4"), zeros), np.copysign(np.inf, zeros))


def nan_lost(n):
    x = whole(3, n)
    x[0, 0] = x[1, -1] = np.nan
    image, other = x[None], whole(3, n, seed=1)
    for dtype in ("f8", "f2", bfloat16):
        yield Case(f"Relu of {np.dtype(dtype)}", op("Relu", x.astype(dtype)), np.maximum(x, 0))
    yield Case("Max", op("Max", other, x), np.maximum(other, x))
    yield Case("Min", op("Min", x, other), np.minimum(other, x))
    yield Case("Min with one NaN", op("Min", other, f32(np.nan)), other * np.nan)
    yield Case("Clip", op("Clip", x, f32(0), f32(2)), x.clip(0, 2))
    yield Case("Sign", op("Sign", x), np.sign(x))
    yield Case("times zero", op("Mul", x, f32(0)), x * 0)
    yield Case("ReduceMax of rows", op("ReduceMax", x, [1], keepdims=0), x.max(1))
    yield Case("ReduceMin of columns", op("ReduceMin", x, [0], keepdims=0), x.min(0))
    yield Case("MaxPool", op("MaxPool", image, kernel_shape=[2]), np.maximum(image[..., 1:], image[..., :-1]))
    yield Case("Softmax", op("Softmax", x), softmax(x), tolerance=1e-6)
    yield Case("after a product", op("Relu", op("MatMul", x, other.T)), np.maximum(x @ other.T, 0))
    peaks = op("ScatterElements", other[0], np.arange(n), x[1], reduction="max")
    yield Case("ScatterElements", peaks, np.maximum(other[0], x[1]))


def edge_window(n):
    x = -1 - np.abs(whole(1, 2, 3, n))
    beyond = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    taps = beyond.reshape(1, 2, 2, 2, -1, 2)
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
    yield Case("mean", op("AveragePool", x, count_include_pad=1, **window), np.nanmean(taps, (3, 5)))
    yield Case("mean of f16", op("AveragePool", x.astype("f2"), **window), np.nanmean(taps, (3, 5)))
    yield Case("maximum of i8", op("MaxPool", x.astype("i1"), **window), np.nanmax(taps, (3, 5)))
    yield Case("norm", op("LpPool", x, p=1, **window), -np.nansum(taps, (3, 5)), tolerance=1e-6)
    padded = op("AveragePool", x, pads=[0, 0, 1, 1], count_include_pad=1, **window)
    yield Case("padding counts", padded, np.nansum(taps, (3, 5)) / 4)
    dropped = op("MaxPool", x[0, :, None], kernel_shape=[1, 1], strides=[3, n], ceil_mode=1)
    yield Case("no window starts outside", dropped, x[0, :, None, :1, :1])


def resize_coordinates(n):
    x, twice = whole(2, n), f32([1, 2])
    source = (np.arange(2 * n) + 0.5) / 2 - 0.5
    for mode, rounded in (("floor", np.floor), ("ceil", np.ceil)):
        nearest = op("Resize", x.astype("i1"), None, twice, nearest_mode=mode)
        yield Case(mode, nearest, x[:, rounded(source).clip(0, n - 1).astype(int)])
    lines = [np.interp(source, range(n), row) for row in x]
    yield Case("linear", op("Resize", x, None, twice, mode="linear"), lines, tolerance=1e-6)
    for transform in ("align_corners", "pytorch_half_pixel"):
        single = op("Resize", x, None, None, [2, 1], mode="linear", coordinate_transformation_mode=transform)
        yield Case(f"{transform} to one element", single, x[:, :1])


def opset(n):
    x = random(2, 3, n)
    flat = x.reshape(2, -1)
    for version, right in ((11, softmax(flat).reshape(x.shape)), (24, softmax(x))):
        yield Case(f"Softmax-{version}", op("Softmax", x, opset=version), right, tolerance=1e-6)
        yield Case(f"LogSoftmax-{version}", op("LogSoftmax", x, opset=version), np.log(right), tolerance=1e-6)
    yield Case("Hardmax-11", op("Hardmax", x, opset=11), x == x.max((1, 2), keepdims=True))
    yield Case("Hardmax-24", op("Hardmax", x), x == x.max(2, keepdims=True))


def ignored_attribute(n):
    x, w = whole(1, 1, n), f32([[[1, 2, 3]]])
    spread = np.zeros(2 * n - 1)
    spread[::2] = x[0, 0]
    full = np.convolve(spread, [1, 2, 3])
    for name, attributes, right in [
        ("output_padding", {"pads": [1, 1], "output_padding": [1]}, full[1:]),
        ("output_shape", {"output_shape": [2 * n]}, full[1:]),
        ("auto_pad", {"auto_pad": "SAME_UPPER"}, full[:-1]),
        ("dilations", {"dilations": [2]}, np.convolve(spread, [1, 0, 2, 0, 3])),
    ]:
        yield Case(name, op("ConvTranspose", x, w, strides=[2], **attributes), [[right]])
    a, b = whole(n, 3), whole(2, n)
    scaled = op("Gemm", a, b, b[:, 0], transA=1, transB=1, alpha=0.5, beta=-2.0)
    yield Case("Gemm", scaled, a.T @ b.T / 2 - 2 * b[:, 0])
    yield Case("CumSum", op("CumSum", b, 1, exclusive=1), b.cumsum(1) - b)
    yield Case("allowzero", op("Reshape", whole(n, 0), [0, n], allowzero=1), whole(0, n))


def run_time_shape(n):
    x = whole(2, 3, n)
    yield Case("Reshape", op("Reshape", x, i64([0, -1])), x.reshape(2, -1))
    yield Case("Expand", op("Expand", x[0, 0], i64([2, 1])), [x[0, 0]] * 2)
    yield Case("Slice", op("Slice", x, i64([-1]), i64([0]), i64([2]), i64([-2])), x[..., :0:-2])
    yield Case("Pad", op("Pad", x[0, 0], i64([2, -1])), np.pad(x[0, 0, :-1], (2, 0)))
    yield Case("Range", op("Range", i64(n), i64(-1), i64(-2)), np.arange(n, -1, -2))
    yield Case("ReduceSum", op("ReduceSum", x, i64([-1])), x.sum(-1, keepdims=True))
    yield Case("NonZero", op("NonZero", x[0]), np.nonzero(x[0]), "i8")


def narrow_accumulator(n):
    """f16 stops counting at 2,048, and bf16 at 256."""
    for name, dtype in NARROW.items():
        count = (2560 if name == "f16" else 320) * (1 if n < 64 else 2)
        ones, zero = np.ones((count, 2), dtype), np.zeros((1, 2), dtype)
        signal = ones.T[None]
        yield Case(f"ReduceSum of {name}", op("ReduceSum", ones, [0]), [[count] * 2])
        yield Case(f"MatMul of {name}", op("MatMul", ones.T, ones), [[count] * 2] * 2)
        added = op("ScatterND", zero, np.zeros((count, 1), "i8"), ones, reduction="add")
        yield Case(f"ScatterND of {name}", added, [[count] * 2])
    yield Case("CumSum", op("CumSum", ones[:, 0], 0), np.arange(count) + 1)
    yield Case("Einsum", op("Einsum", *[np.ones((5120, 2), "f2")] * 2, equation="ij,ij->j"), [5120] * 2)
    yield Case("Conv", op("Conv", ones[None], ones[None]), [[[2 * count]]])
    yield Case("GlobalAveragePool", op("GlobalAveragePool", signal), [[[1], [1]]])
    yield Case("Softmax", op("Softmax", ones.T), np.full((2, count), 1 / count))
    bytes_ = np.full((2, 4 * n), 255, "u1"), np.full((4 * n, 2), -128, "i1")
    yield Case("MatMulInteger", op("MatMulInteger", *bytes_), [[-255 * 128 * 4 * n] * 2] * 2, "i4")


def unstable_formula(n):
    x, ones = f32(np.resize([100, -100, 1e30, -1e30, 0], n)), np.ones(n, "f4")
    yield Case("Softplus", op("Softplus", x), np.logaddexp(0, x.astype("f8")), tolerance=1e-6)
    yield Case("Mish", op("Mish", x), np.maximum(x, 0), tolerance=1e-6)
    yield Case("Gelu", op("Gelu", x, approximate="tanh"), np.maximum(x, 0))
    yield Case("Sigmoid", op("Sigmoid", x), (1 + np.sign(x)) / 2, tolerance=1e-6)
    yield Case("Elu", op("Elu", x), np.maximum(x, -1))
    far = 1e4 + whole(2, n)
    yield Case("LogSoftmax", op("LogSoftmax", far), np.log(softmax(far)), tolerance=1e-6)
    total = np.logaddexp.reduce(far.astype("f8"), 1, keepdims=True)
    yield Case("ReduceLogSumExp", op("ReduceLogSumExp", far, [1]), total, tolerance=1e-6)
    normal = (far - far.mean(1, "f8", keepdims=True)) / np.sqrt(far.var(1, "f8", keepdims=True) + 1e-5)
    yield Case("an offset", op("LayerNormalization", far, ones), normal, tolerance=1e-5)
    level, gain = np.repeat(1234 + random(1, 16, 1), n, 2), np.ones(16, "f4")
    yield Case("LayerNormalization", op("LayerNormalization", level, ones, epsilon=1e-12), 0 * level)
    yield Case("InstanceNormalization", op("InstanceNormalization", level, gain, 0 * gain), 0 * level)
    yield Case(
        "GroupNormalization", op("GroupNormalization", level, gain, 0 * gain, num_groups=16), 0 * level
    )
    yield Case("MeanVarianceNormalization", op("MeanVarianceNormalization", level, axes=[2]), 0 * level)
    loud = np.full(n, 300, "f2")
    yield Case("RMSNormalization", op("RMSNormalization", loud, ones.astype("f2")), ones)


def masked_attention(n):
    keys = 2 * n
    q, k, v = (random(1, 2, length, 16, seed=seed) for seed, length in enumerate((3, keys, keys)))
    seen = np.arange(keys) >= i64([[keys - 1], [n], [0]])
    for name, dtype, mask, tolerance in [
        ("booleans", "f4", seen, 1e-5),
        ("f16", "f2", np.where(seen, 0, -np.inf).astype("f2"), 4e-3),
    ]:
        a, b, c = (x.astype(dtype) for x in (q, k, v))
        weights = softmax(np.where(seen, a.astype("f8") @ b.astype("f8").swapaxes(2, 3) / 4, -np.inf))
        yield Case(name, op("Attention", a, b, c, mask), weights @ c.astype("f8"), tolerance=tolerance)


def ties(n):
    halves = np.arange(n) - n // 2 + 0.5
    even = np.rint(halves)
    for dtype in ("f2", "f8"):
        yield Case(f"Round of {dtype}", op("Round", halves.astype(dtype)), even)
    odd = op("QuantizeLinear", f32(halves * 41), f32(41), np.array(-3, "i1"))
    yield Case("an odd zero point", odd, even - 3, "i1")
    product = op("MatMul", f32(np.stack([halves * 40, halves], 1)), np.ones((2, 9), "f4"))
    after = op("QuantizeLinear", product, f32(41), np.array(0, "i1"))
    yield Case("after a product", after, np.tile(even[:, None], 9), "i1")
    between = f32(2049 + 2 * np.arange(n))
    yield Case("Cast", op("Cast", between, to=TensorProto.FLOAT16), between, "f2")
    x = whole(2, n).clip(-1, 1)
    yield Case("ArgMax", op("ArgMax", x, axis=1, keepdims=0), x.argmax(1), "i8")
    last = op("ArgMin", x, axis=1, keepdims=0, select_last_index=1)
    yield Case("ArgMin", last, n - 1 - x[:, ::-1].argmin(1), "i8")
    yield Case("TopK", op("TopK", x, [4], output=1), np.argsort(-x, kind="stable")[:, :4], "i8")


def dropped_cast(n):
    def through(x, to, back=TensorProto.FLOAT):
        return op("Cast", op("Cast", x, to=to), to=back)

    x, integers = 300 * random(2, n), 257 * whole(n, dtype="i8") + 2**40
    yield Case("bf16", through(x, TensorProto.BFLOAT16), x.astype(bfloat16))
    yield Case("i32", through(x, TensorProto.INT32), np.trunc(x))
    yield Case("bool", through(whole(n), TensorProto.BOOL), whole(n) != 0)
    yield Case("f64 by f32", through(x.astype("f8") / 7, TensorProto.FLOAT, TensorProto.DOUBLE), x / 7)
    yield Case("i64 by i8", through(integers, TensorProto.INT8, TensorProto.INT64), integers.astype("i1"))
    yield Case("i64 by f32", through(integers, TensorProto.FLOAT, TensorProto.INT64), integers.astype("f4"))
    rounded, identity = through(x, TensorProto.FLOAT16), np.eye(n, dtype="f4")
    yield Case("before a product", op("MatMul", rounded, identity), x.astype("f2"))
    yield Case("as a weight", op("MatMul", np.eye(2, dtype="f4"), rounded), x.astype("f2"))
    yield Case("after a product", through(op("MatMul", x, identity), TensorProto.FLOAT16), x.astype("f2"))
    yield Case("before a reduction", op("ReduceMax", rounded, [0], keepdims=0), x.astype("f2").max(0))


def illegal_fusion(n):
    x, edges = -1 - np.abs(whole(1, 1, n)), [0, 0, 1, 0, 0, 1]

    def pairs(fill=0, **how):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1)], **(how or {"constant_values": fill}))
        return np.stack([padded[..., :-1], padded[..., 1:]])

    w, zeros = np.ones((1, 1, 2), "f4"), op("Pad", x, edges)
    yield Case(
        "MaxPool of i8", op("MaxPool", op("Pad", x.astype("i1"), edges), kernel_shape=[2]), pairs().max(0)
    )
    yield Case("AveragePool", op("AveragePool", zeros, kernel_shape=[2]), pairs().mean(0))
    yield Case("Conv after a value", op("Conv", op("Pad", x, edges, f32(3)), w), pairs(3).sum(0))
    yield Case(
        "Conv after a mirror", op("Conv", op("Pad", x, edges, mode="edge"), w), pairs(mode="edge").sum(0)
    )
    yield Case("Add before padding", op("Conv", op("Add", x, f32(5)), w, pads=[1, 1]), (pairs(-5) + 5).sum(0))
    yield Case("Add after padding", op("Conv", op("Add", zeros, f32(5)), w), (pairs() + 5).sum(0))
    twice = op("Pad", op("Pad", x[0, 0], [-1, 1], f32(7)), [1, 1])
    yield Case("two paddings", twice, [0, *x[0, 0, 1:], 7, 0])
    yield Case("ReduceMax", op("ReduceMax", zeros, [2]), [[[0]]])


def illegal_rewrite(n):
    a, b, cube = whole(n, n), whole(n, n, seed=1), whole(3, 3, 3)
    yield Case("on the right", op("MatMul", a, op("Transpose", b, perm=[0, 1])), a @ b)
    yield Case("beside transA", op("Gemm", op("Transpose", a), b, transA=1), a @ b)
    yield Case(
        "of the batch", op("MatMul", op("Transpose", cube, perm=[1, 0, 2]), cube), cube.swapaxes(0, 1) @ cube
    )
    turned = op("Transpose", cube, perm=[1, 2, 0])
    yield Case("twice is not undone", op("Transpose", turned, perm=[1, 2, 0]), cube.transpose(2, 0, 1))
    yield Case("past a broadcast", op("Add", op("Transpose", a), b[0]), a.T + b[0])
    yield Case("times one stretches", op("Mul", a[0], np.ones((2, 1), "f4")), [a[0]] * 2)
    quotient = op("Div", op("MatMul", 41 * a, b), f32(41))
    yield Case("a quotient that is whole", op("Floor", quotient), a @ b)
    yield Case("no reassociation", op("Sub", op("Add", a / 8, f32(2**24)), f32(2**24)), a / 8 + 2**24 - 2**24)


KINDS = [
    *(negative_index, negative_step, empty_tensor, folding, nan_lost, edge_window, resize_coordinates, opset),
    *(ignored_attribute, run_time_shape, narrow_accumulator, unstable_formula, masked_attention, ties),
    *(dropped_cast, illegal_fusion, illegal_rewrite),
]


@pytest.mark.one_in(3)
@neighbours(KINDS)
def test_onnx(cases, target, forms):
    check_cases(cases(), target, forms)
