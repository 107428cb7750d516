"""Turn MLIR's types and attributes into Python values."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.frontend.stablehlo.program import Declared, Type, Unsupported
from tilewright.ir import folding
from tilewright.ir import primitives as p
from tilewright.ir.weights import Weight

DTYPES = {re.sub("^u", "ui", dtype.name): dtype for dtype in DType if not dtype.is_small}
DTYPES |= {"i1": DType.bool, "index": DType.i64}
MAX_MEMBERS = 65_536
RECORDS: dict[str, Any] = {
    "dot": stablehlo.DotDimensionNumbers,
    "conv": stablehlo.ConvDimensionNumbers,
    "gather": stablehlo.GatherDimensionNumbers,
    "scatter": stablehlo.ScatterDimensionNumbers,
    "dot_algorithm": stablehlo.DotAlgorithm,
}


def read_type(type: Any) -> Type:
    if isinstance(type, ir.TupleType):
        return tuple(_bounded(read_type(type.get_type(index)) for index in range(type.num_types)))
    if isinstance(type, ir.RankedTensorType):
        element = type.element_type
        is_complex = isinstance(element, ir.ComplexType)
        dtype = DTYPES.get(str(element.element_type if isinstance(element, ir.ComplexType) else element))
        shape = tuple(None if size < 0 else size for size in type.shape)
        return Declared(dtype, shape, is_complex) if dtype else Unsupported(str(element))
    return () if str(type) == "!stablehlo.token" else Unsupported(str(type))


def _bounded(members: Iterable[Any]) -> Iterator[Any]:
    """Through aliases, each line of a file can double a type or an attribute."""
    total = 0
    for member in members:
        total += _size(member)
        p.check(total <= MAX_MEMBERS, f"a tuple or an attribute has over {MAX_MEMBERS:,} members")
        yield member


def _size(nested: Any) -> int:
    members = nested.values() if isinstance(nested, dict) else nested if isinstance(nested, tuple) else ()
    return 1 + sum(map(_size, members))


def read_attribute(attribute: Any, name: str, resource: Callable[[str], bytes]) -> Any:
    """A record becomes a dict, an enumeration its word, and a tensor a constant primitive."""
    match attribute:
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.FlatSymbolRefAttr():
            return attribute.value
        case ir.StringAttr():
            return attribute.value_bytes.decode(errors="replace")
        case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr():
            return tuple(attribute)
        case ir.ArrayAttr():
            return tuple(_bounded(read_attribute(each, name, resource) for each in attribute))
        case ir.DictAttr():
            entries = (attribute[index] for index in range(len(attribute)))
            return dict(_bounded((each.name, read_attribute(each.attr, name, resource)) for each in entries))
        case ir.DenseElementsAttr():
            return _constant(attribute, name, resource)
    text = str(attribute)
    if text.startswith("dense_resource<"):
        return _constant(attribute, name, resource)
    if (kind := re.match(r"#stablehlo\.(\w+)<", text)) and (record := RECORDS.get(kind[1])):
        values = {
            k: getattr(record(attribute), k) for k, v in vars(record).items() if isinstance(v, property)
        }
        return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
    word = re.fullmatch(r"#\w+<\w+ (\w+)>", text)
    return word[1] if word else text


def _constant(attribute: Any, name: str, resource: Callable[[str], bytes]) -> p.Primitive | None:
    """One value repeated becomes a scalar."""
    type = read_type(attribute.type)
    if not isinstance(type, Declared) or type.is_complex:
        return None
    dense = isinstance(attribute, ir.DenseElementsAttr)
    shape = () if dense and attribute.is_splat else tuple(attribute.type.shape)
    stored = TensorType(type.dtype, shape)
    count = int(np.prod(p.static(stored.shape)))

    def read() -> Array:
        if not dense:
            key = str(attribute).partition("<")[2].rpartition("> :")[0]
            data = resource(key)
            p.check(len(data) == stored.bytes, f"the file does not hold the data of the resource '{key}'")
            flat = np.frombuffer(data, type.dtype.numpy)
        elif not count:
            flat = np.zeros(0, type.dtype.numpy)
        elif type.dtype is DType.bf16:
            flat = _printed_elements(str(attribute), type.dtype)
        elif shape:
            flat = np.asarray(attribute).reshape(-1)
        else:
            flat = np.asarray(attribute)[(0,) * len(type.shape)]
        return np.asarray(flat, type.dtype.numpy).reshape(p.static(stored.shape))

    small = count <= folding.LITERAL_LIMIT
    return folding.constant(read()) if small else p.Constant(stored, Weight(name, read))


def complex_constant(op: Any, type: Declared) -> p.Primitive:
    """With a last axis for the two parts. Asking the bindings for such an attribute aborts the process."""
    found = re.search(r"dense<[^>]+> :", op.get_asm(use_local_scope=True))
    if found is None:
        raise Error("a complex constant must list its elements")
    flat = _printed_elements(found[0], type.dtype)
    return folding.constant(flat if flat.size == 2 else flat.reshape(*op.result.type.shape, 2))


def _printed_elements(text: str, dtype: DType) -> Array:
    """For types that the bindings give no buffer for. MLIR prints more than 100 elements as their bytes."""
    elements = text[len("dense<") : text.rindex("> :")]
    if elements.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(elements[3:-1]), dtype.numpy)

    def number(word: str) -> Array:
        if word.startswith("0x"):
            return np.array(int(word, 16), f"u{dtype.size}").view(dtype.numpy)
        return np.array(float(word), dtype.numpy)

    return np.stack([number(word) for word in re.findall(r"[-+.\w]+", elements)])
