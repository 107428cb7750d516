"""Store each weight as its kernel reads it: in the panels that its schedule asks for, and in 16 bits where
that loses nothing, as with a model that was trained in them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array, DType
from tilewright.base.panels import Panels
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import at_most
from tilewright.graph.fuse import fusions_of
from tilewright.graph.rewriting import remove_unused
from tilewright.ir import primitives as p
from tilewright.ir.dialects.attributes import GraphTensor
from tilewright.ir.dialects.graph import FusedOp, Packing
from tilewright.ir.folding import as_weight, folded_weight
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.decoding import format_of
from tilewright.kernels.group import anchors_of, tensors_of
from tilewright.targets import find_target

LEAST_ELEMENTS = 1 << 14
"""A smaller weight is too little traffic to pay for widening it."""
ELEMENTS_AT_ONCE = 1 << 16
EXACT = DType.bf16, DType.f16
"""A weight is stored in the first of these that loses nothing of it."""


@dataclass(frozen=True)
class EncodeWeights(ModulePass):
    name = "graph-encode-weights"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        """A table that is also a product's weight is read where that is packed."""
        narrows = find_target(self.target).narrows_weights
        exact, encoded, packings = cache(_exact_format), cache(_encoded), dict[p.Primitive, Packing]()

        def encode(fused: FusedOp, user: Tensor, number: int, packing: Packing | None) -> None:
            weight = user.operands[number]
            if not weight.is_constant or weight.primitive:
                return
            constant = weight.origin.op.record
            if packing:
                packings.setdefault(constant, packing)
            packing = packing or packings.get(constant)
            may_narrow = narrows and not isinstance(user.primitive, p.Winograd | p.Dequantize | p.Decode)
            form = exact(constant) if may_narrow else None
            if packing or form:
                _read_as(fused, user, number, encoded(constant, form, packing), form, packing)

        fusions = fusions_of(op)
        for fused in fusions:
            if (packing := fused.record.packing).width:
                anchor = anchors_of(fused)[0]
                product = Contraction(anchor) if fused.record.kind == "contract" else None
                if product and format_of(product):
                    for number in range(len(product.right.operands)):
                        encode(fused, product.right, number, Packing(packing.width))
                elif product and product.stored != product.right:
                    encode(fused, product.right, 0, packing)
                else:
                    encode(fused, anchor, 1, packing)
            elif fused.record.kind == "contract":
                encode(fused, anchors_of(fused)[0], 1, None)
        for fused in fusions:
            for tensor in tensors_of(fused):
                if isinstance(tensor.primitive, p.Gather):
                    encode(fused, tensor, 0, None)
                elif isinstance(tensor.primitive, p.Decode) and fused.record.kind != "contract":
                    for number in range(len(tensor.operands)):
                        encode(fused, tensor, number, None)
        remove_unused(op)


def _read_as(
    fused: FusedOp,
    user: Tensor,
    number: int,
    stored: p.Constant,
    form: DType | None,
    packing: Packing | None,
) -> None:
    body, old, outer = fused.body, user.op.operands[number], GraphBuilder(fused.parent)
    position, operands, shape = (
        body.args.index(old),
        list(fused.operands),
        p.static(user.operands[number].shape),
    )
    outer.position, user.builder.position = fused, user.op
    operands.insert(position, outer.apply(stored).value)
    value = Tensor(body.insert_arg(GraphTensor(stored.type), position), user.builder)
    value = (
        value.apply(p.Unpack(shape[-1], packing.interleave, -shape[-2] % packing.multiple))
        if packing
        else value
    )
    user.op.operands[number] = (value.apply(p.Dequantize()) if form else value).value
    if not old.uses:
        body.erase_arg(body.args[position + 1])
        del operands[position + 1]
    fused.operands = operands


def _exact_format(constant: p.Literal | p.Constant) -> DType | None:
    if constant.type.dtype is not DType.f32 or not at_most(LEAST_ELEMENTS, constant.type.count):
        return None
    values = as_weight(constant).weight.read()
    return next((each for each in EXACT if _holds(each, values)), None)


def _holds(dtype: DType, values: Array) -> bool:
    """Most weights fail within the first piece, so little of them is read. bf16 is f32's upper half."""
    pieces = map(np.asarray, np.nditer(values, ["external_loop", "buffered"], buffersize=ELEMENTS_AT_ONCE))
    if dtype is DType.bf16:
        return not any((piece.view(np.uint32) & 0xFFFF).any() for piece in pieces)
    with np.errstate(all="ignore"):
        return all(np.array_equal(piece.astype(dtype.numpy).astype(np.float32), piece) for piece in pieces)


def _encoded(constant: p.Literal | p.Constant, form: DType | None, packing: Packing | None) -> p.Constant:
    stored = as_weight(constant)
    if form:
        stored = folded_weight(p.Cast(form), [stored], TensorType(form, stored.type.shape))
    if not packing:
        return stored
    dtype, shape = stored.type.dtype, tuple(p.static(stored.type.shape))
    panels = Panels(shape, dtype.size, packing.width, packing.interleave, packing.multiple)
    return p.Constant(TensorType(dtype, panels.shape), Weight(stored.weight.name, panels, [stored.weight]))
