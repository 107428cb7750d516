"""Python values as MLIR attributes.

Passes work on frozen dataclasses. Those become MLIR's own attributes only when IR is printed or parsed.
"""

import dataclasses
import typing
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

from xdsl.dialects.builtin import ArrayAttr, BoolAttr, BytesAttr, DictionaryAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr
from tilewright.ir.weights import Weight

T = TypeVar("T")


def print_dim(printer: Printer, value: Dim) -> None:
    if isinstance(value, int):
        printer.print_string(str(value))
    else:
        printer.print_string_literal(str(value))


def read_dim(parser: AttrParser) -> Dim:
    position = parser.pos
    data = parser.parse_optional_bytes_literal()
    text = parser.parse_optional_str_literal() if data is None else data.decode()
    try:
        return parser.parse_integer() if text is None else parse_dim(text)
    except Error as error:
        parser.raise_error(str(error), position)


@irdl_attr_definition
class GraphTensor(Data[TensorType], TypeAttribute):
    """`!graph.tensor<["batch", 768], f32>`"""

    name = "graph.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TensorType:
        with parser.in_angle_brackets():
            shape = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: read_dim(parser))
            parser.parse_punctuation(",")
            dtype = parser.parse_optional_keyword_in(DType.__members__)
            if dtype is None:
                parser.raise_error(f"expected one of {', '.join(DType.__members__)}")
            return TensorType(DType[dtype], tuple(shape))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            with printer.in_square_brackets():
                printer.print_list(self.data.shape, lambda size: print_dim(printer, size))
            printer.print_string(f", {self.data.dtype}")


@irdl_attr_definition
class Held(Data[Hashable]):
    """A Python value on an op whose own syntax prints and parses it."""

    name = "graph.held"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Hashable:
        parser.raise_error("write this op in its custom syntax")

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(encode(() if self.data is None else self.data))


def encode(value: Any) -> Attribute:
    match value:
        case bool():
            return BoolAttr.from_bool(value)
        case int():
            return IntegerAttr(value, i64)
        case str() | float() | Expr() | DType():
            return StringAttr(str(value))
        case bytes():
            return StringAttr(value.hex())
        case tuple():
            return ArrayAttr([encode(item) for item in value])
        case TensorType():
            return GraphTensor(value)
        case Weight():
            return StringAttr(value.name)
    return DictionaryAttr(encode_fields(value))


def encode_fields(value: Any) -> dict[str, Attribute]:
    return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}


def decode(attribute: Attribute, expected: Any) -> Any:
    """The inverse of `encode`, given the annotation of the value."""
    choices = typing.get_args(expected)
    match attribute:
        case ArrayAttr() if typing.get_origin(expected) is tuple:
            return tuple(decode(item, choices[0]) for item in attribute.data)
        case IntegerAttr() if expected is bool:
            return bool(attribute.value.data)
        case IntegerAttr() if int in (expected, *choices):
            return attribute.value.data
        case GraphTensor() if expected is TensorType:
            return attribute.data
        case DictionaryAttr() if isinstance(expected, type) and dataclasses.is_dataclass(expected):
            return decode_fields(attribute.data, expected)
        case StringAttr(data=text):
            if Expr in choices:
                return parse_dim(text)
            if expected is DType and text in DType.__members__:
                return DType[text]
            if expected is Weight:
                return Weight(text, lambda: _no_data(text))
            if expected is float:
                return float(text)
            if expected in (str, bytes):
                return text if expected is str else bytes.fromhex(text)
        case BytesAttr():  # xDSL reads a string as bytes if it has an escape and is not ASCII.
            return decode(StringAttr(attribute.data.decode()), expected)
    raise Error(f"unexpected attribute {attribute}")


def decode_fields(attributes: Mapping[str, Attribute], kind: type[T]) -> T:
    hints = typing.get_type_hints(kind)
    fields = [field.name for field in dataclasses.fields(typing.cast(Any, kind))]
    try:
        return kind(**{name: decode(attribute, hints[name]) for name, attribute in attributes.items()})
    except (KeyError, TypeError, ValueError):
        raise Error(f"expected the attributes {{{', '.join(fields)}}}") from None


def _no_data(name: str) -> Any:
    raise Error(f"the weight '{name}' has no data: printed IR holds only its name")
