"""Tell the block size of `com.microsoft.nchwc` ops. It is that of the CPU that saved the file, unrecorded.

The weights lie in blocks of that size, so a wrong guess gives wrong numbers. But channels are padded to whole
blocks, which often leaves only one size that fits every node.
"""

from collections.abc import Iterator, Mapping

from tilewright.frontend.onnx.standard import GraphProto, NodeProto, TensorProto
from tilewright.frontend.onnx.tensors import stored_constant
from tilewright.ir.folding import known_value
from tilewright.ir.primitives import check

DOMAIN = "com.microsoft.nchwc"
BLOCK_SIZES = (8, 16)


def block_size(graph: GraphProto) -> int:
    if not list(_verdicts(graph, {}, BLOCK_SIZES[0])):  # Pooling alone, as in a quantised model, suits any.
        return BLOCK_SIZES[0]
    fitting = [size for size in BLOCK_SIZES if all(_verdicts(graph, {}, size))]
    check(
        len(fitting) == 1,
        "ONNX Runtime saved this file with its weights arranged for one kind of CPU, and the file does not "
        "tell which: use the original model, or save it again with graph_optimization_level = "
        "ORT_ENABLE_EXTENDED",
    )
    return fitting[0]


def _verdicts(graph: GraphProto, outer: Mapping[str, TensorProto], block: int) -> Iterator[bool]:
    """For each node that has a say, whether the optimiser could have written it with this block size."""
    stored = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
    blocked: dict[str, int | None] = {}
    """The values in the blocked layout, with their channels where those are known."""
    for node in graph.node:
        for attribute in node.attribute:
            yield from _verdicts(attribute.g, stored, block) if attribute.HasField("g") else ()
        source, second = [*node.input, "", ""][:2]
        channels, constant = blocked.get(source), stored.get(second)
        if node.domain != DOMAIN and source not in blocked:
            continue
        if node.op_type == "ReorderOutput":
            yield from [0 <= channels - _number(node, "channels", 0) < block] if channels else ()
            continue
        if node.op_type == "Conv" and constant and len(constant.dims) == 4:
            (channels, depth), groups = constant.dims[:2], max(_number(node, "group", 1), 1)
            if groups == 1:
                yield channels % block == 0 and (depth % block == 0 if source in blocked else depth < block)
            else:
                yield channels % block == 0 and (
                    depth == 1 or depth % block == channels // groups % block == 0
                )
        elif node.op_type == "Conv" and node.domain == DOMAIN:
            yield True
        elif node.op_type == "Reshape" and constant and constant.dims == [5] and not constant.external_data:
            shape = known_value(stored_constant(constant, second, None))  # It splits the channels.
            yield shape is None or shape[4] == block
        elif node.op_type == "Concat":
            channels = None
        blocked |= dict.fromkeys(node.output, channels)


def _number(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)
