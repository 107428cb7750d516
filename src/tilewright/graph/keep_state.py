"""Mark the outputs that feed the next call's inputs, and make those that only grow do so in place."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.errors import Error
from tilewright.base.signature import State, TensorType
from tilewright.base.symbolic import Variable, symbol, variables
from tilewright.graph.rewriting import remove_unused
from tilewright.ir import primitives as p
from tilewright.ir.dialects.attributes import GraphTensor
from tilewright.ir.dialects.graph import Interface, ModelOp, ops_of, tensor_type, yielded
from tilewright.ir.tensor import GraphBuilder, Tensor


@dataclass(frozen=True)
class KeepState(ModulePass):
    name = "graph-keep-state"

    pairs: Mapping[str, str] = field(default_factory=dict)
    """From names of outputs to names of inputs. A `*` stands for the same text in both."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for model in ops_of(op, ModelOp):
            own = [(each.input, each.output) for each in model.record.state]
            pairs = sorted([*own, *_matched(self.pairs, model.record)])
            for side, names in enumerate((model.record.inputs, model.record.outputs)):
                for number, count in Counter(pair[side] for pair in pairs).items():
                    if count > 1:
                        raise Error(f"state names {names[number]!r} twice")
            given = variables(*(size for each in model.body.args for size in tensor_type(each).shape))
            model.record = replace(model.record, state=tuple(_kept(model, given, *pair) for pair in pairs))
            if pairs:
                remove_unused(op)


def _matched(pairs: Mapping[str, str], interface: Interface) -> Iterator[tuple[int, int]]:
    if not isinstance(pairs, Mapping) or not all(isinstance(n, str) for pair in pairs.items() for n in pair):
        raise Error("state must map names of outputs to names of inputs, such as {'present.*': 'past.*'}")
    for source, target in pairs.items():
        if source.count("*") != target.count("*") or source.count("*") > 3:
            raise Error(f"in state, {source!r} and {target!r} need the same number of '*', at most three")
        pattern = re.compile("(.*)".join(map(re.escape, source.split("*"))), re.DOTALL)
        matches = [
            (n, match) for n, name in enumerate(interface.outputs) if (match := pattern.fullmatch(name))
        ]
        if not matches:
            raise Error(f"in state, {source!r} names no output: the model gives {_some(interface.outputs)}")
        for output, match in matches:
            name = "".join(map("".join, zip(target.split("*"), (*match.groups(), ""), strict=True)))
            if name not in interface.inputs:
                raise Error(
                    f"in state, output {match[0]!r} would feed {name!r}, "
                    f"but the model takes {_some(interface.inputs)}"
                )
            yield interface.inputs.index(name), output


def _some(names: tuple[str, ...]) -> str:
    return ", ".join([*map(repr, names[:8]), *[".."] * (len(names) > 8)]) or "none"


def _kept(model: ModelOp, given: frozenset[Variable], input: int, output: int) -> State:
    block = model.body
    builder = GraphBuilder(block)
    before, after = Tensor(block.args[input], builder), Tensor(yielded(block)[output], builder)
    sizes = list(zip(before.shape, after.shape, strict=False))
    differ = any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in sizes)
    if (before.dtype, before.rank) != (after.dtype, after.rank) or differ:
        raise Error(
            f"in state, output {model.record.outputs[output]!r} is {after.type}, "
            f"so it cannot feed input {model.record.inputs[input]!r}, which is {before.type}"
        )
    if not isinstance(after.primitive, p.Concat) or after.operands[0] != before:
        return State(input, output)
    axis = after.primitive.axis
    if not variables(*after.shape) <= given or isinstance(before.shape[axis], int):
        return State(input, output)
    capacity = symbol(f"room for {after.shape[axis]}")
    state = State(input, output, axis, before.shape[axis], after.shape[axis], capacity)
    roomy = TensorType(before.dtype, (*before.shape[:axis], capacity, *before.shape[axis + 1 :]))
    storage = Tensor(block.insert_arg(GraphTensor(roomy), input), builder)
    builder.position, builder.nodes = after.op, after.op.nodes
    pieces = after.operands[1:]
    new = builder.apply(p.Concat(axis), *pieces) if len(pieces) > 1 else pieces[0]
    starts = tuple(state.length if each == axis else 0 for each in range(before.rank))
    filled = storage.apply(p.Insert(starts, (1,) * before.rank), new)
    after.value.replace_all_uses_with(filled.slice(axis, 0, state.new_length).value)
    assert block.last_op is not None
    block.last_op.operands[output] = filled.value
    builder.position = block.first_op
    before.value.replace_all_uses_with(storage.slice(axis, 0, state.length).value)
    block.erase_arg(block.args[input + 1])
    return state
