"""Write each Fourier primitive as a matrix product, for a target that has no generator for it."""

from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, take
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.tensor import Tensor, elementwise


class ExpandTransforms(RulePass):
    name = "graph-expand-transforms"

    def rule(self, tensor: Tensor) -> Tensor | None:
        if not isinstance(fourier := tensor.primitive, p.Fourier):
            return None
        *parts, turn = tensor.operands
        *outer, length = parts[0].shape
        iota, bins = tensor.builder.iota, fourier.bins
        places = elementwise("rem", iota(length).reshape((length, 1)) * iota(bins), length)
        forward = Complex.from_pairs(take(turn, places, 0))
        turned = forward if fourier.sign < 0 else forward.conjugate()
        rows = [turned.pairs(), turned.turned(1).pairs()][: len(parts)]
        matrix = (
            concat(rows, 0).slice(2, 0, fourier.parts).reshape((len(parts) * length, bins * fourier.parts))
        )
        result = concat(parts, 2).apply(p.Contract(1, tensor.dtype), matrix)
        return result.reshape((*outer, bins, fourier.parts)).transpose(fourier.order)
