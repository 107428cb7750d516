"""A model's distinct kernels, each as a small model that can be compiled, run and checked alone."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.base.dtypes import Array, DType
from tilewright.base.settings import Settings
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Variable, estimate, evaluate, variables
from tilewright.compiler import compile_module, graph_passes
from tilewright.graph.fuse import Fuse
from tilewright.graph.interpreter import interpret
from tilewright.host.apply_tuning import contraction_key, group_key
from tilewright.host.generate_kernels import new_group
from tilewright.ir import primitives as p
from tilewright.ir.graph import FusedOp, PrimitiveOp, tensor_type, yielded
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels import summary
from tilewright.runtime.program import Program
from tilewright.targets import find_target, full_name


@dataclass(frozen=True)
class Step:
    """An op whose operands are earlier steps. An input has no primitive, and a weight is `constant`."""

    type: TensorType
    primitive: p.Primitive | None = None
    operands: tuple[int, ...] = ()
    constant: bool = False


class _ForEveryKernel(dict[str, Mapping[str, int]]):
    def get(self, key: str, default: object = None) -> Mapping[str, int]:
        return self[""]


@dataclass(frozen=True)
class Task:
    key: str
    kind: str
    description: str
    target: str
    target_id: str
    count: int
    sizes: Mapping[str, int]
    flops: int
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def _input_types(self) -> dict[str, TensorType]:
        """Each symbol gets an input of its own, since the others may hold it only within an expression."""
        symbols = {f"size {each.name}": TensorType(DType.u8, (each.expr,)) for each in _symbols(self.steps)}
        is_input = [step.primitive is None and not step.constant for step in self.steps]
        return symbols | {f"x{n}": step.type for n, step in enumerate(self.steps) if is_input[n]}

    def graph(self) -> ModuleOp:
        builder = GraphBuilder()
        inputs = {name: builder.input(type) for name, type in self._input_types().items()}
        tensors: list[Tensor] = []
        for number, step in enumerate(self.steps):
            if step.constant:
                weight = Weight(f"w{number}", partial(_seeded, step.type, {}, number))
                tensors.append(builder.apply(p.Constant(step.type, weight)))
            elif step.primitive:
                tensors.append(builder.apply(step.primitive, *(tensors[n] for n in step.operands)))
            else:
                tensors.append(inputs[f"x{number}"])
        return builder.finish(list(inputs), [(f"y{n}", tensors[n]) for n in self.results])

    def build(self, knobs: Mapping[str, int], repeats: int | None = None) -> Program:
        tuning = _ForEveryKernel({"": knobs})
        return compile_module(self.graph(), Settings(self.target, repeats=repeats, tuning=tuning))

    def inputs(self) -> dict[str, Array]:
        types = self._input_types().items()
        return {name: _seeded(type, self.sizes, 1000 + seed) for seed, (name, type) in enumerate(types)}

    def expected(self) -> list[Array]:
        return interpret(self.graph(), list(self.inputs().values()))


def _seeded(type: TensorType, sizes: Mapping[str, int], seed: int) -> Array:
    """Wide integers may be indices, for which only 0 is sure to be valid."""
    shape, generator = [evaluate(size, sizes) for size in type.shape], np.random.default_rng(seed)
    if type.dtype.is_float:
        return np.asarray(generator.random(shape, np.float32) - np.float32(0.5), type.dtype.numpy)
    high = 1 if type.dtype.size > 2 else 100 if type.dtype.is_integer else 2
    return np.asarray(generator.integers(0, high, shape), type.dtype.numpy)


def _symbols(steps: tuple[Step, ...]) -> list[Variable]:
    sizes = [size for step in steps for size in step.type.shape]
    for step in steps:
        fields = vars(step.primitive).values() if step.primitive else ()
        sizes += [size for field in fields for size in (field if isinstance(field, tuple) else (field,))]
    return sorted(variables(*sizes))


def tasks_of(module: ModuleOp, settings: Settings, sizes: Mapping[str, int]) -> list[Task]:
    """Consumes the module. A symbol that `sizes` does not name gets a typical size."""
    name = full_name(settings.target, settings.device)
    target, context = find_target(name), Context()
    for stage in graph_passes(name, settings.precision):
        stage.apply(context, module)
    for op in module.walk():  # Inside a group, a contraction no longer shows which operands are weights.
        if isinstance(op, PrimitiveOp):
            is_product = isinstance(op.record, p.Contract)
            op.nodes = (
                [contraction_key(Tensor(op.results[0], GraphBuilder(op.parent)), target.identity)]
                if is_product
                else []
            )
    Fuse().apply(context, module)
    keyed = [
        (op.nodes[-1] if op.nodes else group_key(op.body, target.identity), op)
        for op in module.walk()
        if isinstance(op, FusedOp)
    ]
    counts = Counter(key for key, _ in keyed)
    tasks = []
    for key, fused in dict(keyed).items():
        group, numbers = new_group(fused.body, target, {}), dict[SSAValue, int]()
        steps = tuple(_steps(fused, numbers))
        bound = {each.name: sizes.get(each.name, estimate(each.expr)) for each in _symbols(steps)}
        leader = group.anchors[-1] if group.anchors else group.tensors[-1]
        shown = leader.operands if group.anchors else [leader]
        description = f"{group.kind} {' by '.join(str(tensor.type) for tensor in shown)}"
        results = tuple(numbers[value] for value in yielded(fused.body))
        flops = evaluate(summary.flops(group), bound)
        tasks.append(
            Task(
                key, group.kind, description, name, target.identity, counts[key], bound, flops, steps, results
            )
        )
    return tasks


def _steps(fused: FusedOp, numbers: dict[SSAValue, int]) -> Iterator[Step]:
    for argument, operand in zip(fused.body.args, fused.operands, strict=True):
        numbers[argument] = len(numbers)
        source = operand.owner.record if isinstance(operand.owner, PrimitiveOp) else None
        literal = source if isinstance(source, p.Literal) else None
        yield Step(tensor_type(argument), literal, constant=isinstance(source, p.Constant))
    for op in fused.body.ops:
        if isinstance(op, PrimitiveOp):
            numbers[op.results[0]] = len(numbers)
            yield Step(tensor_type(op.results[0]), op.record, tuple(numbers[value] for value in op.operands))
