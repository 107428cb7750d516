"""The `graph` dialect: tensors with symbolic dimensions, an op for each primitive, and fused groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import Boundary, Requirement, State, TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.dialects.attributes import GraphTensor, Held, decode, decode_fields, encode, encode_fields
from tilewright.ir.primitives import Anchor, Constant, Primitive

OpT = TypeVar("OpT", bound=Operation)
ANY = range(1 << 32)
DECLARED: dict[str, list[type[Operation]]] = defaultdict(list)
"""The record ops of each dialect."""
_NO_NODES = Held(())


class RecordOp(Operation):
    """An op whose attributes are the fields of one frozen dataclass, its `record`.

    Syntax: `name(operands) {fields} from ["model node", ..] : result types`, then any regions.
    """

    record_type: ClassVar[type | None] = None
    counts: ClassVar[dict[str, int | range]] = {"operands": 0, "results": 0, "regions": 0}
    """How many of each it may have."""
    traits = traits_def()

    def __init_subclass__(cls, name: str = "", record: type | None = None, **counts: int | range) -> None:
        super().__init_subclass__()
        cls.name, cls.record_type, cls.counts = name, record or cls.record_type, cls.counts | counts
        if name:
            DECLARED[name.partition(".")[0]].append(cls)

    @classmethod
    def of(
        cls,
        record: Any = None,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        nodes: Iterable[str] = (),
        regions: Sequence[Region] = (),
    ) -> Self:
        properties = {
            "record": Held(record),
            "nodes": Held(tuple(dict.fromkeys(nodes))) if nodes else _NO_NODES,
        }
        return cls.create(
            operands=operands, result_types=result_types, properties=properties, regions=regions
        )

    @property
    def record(self) -> Any:
        return cast(Held, self.properties["record"]).data

    @record.setter
    def record(self, record: Any) -> None:
        self.properties["record"] = Held(record)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the model nodes that the op came from."""
        return cast(tuple[str, ...], cast(Held, self.properties["nodes"]).data)

    @nodes.setter
    def nodes(self, nodes: Iterable[str]) -> None:
        self.properties["nodes"] = Held(tuple(dict.fromkeys(nodes)))

    @property
    def body(self) -> Block:
        return self.regions[0].block

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        if self.record is not None:
            printer.print_op_attributes(encode_fields(self.record))
        if self.nodes:
            printer.print_string(" from ")
            printer.print_attribute(encode(self.nodes))
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        if self.regions:
            printer.print_string(" ")
            printer.print_regions(self.regions)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_operand)
        position = parser.pos
        try:
            record = cls.record_type and decode_fields(parser.parse_optional_attr_dict(), cls.record_type)
            named = parser.parse_optional_keyword("from")
            nodes = decode(parser.parse_attribute(), tuple[str, ...]) if named else ()
        except Error as error:
            parser.raise_error(f"'{cls.name}': {error}", position)
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.of(record, operands, types, nodes, parser.parse_region_list())

    def verify_(self) -> None:
        if "record" not in self.properties:
            raise VerifyException(f"'{self.name}' op must be written in its custom syntax")
        if not isinstance(self.record, self.record_type or type(None)):
            raise VerifyException(f"'{self.name}' op cannot have the attributes {self.record}")
        try:
            self.check()
        except (Error, ValueError, IndexError) as error:
            raise VerifyException(f"'{self.name}' op {error}") from None

    def check(self) -> None:
        """Raise `Error` if the op is malformed."""


def tensor_type(value: SSAValue) -> TensorType:
    if not isinstance(value.type, GraphTensor):
        raise Error(f"expects graph tensors, not {value.type}")
    return value.type.data


class PrimitiveOp(RecordOp, operands=ANY, results=1):
    traits = traits_def(Pure())

    def check(self) -> None:
        inferred = self.record.infer([tensor_type(operand) for operand in self.operands])
        if [inferred] != [tensor_type(result) for result in self.results]:
            raise Error(f"must have the result type {GraphTensor(inferred)}")


class YieldOp(RecordOp, name="graph.yield", operands=ANY):
    traits = traits_def(IsTerminator())


def yielded(block: Block) -> Sequence[SSAValue]:
    if not isinstance(block.last_op, YieldOp):
        raise Error("must end in graph.yield")
    return block.last_op.operands


@dataclass(frozen=True)
class Knob:
    name: str
    value: int


@dataclass(frozen=True)
class Schedule:
    generator: str
    knobs: tuple[Knob, ...]
    guard: Dim = 0
    """Its kernel runs in the calls where this is not negative."""


@dataclass(frozen=True)
class Packing:
    """Panels of so many columns, in which `interleave` steps of the depth lie together. 0 is no panels."""

    width: int = 0
    interleave: int = 1
    multiple: int = 1
    """Zeros fill the depth out to a multiple of this."""


@dataclass(frozen=True)
class Fusion:
    kind: str
    stages: tuple[str, ...] = ()
    """The anchors, in order. Each may read what the ones before it computed, without that being stored."""
    schedules: tuple[Schedule, ...] = ()
    """In any call, the guard of exactly one holds. That of parts holds only where they are summed."""
    packing: Packing = Packing()
    """How the kernel wants a constant right operand."""


def stages_of(body: Block, kinds: Any = Anchor) -> tuple[str, ...]:
    ops = (op for op in body.ops if isinstance(op, PrimitiveOp) and isinstance(op.record, kinds))
    return tuple(op.name.removeprefix("graph.") for op in ops)


class FusedOp(RecordOp, name="graph.fused", record=Fusion, operands=ANY, results=ANY, regions=1):
    """Primitives that become one kernel. The block's arguments stand for the operands."""

    traits = traits_def(Pure(), IsolatedFromAbove())

    def check(self) -> None:
        inside = [value.type for value in (*self.body.args, *yielded(self.body))]
        if inside != [*self.operand_types, *self.result_types]:
            raise Error("must have the types of its block's arguments and results")
        if self.record.stages != stages_of(self.body):
            raise Error("must have a stage for each anchor")


@dataclass(frozen=True)
class Symbols:
    symbols: Shape = ()


class ControlOp(RecordOp, record=Symbols):
    """The host decides something here, so no kernel spans it. Regions may use outer values."""

    @property
    def symbols(self) -> Shape:
        """Those that it binds, for its regions and for the rest of its block."""
        return self.record.symbols if isinstance(self.record, Symbols) else ()

    def sizes_given(self, values: Sequence[SSAValue]) -> dict[Dim, Dim]:
        """What each symbol becomes when these values turn into the results."""
        given: dict[Dim, Dim] = {}
        if len(values) != len(self.results):
            raise Error(f"has {len(self.results)} results, but is given {len(values)}")
        for mine, theirs in zip(map(tensor_type, self.results), map(tensor_type, values), strict=True):
            sizes = zip(mine.shape, theirs.shape, strict=False)
            shape = tuple(given.setdefault(n, m) if n in self.symbols else n for n, m in sizes)
            if TensorType(mine.dtype, shape) != theirs or len(shape) != len(mine.shape):
                raise Error(f"has a result of type {mine}, but is given a {theirs}")
        if unbound := [variable_of(symbol).name for symbol in self.symbols if symbol not in given]:
            raise Error(f"binds {unbound[0]}, which is no size of a result")
        return given


def _check_single(values: Sequence[SSAValue], dtype: DType) -> None:
    if [(type.dtype, type.count) for type in map(tensor_type, values)] != [(dtype, 1)]:
        raise Error(f"must be given a single {dtype}")


class IfOp(ControlOp, name="graph.if", operands=1, results=ANY, regions=2):
    """Runs its first region if the operand is true, or else its second."""

    def check(self) -> None:
        _check_single(self.operands, DType.bool)
        for region in self.regions:
            if region.block.args:
                raise Error("takes no block arguments")
            self.sizes_given(yielded(region.block))


class WhileOp(ControlOp, name="graph.while", operands=ANY, results=ANY, regions=2):
    """While its first region yields true, its second turns the carried values into the next ones."""

    def check(self) -> None:
        test, body = (region.block for region in self.regions)
        if not test.arg_types == body.arg_types == tuple(self.result_types):
            raise Error("must have the types of its blocks' arguments")
        _check_single(yielded(test), DType.bool)
        self.sizes_given(self.operands)
        self.sizes_given(yielded(body))


class BindOp(ControlOp, name="graph.bind", operands=1):
    """Gives a symbol the operand's value. One outside the symbol's bounds fails the run."""

    def check(self) -> None:
        _check_single(self.operands, DType.i64)
        if len(list(map(variable_of, self.symbols))) != 1:
            raise Error("must bind one symbol")


class RequireOp(ControlOp, name="graph.require", record=Requirement):
    """A requirement that cannot be checked before the run: it is in a region, or has a late symbol."""


def values_read(op: Operation) -> list[SSAValue]:
    """The operands, and then each outer value that the regions use."""
    if not isinstance(op, ControlOp):
        return list(op.operands)
    inside = (value for inner in op.walk() if inner is not op for value in inner.operands)
    return [*op.operands, *dict.fromkeys(value for value in inside if not op.is_ancestor(value.owner))]


@dataclass(frozen=True)
class Callee:
    kernel: str
    updates: bool = False
    """Whether the last operand is what the result starts as, rather than an argument of the kernel."""
    variants: tuple[str, ...] = ()
    """Further kernels. In any call, all but one have no workgroups."""


class DispatchOp(RecordOp, name="graph.dispatch", record=Callee, operands=ANY, results=ANY):
    """A fused group after its kernel has been generated."""

    traits = traits_def(Pure())


@dataclass(frozen=True)
class Default:
    """What an input is if a call leaves it out, and what a session's state starts as."""

    input: int
    value: Constant


@dataclass(frozen=True)
class Interface:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    requirements: tuple[Requirement, ...] = ()
    state: tuple[State, ...] = ()
    defaults: tuple[Default, ...] = ()
    boundary: Boundary = field(default_factory=Boundary)


class ModelOp(RecordOp, name="graph.model", record=Interface, regions=1):
    """A whole model. Its block takes the inputs and yields the outputs."""

    traits = traits_def(IsolatedFromAbove())

    def check(self) -> None:
        names = len(self.record.inputs), len(self.record.outputs)
        if names != (len(self.body.args), len(yielded(self.body))):
            raise Error("needs a name for each input and output")


def ops_of(module: ModuleOp, kind: type[OpT]) -> list[OpT]:
    return [op for op in module.ops if isinstance(op, kind)]


PRIMITIVE_OPS: set[type[PrimitiveOp]] = set()
"""`isinstance` is several times slower on ops, whose classes are abstract."""


class _OpOfPrimitive(dict[type[Primitive], type[PrimitiveOp]]):
    """Each op is made when it is first wanted, so a primitive may be defined in any file."""

    def __missing__(self, kind: type[Primitive]) -> type[PrimitiveOp]:
        op: type[PrimitiveOp] = type(f"{kind.__name__}Op", (PrimitiveOp,), {}, record=kind)
        op.name = kind.name
        PRIMITIVE_OPS.add(op)
        return self.setdefault(kind, op)


OP_OF_PRIMITIVE = _OpOfPrimitive()


def graph_dialect() -> Dialect:
    primitives = [OP_OF_PRIMITIVE[kind] for kind in Primitive.by_name.values()]
    return Dialect("graph", [*DECLARED["graph"], *primitives], [GraphTensor, Held])
