"""Measure what a precision costs in accuracy, product by product."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.base.dtypes import Array
from tilewright.graph.interpreter import interpret
from tilewright.graph.lower_precision import LowerPrecision
from tilewright.graph.rewriting import results_of
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import OP_OF_PRIMITIVE, YieldOp
from tilewright.ir.tensor import GraphBuilder, Tensor

TF32_DIGITS = 11


@dataclass
class Distance:
    """Between arrays and their exact values, as sums of squares. A figure that is not finite is None."""

    lost: float = 0
    exact: float = 0
    narrow: float = 0

    def add(self, narrow: Array | None, exact: Array) -> "Distance":
        """What is infinite or NaN in both, as a masked score is, does not count."""
        if narrow is None or narrow.shape != exact.shape:
            self.lost = math.nan
            return self
        ours, theirs = narrow.astype(np.float64), exact.astype(np.float64)
        counts = np.isfinite(theirs) | ~((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
        ours, theirs = ours[counts], theirs[counts]
        with np.errstate(all="ignore"):
            self.lost += float(np.square(ours - theirs).sum())
            self.exact += float(np.square(theirs).sum())
            self.narrow += float(np.square(ours).sum())
        return self

    @property
    def relative_error(self) -> float | None:
        return _ratio(math.sqrt(self.lost), math.sqrt(self.exact)) if self.lost else 0.0

    @property
    def cosine(self) -> float | None:
        twice_inner = self.exact + self.narrow - self.lost
        return _ratio(twice_inner, 2 * math.sqrt(self.exact * self.narrow)) if self.lost else 1.0


def _ratio(above: float, below: float) -> float | None:
    return above / below if below and math.isfinite(above / below) else None


@dataclass(frozen=True)
class Layer:
    nodes: tuple[str, ...]
    alone: Distance = field(default_factory=Distance)
    """Of the narrow product, on the operands that the f32 model gives it."""
    accumulated: Distance = field(default_factory=Distance)
    """Of the same product within the narrow model."""


@dataclass(frozen=True)
class Measurement:
    layers: list[Layer]
    """The products that the precision changes and the run reaches, in the order of the run."""
    exact: list[Array]
    narrow: list[Array]
    """The outputs of the two models."""


def measure(module: ModuleOp, lowering: LowerPrecision, inputs: Sequence[Array]) -> Measurement:
    """The module is the one that the pass would be given, and is used up.

    The narrow model runs first. Then each f32 product is put back, with its narrow form beside it as a dead
    end, and the model runs again.
    """
    products = [*results_of(module, p.Contract), *results_of(module, p.Attend)]
    originals = [(each.value, each.op.record, each.op.nodes) for each in products]
    # An op outside the graph keeps hold of each product's operands and result, whatever replaces them.
    holders = [YieldOp.of(operands=[*each.op.operands, each.value]) for each in products]
    lowering.apply(Context(), module)
    changed = {
        holder.operands[-1]: (primitive, nodes, holder)
        for holder, (result, primitive, nodes) in zip(holders, originals, strict=True)
        if holder.operands[-1] is not result
    }
    rounded = {operand for value in changed for operand in _own_tf32_operands(value)}
    in_narrow_run = defaultdict[SSAValue, deque[Array]](deque)

    def keep(value: SSAValue, array: Array) -> Array:
        if value in changed:
            in_narrow_run[value].append(array)
        return _as_tf32(array) if value in rounded else array

    narrow = interpret(module, inputs, keep)
    narrow_forms = {
        _put_back(value, primitive, holder): value for value, (primitive, _, holder) in changed.items()
    }
    layers, beside = dict[SSAValue, Layer](), dict[SSAValue, Array]()

    def compare(value: SSAValue, array: Array) -> Array:
        if value in changed:
            beside[value] = array
        elif form := narrow_forms.get(value):
            layer, runs = layers.setdefault(form, Layer(changed[form][1])), in_narrow_run[form]
            layer.alone.add(beside.pop(form), array)
            layer.accumulated.add(runs.popleft() if runs else None, array)
        return _as_tf32(array) if value in rounded else array

    exact = interpret(module, inputs, compare)
    return Measurement(list(layers.values()), exact, narrow)


def _put_back(narrow: SSAValue, primitive: p.Primitive, holder: YieldOp) -> SSAValue:
    op = Tensor(narrow, GraphBuilder()).op
    exact = OP_OF_PRIMITIVE[type(primitive)].of(primitive, holder.operands[:-1], [narrow.type])
    Rewriter.insert_op(exact, InsertPoint.after(op))
    narrow.replace_all_uses_with(exact.results[0])
    return exact.results[0]


def _own_tf32_operands(value: SSAValue) -> list[SSAValue]:
    """The interpreter leaves the rounding to a target. So the product gets copies, for a watcher to round."""
    product = Tensor(value, builder := GraphBuilder())
    if not (isinstance(product.primitive, p.Contract | p.Attend) and product.primitive.tf32):
        return []
    copies = list[SSAValue]()
    for index in range(isinstance(product.primitive, p.Attend), 2):
        operand = Tensor(product.op.operands[index], builder)
        copy = OP_OF_PRIMITIVE[p.Reshape].of(p.Reshape(operand.shape), [operand.value], [operand.value.type])
        Rewriter.insert_op(copy, InsertPoint.before(product.op))
        product.op.operands[index] = copy.results[0]
        copies.append(copy.results[0])
    return copies


def _as_tf32(x: Array) -> Array:
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, TF32_DIGITS)), exponent - TF32_DIGITS))
