"""Walk a program from its entry function, and build each op from its definition."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from tilewright.base.errors import Error
from tilewright.base.signature import Boundary, TensorType
from tilewright.base.symbolic import Shape, substitute, symbol, variables
from tilewright.frontend.shapes import DeclaredShape, Shapes, resolve_shapes
from tilewright.frontend.stablehlo import ops  # noqa: F401 (declares the ops)
from tilewright.frontend.stablehlo.program import Block, Declared, Op, Program, Value, leaves, nest
from tilewright.frontend.stablehlo.registry import Node, declared, definition_of, fitted
from tilewright.frontend.stablehlo.validation import refuse_unsupported
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.dialects.graph import ModelOp, ops_of
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor

if TYPE_CHECKING:
    from jax.export import Exported


def import_stablehlo(source: Path | Exported, shapes: Shapes | None = None) -> ModuleOp:
    """The model as a graph. Tuples among its inputs and outputs are flattened, and tokens left out."""
    program = _read(source)
    refuse_unsupported(program)
    main, builder = program.functions[program.entry], GraphBuilder()
    parameters, leading = list(main.arguments), []
    if not isinstance(source, Path) and len(source.platforms) > 1:
        leading = [builder.scalar(0, declared(parameters.pop(0)).dtype)]
    types: list[Declared] = [leaf for each in parameters for leaf in leaves(each.type)]
    names = _distinct([each.name for each in parameters for _ in leaves(each.type)], "input")
    sizes: list[DeclaredShape] = [type.shape for type in types]
    if not isinstance(source, Path):
        kept = [source.in_avals[index].shape for index in source.module_kept_var_idx]
        check(len(kept) == len(types), "exported functions with effects are not supported")
        # An array of random keys has more axes in the program than in JAX.
        sizes = [
            [*(size if isinstance(size, int) else str(size) for size in shape), *type.shape[len(shape) :]]
            for shape, type in zip(kept, types, strict=True)
        ]
    resolved = resolve_shapes(builder, dict(zip(names, sizes, strict=True)), shapes)
    inputs = (
        _input(builder, type, _at_least(program.least_size, resolved[name]))
        for name, type in zip(names, types, strict=True)
    )
    arguments = [*leading, *(nest(each.type, inputs) for each in parameters)]
    scope = _Scope(builder, program.functions).enter(main, arguments)
    results = [
        (n, leaf)
        for n, v in zip(program.output_names, main.results, strict=True)
        for leaf in leaves(scope[v])
    ]
    check(results, f"the function '{program.entry}' has no outputs")
    builder.nodes = ()
    output_names = _distinct([name for name, _ in results], "output")
    stored = [x.pairs() if isinstance(x, Complex) else x for _, x in results]
    module = builder.finish(names, list(zip(output_names, stored, strict=True)))
    boundary = Boundary(
        tuple(number for number, type in enumerate(types) if type.is_complex),
        tuple(number for number, (_, x) in enumerate(results) if isinstance(x, Complex)),
    )
    if not isinstance(source, Path):
        from tilewright.frontend.stablehlo.pytrees import tree_nodes  # Needs the extra.

        taken = tree_nodes(source.in_tree, set(source.module_kept_var_idx))
        boundary = replace(boundary, arguments=taken, results=tree_nodes(source.out_tree))
    (model,) = ops_of(module, ModelOp)
    model.record = replace(model.record, boundary=boundary)
    return module


def _input(builder: GraphBuilder, type: Declared, shape: Shape) -> Tensor | Complex:
    if type.is_complex:
        return Complex.from_pairs(builder.input(TensorType(type.dtype, (*shape, 2))))
    return builder.input(TensorType(type.dtype, shape))


def _read(source: Path | Exported) -> Program:
    from tilewright.frontend.stablehlo.reader import read_program  # Needs the extra.

    if not isinstance(source, Path):
        return read_program(bytes(source.mlir_module_serialized), f"the exported '{source.fun_name}'")
    try:
        data = source.read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{source}': {error.strerror}") from None
    return read_program(data, str(source))


def _distinct(names: list[str], prefix: str) -> list[str]:
    usable = all(names) and len(set(names)) == len(names)
    return names if usable else [f"{prefix}{index}" for index in range(len(names))]


def _at_least(least: int, shape: Shape) -> Shape:
    raised = {
        each.name: symbol(each.name, least, None if each.high == math.inf else int(each.high))
        for each in variables(*shape)
        if each.low < least
    }
    return tuple(substitute(size, raised) for size in shape)


class _PlacedError(Error):
    """Already names the innermost op."""


@dataclass
class _Scope:
    builder: GraphBuilder
    functions: dict[str, Block]
    values: ChainMap[Value, Any] = field(default_factory=ChainMap)
    lifted: bool = False
    """Whether whole tensors stand for the scalars that the program declares."""

    def __getitem__(self, value: Value) -> Any:
        return self.values[value]

    def enter(self, block: Block, arguments: Sequence[Any], lifted: bool = False) -> _Scope:
        given = dict(zip(block.arguments, arguments, strict=True))
        inner = replace(self, values=self.values.new_child(given), lifted=self.lifted or lifted)
        caller = self.builder.nodes
        for op in block.ops:
            self.builder.nodes = caller if inner.lifted else (op.label,)
            try:
                inner.values.update(zip(op.results, inner.build(op), strict=True))
            except _PlacedError:
                raise
            except Error as error:
                raise _PlacedError(f"op '{op.label}': {error}") from None
            except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
                raise _PlacedError(f"op '{op.label}' is malformed: {error}") from error
        self.builder.nodes = caller
        return inner

    def build(self, op: Op) -> list[Any]:
        definition = definition_of(op)
        check(definition, f"{op.name} is not supported")
        assert definition is not None
        operands = [self[value] for value in op.operands]
        if self.lifted and not definition.elementwise and any(map(self.is_lifted, op.operands)):
            does_nothing = op.name in ("reshape", "broadcast_in_dim") and not declared(op.results[0]).shape
            check(does_nothing, "only elementwise ops may read the arguments of a body of scalars")
            return operands
        keywords = op.attributes | ({"node": Node(op, self)} if "node" in definition.keywords else {})
        built = definition.function(*operands, **keywords)
        results = built if isinstance(built, list) else [built]
        return results if self.lifted else list(map(_as_declared, results, op.results))

    def is_lifted(self, value: Value) -> bool:
        pairs = zip(leaves(self[value]), leaves(value.type), strict=True)
        return any(len(tensor.shape) != len(type.shape) for tensor, type in pairs)


def _as_declared(result: Any, value: Value) -> Any:
    if isinstance(result, Complex):
        return result.map(lambda part: _as_declared(part, value))
    if not isinstance(result, Tensor):
        return result
    type = declared(value)
    check(result.dtype is type.dtype, f"its result is declared as {type.dtype}, but it is {result.dtype}")
    return result if result.shape == type.shape else fitted(result, type.shape)
