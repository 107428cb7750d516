"""Parse text, bytecode or a portable artifact with jaxlib's MLIR bindings."""

import codecs
import re
from functools import cache
from typing import Any

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import mhlo, stablehlo
from jaxlib.mlir.passmanager import PassManager

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.stablehlo.attributes import complex_constant, read_attribute, read_type
from tilewright.frontend.stablehlo.program import Block, Declared, Op, Program, Type, Value
from tilewright.frontend.stablehlo.registry import DEFINITIONS
from tilewright.ir.primitives import check

BYTECODE = b"ML\xefR"
MAX_BRACKETS = 256
_BRACKET = re.compile(rb'//.*|"(?:[^"\\\n]++|\\.)*+"?|->|>=|<=|(?P<open>[(\[{<])|(?P<close>[)\]}>])')
EXPAND_CHLO = "func.func(chlo-legalize-to-stablehlo)"
EXPANDED_IN_PLACE = ("chlo.ragged_dot", "chlo.scan")
"""Ops whose expansion depends on their shapes."""
RECORD_ATTRIBUTES = ("dimension_numbers", "dot_dimension_numbers", "scatter_dimension_numbers")
"""Their fields count as attributes of the op."""
CALL_PLUMBING = (
    "api_version",
    "has_side_effect",
    "operand_layouts",
    "result_layouts",
    "output_operand_aliases",
)
ENCODED_CHLO = {"@mhlo.topk": "chlo.top_k"} | {
    f"@mhlo.{name}": f"chlo.{name}"
    for name in ("erf", "tan", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")
}
"""How portable artifacts carry ops that StableHLO lacks."""

mhlo.register_mhlo_passes()
stablehlo.register_stablehlo_passes()


def read_program(data: bytes, origin: str) -> Program:
    check(data, f"{origin} is empty")
    check(
        not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)),
        f"{origin} is in UTF-16: save it as UTF-8",
    )
    with mlir.make_ir_context() as context:
        context.allow_unregistered_dialects = True
        try:
            module = _parse(data, context, origin)
            names: set[str] = set()

            def note(op: Any) -> Any:
                names.add(op.name)
                return ir.WalkResult.ADVANCE

            module.operation.walk(note)
            if any(name.startswith("mhlo.") for name in names):
                _run("hlo-legalize-to-stablehlo", module)
            if names.intersection(EXPANDED_IN_PLACE):
                _run(EXPAND_CHLO, module)
        except ir.MLIRError as error:
            raise Error(_diagnosis(error, origin) + _suspicion(data)) from None
        try:
            return _Reader(module, origin).program()
        except RecursionError:
            raise Error(f"{origin} nests regions, types or attributes too deep") from None


@cache
def expansion(name: str, dtype: DType, arity: int) -> Block:
    """An elementwise CHLO op on scalars, in StableHLO."""
    scalar = f"tensor<{re.sub('^u', 'ui', dtype.name)}>"
    operands = [f"%x{index}" for index in range(arity)]
    text = f"""func.func @main({", ".join(f"{each}: {scalar}" for each in operands)}) -> {scalar} {{
        %y = "{name}"({", ".join(operands)}) : ({", ".join([scalar] * arity)}) -> {scalar}
        return %y : {scalar}
    }}"""
    with mlir.make_ir_context():
        try:
            module = ir.Module.parse(text)
            _run(EXPAND_CHLO, module)
        except ir.MLIRError:
            raise Error(f"{name} does not take {dtype}") from None
        return _Reader(module, name).program().functions["main"]


def _parse(data: bytes, context: Any, origin: str) -> Any:
    if not data.startswith(BYTECODE):
        _check_brackets(data, origin)
    if not (data.startswith(BYTECODE) and b"StableHLO_v" in data[:32]):
        return ir.Module.parse(data.removeprefix(codecs.BOM_UTF8))
    with context.attach_diagnostic_handler(lambda _: True):
        try:
            return stablehlo.deserialize_portable_artifact(context, data)
        except ValueError:
            newest = stablehlo.get_current_version()
    raise Error(f"{origin} is truncated, damaged, or newer than the StableHLO {newest} that jaxlib reads")


def _check_brackets(text: bytes, origin: str) -> None:
    """MLIR's parser recurses until its stack overflows."""
    depth = 0
    for match in _BRACKET.finditer(text):
        depth = max(depth + (match.lastgroup == "open") - (match.lastgroup == "close"), 0)
        if depth > MAX_BRACKETS:
            raise Error(f"{origin} nests brackets more than {MAX_BRACKETS} deep")


def _run(passes: str, module: Any) -> None:
    PassManager.parse(f"builtin.module({passes})").run(module.operation)


def _diagnosis(error: Any, origin: str) -> str:
    if not error.error_diagnostics:
        return f"{origin} is not valid MLIR"
    first = error.error_diagnostics[0]
    place = re.search(r'"-":(\d+):(\d+)', str(first.location))
    where = f":{place[1]}:{place[2]}" if place and place[1] != "0" else ""
    return f"{origin}{where}: {first.message[:500]}"


def _suspicion(data: bytes) -> str:
    """MLIR reports a file that ends early as whatever it expected next."""
    if data.startswith(BYTECODE):
        return " (the file may be truncated or damaged)"
    return " (a brace is never closed: the file may be truncated)" * (data.count(b"{") > data.count(b"}"))


class _Reader:
    def __init__(self, module: Any, origin: str) -> None:
        self.module, self.origin = module, origin
        self.values: dict[Any, Value] = {}
        self.types: dict[Any, Type] = {}

    def program(self) -> Program:
        found = {
            op.attributes["sym_name"].value: op
            for op in self.module.body.operations
            if op.operation.name == "func.func" and len(op.regions[0].blocks)
        }
        public = [
            name for name, op in found.items() if self.plain(op).get("sym_visibility", "public") == "public"
        ]
        check(
            "main" in found or len(public) == 1,
            f"{self.origin} needs a function 'main', or just one public function",
        )
        entry = "main" if "main" in found else public[0]
        functions = {name: self.block(op.regions[0]) for name, op in found.items()}
        described = self.plain(found[entry]).get("res_attrs") or [{}] * len(functions[entry].results)
        names = [each.get("jax.result_info", "") for each in described]
        polymorphic = self.plain(self.module.operation).get("jax.uses_shape_polymorphism", False)
        return Program(functions, entry, names, int(polymorphic))

    @cached_property
    def resources(self) -> dict[str, str]:
        """The bindings show the data of a `dense_resource` only by printing the module."""
        return dict(re.findall(r'^ +(.+): "0x(\w*)"', str(self.module).partition("{-#")[2], re.MULTILINE))

    def resource(self, key: str) -> bytes:
        """The first four bytes hold the alignment."""
        check(key in self.resources, f"{self.origin} lacks the resource '{key}': it is elided, or truncated")
        return bytes.fromhex(self.resources[key][8:])

    def plain(self, op: Any, label: str = "") -> dict[str, Any]:
        attributes = op.attributes
        entries = (attributes[index] for index in range(len(attributes)))
        return {each.name: read_attribute(each.attr, label, self.resource) for each in entries}

    def define(self, value: Any, op: Op | None = None, name: str = "") -> Value:
        if (type := value.type) not in self.types:
            self.types[type] = read_type(type)
        self.values[value] = defined = Value(self.types[type], op, name)
        return defined

    def block(self, region: Any) -> Block:
        check(len(region.blocks) == 1, "a function with branches between blocks is not StableHLO")
        block = region.blocks[0]
        arguments = [self.define(each, name=_name_of(each.location)) for each in block.arguments]
        *ops, last = (self.op(op.operation) for op in block.operations)
        return Block(arguments, ops, last.operands)

    def op(self, source: Any) -> Op:
        name = source.name.removeprefix("stablehlo.")
        location = source.location
        in_text = isinstance(location, ir.FileLineColLoc) and location.filename == "-"
        label = (
            f"{name}:{location.start_line}" if in_text else f"{_name_of(location) or name}.{len(self.values)}"
        )
        held = read_type(source.result.type) if name.endswith("constant") and len(source.results) == 1 else ()
        attributes: dict[str, Any]
        if isinstance(held, Declared) and held.is_complex:
            attributes = {"value": complex_constant(source, held)}
        else:
            attributes = self.plain(source, label)
        callees, sized = [], 0
        if name == "func.call":
            callees = [attributes.pop("callee")]
        elif (
            name == "composite"
            and attributes["name"].startswith("chlo.")
            and attributes["name"] in DEFINITIONS
        ):
            name, attributes = attributes["name"], attributes.get("composite_attributes", {})
        elif name == "composite":
            callees, attributes = [attributes["decomposition"]], {}
        elif name == "custom_call":
            name, callees = (
                f"@{attributes.pop('call_target_name')}",
                list(attributes.pop("called_computations", ())),
            )
            attributes = {k: v for k, v in attributes.items() if k not in CALL_PLUMBING and v != ""}
            for key in ("backend_config", "mhlo.backend_config"):
                if isinstance(attributes.get(key), dict):
                    attributes |= attributes.pop(key)
            if attributes.pop("indices_of_shape_operands", None) is not None:
                sized = len(source.results)
            if name in ENCODED_CHLO:
                name, attributes = ENCODED_CHLO[name], attributes.get("mhlo.attributes", {})
        for record in RECORD_ATTRIBUTES:
            if isinstance(attributes.get(record), dict):
                attributes |= attributes.pop(record)
        # A name with a dialect's prefix marks an annotation, which MLIR lets any pass discard.
        own = {key: value for key, value in attributes.items() if "." not in key}
        regions = [self.block(region) for region in source.regions] if name in DEFINITIONS else []
        operands = [self.values.get(each) for each in source.operands]
        check(None not in operands, f"'{label}' uses a value before it is defined")
        given, end = [each for each in operands if each], len(operands) - sized
        op = Op(name, label, given[:end], own, regions, callees, result_sizes=given[end:])
        op.results = [self.define(result, op) for result in source.results]
        return op


def _name_of(location: Any) -> str:
    return str(location.name_str) if isinstance(location, ir.NameLoc) else ""
