"""Judge each kernel by what the interpreter makes of the very inputs that it was given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region, SSAValue
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import evaluate
from tilewright.graph.fuse import fusions_of
from tilewright.graph.interpreter import interpret_block
from tilewright.graph.rewriting import graph_blocks
from tilewright.ir.dialects.graph import DispatchOp, tensor_type, yielded
from tilewright.lowering.add_parts import AddParts
from tilewright.lowering.encode_weights import EncodeWeights
from tilewright.lowering.generate_kernels import GenerateKernels
from tilewright.report.comparison import RELATIVE_NORM, Comparison
from tilewright.runtime.program import Dispatch

Judge = Callable[[Array, Array, str | None, float], Comparison]
"""Takes the actual values, the expected ones, the narrowest type that took part, and a least tolerance."""

NUDGE, NUDGES = 2.0**-19, 4
"""Sixteen units in the last place of an f32."""


@dataclass(frozen=True)
class Difference:
    kernel: str | None
    nodes: tuple[str, ...]
    comparison: Comparison


class KernelChecker:
    def __init__(self, judge: Judge, precision: str | None) -> None:
        self._judge, self._precision = judge, precision
        self._groups: list[Region] = []
        self._bodies: dict[str, tuple[Region, bool]] = {}
        self.symbols: Mapping[str, int] = {}
        """Those that the inputs bind. A command buffer knows only the ones that its commands mention."""
        self.checked, self.largest_error = 0, 0.0
        self.first: Difference | None = None

    def after_pass(self, stage: ModulePass, module: ModuleOp) -> None:
        if isinstance(stage, EncodeWeights | AddParts):
            self._groups = [op.regions[0].clone() for op in fusions_of(module)]
        elif isinstance(stage, GenerateKernels):
            callees = [
                op.record for block in graph_blocks(module) for op in block.ops if isinstance(op, DispatchOp)
            ]
            pairs = zip(callees, self._groups, strict=True)
            self._bodies = {
                name: (group, c.updates) for c, group in pairs for name in (c.kernel, *c.variants)
            }

    def after_dispatch(
        self, dispatch: Dispatch, bound: Mapping[str, int], before: list[Array], after: list[Array]
    ) -> None:
        (group, updates), symbols = self._bodies[dispatch.kernel], {**self.symbols, **bound}
        if self.first or evaluate(dispatch.workgroups, symbols) <= 0:
            return
        body = group.block

        def typed(values: Sequence[SSAValue], contents: Sequence[Array]) -> list[Array]:
            return [
                data.view(type.dtype.numpy).reshape([max(evaluate(size, symbols), 0) for size in type.shape])
                for type, data in zip(map(tensor_type, values), contents, strict=False)
            ]

        def reference(arguments: Sequence[Array]) -> list[Array]:
            return interpret_block(body, arguments, dict(symbols))

        inputs, results = typed(body.args, before), typed(yielded(body), after[len(body.args) - updates :])
        types = {
            tensor_type(value).dtype.name for value in (*body.args, *(r for o in body.ops for r in o.results))
        }
        narrowest = max([*types, self._precision or ""], key=lambda name: RELATIVE_NORM.get(name, 0))
        self.checked += 1
        for number, (actual, expected) in enumerate(zip(results, reference(inputs), strict=True)):
            comparison = self._judge(actual, expected, narrowest, 0)
            if not comparison.matches:
                actual = _forgiven(actual, expected, inputs, lambda nudged, n=number: reference(nudged)[n])  # type: ignore[misc]
                comparison = self._judge(actual, expected, narrowest, 0)
            if not comparison.matches:
                self.first = Difference(dispatch.kernel, dispatch.nodes, comparison)
                return
            self.largest_error = max(self.largest_error, comparison.relative_error or 0)


def _forgiven(
    actual: Array, expected: Array, inputs: Sequence[Array], reference: Callable[[list[Array]], Array]
) -> Array:
    """An element counts as right if rounding errors in the inputs move the reference as far.

    So a tie in a comparison or in rounding to an integer is no fault, and neither is cancellation.
    """
    chance, wide = np.random.default_rng(0), expected.astype(np.float64)
    slack = np.zeros(expected.shape)
    with np.errstate(all="ignore"):
        for _ in range(NUDGES):
            noise = [
                chance.choice([-NUDGE, NUDGE], x.shape) if x.dtype == DType.f32.numpy else None
                for x in inputs
            ]
            for sign in (1, -1):
                pairs = zip(inputs, noise, strict=True)
                nudged = [x if n is None else np.asarray(x * (1 + sign * n), x.dtype) for x, n in pairs]
                try:
                    slack = np.fmax(slack, np.abs(reference(nudged).astype(np.float64) - wide))
                except Error:  # An index that came from a float has left its range.
                    continue
        return np.where((slack > 0) & (np.abs(actual.astype(np.float64) - wide) <= slack), expected, actual)
