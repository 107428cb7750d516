"""A model's distinct kernels, each as a small model that can be compiled, run and checked alone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import estimate, evaluate
from tilewright.compiler import compile_module, passes
from tilewright.graph.fuse import fusions_of, unfuse
from tilewright.graph.interpreter import interpret
from tilewright.ir import primitives as p
from tilewright.ir.bodies import Body
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels import summary
from tilewright.lowering.select_schedules import EVERY_KEY, constants_of
from tilewright.lowering.tuning_keys import tuning_key
from tilewright.runtime.program import Program
from tilewright.settings import Settings
from tilewright.targets import find_target, full_name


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
    body: Body
    constants: Mapping[int, p.Literal | None]
    """The arguments that are weights. A small one keeps its value, since that may be an index."""

    def _input_types(self) -> dict[str, TensorType]:
        """Each symbol gets an input of its own, since the others may hold it only within an expression."""
        symbols = {f"size {each.name}": TensorType(DType.u8, (each.expr,)) for each in self.body.symbols()}
        return symbols | {
            f"x{n}": type for n, type in enumerate(self.body.arguments) if n not in self.constants
        }

    def graph(self) -> ModuleOp:
        builder, types = GraphBuilder(), self.body.arguments
        tensors = {name: builder.input(type) for name, type in self._input_types().items()}
        for n, literal in self.constants.items():
            weight = Weight(f"w{n}", partial(_seeded, types[n], {}, n))
            tensors[f"x{n}"] = builder.apply(literal or p.Constant(types[n], weight))
        fused = self.body.fused([tensors[f"x{n}"].value for n in range(len(types))])
        module = builder.finish(
            list(self._input_types()), [(f"y{n}", y) for n, y in enumerate(builder.add(fused))]
        )
        unfuse(fused)
        return module

    def build(self, knobs: Mapping[str, int]) -> Program:
        return compile_module(self.graph(), Settings(self.target, tuning={EVERY_KEY: knobs}))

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


def tasks_of(module: ModuleOp, settings: Settings, sizes: Mapping[str, int]) -> list[Task]:
    """Consumes the module. A symbol that `sizes` does not name gets its typical size."""
    name = full_name(settings.target, settings.device)
    target = find_target(name)
    apply_passes(module, passes(settings, "graph"))
    keyed = [(tuning_key(fused, target.identity), fused) for fused in fusions_of(module)]
    counts, tasks = Counter(key for key, _ in keyed), []
    for key, fused in dict(keyed).items():
        group, body = target.group(fused), Body.of(fused)
        bound = {each.name: sizes.get(each.name, estimate(each.expr)) for each in body.symbols()}
        shown = group.anchors[-1].operands if group.anchors else group.tensors[-1:]
        description = f"{group.kind} {' by '.join(str(tensor.type) for tensor in shown)}"
        weights = {n: Tensor(fused.operands[n], shown[0].builder).primitive for n in constants_of(fused)}
        constants = {n: each if isinstance(each, p.Literal) else None for n, each in weights.items()}
        flops = evaluate(summary.flops(group), bound)
        tasks.append(
            Task(
                key,
                group.kind,
                description,
                name,
                target.identity,
                counts[key],
                bound,
                flops,
                body,
                constants,
            )
        )
    return tasks
