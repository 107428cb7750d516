"""Store each weight as its kernel reads it: in the panels that its schedule asks for, and in 16 bits where
that loses nothing, as with a model that was trained in them."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import at_most
from tilewright.graph.fuse import fusions_of
from tilewright.graph.rewriting import remove_unused
from tilewright.ir import primitives as p
from tilewright.ir.attributes import GraphTensor
from tilewright.ir.folding import as_weight, folded_weight
from tilewright.ir.formats import EXACT, Format
from tilewright.ir.graph import FusedOp, Packing
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels.group import anchors_of, tensors_of
from tilewright.targets import find_target

LEAST_ELEMENTS = 1 << 14
"""A smaller weight is too little traffic to pay for widening it."""
ELEMENTS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class EncodeWeights(ModulePass):
    name = "graph-encode-weights"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        """A table that is also a product's weight is read where that is packed."""
        narrows = find_target(self.target).narrows_weights
        exact, encoded, packings = cache(_exact_format), cache(_encoded), dict[p.Primitive, Packing]()

        def encode(fused: FusedOp, user: Tensor, number: int, packing: Packing | None) -> None:
            if isinstance(user.operands[number].primitive, p.Dequantize) and packing:
                user, number = user.operands[number], 0
            weight = user.operands[number]
            if not weight.is_constant or weight.primitive:
                return
            constant = weight.origin.op.record
            if packing:
                packings.setdefault(constant, packing)
            packing = packing or packings.get(constant)
            may_narrow = narrows and not isinstance(user.primitive, p.Winograd | p.Dequantize)
            form = exact(constant) if may_narrow else None
            if packing or form:
                _read_as(fused, user, number, encoded(constant, form, packing), form, packing)

        fusions = fusions_of(op)
        for fused in fusions:
            if fused.record.packing.width:
                encode(fused, anchors_of(fused)[0], 1, fused.record.packing)
        for fused in fusions:
            for tensor in tensors_of(fused):
                if isinstance(tensor.primitive, p.Gather):
                    encode(fused, tensor, 0, None)
        remove_unused(op)


def _read_as(
    fused: FusedOp,
    user: Tensor,
    number: int,
    stored: p.Constant,
    form: Format | None,
    packing: Packing | None,
) -> None:
    body, old, outer = fused.body, user.op.operands[number], GraphBuilder(fused.parent)
    position, operands, columns = (
        body.args.index(old),
        list(fused.operands),
        p.static(user.operands[number].shape)[-1],
    )
    outer.position, user.builder.position = fused, user.op
    operands.insert(position, outer.apply(stored).value)
    value = Tensor(body.insert_arg(GraphTensor(stored.type), position), user.builder)
    value = value.apply(p.Unpack(columns, packing.interleave)) if packing else value
    user.op.operands[number] = (value.apply(p.Dequantize(form)) if form else value).value
    if not old.uses:
        body.erase_arg(body.args[position + 1])
        del operands[position + 1]
    fused.operands = operands


def _exact_format(constant: p.Literal | p.Constant) -> Format | None:
    if constant.type.dtype is not DType.f32 or not at_most(LEAST_ELEMENTS, constant.type.count):
        return None
    values = as_weight(constant).weight.read()
    return next((each for each in EXACT if _holds(each.code, values)), None)


def _holds(dtype: DType, values: Array) -> bool:
    """Most weights fail within the first piece, so little of them is read. bf16 is f32's upper half."""
    pieces = map(np.asarray, np.nditer(values, ["external_loop", "buffered"], buffersize=ELEMENTS_AT_ONCE))
    if dtype is DType.bf16:
        return not any((piece.view(np.uint32) & 0xFFFF).any() for piece in pieces)
    with np.errstate(all="ignore"):
        return all(np.array_equal(piece.astype(dtype.numpy).astype(np.float32), piece) for piece in pieces)


def _encoded(constant: p.Literal | p.Constant, form: Format | None, packing: Packing | None) -> p.Constant:
    stored = as_weight(constant)
    if form:
        stored = folded_weight(p.Cast(form.code), [stored], TensorType(form.code, stored.type.shape))
    if not packing:
        return stored
    (*batch, depth, columns), width, interleave = (
        p.static(stored.type.shape),
        packing.width,
        packing.interleave,
    )
    shape = (*batch, -(-columns // width), depth // interleave, width * interleave)
    weight = Weight(stored.weight.name, partial(_panels, width, interleave), [stored.weight])
    return p.Constant(TensorType(stored.type.dtype, shape), weight)


def _panels(width: int, interleave: int, matrix: Array) -> Array:
    *batch, depth, columns = matrix.shape
    if spare := -columns % width:
        matrix = np.concatenate([matrix, np.zeros((*batch, depth, spare), matrix.dtype)], axis=-1)
    panels = np.moveaxis(
        matrix.reshape(*batch, depth // interleave, interleave, -1, width), (-2, -3), (-4, -1)
    )
    return panels.reshape(*panels.shape[:-2], width * interleave)
