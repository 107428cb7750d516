"""Steps for random ONNX models with narrow arithmetic.

A rounding that goes the other way would hide a fault of that size. So scales are powers of two, which keeps
every sum exact and makes ties common, and a `precision` gets operands that it can hold.
"""

import ml_dtypes
import numpy as np
from support.random_graphs import on_byte_steps
from support.random_onnx import VIEWS, Recipe, divisors, is_filled, need, window

BYTES = [np.uint8, np.int8]
WIDTHS = [1, 3, 8, 17, 32, 32, 33, 64, 96, 130, 256]


def _generator(chance):
    return np.random.default_rng(chance.randrange(99))


def _zero(chance, dtype, *shape):
    """Even, because ONNX Runtime's QLinearAdd adds it before it rounds."""
    offsets = _generator(chance).integers(-20, 20, shape) * 2 * chance.randint(0, 1)
    return np.asarray(offsets + chance.choice([128, 128, 40]) * (dtype is np.uint8), dtype)


def _step(x, chance, dtype=None):
    """A scale and a zero point, under which some of `x` may saturate."""
    spread = max(np.abs(each).max(initial=1e-2) for each in x.arrays)
    scale = 2.0 ** (np.ceil(np.log2(spread)) - chance.randint(5, 8))
    return np.array(scale, np.float32), _zero(chance, dtype or chance.choice(BYTES))


def _codes(model, x, chance, dtype=None):
    need(x.is_float and x.is_exact and is_filled(x))
    step = _step(x, chance, dtype)
    return model.add("QuantizeLinear", x, *step), *step


def _rounded(model, x, chance):
    return model.add("DequantizeLinear", *_codes(model, x, chance))


def _weights(chance, shape, axis, most=127):
    """Codes, and scales and zero points for the whole or for each index of the axis."""
    dtype, generator = chance.choice(BYTES), _generator(chance)
    each = chance.choice([(), (shape[axis],)])
    codes = generator.integers(-most - 1, most + 1, shape) + 128 * (dtype is np.uint8)
    depth = int(np.prod(shape)) // shape[axis]
    scales = np.asarray(2.0 ** -(generator.integers(5, 8, each) + depth.bit_length() // 2), np.float32)
    return codes.astype(dtype), scales, _zero(chance, dtype, *each)


def _filters(x, chance):
    options, group = window(x, chance), chance.choice([1, 1, *divisors(x.shape[1])])
    count = group * chance.choice(WIDTHS[:8] if group == 1 else [1, 1, 2, 9])
    return (count, x.shape[1] // group, *options["kernel_shape"]), options | {"group": group}


def _matrix(x, chance):
    need(x.shape[-1] and x.shape[-1] <= 256 and is_filled(x))  # Deeper sums would not be exact in f32.
    return x.shape[-1], chance.choice(WIDTHS)


def _layer(model, x, chance):
    """The QDQ form, or its weights alone. A bias, a residual and an activation may follow."""
    is_image = x.rank > 2 and chance.random() < 0.6
    shape, options = _filters(x, chance) if is_image else (_matrix(x, chance), {})
    need(np.prod(shape[1:]) <= 300)
    axis = 0 if is_image else 1
    (codes, scale, zero), stored = _codes(model, x, chance), _weights(chance, shape, axis)
    has_codes = chance.random() < 0.8
    x = model.add("DequantizeLinear", codes, scale, zero) if has_codes else x
    weights = model.add("DequantizeLinear", *stored, axis=axis)
    steps = _generator(chance).integers(-3000, 3000, shape[axis]).astype(np.int32)
    bias = model.add("DequantizeLinear", steps, np.asarray(scale * stored[1]), axis=0)
    if is_image:
        y = model.add("Conv", x, weights, chance.choice([bias, None]), exact=has_codes, **options)
    else:
        y = model.add("Add", model.add("MatMul", x, weights, exact=has_codes), bias)
    y = model.add("Add", y, x) if y.sizes == x.sizes else y
    y = model.add("Relu", y) if chance.random() < 0.5 else y
    return _rounded(model, y, chance) if has_codes else y


def _operator(model, x, chance):
    """The operator form. Without VNNI, ONNX Runtime saturates on weights of more than 7 bits."""
    dtype = chance.choice(BYTES)
    given = _codes(model, x, chance, dtype)
    result = _step(x, chance, dtype)
    match chance.randrange(4):
        case 0:
            shape, options = _filters(x, chance)
            bias = _generator(chance).integers(-3000, 3000, shape[0]).astype(np.int32)
            codes, scales, zeros = _weights(chance, shape, 0, 63)
            stored = codes, scales, np.full_like(zeros, zeros.flat[0])  # ONNX Runtime takes no others.
            y = model.add("QLinearConv", *given, *stored, *result, chance.choice([bias, None]), **options)
        case 1:
            y = model.add("QLinearMatMul", *given, *_weights(chance, _matrix(x, chance), 1, 63), *result)
        case 2:
            other = chance.choice([each for each in model.values if each.sizes == x.sizes])
            op = chance.choice(["com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"])
            y = model.add(op, *given, *_codes(model, other, chance, dtype), *result)
        case 3:
            again = _codes(model, x, chance, dtype)
            y = model.add(
                "com.microsoft.QLinearConcat", *result, *given, *again, axis=chance.randrange(x.rank)
            )
    return model.add("DequantizeLinear", y, *result)


def _dynamic(model, x, chance):
    need(x.is_float and x.is_exact)
    codes, scales, zeros = _weights(chance, shape := _matrix(x, chance), 1, 63)
    bias = chance.choice([None, model.random(x, shape[1])])
    return model.add("com.microsoft.DynamicQuantizeMatMul", x, codes, scales, zeros, bias, exact=False)


def _few_bits(model, x, chance):
    need(x.is_float and is_filled(x) and (depth := x.shape[-1]))
    columns, bits, block = (
        chance.choice(WIDTHS),
        chance.choice([2, 4, 4, 8]),
        chance.choice([16, 32, 32, 128]),
    )
    blocks, generator = -(-depth // block), _generator(chance)
    codes = generator.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = model.random(x, columns, blocks, scale=2.0**-bits / depth**0.5)
    zeros = generator.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    operands = (
        codes,
        scales,
        chance.choice([None, zeros]),
        None,
        chance.choice([None, model.random(x, columns)]),
    )
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    if x.is_exact and chance.random() < 0.4:  # Signs lose nothing in 8 bits.
        x, sizes = model.add("Sign", x), sizes | {"accuracy_level": 4}
    return model.add("com.microsoft.MatMulNBits", x, *operands, exact=False, **sizes)


def _blocks(model, x, chance):
    """Weights of 4 or 8 bits, with scales for blocks along either axis, or for each index of it."""
    need(x.is_float and model.opset > 20)
    is_image = x.rank > 2 and chance.random() < 0.4
    shape, options = _filters(x, chance) if is_image else (_matrix(x, chance), {})
    axis, block = chance.randint(0, 1), chance.choice([0, 7, 16, 32, 64])
    each = [-(-n // block) if a == axis else n for a, n in enumerate(shape)] if block else [shape[axis]]
    dtype = chance.choice([*BYTES, ml_dtypes.int4, ml_dtypes.uint4])
    limits, generator = ml_dtypes.iinfo(dtype), _generator(chance)
    codes, zeros = (generator.integers(limits.min, limits.max + 1, n).astype(dtype) for n in (shape, each))
    operands = codes, model.random(x, *each, scale=0.1 / limits.max), chance.choice([zeros, None])
    weights = model.add("DequantizeLinear", *operands, axis=axis, block_size=block)
    return model.add("Conv" if is_image else "MatMul", x, weights, exact=False, **options)


def _pool(model, x, chance):
    codes, *step = _codes(model, x, chance)
    pooled = model.add("MaxPool", model.add("DequantizeLinear", codes, *step), **window(x, chance, [1]))
    return model.add("DequantizeLinear", model.add("QuantizeLinear", pooled, *step), *step)


def _lossless(chance, depth, columns, in_four_bits):
    """Neighbours along the depth have other signs, so that no pair of them widens a column's scale."""
    generator = _generator(chance)
    if not in_four_bits:
        values = np.abs(generator.standard_normal((depth, columns), np.float32))
        return on_byte_steps(values * np.resize(np.float32([1, -1]), (depth, 1)))
    codes = generator.integers(-7, 8, (depth, columns))
    codes[::32] = -8
    scales = 2.0 ** -generator.integers(5, 8, (depth // 32 + 1, columns))
    return (codes * scales.repeat(32, 0)[:depth]).astype(np.float32)


def _narrowed(model, x, chance):
    """Activations of -1, 0 and 2 are whole steps of any row. No result lies at the thresholds."""
    need(x.is_float and is_filled(x) and sum(each.op_type == "Where" for each in model.nodes) < 12)
    low, high, *levels = (np.array(each, np.float32) for each in (-1 / 3, 1 / 3, -1, 0, 2))
    upper = model.add("Where", model.add("Greater", x, high), levels[2], levels[1])
    x = model.add("Where", model.add("Less", x, low), levels[0], upper)
    x = model.add("Relu", x) if chance.random() < 0.3 else x
    if x.rank < 3 or chance.random() < 0.4:
        need(x.shape[-1])
        weights = _lossless(chance, x.shape[-1], chance.choice(WIDTHS), model.precision == "w4")
        return model.add("MatMul", x, weights)
    (count, channels, *taps), options = _filters(x, chance)
    weights = _lossless(chance, channels * np.prod(taps), count, model.precision == "w4" and max(taps) == 1)
    return model.add(
        "Conv", x, np.moveaxis(weights.reshape(*taps, channels, count), (-1, -2), (0, 1)), **options
    )


_STEPS = [*[_layer] * 8, *[_operator] * 5, *[_pool, _few_bits, _blocks] * 2, _rounded, _dynamic]
QUANTISED = Recipe("quantised", [*VIEWS, *_STEPS])
NARROWED = Recipe(
    "narrowed", [*VIEWS, *[_narrowed] * 10], precisions=("int8", "int8", "w4", "w4", "w8", "bf16", "f16")
)
