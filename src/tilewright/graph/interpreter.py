"""Run a graph on the reference definitions of its primitives."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilewright.base.dtypes import Array
from tilewright.base.late_sizes import check_bounds, check_requirement, variable_of
from tilewright.base.symbolic import Expr, Variable
from tilewright.ir.dialects import graph
from tilewright.ir.dialects.graph import ModelOp, ops_of, tensor_type, values_read, yielded
from tilewright.ir.primitives import compute

Watch = Callable[[SSAValue, Array], Array]
"""It sees each value as it is computed, in branches and loops too. The run goes on with what it returns."""


def interpret(module: ModuleOp, inputs: Sequence[Array], watch: Watch | None = None) -> list[Array]:
    (model,) = ops_of(module, ModelOp)
    return interpret_block(model.body, inputs, _symbols_of(model.body.args, inputs), None, watch)


def interpret_block(
    block: Block,
    arguments: Sequence[Array],
    symbols: dict[str, int],
    outer: Mapping[SSAValue, Array] | None = None,
    watch: Watch | None = None,
) -> list[Array]:
    """`symbols` gains those that the block binds."""
    values: dict[SSAValue, Array] = {**(outer or {}), **dict(zip(block.args, arguments, strict=True))}
    reads = {op: values_read(op) for op in block.ops if op is not block.last_op}
    uses_left = Counter([*yielded(block), *(value for read in reads.values() for value in read)])
    for op, read in reads.items():
        results = zip(op.results, _results(op, {v: values[v] for v in read}, symbols, watch), strict=True)
        values.update((value, watch(value, array) if watch else array) for value, array in results)
        for value in read:
            uses_left[value] -= 1
            if not uses_left[value]:
                del values[value]
    return [values[value] for value in yielded(block)]


def _results(
    op: Operation, values: Mapping[SSAValue, Array], symbols: dict[str, int], watch: Watch | None
) -> list[Array]:
    operands = [values[operand] for operand in op.operands]
    match op:
        case graph.PrimitiveOp():
            return [compute(op.record, operands, symbols)]
        case graph.FusedOp():
            return interpret_block(op.body, operands, symbols)
        case graph.IfOp():
            results = interpret_block(
                op.regions[0 if operands[0].item() else 1].block, (), symbols, values, watch
            )
            symbols |= _symbols_of(op.results, results)
            return results
        case graph.WhileOp():
            while True:
                symbols |= _symbols_of(op.results, operands)
                if not interpret_block(op.regions[0].block, operands, symbols, values, watch)[0].item():
                    return operands
                operands = interpret_block(op.regions[1].block, operands, symbols, values, watch)
        case graph.BindOp():
            variable = variable_of(op.record.symbols[0])
            check_bounds(variable, operands[0].item(), symbols, op.nodes)
            symbols[variable.name] = operands[0].item()
            return []
    assert isinstance(op, graph.RequireOp), f"{op.name} has no reference definition"
    check_requirement(op.record, symbols)
    return []


def _symbols_of(values: Sequence[SSAValue], arrays: Sequence[Array]) -> dict[str, int]:
    return {
        size.atom.name: actual
        for value, array in zip(values, arrays, strict=True)
        for size, actual in zip(tensor_type(value).shape, array.shape, strict=True)
        if isinstance(size, Expr) and isinstance(size.atom, Variable)
    }
