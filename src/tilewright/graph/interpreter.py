"""Run a graph on the reference definitions of its primitives."""

from collections import Counter
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from tilewright.base.dtypes import Array
from tilewright.base.symbolic import Expr, Variable
from tilewright.ir.graph import FusedOp, ModelOp, PrimitiveOp, ops_of, tensor_type, yielded
from tilewright.ir.reference import compute


def interpret(module: ModuleOp, inputs: Sequence[Array]) -> list[Array]:
    (model,) = ops_of(module, ModelOp)
    symbols = {
        size.atom.name: actual
        for argument, array in zip(model.body.args, inputs, strict=True)
        for size, actual in zip(tensor_type(argument).shape, array.shape, strict=True)
        if isinstance(size, Expr) and isinstance(size.atom, Variable)
    }
    return interpret_block(model.body, inputs, symbols)


def interpret_block(block: Block, arguments: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
    values: dict[SSAValue, Array] = dict(zip(block.args, arguments, strict=True))
    uses_left = Counter(operand for op in block.ops for operand in op.operands)
    for op in block.ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, FusedOp):
            values.update(zip(op.results, interpret_block(op.body, operands, symbols), strict=True))
        elif isinstance(op, PrimitiveOp):
            values[op.results[0]] = compute(op.record, operands, symbols)
        else:
            break
        for operand in op.operands:
            uses_left[operand] -= 1
            if not uses_left[operand]:
                del values[operand]
    return [values[value] for value in yielded(block)]
