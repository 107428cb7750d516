"""Check a whole model, and find the first of its nodes that differs."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import Array
from tilewright.base.signature import Boundary
from tilewright.checking.costs import Distance, Layer, Measurement, measure
from tilewright.checking.kernels import Difference, Judge, KernelChecker
from tilewright.checking.stepping import SteppingDevice
from tilewright.compiler import compile_module, passes
from tilewright.graph.interpreter import interpret
from tilewright.graph.lower_precision import LowerPrecision
from tilewright.graph.rewriting import remove_unused
from tilewright.ir.dialects.graph import ModelOp, RecordOp, YieldOp, ops_of
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.report.comparison import Comparison
from tilewright.runtime.arguments import bind_symbols, convert_input
from tilewright.runtime.drivers import open_device
from tilewright.runtime.instance import Instance
from tilewright.runtime.model import Model
from tilewright.runtime.outputs import new_output
from tilewright.runtime.random_keys import RandomKeys
from tilewright.settings import Settings

SEED = 0
INT8_LEAST_TOLERANCE, INT8_COSTS = 3e-2, 2
"""A last digit can turn a rounding of activations, and that turns others. Two right runs then lie about
as far from each other as from the f32 model, so they may differ by so many times the precision's error."""


@dataclass(frozen=True)
class Cost:
    """What a precision loses against the f32 model."""

    layers: list[Layer]
    outputs: dict[str, Distance]


@dataclass(frozen=True)
class Verdict:
    kernels: int
    largest_kernel_error: float
    outputs: dict[str, Comparison]
    difference: Difference | None
    """Its nodes are the first that differs, or else those of the first kernel that does."""
    cost: Cost | None


class ModelChecker:
    """It compiles at once, so that inputs can be made to suit `program`."""

    def __init__(self, module: ModuleOp, settings: Settings, threads: int | None, judge: Judge) -> None:
        (model,) = ops_of(module, ModelOp)
        # The interpreter takes and gives every stored tensor, even those that `run` hides.
        model.record = replace(model.record, boundary=Boundary())
        self._module, self._threads, self._judge = module, threads, judge
        self._precision = settings.precision
        self._settings, self._kernels = replace(settings, seed=SEED), KernelChecker(judge, self._precision)
        self.program = compile_module(module.clone(), self._settings, None, self._kernels.after_pass)

    def check(self, inputs: Mapping[str, Array]) -> Verdict:
        program, kernels = self.program, self._kernels
        device = open_device(self._settings.device or program.binary.driver, self._threads)
        arrays = [
            convert_input(device, name, inputs[name], t.dtype.numpy) for name, t in program.inputs.items()
        ]
        kernels.symbols = bind_symbols(program, [array.shape for array in arrays]).symbols
        self._inputs: list[Array] = [*arrays, *[next(RandomKeys(SEED))] * program.is_random]  # type: ignore[list-item]
        instance = Instance(program, SteppingDevice(device, kernels.after_dispatch))
        plan = instance.plan(*(array.shape for array in arrays))
        types = (type.dtype.numpy for _, type in program.outputs)
        instance.run(plan, self._inputs, list(map(new_output, plan.output_shapes, types)))

        # The outputs come from an ordinary run, in which commands may overlap.
        actual = Model(program, self._settings.device, self._threads)(*arrays)
        comparisons, measured = self._compare(actual, self._module)
        outputs, cost = dict(zip(actual.keys(), comparisons, strict=True)), None
        if measured:
            distances = (Distance().add(*pair) for pair in zip(actual, measured.exact, strict=True))
            cost = Cost(measured.layers, dict(zip(outputs, distances, strict=True)))
        difference = kernels.first
        if difference:
            difference = self._first_of(difference.nodes, difference.kernel) or difference
        elif wrong := next((each for each in outputs.values() if not each.matches), None):
            difference = self._first_of(None, None) or Difference(None, (), wrong)
        return Verdict(kernels.checked, kernels.largest_error, outputs, difference, cost)

    def _compare(
        self, actual: Sequence[Array], module: ModuleOp
    ) -> tuple[list[Comparison], Measurement | None]:
        """What a precision rounds depends on the rewrites before it, so those are judged apart."""
        imported, precision = interpret(module, self._inputs), self._precision
        if not precision:
            return [self._judge(*pair, None, 0) for pair in zip(actual, imported, strict=True)], None
        module, stages = module.clone(), passes(self._settings, "graph")
        lowering = next(stage for stage in stages if isinstance(stage, LowerPrecision))
        apply_passes(module, stages[: stages.index(lowering)])
        measured, comparisons = measure(module, lowering, self._inputs), []
        for ours, narrow, exact, first in zip(actual, measured.narrow, measured.exact, imported, strict=True):
            rewritten, least = self._judge(exact, first, precision, 0), 0.0
            if precision == "int8":
                own_error = Distance().add(narrow, exact).relative_error or 0
                least = max(INT8_LEAST_TOLERANCE, INT8_COSTS * own_error)
            comparisons.append(
                self._judge(ours, narrow, precision, least) if rewritten.matches else rewritten
            )
        return comparisons, measured

    def _first_of(self, suspects: Sequence[str] | None, kernel: str | None) -> Difference | None:
        """Bisects, by compiling the model up to a node. It misses a fault that needs later nodes to show."""
        (model,) = ops_of(self._module, ModelOp)
        ends = {
            op.nodes: number
            for number, op in enumerate(model.body.ops)
            if isinstance(op, RecordOp) and op.results and op.operands and op.nodes
        }
        cuts = sorted(
            (end, nodes) for nodes, end in ends.items() if not suspects or set(nodes) & set(suspects)
        )

        @cache
        def wrong_at(cut: tuple[int, tuple[str, ...]]) -> Comparison | None:
            module = self._up_to(cut[0])
            compiled = Model(
                compile_module(module.clone(), self._settings), self._settings.device, self._threads
            )
            results, _ = self._compare(compiled(*self._inputs[: len(compiled.inputs)]), module)
            return next((each for each in results if not each.matches), None)

        first = bisect_left(cuts, True, key=lambda cut: wrong_at(cut) is not None)
        comparison = wrong_at(cuts[first]) if first < len(cuts) else None
        return Difference(kernel, cuts[first][1], comparison) if comparison else None

    def _up_to(self, end: int) -> ModuleOp:
        """Its outputs are the values that are still needed after the op of that number, latest first."""
        module = self._module.clone()
        (model,) = ops_of(module, ModelOp)
        ops = list(model.body.ops)
        later = {inner for op in ops[end + 1 :] for inner in op.walk()}
        computed = (value for op in reversed(ops[: end + 1]) if op.operands for value in op.results)
        live = [value for value in computed if any(use.operation in later for use in value.uses)]
        for op in reversed(ops[end + 1 :]):
            model.body.erase_op(op)
        model.body.add_op(YieldOp.of(operands=live))
        model.record = replace(model.record, outputs=tuple(map(str, range(len(live)))))
        remove_unused(module)
        return module
