"""Seeded random ONNX models. ONNX Runtime runs each new node, and one that it refuses is left out."""

from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as refusals
from support.onnx_models import i64, make_model, node, random, run_onnxruntime

SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31]
TYPES = [*[np.float32] * 8, np.float64, np.int64, np.int32, np.int8, np.uint8, np.bool_]
MAX_ELEMENTS = 20000
END = 2**63 - 1
DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3}


@dataclass
class Value:
    name: str
    arrays: list
    """One for each run."""
    is_exact: bool = True
    scale: float = 1
    """The largest magnitude on the way to it, which its rounding error follows."""

    def __post_init__(self):
        self.dtype, self.rank = self.arrays[0].dtype, self.arrays[0].ndim
        self.is_float = self.dtype.kind == "f"
        self.sizes = list(zip(*(array.shape for array in self.arrays), strict=True))
        self.shape = [each[0] if len(set(each)) == 1 else None for each in self.sizes]


@dataclass
class Recipe:
    name: str
    steps: list
    """Each is a function of the model, a `Value` and a `Random`, and gives a new value or None."""
    types: list = field(default_factory=lambda: [np.float32])
    precisions: tuple = (None,)


class RandomModel:
    def __init__(self, chance, recipe):
        self.chance, self.nodes, self.constants = chance, [], {}
        self.precision = chance.choice(recipe.precisions)
        self.opset = chance.choice([18, 19, 20, 21, 22])
        rank, dtype = chance.choice([1, 2, 2, 3, 3, 4, 4]), chance.choice(recipe.types)
        options = SIZES[: {3: -1, 4: 7}.get(rank)]
        sizes = [
            chance.sample([0, *options, *options[1:]], 3)
            if chance.random() < 0.25
            else [chance.choice(options)] * 3
            for _ in range(rank)
        ]
        self.inputs = [
            Value(f"x{n}", [random(*shape, dtype=dtype, seed=n) for shape in zip(*sizes, strict=True)])
            for n in range(2)
        ]
        self.values = list(self.inputs)
        length = len(self.values) + chance.randint(2, 10)
        for _ in takewhile(lambda _: len(self.values) < length, range(40)):
            x = chance.choice(self.values[-2:] if chance.random() < 0.8 else self.values)
            try:
                result = chance.choice(recipe.steps)(self, x, chance)
            except _Unsuitable:
                continue
            self.values += [result] if result and result.rank in range(1, 6) else []
        last = self.add("Identity", self.values[-1])
        self.outputs = [last, *(each for each in self.values[2:] if chance.random() < 0.2)]
        declared = [f"n{axis}" if n is None else n for axis, n in enumerate(self.inputs[0].shape)]
        self.proto = self._model(
            self.nodes,
            {each.name: each.arrays[0] for each in self.inputs},
            self.constants,
            outputs=[each.name for each in self.outputs],
            shapes={each.name: declared for each in self.inputs},
        )

    def _model(self, *parts, **options):
        model = make_model(*parts, **options, opset=self.opset)
        model.opset_import.extend(helper.make_opsetid(*each) for each in DOMAINS.items())
        return model

    def add(self, op, *operands, exact=True, outputs=1, chosen=None, reads=(), **attributes):
        """An operand is a `Value`, an array or integers to store, or None. Gives one of the outputs.

        `reads` has the values that a subgraph takes from around it.
        """
        number = len(self.nodes)
        names = [
            "" if each is None else each.name if isinstance(each, Value) else f"c{number}_{place}"
            for place, each in enumerate(operands)
        ]
        given = {name: each for name, each in zip(names, operands, strict=True) if name}
        values = [each for each in (*given.values(), *reads) if isinstance(each, Value)]
        stored = {
            name: each if isinstance(each, np.ndarray) else i64(each)
            for name, each in given.items()
            if not isinstance(each, Value)
        }
        (domain, _, op), results = op.rpartition("."), [f"v{number}_{n}" for n in range(outputs)]
        new = helper.make_node(op, names, results, f"node{number}", domain=domain, **attributes)
        chosen, arrays = self.chance.randrange(outputs) if chosen is None else chosen, []
        for run in range(3):
            feeds = {each.name: each.arrays[run] for each in values}
            try:
                arrays.append(run_onnxruntime(self._model([new], feeds, stored), feeds)[chosen])
            except (
                refusals.Fail,
                refusals.InvalidArgument,
                refusals.InvalidGraph,
                refusals.NotImplemented,
                refusals.RuntimeException,
            ):
                raise _Unsuitable from None
        # Beyond this, integers overflow, which the standard leaves open.
        largest = np.max([np.abs(each.astype(np.float64)).max(initial=0) for each in arrays])
        need(max(each.size for each in arrays) <= MAX_ELEMENTS and largest < 1e4)
        self.nodes.append(new)
        self.constants |= stored
        is_float = arrays[0].dtype.kind == "f"
        is_exact = not is_float or (exact and all(each.is_exact for each in values))
        return Value(
            results[chosen], arrays, is_exact, max(1, largest * is_float, *(each.scale for each in values))
        )

    def random(self, x, *shape, scale=1):
        values = np.asarray(random(*shape, dtype=x.dtype, seed=self.chance.randrange(99)))
        return np.asarray(values * scale, x.dtype) if x.is_float else values

    def partner(self, x):
        """An earlier value or a constant that broadcasts with it."""
        if self.chance.random() < 0.4:
            shape = [n if n and self.chance.random() < 0.6 else 1 for n in x.shape]
            return self.random(x, *shape[self.chance.randint(0, x.rank) :])

        def fits(other):
            pairs = zip(other.sizes[::-1], x.sizes[::-1], strict=False)
            return other.dtype == x.dtype and all(a == b or (1, 1, 1) in (a, b) for a, b in pairs)

        return self.chance.choice(list(filter(fits, self.values)))


class _Unsuitable(Exception):
    pass


def need(condition):
    if not condition:
        raise _Unsuitable


def is_filled(x):
    """ONNX Runtime gives many ops' results on an empty tensor a wrong shape, or leaves them unwritten."""
    return all(each.size for each in x.arrays)


def _axis(x, chance):
    return chance.randrange(-x.rank, x.rank)


def _unary(model, x, chance):
    if x.dtype == np.bool_:
        return model.add("Not", x)
    if x.is_exact and chance.random() < 0.3:
        return model.add(chance.choice(["Sign", "Floor", "Ceil", "Round", "BitwiseNot"]), x)
    if chance.random() < 0.3:
        return model.add(chance.choice(["Abs", "Neg", "Relu"]), x)
    ops = "Tanh Sigmoid Erf Softplus Softsign Elu Selu LeakyRelu HardSigmoid HardSwish Gelu Mish Sin Atan"
    return model.add(chance.choice(ops.split()), x, exact=False)


def _binary(model, x, chance):
    op = chance.choice(["And", "Xor"] if x.dtype == np.bool_ else ["Add", "Add", "Sub", "Mul", "Max", "Min"])
    return model.add(op, *chance.sample([x, model.partner(x)], 2), exact=False)


def _divide(model, x, chance):
    divisor = np.array(chance.choice([2, 3, 7, -3])).astype(x.dtype)
    if x.is_exact and chance.random() < 0.5:
        return model.add("Mod", x, divisor, fmod=int(x.is_float or chance.random() < 0.5))
    return model.add("Div", x, divisor, exact=False)


def _where(model, x, chance):
    need(x.is_exact)
    op = chance.choice(["Less", "Greater", "Equal", "LessOrEqual"])
    return model.add("Where", model.add(op, x, model.random(x)), x, model.partner(x))


def _cast(model, x, chance):
    dtype = np.dtype(chance.choice(TYPES))
    need(dtype.kind == "f" or not x.is_float or (x.is_exact and x.scale < 127 and dtype.kind != "u"))
    return model.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def _transpose(model, x, chance):
    return model.add("Transpose", x, perm=chance.sample(range(x.rank), x.rank))


def _reshape(model, x, chance):
    axis = chance.randrange(x.rank)
    match chance.randrange(4):
        case 0:
            return model.add("Flatten", x, axis=axis)
        case 1:
            return model.add("Squeeze" if x.shape[axis] == 1 else "Unsqueeze", x, [axis])
    need(is_filled(x))
    if chance.random() < 0.5:
        return model.add("Reshape", x, [*[0] * axis, chance.choice([1, 2, 4]), -1])
    return model.add("Reshape", x, model.add("Concat", [-1], model.add("Shape", x, start=axis), axis=0))


def _slice(model, x, chance):
    step = chance.choice([1, 1, 2, 3, -1, -2])
    first, last = chance.choice([0, 0, 1, 2, -5, -END]), chance.choice([END, END, -1, 3, 9])
    need(step > 0 or is_filled(x))
    ends = (first, last) if step > 0 else (last, first)
    return model.add("Slice", x, *([each] for each in (*ends, _axis(x, chance), step)))


def _split(model, x, chance):
    axis, parts = _axis(x, chance), chance.randint(2, 3)
    return model.add("Split", x, outputs=parts, num_outputs=parts, axis=axis)


def _concat(model, x, chance):
    axis = chance.randrange(x.rank)

    def others(value):
        return value.dtype, value.rank, value.sizes[:axis], value.sizes[axis + 1 :]

    fitting = [each for each in model.values if others(each) == others(x)]
    return model.add("Concat", *chance.choices(fitting, k=chance.randint(1, 2)), x, axis=axis)


def _pad(model, x, chance):
    mode = chance.choice(["constant", "constant", "reflect", "edge", "wrap"][: 4 + (model.opset > 18)])
    need(is_filled(x))
    pads = [chance.choice([0, 0, 1, 2]) for _ in range(2 * x.rank)]
    return model.add("Pad", x, pads, model.random(x) if mode == "constant" else None, mode=mode)


def _repeat(model, x, chance):
    if chance.random() < 0.5:
        return model.add("Tile", x, [chance.choice([1, 1, 2, 3]) for _ in x.shape])
    return model.add("Expand", x, [2, *(chance.choice([1, 5]) if n == 1 else 1 for n in x.shape)])


def _gather(model, x, chance):
    axis = _axis(x, chance)
    need(size := min(x.sizes[axis]))
    generator = np.random.default_rng(chance.randrange(99))
    if chance.random() < 0.6:
        indices = generator.integers(-size, size, chance.choice([(), (1,), (7,), (2, 3)]))
        return model.add("Gather", x, np.asarray(indices), axis=axis)
    need(is_filled(x))
    indices = generator.integers(-size, size, [chance.randint(1, min(each)) for each in x.sizes])
    if chance.random() < 0.5:
        return model.add("GatherElements", x, indices, axis=axis)
    updates, kind = model.random(x, *indices.shape), chance.choice(["add", "max"])
    return model.add("ScatterElements", x, indices, updates, axis=axis, reduction=kind, exact=False)


def _reduce(model, x, chance):
    need(is_filled(x))
    op = chance.choice(["Sum", "Max", "Min", "L1", *["Mean", "L2", "LogSumExp", "SumSquare"] * x.is_float])
    axes = chance.sample(range(-x.rank, 0), chance.randint(1, min(x.rank, 2)))
    return model.add(f"Reduce{op}", x, axes, keepdims=chance.randint(0, 1), exact=False)


def _along(model, x, chance):
    axis, flag = _axis(x, chance), chance.randint(0, 1)
    need(is_filled(x))
    match chance.randrange(5):
        case 0:
            return model.add("CumSum", x, axis, exclusive=flag, reverse=chance.randint(0, 1), exact=False)
        case 1 if x.is_exact:
            return model.add(chance.choice(["ArgMax", "ArgMin"]), x, axis=axis, select_last_index=flag)
        case 2 if x.is_exact:
            count = chance.randint(1, min(x.sizes[axis]))
            return model.add("TopK", x, [count], axis=axis, largest=flag, outputs=2)
        case 3:
            return model.add("Trilu", x, chance.randint(-2, 2), upper=flag)
    return model.add(chance.choice(["Softmax", "LogSoftmax"]), x, axis=axis, exact=False)


def _find(model, x, chance):
    """Sizes that depend on the data."""
    need(x.is_exact and is_filled(x))
    condition = model.add("Greater", x, model.random(x))
    need(any(each.sum() != 1 for each in condition.arrays))  # A symbolic 1 is refused where it would stretch.
    if chance.random() < 0.5:
        return model.add("Compress", x, model.add("Reshape", condition, [-1]))
    return model.add("GatherND", x, model.add("Transpose", model.add("NonZero", condition)))


def _normalize(model, x, chance):
    need(x.is_float and is_filled(x) and x.rank > 1)
    op = chance.choice(["Layer", "Instance", "Batch", *["Group"] * (model.opset > 20)])
    need(size := x.shape[-1 if op == "Layer" else 1])
    statistics = [model.random(x, size), np.abs(model.random(x, size))] * (op == "Batch")
    operands = model.random(x, size), model.random(x, size), *statistics
    groups = {"num_groups": chance.choice(divisors(size))} if op == "Group" else {}
    return model.add(f"{op}Normalization", x, *operands, epsilon=0.1, exact=False, **groups)


def _transform(model, x, chance):
    need(x.is_float and is_filled(x) and model.opset > 19)
    signal = x if x.shape[-1] == 2 and x.rank > 1 else model.add("Unsqueeze", x, [-1])
    length = chance.choice([None, None, 1, 6, 12, 37, 64, 100, 134, 243, 400])
    axis, form = chance.randrange(signal.rank - 1), chance.choice(["inverse", "onesided"])
    flag = chance.randint(0, 1) * (form == "inverse" or signal is not x)
    result = model.add("DFT", signal, length, axis, exact=False, **{form: flag})
    fft = (np.fft.ifft if form == "inverse" else np.fft.rfft) if flag else np.fft.fft
    # ONNX Runtime is off by 1e-4 at lengths that are no power of two, so NumPy gives the numbers.
    for given, array in zip(signal.arrays, result.arrays, strict=True):
        spectrum = fft(given.astype(float) @ [1, 1j][: given.shape[-1]], length, axis)
        array[...] = np.stack([spectrum.real, spectrum.imag], -1)
    return result


def _control(model, x, chance):
    """The data decides a branch, or how often a loop runs. Its rows may be collected."""
    need(x.is_float and x.is_exact and is_filled(x))
    positive = model.add("Cast", model.add("Greater", x, model.random(x)), to=TensorProto.INT64)
    count = model.add("Mod", model.add("ReduceSum", positive, keepdims=0), 3)
    name, axis = f"inner{len(model.nodes)}", _axis(x, chance)

    def body(inputs, *nodes):
        made = [node(op, *(each.replace("$", name) for each in ends), **more) for op, *ends, more in nodes]
        return helper.make_graph(made, name, inputs, [ValueInfoProto(name=n.output[0]) for n in made])

    if chance.random() < 0.4:
        changed = body([], ("Concat", f"{x.name} {x.name}", "$a", {"axis": axis}))
        other = body([], (chance.choice(["Neg", "Abs"]), x.name, "$b", {}))
        condition = model.add("Greater", count, 0)
        return model.add("If", condition, then_branch=changed, else_branch=other, reads=[x])
    types = TensorProto.INT64, TensorProto.BOOL, helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = map(helper.make_tensor_value_info, (name + each for each in "icx"), types, ([], [], None))
    step = chance.choice(
        [("Sub", f"{x.name} $x", "$y", {}), ("Concat", f"$x {x.name}", "$y", {"axis": axis})]
    )
    loop = body(list(inputs), ("Identity", "$c", "$d", {}), step, ("Mul", f"{x.name} {x.name}", "$z", {}))
    count = model.add("Add", count, 1)  # ONNX Runtime cannot tell the shape of no rows.
    return model.add("Loop", count, np.array(True), x, body=loop, outputs=2, exact=False, reads=[x])


def _multiply(model, x, chance):
    need(is_filled(x))
    depth, columns = x.shape[-1], chance.choice([*SIZES, 130])
    if not depth or chance.random() < 0.3:
        need(x.rank > 1)
        return model.add(
            "Einsum", x, x, equation=chance.choice(["...ik,...jk->...ij", "...ki,...kj->...ji"]), exact=False
        )
    weights = model.random(x, depth, columns, scale=depth**-0.5)
    if x.rank == 2 and x.is_float and chance.random() < 0.5:
        return model.add(
            "Gemm", x, weights.T, model.random(x, columns), transB=1, alpha=0.5, beta=2.0, exact=False
        )
    return model.add("MatMulInteger" if x.dtype.itemsize == 1 else "MatMul", x, weights, exact=False)


def divisors(size):
    return [n for n in range(1, size + 1) if size % n == 0]


def window(x, chance, dilations=(1, 1, 2)):
    """The attributes of one that fits the images `x`."""
    need(x.rank > 2 and is_filled(x) and x.shape[1])
    gaps = [chance.choice(dilations) for _ in x.sizes[2:]]
    taps = [
        chance.randint(1, min(3, (min(n) - 1) // gap + 1)) for n, gap in zip(x.sizes[2:], gaps, strict=True)
    ]
    return {
        "kernel_shape": taps,
        "strides": [chance.choice([1, 1, 2]) for _ in taps],
        "pads": [chance.randrange(n) for n in taps * 2],
    } | ({"dilations": gaps} if max(gaps) > 1 else {})


def _slide(model, x, chance):
    need(x.is_float)
    op, flag = (
        chance.choice(["Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
        chance.randint(0, 1),
    )
    if op.endswith("Pool"):
        extra = {"count_include_pad": chance.randint(0, 1)} if op == "AveragePool" else {}
        return model.add(op, x, ceil_mode=flag, exact=op == "MaxPool", **window(x, chance, [1]), **extra)
    options, channels = window(x, chance), x.shape[1]
    group = chance.choice([1, *divisors(channels)])
    filters = chance.choice([1, 2, 3, 17] if group == 1 else [1, 2, 9])
    shape = (group * filters, channels // group) if op == "Conv" else (channels, filters)
    weights = model.random(x, *shape, *options["kernel_shape"], scale=0.3)
    if op == "ConvTranspose":
        options["output_padding"] = [chance.randrange(n) for n in options["strides"]]
    bias = model.random(x, group * filters) if flag else None
    return model.add(op, x, weights, bias, group=group, exact=False, **options)


def _resize(model, x, chance):
    need(x.rank == 4 and x.is_float and is_filled(x))
    scales = np.array([1, 1, chance.choice([1, 2, 4]), chance.choice([0.5, 2])], np.float32)
    mapping = chance.choice(["half_pixel", "asymmetric"])
    mode = chance.choice(["nearest", "linear"])
    return model.add(
        "Resize", x, None, scales, mode=mode, coordinate_transformation_mode=mapping, exact=False
    )


VIEWS = [_transpose, _reshape, _reshape, _slice, _split, _concat, _pad, _repeat]
"""They keep every value as it is."""
STEPS = [
    *VIEWS,
    *[_unary, _binary, _binary, _divide, _where, _cast, _gather, _control, _transform],
    *[_reduce, _along, _along, _find, _normalize, _multiply, _multiply, _slide, _slide, _slide, _resize],
]
STANDARD = Recipe("onnx", STEPS, TYPES)
