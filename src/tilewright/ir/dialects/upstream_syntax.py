"""Where xDSL's syntax departs from MLIR's in host programs: `memref.cast`, `memref.dim`, memory spaces."""

from io import StringIO
from typing import Any

from xdsl.dialects import memref
from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, UnrankedMemRefType, i64
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer


class _CastSyntax(Operation):
    """`memref.cast %source : type to type`. Both forms give xDSL's own op."""

    name = "memref.cast"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return memref.CastOp.create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        name, attributes = parser.parse_unresolved_operand(), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        source = parser.resolve_operand(name, parser.parse_type())
        parser.parse_keyword("to")
        return cls.create(operands=[source], result_types=[parser.parse_type()], attributes=attributes)


class _DimSyntax(Operation):
    """`memref.dim %source, %axis : type`"""

    name = "memref.dim"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return memref.DimOp.create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        attributes, name = parser.parse_optional_attr_dict(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        axis = parser.parse_operand(IndexType())
        parser.parse_punctuation(":")
        source = parser.resolve_operand(name, parser.parse_type())
        return cls.create(operands=[source, axis], result_types=[IndexType()], attributes=attributes)


SYNTAX: dict[str, type[Operation]] = {kind.name: kind for kind in (_CastSyntax, _DimSyntax)}


class _Printer(Printer):
    memory_space: Attribute | None = None

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, MemRefType | UnrankedMemRefType):
            outer, self.memory_space = self.memory_space, attribute.memory_space
            super().print_attribute(attribute)
            self.memory_space = outer
        elif attribute is self.memory_space and isinstance(attribute, IntegerAttr) and attribute.type == i64:
            self.print_string(str(attribute.value.data))
        else:
            super().print_attribute(attribute)

    def print_op(self, op: Operation) -> None:
        if not isinstance(op, memref.CastOp):
            return super().print_op(op)
        self._print_results(op)
        self.print_string("memref.cast ")
        self.print_ssa_value(op.source)
        self.print_op_attributes(op.attributes)
        self.print_string(" : ")
        self.print_list([op.source.type, op.dest.type], self.print_attribute, " to ")


def to_text(op: Operation) -> str:
    _Printer(stream := StringIO()).print_op(op)
    return stream.getvalue()
