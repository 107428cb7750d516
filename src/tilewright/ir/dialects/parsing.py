"""Read IR from text, remembering where each op stood."""

import re
import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.parser import ForwardDeclaredValue, Parser
from xdsl.utils.exceptions import ParseError

from tilewright.base.errors import Error
from tilewright.ir.dialects.gpu import GPU
from tilewright.ir.dialects.graph import graph_dialect
from tilewright.ir.dialects.hal import HAL
from tilewright.ir.dialects.tile import TILE
from tilewright.ir.dialects.upstream_syntax import SYNTAX
from tilewright.ir.dialects.verifier import MalformedOp, verify

MAX_NESTING = 64
_UPSTREAM_DIALECTS = ("builtin", "func", "arith", "math", "scf", "cf", "memref", "vector", "llvm", "test")
_COMMENT = re.compile(r"//.*")
_STRING = r'"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"'
_DELIMITER = re.compile(r"//.*|->|>=|<=|(?P<open>[(\[{<])|(?P<close>[)\]}>])|" + _STRING + '|"')


class Diagnostic(Error):
    """A fault at a place in a text. Lines and columns count from 1."""

    def __init__(self, file: str, line: int, column: int, message: str) -> None:
        self.place, self.line, self.message = f"{file}:{line}:{column}", line, message
        super().__init__(f"{self.place}: {message}")


@dataclass(frozen=True)
class Source:
    """A file, or the part of one that starts on `first_line`."""

    file: str
    text: str
    first_line: int = 1

    def diagnostic(self, offset: int, message: str) -> Diagnostic:
        line = self.first_line + self.text.count("\n", 0, offset)
        return Diagnostic(self.file, line, offset - self.text.rfind("\n", 0, offset), message)


@dataclass(frozen=True)
class ParsedModule:
    source: Source
    module: ModuleOp
    offsets: dict[Operation, int]

    def diagnostic(self, op: Operation | None, message: str) -> Diagnostic:
        """An op that a pass made is placed at the nearest parsed op around it, or else at the first."""
        while op is not None and op not in self.offsets:
            op = op.parent_op()
        offset = min(self.offsets.values(), default=0) if op is None else self.offsets[op]
        return self.source.diagnostic(offset, message)

    def verify(self, when: str = "") -> None:
        try:
            verify(self.module)
        except MalformedOp as error:
            raise self.diagnostic(error.op, f"{when}{error}") from None


def make_context(allow_unregistered: bool = False) -> Context:
    context, upstream = Context(allow_unregistered=allow_unregistered), get_all_dialects()
    for name in _UPSTREAM_DIALECTS:
        context.register_dialect(name, upstream[name])
    for dialect in (graph_dialect(), TILE, GPU, HAL):
        context.load_dialect(dialect)
    return context


class _Parser(Parser):
    def __init__(self, context: Context, source: Source, offsets: dict[Operation, int]) -> None:
        super().__init__(context, source.text, source.file)
        self.offsets = offsets

    def _get_op_by_name(self, name: str) -> type[Operation]:
        return SYNTAX.get(name) or super()._get_op_by_name(name)

    def parse_operation(self) -> Operation:
        start = self._current_token.span.start
        try:
            op = super().parse_operation()
        except ParseError:
            raise
        except Exception as error:  # An op or attribute refused the parts that it was made from.
            self.raise_error(str(error) or "the op is malformed", start)
        self.offsets[op] = start
        return op


def parse(source: Source, context: Context | None = None) -> ParsedModule:
    """A verified module. Raises `Diagnostic`."""
    _check_delimiters(source)
    offsets: dict[Operation, int] = {}
    if not _COMMENT.sub("", source.text).strip():
        return ParsedModule(source, ModuleOp([]), offsets)
    parser = None
    try:
        parser = _Parser(context or make_context(), source, offsets)
        # Operands without a type beside them are deprecated in xDSL, but our record ops are written so.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            parsed = ParsedModule(source, parser.parse_module(), offsets)
    except ParseError as error:
        offset = error.span.start
        if error.msg.startswith("values used but not defined"):  # xDSL blames the end of the text.
            users = (op for op in offsets for o in op.operands if isinstance(o, ForwardDeclaredValue))
            offset = min(map(offsets.__getitem__, users), default=offset)
        raise source.diagnostic(offset, error.msg) from None
    except Exception as error:  # The same for an attribute outside any op.
        raise source.diagnostic(parser.pos if parser else 0, str(error)) from None
    parsed.verify()
    return parsed


def _check_delimiters(source: Source) -> None:
    """Before xDSL sees them: its lexer takes exponential time over a malformed string."""
    depth = 0
    for match in _DELIMITER.finditer(source.text):
        if match[0] == '"':
            raise source.diagnostic(match.start(), "the string has no closing quote, or an unknown escape")
        depth += bool(match["open"]) - bool(match["close"])
        if depth > MAX_NESTING:
            raise source.diagnostic(match.start(), f"brackets nest deeper than {MAX_NESTING}")
