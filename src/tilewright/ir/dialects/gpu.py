"""The host ops of MLIR's `gpu` dialect, in upstream's syntax.

Written with `async`, an op returns a token at once, and starts only when the tokens in its brackets have
completed. Without it, the op has completed when it returns.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    SymbolRefAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind
from xdsl.utils.exceptions import VerifyException

Parsed = tuple[list[SSAValue], list[Attribute], dict[str, Attribute]]
"""An op's own operands, result types and properties."""


@irdl_attr_definition
class AsyncToken(ParametrizedAttribute, TypeAttribute):
    name = "gpu.async.token"


TOKEN = AsyncToken()
SEGMENTS = "operandSegmentSizes"


class BufferEffects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        assert isinstance(op, HostOp)
        return {EffectInstance(MemoryEffectKind.READ, buffer) for buffer in op.read} | {
            EffectInstance(MemoryEffectKind.WRITE, buffer) for buffer in op.written
        }


class AllocatesResult(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


class HostOp(Operation):
    """Dependencies come first among the operands, and the token last among the results."""

    traits = traits_def()
    property_names: ClassVar[tuple[str, ...]] = ()
    result_count: ClassVar[int] = 0
    """Apart from the token."""
    reads: ClassVar[slice] = slice(0)
    writes: ClassVar[slice] = slice(0)
    """Of its arguments."""

    @classmethod
    def create(cls, **parts: Any) -> Self:
        """Takes upstream's generic form too, whose properties may stand among the attributes."""
        op = super().create(**parts)
        for name in op.attributes.keys() & {*cls.property_names, SEGMENTS}:
            op.properties[name] = op.attributes.pop(name)
        segments = op.properties.get(SEGMENTS)
        if isinstance(segments, DenseArrayBase) and op.adopt_segments(list(segments.get_values())):
            del op.properties[SEGMENTS]
        return op

    def adopt_segments(self, sizes: list[Any]) -> bool:
        """Whether upstream's groups of operands are ones that the op supports."""
        return sizes == [len(self.dependencies), len(self.arguments), 0]

    @classmethod
    def of(
        cls,
        arguments: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] | None = None,
        dependencies: Sequence[SSAValue] = (),
        is_async: bool = False,
    ) -> Self:
        types = [*result_types, TOKEN] if is_async else result_types
        return cls.create(
            operands=[*dependencies, *arguments], result_types=types, properties=properties or {}
        )

    @property
    def dependencies(self) -> list[SSAValue]:
        return [operand for operand in self.operands if isinstance(operand.type, AsyncToken)]

    @property
    def arguments(self) -> list[SSAValue]:
        return [operand for operand in self.operands if not isinstance(operand.type, AsyncToken)]

    @property
    def token(self) -> SSAValue | None:
        return next((result for result in self.results if isinstance(result.type, AsyncToken)), None)

    @property
    def read(self) -> Sequence[SSAValue]:
        return self.arguments[self.reads]

    @property
    def written(self) -> Sequence[SSAValue]:
        return self.arguments[self.writes]

    def print(self, printer: Printer) -> None:
        if self.token:
            printer.print_string(" async")
        if self.dependencies:
            printer.print_string(" ")
            with printer.in_square_brackets():
                printer.print_list(self.dependencies, printer.print_ssa_value)
        self.print_rest(printer)

    def print_rest(self, printer: Printer) -> None:
        """By default, `%a, %b : type, type`."""
        printer.print_string(" ")
        printer.print_list(self.arguments, printer.print_ssa_value)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_list([argument.type for argument in self.arguments], printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        is_async = parser.parse_optional_keyword("async") is not None
        tokens = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
        dependencies = [parser.resolve_operand(token, TOKEN) for token in tokens or ()]
        attributes: dict[str, Attribute] = {}
        op = cls.of(*cls.parse_rest(parser, attributes), dependencies, is_async)
        op.attributes |= attributes
        return op

    @classmethod
    def parse_rest(cls, parser: Parser, attributes: dict[str, Attribute]) -> Parsed:
        position = parser.pos
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return list(parser.resolve_operands(names, types, position)), [], {}

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise VerifyException(f"'{self.name}' op {message}")

    def verify_(self) -> None:
        self.require(SEGMENTS not in self.properties, f"does not support these {SEGMENTS}")
        self.require(not self.regions and not self.successors, "requires zero regions and successors")
        in_order = list(self.operands) == self.dependencies + self.arguments
        self.require(in_order, "expects its dependencies before its other operands")
        tokens = [type == TOKEN for type in self.result_types]
        own = [False] * self.result_count
        self.require(tokens in (own, [*own, True]), f"expects {len(own)} results and at most one token")
        self.check()

    def check(self) -> None:
        raise NotImplementedError

    def memref_types(self, count: int, others: int = 0) -> list[MemRefType]:
        types = [a.type for a in self.arguments[:count] if isinstance(a.type, MemRefType)]
        self.require(len(self.arguments) == count + others, f"expects {count + others} operands")
        self.require(len(types) == count, "operand must be a memref")
        return types


class WaitOp(HostOp):
    """Joins tokens. Without `async` it blocks until they have completed."""

    name = "gpu.wait"

    def print_rest(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse_rest(cls, parser: Parser, attributes: dict[str, Attribute]) -> Parsed:
        attributes |= parser.parse_optional_attr_dict()
        return [], [], {}

    def check(self) -> None:
        self.require(not self.arguments, "operands must be async tokens")


class AllocOp(HostOp):
    """`%memref = gpu.alloc (%size) : memref<?xf32, 1>`"""

    name = "gpu.alloc"
    traits = traits_def(AllocatesResult())
    property_names = ("hostShared",)
    result_count = 1

    @property
    def written(self) -> Sequence[SSAValue]:
        return self.results[:1]

    def print_rest(self, printer: Printer) -> None:
        printer.print_string(" host_shared " if "hostShared" in self.properties else " ")
        with printer.in_parens():
            printer.print_list(self.arguments, printer.print_ssa_value)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.results[0].type)

    @classmethod
    def parse_rest(cls, parser: Parser, attributes: dict[str, Attribute]) -> Parsed:
        shared = parser.parse_optional_keyword("host_shared")
        sizes: list[SSAValue] = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parser.parse_operand(IndexType())
        )
        if parser.parse_optional_punctuation("[") and not parser.parse_optional_punctuation("]"):
            parser.raise_error("'gpu.alloc' op does not support symbol operands")
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return sizes, [parser.parse_type()], {"hostShared": UnitAttr()} if shared else {}

    def check(self) -> None:
        type = self.results[0].type
        self.require(isinstance(type, MemRefType), "result must be a memref")
        assert isinstance(type, MemRefType)
        self.require(
            [size.type for size in self.arguments] == [IndexType()] * type.get_shape().count(DYNAMIC_INDEX),
            "dimension operand count does not equal memref dynamic dimension count",
        )


class DeallocOp(HostOp):
    name = "gpu.dealloc"
    writes = slice(1)

    def check(self) -> None:
        self.memref_types(1)


class MemcpyOp(HostOp):
    """`gpu.memcpy %dst, %src : memref<?xf32, 1>, memref<?xf32>`"""

    name = "gpu.memcpy"
    traits = traits_def(BufferEffects())
    reads = slice(1, None)
    writes = slice(1)

    def check(self) -> None:
        target, source = self.memref_types(2)
        self.require(target.element_type == source.element_type, "arguments have incompatible element type")
        self.require(shapes_agree(target, source), "arguments have incompatible shape")


def shapes_agree(first: MemRefType, second: MemRefType) -> bool:
    sizes = zip(first.get_shape(), second.get_shape(), strict=False)
    return len(first.shape) == len(second.shape) and all(a == b or DYNAMIC_INDEX in (a, b) for a, b in sizes)


class MemsetOp(HostOp):
    """`gpu.memset %dst, %value : memref<?xf32, 1>, f32`"""

    name = "gpu.memset"
    traits = traits_def(BufferEffects())
    writes = slice(1)

    def check(self) -> None:
        (target,) = self.memref_types(1, others=1)
        same = target.element_type == self.arguments[1].type
        self.require(same, "failed to verify that all of {dst, value} have same element type")


class LaunchFuncOp(HostOp):
    """`gpu.launch_func @kernels::@name blocks in (%x, %y, %z) threads in (%x, %y, %z) args(%a : type)`

    With the attribute `inputs = N`, the kernel only reads its first N buffers. It declares no effects, as
    upstream: a kernel may do more than touch its buffers, so a launch is never dead.
    """

    name = "gpu.launch_func"
    property_names = ("kernel",)

    def adopt_segments(self, sizes: list[Any]) -> bool:
        """Dependencies, six sizes, three of clusters, the shared size, the arguments, an async object."""
        shared = int(sizes[10:11] == [1])
        if shared:
            self.properties["hasSharedSize"] = UnitAttr()
        return sizes == [len(self.dependencies), *[1] * 6, 0, 0, 0, shared, len(self.kernel_arguments), 0]

    @property
    def kernel(self) -> SymbolRefAttr:
        reference = self.properties["kernel"]
        assert isinstance(reference, SymbolRefAttr)
        return reference

    @property
    def blocks(self) -> Sequence[SSAValue]:
        return self.arguments[:3]

    @property
    def threads(self) -> Sequence[SSAValue]:
        return self.arguments[3:6]

    @property
    def shared_bytes(self) -> SSAValue | None:
        return self.arguments[6] if "hasSharedSize" in self.properties else None

    @property
    def kernel_arguments(self) -> Sequence[SSAValue]:
        return self.arguments[7 if "hasSharedSize" in self.properties else 6 :]

    @property
    def read(self) -> Sequence[SSAValue]:
        return [argument for argument in self.kernel_arguments if isinstance(argument.type, MemRefType)]

    @property
    def written(self) -> Sequence[SSAValue]:
        inputs = self.attributes.get("inputs")
        return self.read[inputs.value.data if isinstance(inputs, IntegerAttr) else 0 :]

    def print_rest(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_attribute(self.kernel)
        for keyword, sizes in (("blocks", self.blocks), ("threads", self.threads)):
            printer.print_string(f" {keyword} in ")
            with printer.in_parens():
                printer.print_list(sizes, printer.print_ssa_value)
        if (type := self.blocks[0].type) != IndexType():
            printer.print_string(f" : {type}")
        if self.shared_bytes:
            printer.print_string(" dynamic_shared_memory_size ")
            printer.print_ssa_value(self.shared_bytes)

        def print_argument(argument: SSAValue) -> None:
            printer.print_ssa_value(argument)
            printer.print_string(" : ")
            printer.print_attribute(argument.type)

        if self.kernel_arguments:
            printer.print_string(" args")
            with printer.in_parens():
                printer.print_list(self.kernel_arguments, print_argument)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse_rest(cls, parser: Parser, attributes: dict[str, Attribute]) -> Parsed:
        properties = {"kernel": parser.parse_attribute()}
        names = []
        for keyword in ("blocks", "threads"):
            parser.parse_keyword(keyword)
            parser.parse_keyword("in")
            sizes = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_unresolved_operand)
            if len(sizes) != 3:
                parser.raise_error(f"expected three sizes of {keyword}")
            names += sizes
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else IndexType()
        arguments: list[SSAValue] = [parser.resolve_operand(name, type) for name in names]
        if parser.parse_optional_keyword("dynamic_shared_memory_size"):
            arguments.append(parser.resolve_operand(parser.parse_unresolved_operand(), i32))
            properties["hasSharedSize"] = UnitAttr()

        def parse_argument() -> SSAValue:
            name = parser.parse_unresolved_operand()
            parser.parse_punctuation(":")
            return parser.resolve_operand(name, parser.parse_type())

        if parser.parse_optional_keyword("args"):
            arguments += parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        attributes |= parser.parse_optional_attr_dict()
        return arguments, [], properties

    def check(self) -> None:
        reference = self.properties.get("kernel")
        self.require(reference is not None, "requires attribute 'kernel'")
        named = isinstance(reference, SymbolRefAttr) and len(reference.nested_references) == 1
        self.require(named, "expects a kernel named as @module::@function")
        sizes = [size.type for size in self.arguments[:6]]
        alike = sizes in ([IndexType()] * 6, [i32] * 6, [i64] * 6)
        self.require(alike, "expects six sizes of one type: index, i32 or i64")
        if "hasSharedSize" in self.properties:
            self.require([a.type for a in self.arguments[6:7]] == [i32], "expects a shared size of type i32")
        inputs = self.attributes.get("inputs", IntegerAttr(0, i64))
        counts = isinstance(inputs, IntegerAttr) and 0 <= inputs.value.data <= len(self.read)
        self.require(counts, "expects 'inputs' to count some of its buffers")


GPU = Dialect("gpu", [WaitOp, AllocOp, DeallocOp, MemcpyOp, MemsetOp, LaunchFuncOp], [AsyncToken])
