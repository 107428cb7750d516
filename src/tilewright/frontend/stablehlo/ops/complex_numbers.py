"""Ops on complex values, which are pairs of real tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilewright.frontend.stablehlo.bodies import plain_kinds
from tilewright.frontend.stablehlo.ops import control
from tilewright.frontend.stablehlo.program import Block, Declared, Op, Value, leaves
from tilewright.frontend.stablehlo.registry import DEFINITIONS, Ints, Node, declared, hlo_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import complex_functions as functions
from tilewright.ir.composites import fourier
from tilewright.ir.composites.complex_numbers import Complex, choose
from tilewright.ir.composites.linear_algebra.elements import parts
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.tensor import Tensor

Number = Tensor | Complex
PARTS = ("real", "imag")
MOVES = (
    "broadcast",
    "broadcast_in_dim",
    "concatenate",
    "dynamic_broadcast_in_dim",
    "dynamic_gather",
    "dynamic_pad",
    "dynamic_reshape",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "pad",
    "real_dynamic_slice",
    "reshape",
    "reverse",
    "slice",
    "transpose",
)


def _power(z: Complex, exponent: Complex) -> Complex:
    """Anything to the power of 0 is 1."""
    is_zero = equal(exponent.real, 0) & equal(exponent.imag, 0)
    return choose(is_zero, Complex.of(z.builder.scalar(1, z.dtype)), functions.power(z, exponent))


def _maximum(z: Complex, w: Complex) -> Complex:
    return choose(_is_less(z, w), w, z)


def _minimum(z: Complex, w: Complex) -> Complex:
    return choose(_is_less(w, z), w, z)


def _atan2(y: Complex, x: Complex) -> Complex:
    return functions.log((x + y.turned(1)) / functions.sqrt(x * x + y * y)).turned(-1)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    "abs": Complex.__abs__,
    "atan2": _atan2,
    "clamp": lambda low, z, high: _minimum(_maximum(z, low), high),
    "complex": Complex,
    "cosine": functions.cos,
    "divide": Complex.__truediv__,
    "exponential": functions.exp,
    "exponential_minus_one": functions.exp_minus_one,
    "imag": lambda z: z.imag,
    "log": functions.log,
    "log_plus_one": functions.log_one_plus,
    "logistic": lambda z: functions.reciprocal(functions.exp(-z).shifted(1)),
    "maximum": _maximum,
    "minimum": _minimum,
    "multiply": Complex.__mul__,
    "power": _power,
    "real": lambda z: z.real,
    "rsqrt": lambda z: functions.reciprocal(functions.sqrt(z)),
    "sign": functions.sign,
    "sine": functions.sin,
    "sqrt": functions.sqrt,
    "tan": functions.tan,
    "tanh": functions.tanh,
    "chlo.conj": Complex.conjugate,
    "chlo.square": lambda z: z * z,
    **{f"chlo.{name}": getattr(functions, name) for name in ("acos", "asin", "atan", "tan")},
    **{f"chlo.{name}": getattr(functions, name) for name in ("acosh", "asinh", "atanh", "cosh", "sinh")},
}

for _name, _function in FUNCTIONS.items():
    hlo_op(_name, elementwise=True, on_complex=True)(_function)
for _name in ("tuple", "get_tuple_element", *control.ANNOTATIONS):
    hlo_op(_name, elementwise=True, on_complex=True)(DEFINITIONS[_name].function)


def _on_reals(operands: Sequence[Any], node: Node, attributes: dict[str, Any]) -> Any:
    definition = DEFINITIONS[node.op.name]
    return definition.function(
        *operands, **attributes, **{"node": node} if "node" in definition.keywords else {}
    )


@hlo_op(*MOVES, on_complex=True)
@hlo_op("add", "negate", "select", "subtract", elementwise=True, on_complex=True)
def on_each_part(*operands: Number, node: Node, **attributes: Any) -> Complex:
    results = (_on_reals([getattr(x, part, x) for x in operands], node, attributes) for part in PARTS)
    return Complex(*(each[0] if isinstance(each, list) else each for each in results))


@hlo_op("dot", "dot_general", "convolution", "dynamic_conv", on_complex=True)
def product(left: Number, right: Number, *others: Tensor, node: Node, **attributes: Any) -> Complex:
    def times(x: Tensor, y: Tensor) -> Any:
        return _on_reals([x, y, *others], node, attributes)

    return Complex.of(left).product(Complex.of(right), times)


@hlo_op("iota", "dynamic_iota", "@AllocateBuffer", on_complex=True)
def without_imaginary_part(*sizes: Tensor, node: Node, **attributes: Any) -> Complex:
    return Complex.of(_on_reals(sizes, node, attributes))


@hlo_op("get_dimension_size", on_complex=True)
def get_dimension_size(z: Complex, *, node: Node, dimension: int) -> Tensor:
    return z.builder.scalar(z.shape[dimension], node.dtype)


@hlo_op("constant", "chlo.constant", "arith.constant", on_complex=True)
def constant(*, node: Node, value: p.Primitive) -> Complex:
    return Complex.from_pairs(node.builder.apply(value)).map(lambda part: part.broadcast_to(node.shape))


def _is_less(z: Complex, w: Complex) -> Tensor:
    return (z.real < w.real) | (equal(z.real, w.real) & (z.imag < w.imag))


@hlo_op("compare", elementwise=True, on_complex=True)
def compare(z: Complex, w: Complex, *, comparison_direction: str, compare_type: str = "NOTYPE") -> Tensor:
    """The order is lexicographic."""
    same = equal(z.real, w.real) & equal(z.imag, w.imag)
    if comparison_direction in ("EQ", "NE"):
        return same if comparison_direction == "EQ" else ~same
    strictly = _is_less(z, w) if comparison_direction[0] == "L" else _is_less(w, z)
    return strictly if comparison_direction[1] == "T" else strictly | same


@hlo_op("convert", elementwise=True, on_complex=True)
def convert(x: Number, *, node: Node) -> Number:
    return (
        Complex.of(x).cast(node.dtype)
        if _is_complex(node.op.results[0])
        else Complex.of(x).real.cast(node.dtype)
    )


@hlo_op("fft", on_complex=True)
def fft(x: Number, *, fft_type: str, fft_length: Ints) -> Number:
    axes, count = range(x.rank - len(fft_length), x.rank), math.prod(fft_length)
    if fft_type == "IRFFT":
        return fourier.real_signal(Complex.of(x), axes, fft_length[-1]) / count
    if fft_type == "IFFT":
        return fourier.spectrum(x, axes, sign=1).map(lambda part: part / count)
    return fourier.spectrum(x, axes, onesided=fft_type == "RFFT")


def _is_complex(value: Value) -> bool:
    found = any(isinstance(type, Declared) and type.is_complex for type in leaves(value.type))
    return found and declared(value).is_complex


def _halves(value: Value) -> list[Value]:
    return (
        [Value(replace(declared(value), is_complex=False)) for _ in PARTS] if _is_complex(value) else [value]
    )


def _of_parts(block: Block, in_pairs: bool) -> Block:
    """The same block, but that it takes and gives two real values for each complex one.

    A comparator's arguments come `in_pairs`, which stay together.
    """
    halves = {each: _halves(each) for each in block.arguments}
    first, last = [], []
    for whole in filter(_is_complex, block.arguments):
        whole.op = Op("complex", "complex", halves[whole], {}, [], [], [whole])
        first.append(whole.op)
    for whole in block.results:
        if whole not in halves:
            halves[whole] = _halves(whole)
            if _is_complex(whole):
                named = zip(PARTS, halves[whole], strict=True)
                last += [Op(part, part, [whole], {}, [], [], [half]) for part, half in named]
    groups = [halves[each] for each in block.arguments]
    if in_pairs:
        groups = [
            [*pair] for a, b in zip(groups[::2], groups[1::2], strict=True) for pair in zip(a, b, strict=True)
        ]
    results = [half for whole in block.results for half in halves[whole]]
    return Block([half for group in groups for half in group], [*first, *block.ops, *last], results)


@hlo_op("case", "if", "while", "map", "sort", on_complex=True)
def with_bodies(*operands: Any, node: Node, **attributes: Any) -> list[Any]:
    """These take any number of values, so each part is one of its own."""
    regions = [_of_parts(body.block, node.op.name == "sort") for body in node.bodies]
    results = [half for each in node.op.results for half in _halves(each)]
    real = Node(replace(node.op, regions=regions, callees=[], results=results), node.scope)
    flat: Iterator[Any] = iter(_on_reals(parts(operands), real, attributes))
    return [Complex(next(flat), next(flat)) if _is_complex(each) else next(flat) for each in node.op.results]


@hlo_op("reduce", "reduce_window", "@stablehlo.dynamic_reduce_window", "scatter", on_complex=True)
def combining(*operands: Number, node: Node, **attributes: Any) -> Complex | list[Any]:
    """A sum, and a scatter that replaces, treat the parts apart, and so remain primitives."""
    block = node.bodies[0].block
    replaces = node.op.name == "scatter" and block.results == block.arguments[1:]
    apart = replaces or plain_kinds(block) == ["add"]
    return (on_each_part if apart else with_bodies)(*operands, node=node, **attributes)
