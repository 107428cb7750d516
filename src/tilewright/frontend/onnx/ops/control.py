"""Branches and loops."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.branching import carrying_loop
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.registry import Ints, Node, onnx_op
from tilewright.frontend.onnx.standard import GraphProto
from tilewright.ir.composites import take
from tilewright.ir.composites.axes import reversed_along
from tilewright.ir.control import bind_size
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

_Results = tuple[Sequence[Any], Sequence[Any]]


@onnx_op("If", since=1)
def branch(
    condition: Tensor, *, node: Node, then_branch: GraphProto, else_branch: GraphProto
) -> Sequence[Value]:
    return node.choices.either(
        condition, lambda holds: node.subgraph(then_branch if holds else else_branch, [])
    )


@onnx_op("Loop", since=1)
def loop(
    trips: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Value,
    node: Node,
    body: GraphProto,
) -> list[Value]:
    """With a trip count and no condition, the standard has the body's condition ignored."""
    builder, kept = node.builder, 1 + len(initial)
    going = builder.scalar(1, DType.bool) if condition is None else condition.reshape(())
    check(len(body.output) >= kept, f"its body needs at least {kept} outputs, not {len(body.output)}")

    def step(number: Tensor, *carried: Value) -> _Results:
        results = node.subgraph(body, [number, *carried])
        check(isinstance(results[0], Tensor), "its body's condition must be a tensor")
        return [results[0].reshape(()), *results[1:kept]], results[kept:]

    def counted_step(number: Tensor, *carried: Value) -> _Results:
        results = node.subgraph(body, [number, going, *carried])
        return results[1:kept], results[kept:]

    def keep_going(number: Tensor, flag: Tensor, *_: Value) -> Tensor:
        return flag if trips is None else flag & (number < trips.reshape(()))

    if trips is not None and (condition is None or (going.known == 1 and _passes_condition_on(body))):
        return carrying_loop(builder, bind_size(elementwise("max", trips, 0)), counted_step, initial)
    return carrying_loop(builder, keep_going, step, [going, *initial])[1:]


def _passes_condition_on(body: GraphProto) -> bool:
    name = body.output[0].name
    for node in reversed(body.node):
        if node.op_type == "Identity" and not node.domain and name in node.output:
            name = node.input[0]
    return [name] == [value.name for value in body.input[1:2]]


@onnx_op("Scan", since=8)
def scan_batches(
    lengths: Tensor | None = None,
    *inputs: Tensor,
    node: Node,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Ints = (),
) -> list[Tensor]:
    check(lengths is None, "sequence_lens is not supported: export with opset 9 or later")

    def step(number: Tensor) -> _Results:
        rows = [take(x, number, 0) for x in inputs]
        return [], scan(
            *rows, node=node, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return carrying_loop(node.builder, _common_length(inputs), step, [])


@onnx_op("Scan", since=9)
def scan(
    *inputs: Tensor,
    node: Node,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Tensor]:
    check(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    kept = len(inputs) - num_scan_inputs
    scanned = [
        reversed_along(x.move_axis(checked_axis(axis, x.rank), 0), [0] * backwards)
        for x, axis, backwards in _with_settings(inputs[kept:], scan_input_axes, scan_input_directions)
    ]

    def step(number: Tensor, *state: Tensor) -> _Results:
        results = node.subgraph(body, [*state, *(take(x, number, 0) for x in scanned)])
        return results[:kept], results[kept:]

    results = carrying_loop(node.builder, _common_length(scanned), step, inputs[:kept])
    return results[:kept] + [
        reversed_along(x, [0] * backwards).move_axis(0, checked_axis(axis, x.rank))
        for x, axis, backwards in _with_settings(results[kept:], scan_output_axes, scan_output_directions)
    ]


def _with_settings(tensors: Sequence[Tensor], axes: Ints, directions: Ints) -> list[tuple[Tensor, int, int]]:
    zeros = (0,) * len(tensors)
    axes, directions = axes or zeros, directions or zeros
    valid = len(axes) == len(directions) == len(tensors) and set(directions) <= {0, 1}
    check(valid, f"it needs an axis, and a direction of 0 or 1, for each of {len(tensors)} scanned tensors")
    return list(zip(tensors, axes, directions, strict=True))


def _common_length(tensors: Sequence[Tensor]) -> Dim:
    length = tensors[0].shape[0]
    for x in tensors[1:]:
        length = x.builder.unify(length, x.shape[0], "what is scanned must have one length")
    return length
