"""Strings that a model only picks from a list of its own, as a classifier does its labels.

Kernels compute positions in the list, and a call looks those up.
"""

import numpy as np

from tilewright.frontend.onnx.containers import Strings
from tilewright.frontend.onnx.standard import NodeProto, TensorProto, ValueInfoProto
from tilewright.ir.tensor import GraphBuilder

_MOVES = ("ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def stored_strings(builder: GraphBuilder, tensor: TensorProto) -> Strings:
    names = tuple(each.decode(errors="replace") for each in tensor.string_data)
    return Strings(builder.constant(np.arange(len(names)).reshape(tensor.dims)), names)


def moves_strings(node: NodeProto) -> bool:
    """Whether it does the same to the positions as to the strings of its first input."""
    return node.op_type in _MOVES


def casts_to_strings(node: NodeProto) -> bool:
    return node.op_type == "Cast" and any(
        a.name == "to" and a.i == TensorProto.STRING for a in node.attribute
    )


def is_prediction(output: ValueInfoProto) -> bool:
    """Whether its type is that of labels, or of the maps that `ZipMap` gives."""
    type = output.type
    return type.tensor_type.elem_type == TensorProto.STRING or type.sequence_type.elem_type.HasField(
        "map_type"
    )
